"""Packs a loaded model's weights into 4 or 8 bits."""

from typing import Any

import plait.core as mx
from plait import nn
from plait.lm import mapped_weights
from plait.lm.decoder import Decoder
from plait.lm.errors import InputError

_WIDTHS = (4, 8)
_GROUP_SIZES = (64, 32)
# These are tiny. An error in a router changes which experts run, and adapters are being trained.
_KEPT_EXACT = ("router", "lora_a", "lora_b")


def check_width(bits: object) -> None:
    if bits is not None and (not isinstance(bits, int) or bits not in _WIDTHS):
        raise InputError(f"quantize must be 4, 8 or None, not {bits!r}")


def quantize_model(model: Decoder, bits: int) -> None:
    """Quantizes each embedding and projection whose inputs fill whole groups."""
    if model.config.packing is not None:
        raise InputError("this checkpoint is quantized already, so it cannot be quantized again")
    chosen = []

    def choose(path: str, layer: nn.Module) -> bool | dict[str, Any]:
        if not hasattr(layer, "to_quantized") or set(path.split(".")) & set(_KEPT_EXACT):
            return False
        for group_size in _GROUP_SIZES:
            if layer.weight.shape[-1] % group_size == 0:
                chosen.append(path)
                return {"group_size": group_size, "bits": bits}
        return False

    nn.quantize(model, class_predicate=choose)
    if not chosen:
        raise InputError(
            f"this model cannot be quantized: none of its layers has a multiple of "
            f"{min(_GROUP_SIZES)} inputs"
        )
    model.train(model.training)
    # One weight that still lay in the checkpoint's mapping would keep all of it.
    model.apply(lambda weight: weight if weight.dtype == mx.uint32 else weight * 1)
    # A layer at a time, so that no more than one is ever unpacked.
    for layer in model.layers:
        mx.eval(layer.parameters())
    mx.eval(model.parameters())
    mapped_weights.release(model)
