"""Prints results as Markdown tables, and draws the speed-ups as a chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Comparison:
    """How many times faster Plait is than the best of its peers."""

    name: str
    peer: str
    ratio: float

    def __str__(self) -> str:
        return f"{self.ratio:.2f}x"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def draw_chart(comparisons: Sequence[Comparison], machine: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.28 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    ratios = [comparison.ratio for comparison in comparisons]
    bars = axes.barh(
        [comparison.name for comparison in comparisons],
        [abs(ratio - 1) for ratio in ratios],
        left=[min(ratio, 1) for ratio in ratios],
        color=["#2a7ab0" if ratio >= 1 else "#c8553d" for ratio in ratios],
    )
    labels = [f"{comparison} {comparison.peer}" for comparison in comparisons]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="#333333", linewidth=0.8, zorder=0)
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlim(min(*ratios, 1) / 1.2, max(*ratios, 1) * 4)  # With room for the labels.
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title("Plait's speed-up over the fastest peer", loc="left")
    axes.set_xlabel(machine)
    figure.savefig(path, dpi=130)
