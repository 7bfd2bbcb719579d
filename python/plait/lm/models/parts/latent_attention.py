"""Multi-head latent attention (DeepSeek-AI, 2024), which caches one short vector for each token.

All heads' keys and values are linear maps of that vector, apart from a few rotary features of the
key, which the heads share.
"""

from dataclasses import dataclass
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.models.config import Config
from plait.lm.models.forward_pass import ForwardPass
from plait.lm.models.parts.attention import DotProductAttention, merge_heads, split_heads
from plait.lm.models.precision import project
from plait.nn._precision import widen

# The norms of the two low-rank vectors do not follow rms_norm_eps.
_EPS = 1e-6


@dataclass(frozen=True)
class LatentAttentionSpec:
    heads: int
    # None for queries that come straight from the hidden state.
    q_lora_rank: int | None
    kv_lora_rank: int
    # The features of a head's query and key that carry no position, and those that do.
    nope_dim: int
    rope_dim: int
    value_dim: int
    # Rotary pairs are neighbours.
    interleaved: bool
    bias: bool
    dropout: float
    window: None = None
    name: str = "self_attn"

    def build(self, config: Config, index: int) -> "LatentAttention":
        return LatentAttention(self, config, index)

    def cache_shapes(self, capacity: int) -> list[tuple[int, ...]]:
        return [(1, capacity, self.kv_lora_rank + self.rope_dim)]

    def activations(self, hidden_size: int) -> int:
        head = 3 * (self.nope_dim + self.value_dim) + 2 * self.rope_dim
        return 2 * (hidden_size + self.kv_lora_rank + (self.q_lora_rank or 0)) + self.heads * head


class LatentAttention(nn.Module):
    def __init__(self, spec: LatentAttentionSpec, config: Config, index: int) -> None:
        super().__init__()
        self.spec = spec
        self.index = index
        hidden_size, key_dim = config.hidden_size, spec.nope_dim + spec.rope_dim
        self.scale = key_dim**-0.5 * config.rope.latent_attention_factor**2
        self.rotary_scale = config.rope.attention_factor**2
        if spec.q_lora_rank is None:
            self.q_proj = nn.Linear(hidden_size, spec.heads * key_dim, bias=False)
        else:
            self.q_a_proj = nn.Linear(hidden_size, spec.q_lora_rank, bias=spec.bias)
            self.q_a_layernorm = nn.RMSNorm(spec.q_lora_rank, eps=_EPS)
            self.q_b_proj = nn.Linear(spec.q_lora_rank, spec.heads * key_dim, bias=False)
        self.kv_a_proj_with_mqa = nn.Linear(
            hidden_size, spec.kv_lora_rank + spec.rope_dim, spec.bias
        )
        self.kv_a_layernorm = nn.RMSNorm(spec.kv_lora_rank, eps=_EPS)
        expanded_dims = spec.heads * (spec.nope_dim + spec.value_dim)
        self.kv_b_proj = nn.Linear(spec.kv_lora_rank, expanded_dims, bias=False)
        self.o_proj = nn.Linear(spec.heads * spec.value_dim, hidden_size, bias=spec.bias)

    def __call__(self, x: mx.array, context: ForwardPass) -> mx.array:
        spec = self.spec
        queries = split_heads(widen(self._queries(x)), spec.heads)
        plain, rotary = mx.split(queries, [spec.nope_dim], -1)
        rotary = context.apply_rope(rotary, interleaved=spec.interleaved) * self.rotary_scale
        compressed = widen(project(self.kv_a_proj_with_mqa, x))
        latent, key = mx.split(compressed[:, None], [spec.kv_lora_rank], -1)
        key = context.apply_rope(key, interleaved=spec.interleaved)
        kv_latent, mask = mx.concatenate([self.kv_a_layernorm(latent), key], -1), None
        if context.cache is not None:
            (kv_latent,), mask = context.cache.update_and_fetch(self.index, [kv_latent], None)

        attention = DotProductAttention(
            self.scale, x.dtype, dropout=spec.dropout if self.training else 0.0
        )
        if context.cache is not None and self._absorbing_is_cheaper(x.shape[1]):
            to_keys, to_values = self._maps_by_head()
            queries = mx.concatenate([_by_head(plain, to_keys), rotary], -1)
            mixed = attention.attend(
                queries, kv_latent, kv_latent[..., : spec.kv_lora_rank], mask, None
            )
            mixed = _by_head(mixed, to_values.swapaxes(1, 2)).astype(x.dtype)
        else:
            queries = mx.concatenate([plain, rotary], -1)
            keys, values = self._expand(kv_latent.astype(x.dtype))
            mixed = attention.attend(queries, keys, values, mask, context.positions)
        return project(self.o_proj, merge_heads(mixed))

    def _queries(self, x: mx.array) -> mx.array:
        if self.spec.q_lora_rank is None:
            return project(self.q_proj, x)
        compressed = self.q_a_layernorm(widen(project(self.q_a_proj, x)))
        return project(self.q_b_proj, compressed.astype(x.dtype))

    def _expand(self, kv_latent: mx.array) -> tuple[mx.array, mx.array]:
        """Every head's keys and values."""
        latent, rotary = mx.split(kv_latent, [self.spec.kv_lora_rank], -1)
        expanded = split_heads(project(self.kv_b_proj, latent[:, 0]), self.spec.heads)
        plain, values = mx.split(expanded, [self.spec.nope_dim], -1)
        rotary = mx.broadcast_to(rotary, (*plain.shape[:-1], self.spec.rope_dim))
        return mx.concatenate([plain, rotary], -1), values

    def _absorbing_is_cheaper(self, queries: int) -> bool:
        """Whether mapping the queries to the latent space beats expanding each cached token."""
        kv_lora_rank, expanded = self.spec.kv_lora_rank, self.spec.nope_dim + self.spec.value_dim
        return queries * max(2 * kv_lora_rank - expanded, 1) < kv_lora_rank * expanded

    def _maps_by_head(self) -> tuple[mx.array, mx.array]:
        """The matrices that give keys and values, each of shape (heads, features, rank)."""
        layer, spec = self.kv_b_proj, self.spec

        def halves(rows: mx.array) -> list[mx.array]:
            return mx.split(rows.reshape(spec.heads, -1, rows.shape[-1]), [spec.nope_dim], 1)

        if isinstance(layer, nn.QuantizedLinear):
            # Cut while still packed, they are read by the products and never written out.
            parts = [
                halves(layer[name]) for name in ("weight", "scales", "biases") if name in layer
            ]
            options: dict[str, Any] = layer._format() | {"dtype": mx.float32}
            to_keys, to_values = (
                mx.dequantize(*packed, **options) for packed in zip(*parts, strict=True)
            )
        else:
            to_keys, to_values = halves(layer.merged_weight() if "base" in layer else layer.weight)
        return to_keys, to_values


def _by_head(x: mx.array, matrices: mx.array) -> mx.array:
    """Multiplies each head of `x`, (batch, heads, length, features), by its own matrix."""
    batch, heads, length, features = x.shape
    y = x.swapaxes(0, 1).reshape(heads, batch * length, features) @ matrices
    return y.reshape(heads, batch, length, y.shape[-1]).swapaxes(0, 1)
