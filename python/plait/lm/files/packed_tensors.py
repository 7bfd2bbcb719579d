"""Brings the quantized tensors of published checkpoints into one form, and tells their format.

That form is mlx-lm's: a weight is uint32 words, with `scales` and perhaps `biases` beside it.
Codes are only viewed as words, so nothing large is unpacked or copied.
"""

import math

import plait.core as mx
from plait.lm.files.tensors import Tensors
from plait.lm.models.config import Config
from plait.lm.models.parts.latent_attention import LatentAttentionSpec
from plait.lm.models.quantization_config import (
    AFFINE_BITS,
    AFFINE_GROUP_SIZES,
    FLOAT_MODES,
    Format,
    QuantizationConfig,
)

_WORD_BITS = 32
_MXFP4_BLOCK_BYTES = 16
_E8M0_BIAS = 127


def normalize(tensors: Tensors, config: Config) -> None:
    method = config.quantization_config and config.quantization_config.method
    for name in list(tensors.arrays):
        if method == "mxfp4" and name.endswith("_blocks"):
            _view_mxfp4(tensors, name.removesuffix("_blocks"))
        elif method == "fp8" and name.endswith("_scale_inv"):
            assert config.quantization_config is not None
            _view_fp8(tensors, name.removesuffix("_scale_inv"), config.quantization_config.block)
        elif method == "fp8" and name.endswith(("activation_scale", ".input_scale")):
            # Plait quantizes no activations.
            del tensors.arrays[name]
        elif name.endswith(".embed_q.weight"):
            _join_latent_maps(tensors, name.removesuffix(".embed_q.weight"), config)


def format_of(
    tensors: Tensors,
    name: str,
    words: mx.array,
    scales: mx.array,
    inputs: int,
    quantization_config: QuantizationConfig,
) -> Format:
    """The quantization format of the layer `name`, each of whose rows has so many `inputs`."""
    if words.dtype != mx.uint32:
        raise tensors.error(f"the weight of {name} is {words.dtype}, not packed into uint32")
    groups = scales.shape[-1] if scales.ndim else 0
    bits = words.shape[-1] * _WORD_BITS / inputs
    group_size = inputs / groups if groups else math.inf
    mode = None
    if bits in AFFINE_BITS and scales.dtype == mx.uint8 and group_size in (16, 32):
        mode = FLOAT_MODES.get((int(group_size), int(bits)))
    elif bits in AFFINE_BITS and group_size in AFFINE_GROUP_SIZES:
        mode = "fp8" if quantization_config.method == "fp8" and bits == 8 else "affine"
    if mode is None:
        raise tensors.error(
            f"{name} has words of shape {words.shape} and {scales.dtype} scales of shape "
            f"{scales.shape}, which is no format for {inputs} inputs"
        )
    return {"group_size": int(group_size), "bits": int(bits), "mode": mode}


def _scales_name(weight: str) -> str:
    return weight.removesuffix(".weight") + ".scales"


def _view_mxfp4(tensors: Tensors, name: str) -> None:
    """gpt-oss has (experts, outputs, groups, bytes), though its plain weights are transposed."""
    blocks, scales = tensors.pop(f"{name}_blocks"), tensors.pop(f"{name}_scales")
    shape = (*scales.shape, _MXFP4_BLOCK_BYTES)
    if blocks.dtype != mx.uint8 or blocks.shape != shape or blocks.ndim != 4:
        raise tensors.error(
            f"the tensor {name}_blocks is {blocks.dtype} of shape {blocks.shape}, but its scales "
            f"need bytes of shape {shape}, in four dimensions"
        )
    tensors.add(name, mx.flatten(blocks, 2).view(mx.uint32).swapaxes(1, 2))
    tensors.add(_scales_name(name), scales)


def _view_fp8(tensors: Tensors, name: str, block: tuple[int, int] | None) -> None:
    """Gives each row its own copy of its blocks' scales, which takes about 1/32 more memory."""
    codes, scales = tensors.pop(name), tensors.pop(f"{name}_scale_inv")
    if codes.dtype != mx.uint8 or codes.ndim < 2 or not codes.size:
        raise tensors.error(f"the tensor {name} has a scale, but is no matrix of FP8")
    *experts, rows, columns = codes.shape
    height, width = block or (rows, columns)
    shape = (*experts, math.ceil(rows / height), math.ceil(columns / width))
    if block is None and scales.size == math.prod(shape):
        scales = scales.reshape(shape)
    if scales.shape != shape:
        raise tensors.error(
            f"the tensor {name}_scale_inv has shape {scales.shape}, but blocks of {height} by "
            f"{width} need {shape}"
        )
    wide = scales.astype(mx.float32)
    scales = 2 ** (wide - _E8M0_BIAS) if scales.dtype == mx.uint8 else wide
    sizes = (size for size in AFFINE_GROUP_SIZES if columns % size == width % size == 0)
    group_size = next(sizes, 1)
    scales = mx.take(scales, mx.arange(0, columns, group_size) // width, axis=-1)
    scales = mx.take(scales, mx.arange(rows) // height, axis=-2)
    if group_size == 1:
        tensors.add(name, mx.from_fp8(codes, dtype=mx.float32) * scales)
    else:
        tensors.add(name, codes.view(mx.uint32))
        tensors.add(_scales_name(name), scales)


def _join_latent_maps(tensors: Tensors, attention: str, config: Config) -> None:
    """Rebuilds `kv_b_proj`, which mlx-lm splits by head.

    It also quantizes the keys' part along the other axis, so the result is dequantized.
    """
    spec = config.layers[0].mixer
    if not isinstance(spec, LatentAttentionSpec):
        return

    def unpacked(name: str, shape: tuple[int, int, int]) -> mx.array:
        weight = tensors.pop(f"{name}.weight")
        if (
            config.quantization_config is not None
            and f"{name}.scales" in tensors.arrays
            and weight.ndim
        ):
            parts = [tensors.pop(f"{name}.scales")]
            format_ = format_of(
                tensors, name, weight, parts[0], shape[-1], config.quantization_config
            )
            parts += [tensors.pop(f"{name}.biases")] if format_["mode"] == "affine" else []
            if all(part.shape == (*weight.shape[:-1], parts[0].shape[-1]) for part in parts):
                biases = parts[1] if parts[1:] else None
                weight = mx.dequantize(weight, parts[0], biases, **format_, dtype=mx.float32)
        return tensors.checked(f"{name}.weight", weight, shape)

    to_keys = unpacked(f"{attention}.embed_q", (spec.heads, spec.kv_lora_rank, spec.nope_dim))
    to_values = unpacked(
        f"{attention}.unembed_out", (spec.heads, spec.value_dim, spec.kv_lora_rank)
    )
    joined = mx.concatenate([to_keys.swapaxes(1, 2), to_values], axis=1)
    tensors.add(f"{attention}.kv_b_proj.weight", mx.flatten(joined, 0, 1))
