"""Changes the kind or the size of a decoder's layers, as adapters and export need to."""

from dataclasses import replace
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.files.quantization import parent_of
from plait.lm.models.decoder import Decoder


def plain_layer(like: nn.Module, weight: mx.array) -> nn.Module:
    """An unpacked layer that does the job of `like` with `weight`, and keeps its bias."""
    layer: nn.Module
    if isinstance(like, nn.Embedding | nn.QuantizedEmbedding):
        layer = nn.Embedding(*weight.shape)
    elif weight.ndim == 3:
        layer = nn.ExpertLinear(*reversed(weight.shape))
    else:
        layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight = weight
    if "bias" in like:
        layer.bias = like.bias
    return layer.train(like.training)


def set_parameter(model: Decoder, path: str, value: mx.array) -> None:
    """A packed layer whose weight is replaced becomes a plain one."""
    layer, name = parent_of(model, path)
    if name == "weight" and "scales" in layer:
        parent, key = parent_of(model, path.removesuffix(".weight"))
        parent[key] = plain_layer(layer, value)
    else:
        layer[name] = value


def untie_head(model: Decoder) -> None:
    """Gives the model a head of its own, which at first shares the embedding's arrays."""
    config, table = model.config, model.embed_tokens
    if config.tie_word_embeddings:
        head: Any = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        model.lm_head = head.to_quantized(**table._format()) if "scales" in table else head
        model.lm_head.update(table.parameters()).train(model.training)
        model.config = replace(config, tie_word_embeddings=False)
