"""Gives a new decoder the tensors of a checkpoint, as arrays that are not yet evaluated."""

from dataclasses import replace

import plait.core as mx
from plait import nn
from plait.lm.files import packed_tensors
from plait.lm.files.tensors import Tensors
from plait.lm.models.config import Config, Layout
from plait.lm.models.decoder import Decoder
from plait.lm.models.layouts import Location, detect_layout, is_unused, locate
from plait.lm.models.quantization_config import Format, QuantizationConfig
from plait.lm.parallel import Group, shard_experts
from plait.nn.layers._expert_parallel import local_expert_range
from plait.nn.layers.moe import sharded_parameters
from plait.utils import tree_flatten, tree_unflatten


def build_model(
    config: Config, tensors: Tensors, dtype: mx.Dtype | None, expert_group: Group | None
) -> Decoder:
    for name in [name for name in tensors.arrays if is_unused(name, config)]:
        del tensors.arrays[name]
    packed_tensors.normalize(tensors, config)
    layout = detect_layout(config, tensors.arrays)
    if config.tie_word_embeddings and not _drop_copy_of_embedding(config, tensors, layout):
        config = replace(config, tie_word_embeddings=False)
    # Arrays are lazy, so the random initial weights are never computed.
    model = Decoder(config)
    if config.quantization_config is not None:
        _pack_as_stored(model, config.quantization_config, tensors, layout)
    wanted = dict(tree_flatten(model.parameters()))
    locations = {}
    # One at a time, since a configuration can ask for millions of tensors that are not there.
    for path in wanted:
        locations[path] = locate(path, config, layout)
        tensors.require(locations[path].names)
    if expert_group is not None:
        shard_experts(model, expert_group)
    groups = dict.fromkeys(sharded_parameters(model), expert_group)
    # A block's scale is the factor of its weights as they were published, so it is not rounded.
    exact = {f"{path}.scales" for path, layer in model.named_modules() if _is_fp8(layer)}
    weights = []
    for path, parameter in wanted.items():
        weight = gather(tensors, locations[path], parameter, groups.get(path))
        is_kept = path in exact or locations[path].keeps_dtype
        if dtype is not None and mx.issubdtype(weight.dtype, mx.floating) and not is_kept:
            weight = weight.astype(dtype)
        weights.append((path, weight))
    tensors.refuse_untaken()
    model.update(tree_unflatten(weights))
    model.eval()
    return model


def gather(
    tensors: Tensors, location: Location, parameter: mx.array, group: Group | None = None
) -> mx.array:
    """The stored value of `parameter`, or with a `group` this process's share of it."""
    shape = location.stored_shape(parameter.shape)
    parts = [tensors.take(name, shape, parameter.dtype) for name in location.names]
    own = slice(None) if group is None else local_expert_range(parameter.shape[0], group)
    if location.per_expert:
        return mx.stack(parts[own])
    weight = location.extract(parts[0][own])
    # Products are fast only over rows that follow each other.
    return mx.contiguous(weight) if location.interleaved or location.transposed else weight


def _is_fp8(layer: nn.Module) -> bool:
    return "scales" in layer and layer.mode == "fp8"


def _pack_as_stored(
    model: Decoder, quantization_config: QuantizationConfig, tensors: Tensors, layout: Layout
) -> None:
    """Makes a quantized layer of each one for which the checkpoint has scales."""

    def stored_format(path: str, layer: nn.Module) -> Format | bool:
        name = locate(f"{path}.scales", model.config, layout).names[0]
        if name not in tensors.arrays or not hasattr(layer, "to_quantized"):
            return False
        weight = locate(f"{path}.weight", model.config, layout)
        tensors.require(weight.names[:1])
        words = mx.atleast_2d(tensors.arrays[weight.names[0]])
        words = words.swapaxes(-1, -2) if weight.transposed else words
        scales, inputs = tensors.arrays[name], layer.weight.shape[-1]
        name = name.removesuffix(".scales")
        return packed_tensors.format_of(tensors, name, words, scales, inputs, quantization_config)

    nn.quantize(model, class_predicate=stored_format)


def _drop_copy_of_embedding(config: Config, tensors: Tensors, layout: Layout) -> bool:
    """Says whether the two are tied. As in Transformers, a stored head that differs is used."""
    arrays, layers = tensors.arrays, ("embed_tokens", "lm_head")
    pairs = [
        tuple(locate(f"{layer}.{part}", config, layout).names[0] for layer in layers)
        for part in ("weight", "scales", "biases")
    ]
    stored = [(embedding, head) for embedding, head in pairs if head in arrays]
    if pairs[0][0] in arrays:
        for embedding, head in stored:
            if embedding not in arrays or not mx.array_equal(arrays[embedding], arrays[head]):
                return False
    for embedding, head in stored:
        arrays[embedding] = arrays.pop(head)
    return True
