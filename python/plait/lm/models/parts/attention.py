"""Causal self-attention with grouped queries and rotary positions, and its variations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import plait.core as mx
from plait import nn
from plait.lm.models.config import (
    MAX_HEAD_DIM,
    MAX_HEADS,
    Config,
    MixerSpec,
    count_or_null,
    layer_types,
    width,
)
from plait.lm.models.forward_pass import ForwardPass
from plait.lm.models.parts.norms import make_norm
from plait.lm.models.precision import project
from plait.lm.storage.settings import Settings
from plait.nn._precision import widen

# Packed rows need an explicit mask. Taking the queries in blocks skips the masked-out half of the
# scores.
_QUERY_BLOCK = 512


@dataclass(frozen=True)
class AttentionSpec:
    heads: int
    key_value_heads: int
    head_dim: int
    dropout: float = 0.0
    # The scale of the scores. By default it is 1 / sqrt(head_dim).
    scale: float | None = None
    bias: bool = False
    output_bias: bool = False
    # Queries and keys are normalised over each head, or over all heads together.
    norm: Literal["head", "all"] | None = None
    # Queries, keys and values are held within this distance of zero.
    clip: float | None = None
    window: int | None = None
    # Attention sinks: each head has a learned logit that joins the softmax, but has no value.
    sinks: bool = False
    # The query projection also gives a sigmoid gate for each feature of the result.
    gated: bool = False
    name: str = "self_attn"

    def build(self, config: Config, index: int) -> "Attention":
        return Attention(self, config, index)

    def cache_shapes(self, capacity: int) -> list[tuple[int, ...]]:
        return [(self.key_value_heads, min(capacity, self.window or capacity), self.head_dim)] * 2

    def activations(self, hidden_size: int) -> int:
        copies = 2 + (self.norm is not None)
        heads = (copies + 2 * self.gated) * self.heads + copies * self.key_value_heads
        return 2 * hidden_size + heads * self.head_dim


def read_attention(
    settings: Settings,
    *,
    key_value_heads: int | None = None,
    head_dim: int | None = None,
    **fields: Any,
) -> AttentionSpec:
    """`key_value_heads` and `head_dim` stand in for absent keys. `fields` are the spec's."""
    hidden_size = width(settings, "hidden_size")
    heads = settings.count("num_attention_heads", limit=MAX_HEADS)
    key_value_heads = count_or_null(settings, "num_key_value_heads", key_value_heads) or heads
    if heads % key_value_heads:
        raise settings.error(
            f"num_attention_heads ({heads}) is not a multiple of "
            f"num_key_value_heads ({key_value_heads})"
        )
    head_dim = count_or_null(settings, "head_dim", head_dim)
    if head_dim is None and hidden_size % heads:
        raise settings.error(
            f"hidden_size ({hidden_size}) is not a multiple of num_attention_heads ({heads})"
        )
    head_dim = head_dim or hidden_size // heads
    if head_dim > MAX_HEAD_DIM:
        raise settings.error(f"head_dim is {head_dim}, over the limit of {MAX_HEAD_DIM}")
    dropout = settings.fraction("attention_dropout")
    return AttentionSpec(heads, key_value_heads, head_dim, dropout, **fields)


def windows_by_layer(
    settings: Settings, full: AttentionSpec, window: int | None, slides: Sequence[bool]
) -> list[MixerSpec]:
    """Gives the window to the layers that `layer_types` names, or else to those that `slides`."""
    kinds = {"full_attention": full}
    if window is not None:
        kinds["sliding_attention"] = replace(full, window=window)
    default = ["sliding_attention" if window and one else "full_attention" for one in slides]
    return layer_types(settings, kinds, default)


