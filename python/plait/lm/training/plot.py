"""Plots a run's losses, and the load on the experts of each layer."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import accumulate
from typing import Any

from plait.lm.training.metrics import Metrics

_TRAINING, _VALIDATION = "#2a6fb0", "#d9541e"
# The colours run from a quarter of an even share to four times it.
_EXTREME = 4


def draw(rows: Iterable[Metrics], load: Sequence[Sequence[int]], layers: Sequence[int]) -> bytes:
    """A PNG. `load` has the count of tokens for each expert, in each of `layers`."""
    # It takes half a second to import. A bare figure needs no display and no global state.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12 if load else 6.5, 4.5), dpi=110, layout="constrained")
    axes = figure.subplots(1, 2 if load else 1, squeeze=False)[0]
    _draw_losses(axes[0], rows)
    if load:
        _draw_load(axes[1], load, layers)
    for one in axes:
        one.xaxis.get_major_locator().set_params(integer=True)
    file = BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def _draw_losses(axes: Any, rows: Iterable[Metrics]) -> None:
    training, validation = {}, {}
    for row in rows:
        if "loss" in row:
            training[row["step"]] = row["loss"]
        elif "validation_loss" in row:
            validation[row["step"]] = row["validation_loss"]
    steps, losses = list(training), list(training.values())
    window = len(steps) // 20
    style = {"alpha": 0.25} if window > 1 else {"marker": "."}
    axes.plot(steps, losses, color=_TRAINING, linewidth=1, label="training", **style)
    if window > 1:
        sums = [0, *accumulate(losses)]
        means = [(last - first) / window for first, last in zip(sums, sums[window:], strict=False)]
        middles = steps[window // 2 :][: len(means)]
        axes.plot(middles, means, color=_TRAINING, label=f"mean of {window} steps")
    if validation:
        points = list(validation), list(validation.values())
        axes.plot(*points, "o--", color=_VALIDATION, linewidth=1, label="validation")
    axes.set(title="Loss", xlabel="step", ylabel="cross entropy for a token")
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)


def _draw_load(axes: Any, load: Sequence[Sequence[int]], layers: Sequence[int]) -> None:
    from matplotlib.colors import LogNorm

    shares = [[max(len(row) * n / max(sum(row), 1), 1 / _EXTREME) for n in row] for row in load]
    image = axes.imshow(shares, cmap="RdBu_r", norm=LogNorm(1 / _EXTREME, _EXTREME), aspect="auto")
    ticks = range(0, len(layers), -(-len(layers) // 12))
    axes.set_yticks(ticks, [layers[row] for row in ticks])
    axes.set(title="Tokens for each expert, over the run", xlabel="expert", ylabel="layer")
    bar = axes.figure.colorbar(image, extend="both", label="times an even share")
    bar.set_ticks([0.25, 0.5, 1, 2, 4], labels=["1/4", "1/2", "1", "2", "4"])
    bar.minorticks_off()
