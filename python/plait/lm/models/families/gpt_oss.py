"""gpt-oss: attention with sinks, a short window in every other layer, and experts with biases."""

from dataclasses import dataclass

import plait.core as mx
from plait import nn
from plait.lm.models.config import Config, Layout, count_or_null, layer_count, read_decoder, width
from plait.lm.models.layouts import fused_experts, named_experts
from plait.lm.models.parts.attention import read_attention, windows_by_layer
from plait.lm.models.parts.feed_forward import Mixture, MixtureSpec, read_experts
from plait.lm.models.precision import project
from plait.lm.models.rope import read_rope
from plait.lm.storage.settings import Settings
from plait.nn._precision import widen

ARCHITECTURES = ("GptOssForCausalLM",)

_YARN = {
    "rope_type": "yarn",
    "factor": 32.0,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}
_BIASES = ("gate_bias", "up_bias", "down_bias")
_FUSED_BIASES = {
    "gate_bias": "mlp.experts.gate_up_proj_bias",
    "up_bias": "mlp.experts.gate_up_proj_bias",
    "down_bias": "mlp.experts.down_proj_bias",
}
_MLX_BIASES = {name: f"mlp.experts.{name.removesuffix('bias')}proj.bias" for name in _BIASES}
_FUSED = Layout(fused_experts() | _FUSED_BIASES, interleaved=True, transposed=True)
_MLX = Layout(named_experts("mlp.experts.*.weight") | _MLX_BIASES, converted=True)


@dataclass(frozen=True)
class ClampedMixtureSpec(MixtureSpec):
    # The slope of the gate's sigmoid, and the bound on both of its inputs.
    alpha: float = 1.702
    limit: float = 7.0

    def build(self, config: Config) -> "ClampedMixture":
        return ClampedMixture(self, config.hidden_size)

    def activations(self, hidden_size: int) -> int:
        return super().activations(hidden_size) + 5 * self.top_k * self.width


class ClampedMixture(Mixture):
    """Experts compute `down(gate * sigmoid(alpha * gate) * (up + 1))`, with biases and bounds."""

    _per_expert = (*Mixture._per_expert, *_BIASES)

    def __init__(self, spec: ClampedMixtureSpec, dims: int) -> None:
        super().__init__(spec, dims)
        self.alpha, self.limit = spec.alpha, spec.limit
        self.router = nn.Linear(dims, spec.experts)
        self.gate_bias = mx.zeros((spec.experts, spec.width))
        self.up_bias = mx.zeros((spec.experts, spec.width))
        self.down_bias = mx.zeros((spec.experts, dims))

    def _expert_mlp(self, rows: mx.array, ids: mx.array, *skips: bool) -> mx.array:
        def affine(layer: nn.ExpertLinear, bias: mx.array, x: mx.array) -> mx.array:
            # A skipped row, whose id is -1, takes the last bias, but its result is never used.
            y = widen(project(layer, x, ids, *skips))
            return y + bias.astype(y.dtype)[ids][..., None, :]

        gate = mx.minimum(affine(self.gate_proj, self.gate_bias, rows), self.limit)
        up = mx.clip(affine(self.up_proj, self.up_bias, rows), -self.limit, self.limit)
        hidden = gate * mx.sigmoid(self.alpha * gate) * (up + 1)
        return affine(self.down_proj, self.down_bias, hidden.astype(rows.dtype))


def read(settings: Settings) -> Config:
    bias = settings.flag("attention_bias", True)
    attention = read_attention(
        settings, key_value_heads=8, head_dim=64, bias=bias, output_bias=bias, sinks=True
    )
    window = count_or_null(settings, "sliding_window", 128)
    slides = [index % 2 == 0 for index in range(layer_count(settings))]
    mixture = ClampedMixtureSpec(
        *read_experts(settings, "num_local_experts", 128, top_k=4),
        width(settings, "intermediate_size"),
        alpha=settings.number("swiglu_alpha", ClampedMixtureSpec.alpha),
        limit=settings.number("swiglu_limit", ClampedMixtureSpec.limit),
    )
    return read_decoder(
        settings,
        windows_by_layer(settings, attention, window, slides),
        mixture,
        read_rope(settings, attention.head_dim, theta=150000, context=131072, scaling=_YARN),
        eps=1e-5,
        layouts=(_FUSED, _FUSED, _MLX),
    )
