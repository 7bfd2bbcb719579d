"""The SwiGLU MLP of a dense layer, and the mixture of experts that replaces it."""

from dataclasses import dataclass

import plait.core as mx
from plait import nn
from plait.lm.models.config import MAX_EXPERTS, Config, width
from plait.lm.models.parts.routers import SigmoidRouter, SoftmaxRouter
from plait.lm.models.precision import project
from plait.lm.storage.settings import Settings
from plait.nn._precision import widen


@dataclass(frozen=True)
class DenseSpec:
    width: int
    bias: bool = False
    experts: int = 0
    top_k: int = 0

    def build(self, config: Config) -> "FeedForward":
        return FeedForward(config.hidden_size, self.width, self.bias)

    def activations(self, hidden_size: int) -> int:
        return 2 * hidden_size + 3 * self.width


@dataclass(frozen=True)
class MixtureSpec:
    experts: int
    top_k: int
    width: int
    router: SoftmaxRouter | SigmoidRouter = SoftmaxRouter()  # noqa: RUF009
    # In training, each input is multiplied by noise within this distance of 1.
    jitter: float = 0.0
    # The width of the shared expert, which every token goes through, perhaps under a sigmoid gate.
    shared_width: int = 0
    shared_gate: bool = False

    def build(self, config: Config) -> "Mixture":
        return Mixture(self, config.hidden_size)

    def activations(self, hidden_size: int) -> int:
        routed = self.top_k * (3 * self.width + hidden_size) + 2 * self.experts
        return 2 * hidden_size + routed + 3 * self.shared_width


def read_dense(settings: Settings, *, bias: bool = False) -> DenseSpec:
    return DenseSpec(width(settings, "intermediate_size"), bias)


def read_experts(
    settings: Settings, key: str, experts: int | None, top_k: int | None
) -> tuple[int, int]:
    """How many experts there are, and how many a token takes. The numbers are the defaults."""
    # Transformers 5 takes this name in place of any family's own, and saves some under it.
    aliases = [name for name in (key, "num_local_experts", "num_experts") if name in settings]
    for alias in aliases:
        if settings.get(alias) != settings.get(aliases[0]):
            raise settings.error(f"{aliases[0]} and {alias} disagree; keep one of them")
    experts = settings.count(aliases[0] if aliases else key, experts, limit=MAX_EXPERTS)
    return experts, settings.count(
        "num_experts_per_tok", top_k and min(top_k, experts), limit=experts
    )


class FeedForward(nn.Module):
    def __init__(self, dims: int, hidden_dims: int, bias: bool = False) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(dims, hidden_dims, bias=bias)
        self.up_proj = nn.Linear(dims, hidden_dims, bias=bias)
        self.down_proj = nn.Linear(hidden_dims, dims, bias=bias)

    def __call__(self, x: mx.array) -> mx.array:
        return _swiglu(self, x)


def _swiglu(layers: nn.Module, x: mx.array, *routing: mx.array | bool) -> mx.array:
    gate, up = (widen(project(layer, x, *routing)) for layer in (layers.gate_proj, layers.up_proj))
    return project(layers.down_proj, (nn.silu(gate) * up).astype(x.dtype), *routing)


class Mixture(nn.MoE):
    """An `nn.MoE` with its family's router, and its shared experts."""

    def __init__(self, spec: MixtureSpec, dims: int) -> None:
        super().__init__(dims, spec.width, spec.experts, spec.top_k)
        self.spec = spec
        if isinstance(spec.router, SigmoidRouter):
            self.e_score_correction_bias = mx.zeros((spec.experts,))
            self.freeze(recurse=False, keys="e_score_correction_bias")
        if spec.shared_width and spec.shared_gate:
            self.shared_expert = FeedForward(dims, spec.shared_width)
            self.shared_expert_gate = nn.Linear(dims, 1, bias=False)
        elif spec.shared_width:
            self.shared_experts = FeedForward(dims, spec.shared_width)

    def _route(self, logits: mx.array) -> tuple[mx.array, mx.array]:
        return self.spec.router.route(logits, self.top_k, self.get("e_score_correction_bias"))

    def _probabilities(self, logits: mx.array) -> mx.array:
        return self.spec.router.probabilities(logits)

    def _expert_mlp(self, rows: mx.array, ids: mx.array, *skips: bool) -> mx.array:
        return _swiglu(self, rows, ids, *skips)

    def _mix(self, tokens: mx.array, dtype: mx.Dtype) -> tuple[mx.array, mx.array, mx.array]:
        if self.training and (jitter := self.spec.jitter):
            tokens = tokens * mx.random.uniform(1 - jitter, 1 + jitter, tokens.shape)
        y, logits, chosen = super()._mix(tokens, dtype)
        if "shared_expert" in self:
            share = mx.sigmoid(self.shared_expert_gate(tokens))
            y = y + share * self.shared_expert(tokens.astype(dtype))
        elif "shared_experts" in self:
            y = y + self.shared_experts(tokens.astype(dtype))
        return y, logits, chosen