class Attention(nn.Module):
    def __init__(self, spec: AttentionSpec, config: Config, index: int) -> None:
        super().__init__()
        self.spec = spec
        self.index = index
        self.rope = config.rope
        hidden_size = config.hidden_size
        query_dims, key_dims = spec.heads * spec.head_dim, spec.key_value_heads * spec.head_dim
        self.q_proj = nn.Linear(hidden_size, query_dims * (1 + spec.gated), bias=spec.bias)
        self.k_proj = nn.Linear(hidden_size, key_dims, bias=spec.bias)
        self.v_proj = nn.Linear(hidden_size, key_dims, bias=spec.bias)
        self.o_proj = nn.Linear(query_dims, hidden_size, bias=spec.output_bias)
        if spec.norm is not None:
            self.q_norm = make_norm(config, query_dims if spec.norm == "all" else spec.head_dim)
            self.k_norm = make_norm(config, key_dims if spec.norm == "all" else spec.head_dim)
        if spec.sinks:
            self.sinks = mx.zeros((spec.heads,))

    def __call__(self, x: mx.array, context: ForwardPass) -> mx.array:
        spec = self.spec
        queries, keys, values = (project(p, x) for p in (self.q_proj, self.k_proj, self.v_proj))
        queries, keys = widen(queries), widen(keys)
        if spec.norm == "all":
            queries, keys = self.q_norm(queries), self.k_norm(keys)
        if spec.clip is not None:
            queries, keys, values = (
                mx.clip(part, -spec.clip, spec.clip) for part in (queries, keys, values)
            )
        queries = split_heads(queries, spec.heads)
        keys, values = (split_heads(part, spec.key_value_heads) for part in (keys, values))
        if spec.gated:
            queries, gate = mx.split(queries, 2, axis=-1)
        if spec.norm == "head":
            queries, keys = self.q_norm(queries), self.k_norm(keys)
        queries, scale = self._scaled(context.apply_rope(queries))
        keys, mask = context.apply_rope(keys), None
        if context.cache is not None:
            new = [keys, widen(values)]
            (keys, values), mask = context.cache.update_and_fetch(self.index, new, spec.window)
        dropout = spec.dropout if self.training else 0.0
        attention = DotProductAttention(scale, x.dtype, spec.window, self.get("sinks"), dropout)
        mixed = attention.attend(queries, keys, values, mask, context.positions)
        if spec.gated:
            mixed = (mixed * mx.sigmoid(gate)).astype(x.dtype)
        return project(self.o_proj, merge_heads(mixed))

    def _scaled(self, queries: mx.array) -> tuple[mx.array, float]:
        """The queries and the scale of the scores, with YaRN's factor folded into one of them."""
        dims, rotary_dims = self.spec.head_dim, 2 * len(self.rope.periods)
        growth = self.rope.attention_factor**2
        scale = self.spec.scale or dims**-0.5
        if rotary_dims == dims or growth == 1:
            return queries, scale * growth
        return mx.where(mx.arange(dims) < rotary_dims, queries * growth, queries), scale


def split_heads(x: mx.array, heads: int) -> mx.array:
    batch, length, dims = x.shape
    return x.reshape(batch, length, heads, dims // heads).swapaxes(1, 2)


def merge_heads(x: mx.array) -> mx.array:
    return mx.flatten(x.swapaxes(1, 2), 2)


@dataclass(frozen=True)
class DotProductAttention:
    """Scaled dot-product attention, with a sliding window, sinks, dropout and packed rows."""

    scale: float
    # The dtype in which queries, keys and values are multiplied, and that of the result.
    dtype: mx.Dtype
    window: int | None = None
    sinks: mx.array | None = None
    dropout: float = 0.0

    def attend(
        self,
        queries: mx.array,
        keys: mx.array,
        values: mx.array,
        mask: mx.array | None,
        positions: mx.array | None,
    ) -> mx.array:
        """Without a `mask` it is causal. With `positions`, no query sees past its own example."""
        queries, keys, values = (part.astype(self.dtype) for part in (queries, keys, values))
        if positions is None:
            return self._attend(queries, keys, values, mask)
        blocks = []
        for start in range(0, max(queries.shape[2], 1), _QUERY_BLOCK):
            own = slice(start, start + _QUERY_BLOCK)
            seen = slice(0 if self.window is None else max(start + 1 - self.window, 0), own.stop)
            block, block_keys = queries[:, :, own], keys[:, :, seen]
            mask = self._causal_mask(block, block_keys, positions[:, None, own, None])
            blocks.append(self._attend(block, block_keys, values[:, :, seen], mask))
        return mx.concatenate(blocks, axis=2)

    def _causal_mask(
        self, queries: mx.array, keys: mx.array, reach: mx.array | None = None
    ) -> mx.array:
        own = mx.arange(keys.shape[2] - queries.shape[2], keys.shape[2])[:, None]
        others = mx.arange(keys.shape[2])
        mask = others <= own
        if self.window is not None:
            mask = mask & (others > own - self.window)
        return mask if reach is None else mask & (others >= own - reach)

    def _attend(
        self, queries: mx.array, keys: mx.array, values: mx.array, mask: mx.array | None
    ) -> mx.array:
        if self.dropout:
            mask = self._causal_mask(queries, keys) if mask is None else mask
            y = self._attend_with_dropout(widen(queries), widen(keys), widen(values), mask)
            return y.astype(self.dtype)
        return mx.fast.scaled_dot_product_attention(
            queries,
            keys,
            values,
            scale=self.scale,
            mask="causal" if mask is None else mask,
            window_size=self.window if self.window and mask is None else -1,
            sinks=self.sinks,
        ).astype(self.dtype)

    def _attend_with_dropout(
        self, queries: mx.array, keys: mx.array, values: mx.array, mask: mx.array
    ) -> mx.array:
        group = queries.shape[1] // keys.shape[1]
        keys, values = mx.repeat(keys, group, axis=1), mx.repeat(values, group, axis=1)
        scores = mx.where(mask, (queries * self.scale) @ keys.swapaxes(2, 3), -float("inf"))
        weights = mx.softmax(scores, axis=-1)
        if self.sinks is not None:
            total = mx.logsumexp(scores, axis=-1, keepdims=True)
            weights = weights * mx.sigmoid(total - self.sinks[:, None, None])
        kept = mx.random.bernoulli(1 - self.dropout, scores.shape)
        return (weights * kept / (1 - self.dropout)) @ values
