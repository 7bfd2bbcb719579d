"""Reads from `config.json` how a checkpoint's weights are quantized."""

from dataclasses import dataclass
from typing import Any, Literal

from plait.lm.errors import describe
from plait.lm.storage.settings import Settings

# The arguments of a layer's `to_quantized`: `group_size`, `bits` and `mode`.
Format = dict[str, Any]

AFFINE_GROUP_SIZES = (128, 64, 32)
AFFINE_BITS = (2, 3, 4, 5, 6, 8)
# The modes whose scales are bytes, by their group size and bits.
FLOAT_MODES = {(32, 4): "mxfp4", (32, 8): "mxfp8", (16, 4): "nvfp4"}


@dataclass(frozen=True)
class QuantizationConfig:
    """The scheme that a checkpoint is quantized in. Each layer's format follows from its shapes."""

    method: Literal["mlx", "mxfp4", "fp8"]
    # The bits per weight of most layers, scales included.
    usual_bits: float
    # The rows and columns that share a scale in FP8. None if a whole matrix does.
    block: tuple[int, int] | None = None

    def bits_per_weight(self, kind: str) -> float | None:
        """An estimate for one of the kinds of `sizes.kind_of`, or None if it is not packed."""
        packed = {
            "mlx": ("experts", "mlp", "attention", "embedding", "head"),
            "fp8": ("experts", "mlp", "attention"),
            "mxfp4": ("experts",),
        }
        return self.usual_bits if kind in packed[self.method] else None


def stored_bits(format_: Format) -> float:
    """The bits per weight, scales included. Affine scales and biases count as half precision."""
    extra = 8 if format_["mode"] in FLOAT_MODES.values() else 32
    return float(format_["bits"] + extra / format_["group_size"])


def read_quantization_config(config: Settings) -> QuantizationConfig | None:
    # mlx-lm writes the first section, and may leave the second as its source had it.
    ours, theirs = config.section("quantization"), config.section("quantization_config")
    if ours.values:
        return QuantizationConfig("mlx", stored_bits(_read_usual_format(ours)))
    if not theirs.values:
        return None
    method = theirs.get("quant_method")
    if method == "mxfp4":
        return QuantizationConfig(
            "mxfp4", stored_bits({"group_size": 32, "bits": 4, "mode": "mxfp4"})
        )
    if method == "fp8":
        theirs.choice("fmt", ["e4m3"], "e4m3")
        bits = stored_bits({"group_size": 128, "bits": 8, "mode": "fp8"})
        return QuantizationConfig("fp8", bits, _read_block(theirs))
    raise theirs.error(
        f"quant_method {describe(method)} is not supported (supported: mxfp4, fp8, and what "
        "mlx-lm quantized). Load the unquantized model, which can be quantized as it loads"
    )


def _read_usual_format(settings: Settings) -> Format:
    mode = settings.choice("mode", ["affine", *FLOAT_MODES.values()], "affine")
    group_size, bits = settings.count("group_size"), settings.count("bits")
    if mode != "affine" and FLOAT_MODES.get((group_size, bits)) != mode:
        raise settings.error(f"{mode} has no form with {bits} bits in groups of {group_size}")
    if mode == "affine" and group_size not in AFFINE_GROUP_SIZES:
        raise settings.unsupported("group_size")
    if bits not in AFFINE_BITS:
        raise settings.unsupported("bits")
    for key in settings.unread():
        # The other entries are those of layers.
        if not isinstance(settings.get(key), dict | bool):
            raise settings.unsupported(key)
    return {"group_size": group_size, "bits": bits, "mode": mode}


def _read_block(settings: Settings) -> tuple[int, int] | None:
    match settings.get("weight_block_size"):
        case None:
            return None
        case [int(rows), int(columns)] if 0 < rows < 2**31 and 0 < columns < 2**31:
            return rows, columns
    raise settings.unsupported("weight_block_size")
