"""Timing a call, and making a measurement in a process of its own."""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

_LEAST_CALLS = 3
# A call that takes longer is timed only once. With no instructions for bfloat16, PyTorch
# takes minutes over some.
SLOW_SECONDS = 20


def seconds_taken(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], object], budget: float = 1.5) -> float:
    """Of as many calls as fit in `budget` seconds, and of three unless they are very slow."""
    times: list[float] = []
    total = 0.0
    while total < budget or (len(times) < _LEAST_CALLS and total < 4 * budget):
        times.append(seconds_taken(call))
        total += times[-1]
    return statistics.median(times)


def best_of(runs: Iterable[dict[str, float]]) -> dict[str, float]:
    """The largest of each figure. A busy machine only ever lowers a rate."""
    listed = list(runs)
    return {name: max(figures[name] for figures in listed) for name in listed[0]}


def apart(function: Callable[..., Any], *arguments: Any, **environment: str) -> Any:
    """`function(*arguments)` in a new interpreter, with no warm cache and no other's threads."""
    request = json.dumps([function.__module__, function.__name__, arguments])
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [sys.executable, "-m", __name__, request],
            env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": scratch} | environment,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(f"{function.__name__}{arguments} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    module, name, given = json.loads(sys.argv[1])
    print(json.dumps(getattr(importlib.import_module(module), name)(*given)))
