"""Runs the benchmarks, on a machine that should be doing nothing else."""

import argparse
from pathlib import Path

from benchmarks import accuracy, kernels, large, machine, real_model, scaling, under_mlx_lm
from benchmarks.report import draw_chart
from benchmarks.workloads import WORKLOADS

USUAL_PARTS = [*WORKLOADS, "granite", "accuracy", "scaling", "mlx-lm"]
# The last takes 17 GB of disk and a machine of 24 GiB, so it runs only when it is named.
PARTS = [*USUAL_PARTS, "large"]
README_CHART = Path(__file__).parent.parent / "docs" / "speed.png"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--peers", nargs="+", choices=kernels.PEERS, default=kernels.PEERS)
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=2, metavar="N")
    parser.add_argument(
        "--llama",
        type=Path,
        metavar="FOLDER",
        help=f"holds llama-bench, and Granite as {', '.join(real_model.LLAMA_FILES)}",
    )
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="by default the README's, when all parts run"
    )
    options = parser.parse_args()
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {part!r}; choose from {', '.join(PARTS)}")
    for name in ["llama-bench", *real_model.LLAMA_FILES]:
        if options.llama and not (options.llama / name).exists():
            parser.error(f"--llama: {options.llama} has no {name}")
    return options


def main() -> None:
    options = parse()
    parts = options.parts or USUAL_PARTS
    here = machine.measure()
    print(here, flush=True)
    comparisons = []
    if names := [part for part in parts if part in WORKLOADS]:
        comparisons += kernels.run(names, options.peers, options.rounds, here)
    if "granite" in parts:
        comparisons += real_model.run(options.llama, options.rounds)
    if "accuracy" in parts:
        accuracy.run()
    if "scaling" in parts:
        scaling.run()
    if "mlx-lm" in parts:
        under_mlx_lm.run()
    chart = options.chart or (None if options.parts else README_CHART)
    if chart and comparisons:
        draw_chart(comparisons, here.name, chart)
    if "large" in parts:
        large.run()


if __name__ == "__main__":
    main()
