"""Times each workload on every framework, and checks that their results agree."""

import importlib
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.machine import Machine
from benchmarks.report import Comparison, print_table
from benchmarks.timing import SLOW_SECONDS, apart, median_seconds
from benchmarks.workloads import WORKLOADS

PEERS = ("torch", "torch.compile", "jax")
_SAMPLE_SIZE = 512


def measure(framework: str, name: str) -> dict[str, Any]:
    """The median time of a call, and a sample of each result of the second call."""
    workload = WORKLOADS[name]
    module: Any = importlib.import_module(f"benchmarks.on_{framework.partition('.')[0]}")
    if framework == "torch.compile":
        module.use_compiler = True
    call = getattr(module, workload.job)(
        *map(module.from_numpy, workload.inputs()), **workload.options
    )
    call()
    start = time.perf_counter()
    results = call()
    seconds = time.perf_counter() - start
    generator = np.random.default_rng(1)
    sample = [generator.choice(module.to_numpy(x).ravel(), _SAMPLE_SIZE).tolist() for x in results]
    del results
    return {
        "seconds": seconds if seconds > SLOW_SECONDS else median_seconds(call),
        "sample": sample,
    }


def _require_agreement(name: str, peer: str, ours: list[Any], theirs: list[Any]) -> None:
    for got, wanted in zip(ours, theirs, strict=True):
        error = np.linalg.norm(np.subtract(got, wanted)) / (np.linalg.norm(wanted) + 1e-3)
        if not error <= WORKLOADS[name].tolerance:
            raise RuntimeError(f"{name}: Plait's result differs from {peer}'s by {error:.1e}")


def _best_seconds(name: str, peers: Sequence[str], rounds: int) -> dict[str, float]:
    """Frameworks take turns, round by round, so that a drifting machine slows all alike."""
    first = {each: apart(measure, each, name) for each in ("plait", *peers)}
    for peer in peers:
        _require_agreement(name, peer, first["plait"]["sample"], first[peer]["sample"])
    best = {each: run["seconds"] for each, run in first.items()}
    for each in list(best) * (rounds - 1):
        if best[each] <= SLOW_SECONDS:
            best[each] = min(best[each], apart(measure, each, name)["seconds"])
    return best


def run(
    names: Sequence[str], peers: Sequence[str], rounds: int, machine: Machine
) -> list[Comparison]:
    comparisons, rows = [], []
    for name in names:
        able = [peer for peer in peers if peer != "jax" or WORKLOADS[name].has_jax_form]
        if not able:
            continue
        seconds = _best_seconds(name, able, rounds)
        best = min(able, key=seconds.__getitem__)
        comparisons.append(Comparison(name, best, seconds[best] / seconds["plait"]))
        times = [
            *(seconds.get(each, 0) for each in ("plait", *peers)),
            machine.least_seconds(WORKLOADS[name]),
        ]
        rows.append([name, *(1e3 * time or None for time in times), comparisons[-1]])
    print_table(["ms a call", "plait", *peers, "Limit", "Speed-up"], rows)
    return comparisons
