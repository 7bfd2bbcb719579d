"""The Gated DeltaNet layer: projections, a short convolution, the delta rule and a gated norm."""

from dataclasses import dataclass

import plait.core as mx
from plait import nn
from plait.lm.models.config import MAX_HEAD_DIM, MAX_HEADS, Config
from plait.lm.models.forward_pass import ForwardPass
from plait.lm.models.parts.attention import merge_heads, split_heads
from plait.lm.models.parts.delta_rule import gated_delta_rule
from plait.lm.models.precision import project
from plait.lm.storage.settings import Settings
from plait.nn._precision import widen

_MAX_KERNEL_SIZE = 64
_LENGTH_EPS = 1e-6


@dataclass(frozen=True)
class GatedDeltaSpec:
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    kernel_size: int
    # Two projections whose outputs are grouped by key head, in place of four plain ones.
    fused: bool
    window: int = 0
    name: str = "linear_attn"

    @property
    def channels(self) -> int:
        """The convolution's channels: the features of the queries, keys and values together."""
        return 2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim

    def build(self, config: Config, index: int) -> "GatedDeltaNet":
        return GatedDeltaNet(self, config, index)

    def cache_shapes(self, capacity: int) -> list[tuple[int, ...]]:
        return [
            (self.kernel_size - 1, self.channels),
            (self.value_heads, self.key_dim, self.value_dim),
        ]

    def activations(self, hidden_size: int) -> int:
        head = 10 * (self.key_dim + self.value_dim) + 1024
        return 2 * hidden_size + 3 * self.channels + self.value_heads * head


def read_gated_delta(settings: Settings, *, fused: bool) -> GatedDeltaSpec:
    spec = GatedDeltaSpec(
        key_heads=settings.count("linear_num_key_heads", 16, limit=MAX_HEADS),
        value_heads=settings.count("linear_num_value_heads", 32, limit=MAX_HEADS),
        key_dim=settings.count("linear_key_head_dim", 128, limit=MAX_HEAD_DIM),
        value_dim=settings.count("linear_value_head_dim", 128, limit=MAX_HEAD_DIM),
        kernel_size=settings.count("linear_conv_kernel_dim", 4, limit=_MAX_KERNEL_SIZE),
        fused=fused,
    )
    if spec.value_heads % spec.key_heads:
        raise settings.error(
            f"linear_num_value_heads ({spec.value_heads}) is not a multiple of "
            f"linear_num_key_heads ({spec.key_heads})"
        )
    return spec


class ShortConvolution(nn.Module):
    """A causal convolution of each channel by itself, over a few tokens."""

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__()
        self.weight = mx.random.uniform(
            -(kernel_size**-0.5), kernel_size**-0.5, (channels, 1, kernel_size)
        )

    def __call__(self, x: mx.array, positions: mx.array | None) -> mx.array:
        """`x`, of shape (batch, kernel_size - 1 + length, channels), starts with earlier tokens."""
        last = self.weight.shape[2] - 1
        y = x[:, last:] * self.weight[:, 0, last]
        for tap in range(last):
            term = x[:, tap : tap - last] * self.weight[:, 0, tap]
            y += (
                term if positions is None else mx.where(positions[..., None] >= last - tap, term, 0)
            )
        return y


