"""Estimates the memory that a decoder takes from its configuration, and allocates none."""

import os
from contextlib import suppress

import plait.core as mx
from plait.lm.errors import InputError
from plait.lm.models.config import Config
from plait.lm.models.decoder import Decoder
from plait.utils import tree_flatten

_FLOAT_BYTES = 4
# Training's loss takes the tokens in chunks that have about this many logits.
LOGITS_AT_ONCE = 2**26
# A trained weight has a gradient, and Adam's two moments.
STATE_COPIES = 3
MEMORY_VARIABLE = "PLAIT_MEMORY_GIB"


def memory_limit() -> int:
    """The bytes that this machine has for Plait's processes."""
    if not (text := os.environ.get(MEMORY_VARIABLE)):
        return mx.get_memory_limit()
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text) * 2**30)) > 0:
            return limit
    raise InputError(f"{MEMORY_VARIABLE} must be a positive number of GiB, not {text!r}")


def parameter_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    parameters = mx.eval_shape(lambda: Decoder(config).parameters())
    return {path: tuple(parameter.shape) for path, parameter in tree_flatten(parameters)}


def kind_of(path: str, config: Config) -> str:
    """Sorts a projection or an embedding, or a parameter of one, by what it is for.

    The kinds are embedding, head, attention, experts, router and mlp. All else is "other".
    """
    first, *rest = path.split(".")
    if first != "layers":
        return {"embed_tokens": "embedding", "lm_head": "head"}.get(first, "other")
    if len(rest) < 3:
        return "other"
    index, part, name = rest[:3]
    if part != "mlp":
        return "attention" if "_proj" in name else "other"
    if name in ("router", "shared_expert_gate"):
        return "router"
    if name.endswith("_proj"):
        return "experts" if config.has_experts(int(index)) else "mlp"
    return "mlp" if name.startswith("shared_expert") else "other"


def activation_bytes(
    config: Config, tokens: int, *, training: bool, recompute: bool = False
) -> int:
    """An estimate for one pass over so many tokens, without their logits."""
    hidden_size = config.hidden_size
    kept = [
        layer.mixer.activations(hidden_size) + layer.feed_forward.activations(hidden_size)
        for layer in config.layers
    ]
    # The layer that is being worked on has its temporaries, and in training their gradients.
    numbers = max(kept)
    if training:
        numbers += max(kept) + len(kept) * hidden_size if recompute else sum(kept)
    return tokens * numbers * _FLOAT_BYTES
