"""Low-rank adapters (Hu et al., 2021): small trainable corrections to frozen linear maps."""

from collections.abc import Iterable
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.errors import InputError
from plait.lm.models.config import Config
from plait.lm.models.decoder import Decoder
from plait.lm.models.sizes import kind_of
from plait.lm.parallel import Group, expert_group
from plait.nn.layers._expert_parallel import local_expert_range
from plait.utils import tree_unflatten

Experts = nn.ExpertLinear | nn.QuantizedExpertLinear
Projection = nn.Linear | nn.QuantizedLinear | Experts


class LoRA(nn.Module):
    """Computes `base(x) + scale * lora_b(lora_a(x))`, in place of a plain or an expert layer.

    An expert layer has a pair of maps for each expert. `lora_b` starts at zero, so at first the
    result is that of `base`. If `base` is this process's share of the experts of `group`, its maps
    start as they would in a single process.
    """

    def __init__(
        self, base: Projection, rank: int, scale: float, group: Group | None = None
    ) -> None:
        super().__init__()
        self.scale = scale
        self.base = base
        *experts, output_dims, input_dims = weight_shape(base)
        self.lora_a = _projection(input_dims, rank, experts, group)
        self.lora_b = _projection(rank, output_dims, experts, group)
        self.lora_b.weight = mx.zeros(self.lora_b.weight.shape)

    def __call__(self, x: mx.array, *routing: Any) -> mx.array:
        correction = self.lora_b(self.scale * self.lora_a(x, *routing), *routing)
        return self.base(x, *routing) + correction

    def merged_weight(self) -> mx.array:
        """The float32 weight of one plain layer that does the same."""
        return unpacked_weight(self.base) + (self.scale * self.lora_b.weight) @ self.lora_a.weight


def unpacked_weight(layer: nn.Module) -> mx.array:
    """The weight of a layer, dequantized to float32 if it is quantized."""
    weight: mx.array = layer.weight
    if "scales" not in layer:
        return weight
    packed = weight, layer.scales, layer.get("biases")
    return mx.dequantize(*packed, **layer._format(), dtype=mx.float32)


def weight_shape(layer: Projection) -> tuple[int, ...]:
    """The shape of the layer's weight, as if it were not quantized."""
    if isinstance(layer, nn.QuantizedLinear | nn.QuantizedExpertLinear):
        return *layer.scales.shape[:-1], layer.scales.shape[-1] * layer.group_size
    return layer.weight.shape


def _projection(
    input_dims: int, output_dims: int, experts: list[int], group: Group | None
) -> Projection:
    if not experts:
        return nn.Linear(input_dims, output_dims, bias=False)
    if group is None:
        return nn.ExpertLinear(input_dims, output_dims, experts[0])
    count = experts[0] * group.size()
    layer = nn.ExpertLinear(input_dims, output_dims, count)
    layer.weight = mx.contiguous(layer.weight[local_expert_range(count, group)])
    return layer


def projections(model: Decoder) -> dict[str, Projection]:
    """The layers that can take an adapter, by path."""
    named = sorted(model.named_modules(), key=lambda pair: pair[0])
    return {path: module for path, module in named if isinstance(module, Projection)}


def install(model: Decoder, adapters: dict[str, LoRA]) -> None:
    """Puts each adapter at its path, and leaves the adapters as the only trainable parameters."""
    model.freeze()
    model.update_modules(tree_unflatten(list(adapters.items())))
    model.train(model.training)


def add_lora(model: Decoder, targets: Iterable[str], rank: int, alpha: float) -> None:
    """Adds new adapters to `targets`: any of attention, experts, router and mlp."""
    layers = projections(model)
    group = expert_group(model)
    adapters: dict[str, LoRA] = {}
    for target in targets:
        paths = [path for path in layers if target_of(path, model.config) == target]
        if not paths:
            other = "experts" if model.config.num_local_experts else "mlp"
            raise InputError(
                f"a {model.config.model_type} model has no {target} to adapt; try {other}"
            )
        adapters |= {path: LoRA(layers[path], rank, alpha / rank, group) for path in paths}
    install(model, adapters)


def target_of(path: str, config: Config) -> str | None:
    """The target that adapts the projection at `path`. A shared expert's gate has one output."""
    return None if ".shared_expert_gate" in path else kind_of(path, config)
