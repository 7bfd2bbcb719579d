"""Packs a model's weights into 4 or 8 bits as they are read, a tensor at a time."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.errors import InputError
from plait.lm.files.calibration import measure_importance
from plait.lm.files.tensors import materialize
from plait.lm.models.config import Config
from plait.lm.models.decoder import Decoder
from plait.lm.models.quantization_config import Format, stored_bits
from plait.lm.models.sizes import kind_of

_WIDTHS = (4, 8)
_GROUP_SIZES = (64, 32)
FIRST_VERSION, LATEST_VERSION = 1, 2


@dataclass(frozen=True)
class Quantization:
    """A recipe. Runs and adapters store its version, so a version's weights never change.

    Version 1 rounds every layer to `bits`. In version 2 only the bulk of the weights, which are
    also the least sensitive, have 4 bits, and their groups are fitted. The others have 8, but
    for the down projections of the first eighth of the layers, which have 5.
    """

    bits: int
    version: int = LATEST_VERSION

    def __post_init__(self) -> None:
        if not isinstance(self.bits, int) or self.bits not in _WIDTHS:
            raise InputError(f"quantize must be 4, 8 or None, not {self.bits!r}")
        if self.version not in range(FIRST_VERSION, LATEST_VERSION + 1):
            raise InputError(
                f"quantization version {self.version} is newer than this Plait has "
                f"({LATEST_VERSION}); upgrade"
            )

    @property
    def is_fitted(self) -> bool:
        return self.bits == 4 and self.version > FIRST_VERSION

    def bits_for(self, path: str, config: Config) -> int | None:
        """For a layer or its weight. None leaves it exact."""
        kind = kind_of(path, config)
        # Routers are tiny, and an error in one changes which experts run.
        if kind in ("router", "other"):
            return None
        if not self.is_fitted:
            return self.bits
        if kind != ("experts" if config.num_local_experts else "mlp"):
            return 8
        # An early error passes through every later layer, and costs several times as much.
        is_early = int(path.split(".")[1]) < config.num_hidden_layers // 8
        return 5 if is_early and ".down_proj" in path else 4

    def bits_per_weight(self, path: str, config: Config) -> float | None:
        """With its share of the scales and biases."""
        bits = self.bits_for(path, config)
        return None if bits is None else stored_bits(_affine(_GROUP_SIZES[0], bits))

    def format_for(self, path: str, layer: nn.Module, config: Config) -> Format | None:
        bits = self.bits_for(path, config)
        # mlx-lm would pack the small kv_b_proj of an exported model again, along its other axis.
        if bits is None or not hasattr(layer, "to_quantized") or path.endswith(".kv_b_proj"):
            return None
        sizes = [size for size in _GROUP_SIZES if layer.weight.shape[-1] % size == 0]
        return _affine(sizes[0], bits) if sizes else None


def quantize_model(model: Decoder, quantization: Quantization) -> None:
    """Quantizes a model in place. Its weights must not have been evaluated yet."""
    if model.config.quantization_config is not None:
        raise InputError("this checkpoint is quantized already, so it cannot be quantized again")
    formats = choose_formats(model, quantization)
    left = dict(formats)
    for index, importance in enumerate(measure_importance(model) if quantization.is_fitted else ()):
        pack_block(model, f"layers.{index}", left, importance)
    pack_block(model, "", left, {})
    # One weight that still lay in the checkpoint's mapping would tie the model to its file.
    for path, layer in model.named_modules():
        for name, value in layer.items():
            if isinstance(value, mx.array) and (path not in formats or name == "bias"):
                layer[name] = value * 1


def choose_formats(
    model: Decoder, quantization: Quantization, finer: Collection[str] = ()
) -> dict[str, Format]:
    """The format of each unquantized layer whose inputs fill whole groups.

    The layers in `finer` get 8 bits.
    """
    formats = {}
    for path, layer in model.named_modules():
        if format_ := quantization.format_for(path, layer, model.config):
            formats[path] = format_ | {"bits": 8} if path in finer else format_
    if not formats and not any("scales" in layer for layer in model.modules()):
        raise InputError(
            "this model cannot be quantized: none of its layers has a multiple of "
            f"{min(_GROUP_SIZES)} inputs"
        )
    return formats


def pack_block(
    model: Decoder, block: str, formats: dict[str, Format], importance: Mapping[str, mx.array]
) -> None:
    """Packs the layers under the path `block` one at a time, and takes them out of `formats`.

    Those of 4 bits are fitted if their inputs have an `importance`.
    """
    for path in [path for path in formats if not block or f"{path}.".startswith(f"{block}.")]:
        parent, name = parent_of(model, path)
        format_ = formats.pop(path)
        packed = parent[name].to_quantized(**format_)
        if format_["bits"] == 4 and path in importance:
            packed.weight, packed.scales, packed.biases = mx._fit_affine(
                parent[name].weight, importance[path], format_["group_size"], 4
            )
        parent[name] = packed.train(model.training)
        materialize(packed.weight, packed.scales, packed.biases)


def parent_of(model: nn.Module, path: str) -> tuple[Any, Any]:
    """The module or the list that holds what is at `path`, and its key there."""
    *steps, key = (int(step) if step.isdecimal() else step for step in path.split("."))
    parent: Any = model
    for step in steps:
        parent = parent[step]
    return parent, key


def _affine(group_size: int, bits: int) -> Format:
    return {"group_size": group_size, "bits": bits, "mode": "affine"}
