"""What mixed precision and quantizing cost Granite, in perplexity and in what LoRA learns."""

import math
import sysconfig
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.real_model import MODEL
from benchmarks.report import print_table
from benchmarks.timing import apart

_TEXTS, _TOKENS = 16, 512
_STEPS = 100
# The others are compared with the first.
_WEIGHTS = {
    "float32": ("float32", None),
    "bfloat16": ("bfloat16", None),
    "8-bit": ("bfloat16", 8),
    "4-bit": ("bfloat16", 4),
}


def prose() -> list[str]:
    """The longest topics of Python's reference."""
    return sorted(topics.values(), key=len)[-_TEXTS:]


def code() -> list[str]:
    """The longest modules of Python's library, each from the first function in its second half."""
    modules = Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")
    sources = sorted((path.read_text("utf-8") for path in modules), key=len)[-_TEXTS:]
    return [source[source.index("def ", len(source) // 2) :] for source in sources]


def _force_mixed_precision() -> None:
    """It costs the same accuracy on any processor, but is a default only where it is faster."""
    import plait.core as mx

    mx._has_fast_bfloat16_products = lambda: True


def measure(dtype: str, bits: int | None) -> tuple[float, float, float]:
    """The weights' megabytes, and the perplexity of the first tokens of each kind of text."""
    import plait.core as mx
    from plait import lm, nn
    from plait.utils import tree_flatten

    _force_mixed_precision()
    model, tokenizer = lm.load(MODEL, getattr(mx, dtype), bits)

    def perplexity(texts: list[str]) -> float:
        losses = []
        for text in texts:
            ids = mx.array([tokenizer.encode(text)[: _TOKENS + 1]])
            losses.append(float(nn.losses.cross_entropy(model(ids[:, :-1]), ids[:, 1:]).mean()))
        return math.exp(sum(losses) / len(losses))

    size = sum(weight.nbytes for _, weight in tree_flatten(model.parameters()))
    return size / 1e6, perplexity(prose()), perplexity(code())


def tuned_loss(dtype: str) -> float:
    """The validation loss after a LoRA run on the built-in text."""
    from plait import lm

    _force_mixed_precision()
    with tempfile.TemporaryDirectory() as out:
        return lm.train(MODEL, dtype=dtype, steps=_STEPS, out=out).validation_losses[_STEPS]


def run() -> None:
    measured = {name: apart(measure, *options) for name, options in _WEIGHTS.items()}
    exact = measured["float32"][1:]
    rows = [
        [name, f"{size:,.0f}", *map(_beside, figures, exact)]
        for name, (size, *figures) in measured.items()
    ]
    print_table(["Weights", "MB", "Perplexity of prose", "Of code"], rows)
    losses = {dtype: apart(tuned_loss, dtype) for dtype in ("float32", "bfloat16")}
    rows = [[dtype, _beside(loss, losses["float32"])] for dtype, loss in losses.items()]
    print_table(["Weights", f"Validation loss after {_STEPS} LoRA steps"], rows)
    for mixed, perplexity in zip(measured["bfloat16"][1:], exact, strict=True):
        _require_within("perplexity", mixed, perplexity, 0.005)
    _require_within("validation loss", losses["bfloat16"], losses["float32"], 0.01)


def _require_within(figure: str, mixed: float, exact: float, limit: float) -> None:
    """Mixed precision is a default only on this condition."""
    if not abs(mixed / exact - 1) <= limit:
        raise RuntimeError(f"mixed precision moves the {figure} by over {limit:.1%}")


def _beside(ours: float, exact: float) -> str:
    return f"{ours:.3f}" if ours == exact else f"{ours:.3f} ({ours / exact - 1:+.2%})"