class GatedDeltaNet(nn.Module):
    def __init__(self, spec: GatedDeltaSpec, config: Config, index: int) -> None:
        super().__init__()
        self.spec = spec
        self.index = index
        hidden_size, value_dims = config.hidden_size, spec.value_heads * spec.value_dim
        if spec.fused:
            self.in_proj_qkvz = nn.Linear(hidden_size, spec.channels + value_dims, bias=False)
            self.in_proj_ba = nn.Linear(hidden_size, 2 * spec.value_heads, bias=False)
        else:
            self.in_proj_qkv = nn.Linear(hidden_size, spec.channels, bias=False)
            self.in_proj_z = nn.Linear(hidden_size, value_dims, bias=False)
            self.in_proj_b = nn.Linear(hidden_size, spec.value_heads, bias=False)
            self.in_proj_a = nn.Linear(hidden_size, spec.value_heads, bias=False)
        self.conv1d = ShortConvolution(spec.channels, spec.kernel_size)
        self.dt_bias = mx.ones((spec.value_heads,))
        self.A_log = mx.log(mx.random.uniform(0.01, 16, (spec.value_heads,)))
        self.norm = nn.RMSNorm(spec.value_dim, eps=config.rms_norm_eps)
        self.out_proj = nn.Linear(value_dims, hidden_size, bias=False)

    def __call__(self, x: mx.array, context: ForwardPass) -> mx.array:
        spec, cache, (batch, length, _) = self.spec, context.cache, x.shape
        channels, gate, beta, step = map(widen, self._project(x))
        if cache is None:
            shapes = spec.cache_shapes(0)
            history, state = (mx.zeros((batch, *shape), channels.dtype) for shape in shapes)
        else:
            history, state = cache.recurrent_state(self.index)
        channels = mx.concatenate([history, channels], axis=1)
        queries, keys, values = self._heads(nn.silu(self.conv1d(channels, context.positions)))
        beta = mx.sigmoid(beta)
        log_decay = -mx.exp(self.A_log.astype(step.dtype)) * nn.softplus(step + self.dt_bias)
        history = channels[:, length:]
        if cache is not None and cache.counts is not None:
            counts = cache.counts[:, None, None]
            is_real = mx.arange(length)[:, None] < counts
            beta, log_decay = mx.where(is_real, beta, 0), mx.where(is_real, log_decay, 0)
            history = mx.take_along_axis(
                channels, counts + mx.arange(spec.kernel_size - 1)[:, None], 1
            )
        log_decay, beta = (split_heads(part, spec.value_heads) for part in (log_decay, beta))
        y, state = gated_delta_rule(
            queries, keys, values, log_decay, beta, state, context.positions
        )
        if cache is not None:
            # A view would keep all the tokens' channels, and give the next trace other strides.
            cache.layers[self.index][:] = [mx.contiguous(history), state]
        return project(self.out_proj, (merge_heads(self.norm(y)) * nn.silu(gate)).astype(x.dtype))

    def _project(self, x: mx.array) -> list[mx.array]:
        """The convolution's channels, the output's gate, and the logits of beta and the step."""
        spec = self.spec
        if not spec.fused:
            layers = self.in_proj_qkv, self.in_proj_z, self.in_proj_b, self.in_proj_a
            return [project(layer, x) for layer in layers]

        def ungroup(layer: nn.Linear, cuts: list[int]) -> list[mx.array]:
            grouped = mx.unflatten(project(layer, x), 2, (spec.key_heads, -1))
            return [mx.flatten(part, 2) for part in mx.split(grouped, cuts, axis=3)]

        cuts = [spec.key_dim, 2 * spec.key_dim, spec.channels // spec.key_heads]
        *channels, gate = ungroup(self.in_proj_qkvz, cuts)
        beta, step = ungroup(self.in_proj_ba, [spec.value_heads // spec.key_heads])
        return [mx.concatenate(channels, axis=2), gate, beta, step]

    def _heads(self, channels: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        """A query, a key of unit length and a value for each value head."""
        spec = self.spec
        key_dims = spec.key_heads * spec.key_dim
        queries, keys, values = mx.split(channels, [key_dims, 2 * key_dims], axis=2)

        def unit_heads(x: mx.array) -> mx.array:
            x = split_heads(x, spec.key_heads)
            x = mx.fast.rms_norm(x, None, _LENGTH_EPS / spec.key_dim) * spec.key_dim**-0.5
            return mx.repeat(x, spec.value_heads // spec.key_heads, axis=1)

        queries = unit_heads(queries) * spec.key_dim**-0.5
        return queries, unit_heads(keys), split_heads(values, spec.value_heads)
