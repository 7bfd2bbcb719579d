"""Unmodified mlx-lm, on Plait and on MLX's own CPU build, beside `plait.lm`."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

from benchmarks import real_model
from benchmarks.report import print_table
from benchmarks.timing import apart, best_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each with the bits that it is quantized to, if it is.
_MODELS = {
    "SmolLM2-135M": (MODEL, None),
    "Granite": (real_model.MODEL, None),
    "Granite 4-bit": (real_model.MODEL, 4),
}
_PROMPT_TOKENS, _DECODED_TOKENS = 128, 32

_Continuation = Callable[[list[int]], Iterator[object]]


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
    return _best_rates(lambda prompt: generate_step(mx.array(prompt), model))


def measure_own(model_id: str, bits: int | None) -> dict[str, float]:
    from plait import lm
    from plait.lm.generation.decoding import DecodeSession

    return _best_rates(DecodeSession(lm.load(model_id, quantize=bits)[0]).greedy_tokens)


def _best_rates(continuation: _Continuation) -> dict[str, float]:
    return best_of(_rates(continuation) for _ in range(3))


def _rates(continuation: _Continuation) -> dict[str, float]:
    """Tokens a second."""
    start = time.perf_counter()
    tokens = islice(continuation(list(range(_PROMPT_TOKENS))), _DECODED_TOKENS + 1)
    first, *_, last = [time.perf_counter() for _ in tokens]
    return {"Prefill": _PROMPT_TOKENS / (first - start), "Decode": _DECODED_TOKENS / (last - first)}


def run() -> None:
    """MLX's CPU build refuses Granite's bfloat16 experts."""
    rows = []
    for name, (model, bits) in _MODELS.items():
        turns = [
            (apart(measure, model, bits, True), apart(measure_own, model, bits)) for _ in range(3)
        ]
        ours, own = (best_of(runs) for runs in zip(*turns, strict=True))
        theirs = apart(measure, model, bits, False) if model == MODEL else {}
        rows += [
            [f"{name} {work.lower()}", theirs.get(work), rate, own[work], f"{rate / own[work]:.2f}"]
            for work, rate in ours.items()
        ]
    print_table(["Tokens/s", "mlx-lm on MLX", "mlx-lm on Plait", "plait.lm", "Ratio"], rows)
