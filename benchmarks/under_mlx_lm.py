"""Unmodified mlx-lm, on Plait and on MLX's own CPU build, beside `plait.lm`."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

from benchmarks import real_model
from benchmarks.report import print_table
from benchmarks.timing import apart

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each with the bits that it is quantized to, if it is.
_MODELS = {
    "SmolLM2-135M": (MODEL, None),
    "Granite": (real_model.MODEL, None),
    "Granite 4-bit": (real_model.MODEL, 4),
}
_PROMPT_TOKENS, _DECODED_TOKENS = 128, 32


def measure(model_id: str, bits: int | None, on_plait: bool) -> dict[str, float]:
    if on_plait:
        import plait.compat

        plait.compat.install()
    import mlx.core as mx
    from mlx import nn
    from mlx_lm import load
    from mlx_lm.generate import generate_step

    model, _ = load(model_id)
    if bits:
        nn.quantize(model, bits=bits)
    return _rates(lambda prompt: generate_step(mx.array(prompt), model))


def measure_own(model_id: str, bits: int | None) -> dict[str, float]:
    from plait import lm
    from plait.lm.generation.decoding import DecodeSession

    return _rates(DecodeSession(lm.load(model_id, quantize=bits)[0]).greedy_tokens)


def _rates(continuation: Callable[[list[int]], Iterator[object]]) -> dict[str, float]:
    """Tokens a second, after a short run to warm up."""
    list(islice(continuation([0, 1, 2, 3]), 2))
    start = time.perf_counter()
    tokens = islice(continuation(list(range(_PROMPT_TOKENS))), _DECODED_TOKENS + 1)
    first, *_, last = [time.perf_counter() for _ in tokens]
    return {"Prefill": _PROMPT_TOKENS / (first - start), "Decode": _DECODED_TOKENS / (last - first)}


def _best(runs: list[dict[str, float]]) -> dict[str, float]:
    return {work: max(rates[work] for rates in runs) for work in runs[0]}


def run() -> None:
    """MLX's CPU build refuses Granite's bfloat16 experts."""
    rows = []
    for name, (model, bits) in _MODELS.items():
        turns = [
            (apart(measure, model, bits, True), apart(measure_own, model, bits)) for _ in range(3)
        ]
        ours, own = (_best(list(runs)) for runs in zip(*turns, strict=True))
        theirs = apart(measure, model, bits, False) if model == MODEL else {}
        rows += [
            [f"{name} {work.lower()}", theirs.get(work), rate, own[work], f"{rate / own[work]:.2f}"]
            for work, rate in ours.items()
        ]
    print_table(["Tokens/s", "mlx-lm on MLX", "mlx-lm on Plait", "plait.lm", "Ratio"], rows)
