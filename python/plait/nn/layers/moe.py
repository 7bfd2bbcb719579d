"""A dropless mixture of experts, whose shapes never depend on the routing."""

import math
from typing import Any, Literal, overload

import plait.core as mx
from plait.nn._arguments import require_counts, require_last_axis
from plait.nn._parameters import uniform_by_fan
from plait.nn._precision import widen
from plait.nn.layers._expert_parallel import dispatch_and_combine, local_expert_range
from plait.nn.layers.activations import silu
from plait.nn.layers.base import Module
from plait.nn.layers.linear import Linear
from plait.nn.layers.quantized import _Packed
from plait.utils import tree_flatten, tree_map


class ExpertLinear(Module):
    """One linear map per expert, in a `weight` of shape `(num_experts, output_dims, input_dims)`.

    The weight starts uniform within `±1 / sqrt(input_dims)`. There is no bias.
    """

    weight: mx.array

    def __init__(self, input_dims: int, output_dims: int, num_experts: int) -> None:
        super().__init__()
        require_counts(
            "ExpertLinear", input_dims=input_dims, output_dims=output_dims, num_experts=num_experts
        )
        self.weight = uniform_by_fan(input_dims, num_experts, output_dims, input_dims)

    def _extra_repr(self) -> str:
        num_experts, output_dims, input_dims = self.weight.shape
        return f"input_dims={input_dims}, output_dims={output_dims}, num_experts={num_experts}"

    def __call__(self, x: mx.array, indices: mx.array, skips: bool = False) -> mx.array:
        """Maps each row of `x`, of shape `(..., 1, input_dims)`, by its expert in `indices`.

        `indices` broadcasts against `x.shape[:-2]`, and need not be sorted. With `skips` it is a
        vector, and a row whose index is negative gives zeros.
        """
        require_last_axis("ExpertLinear", x, self.weight.shape[-1])
        if skips:
            return mx.distributed._gather_mm_or_skip(x, self.weight.swapaxes(-1, -2), indices)
        return mx.gather_mm(x, self.weight.swapaxes(-1, -2), rhs_indices=indices)

    def to_quantized(
        self, group_size: int | None = None, bits: int | None = None, mode: str = "affine"
    ) -> "QuantizedExpertLinear":
        """A quantized copy of this layer. `nn.quantize` calls it."""
        num_experts, output_dims, input_dims = self.weight.shape
        layer = QuantizedExpertLinear(input_dims, output_dims, num_experts, group_size, bits, mode)
        layer._pack(self.weight)
        return layer


class QuantizedExpertLinear(_Packed):
    """An `ExpertLinear` whose weight is quantized like a `QuantizedLinear`'s, and frozen."""

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        num_experts: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self._pack(ExpertLinear(input_dims, output_dims, num_experts).weight)

    def _extra_repr(self) -> str:
        num_experts, output_dims, _ = self.weight.shape
        return (
            f"input_dims={self._input_dims()}, output_dims={output_dims}, "
            f"num_experts={num_experts}, {self._format_repr()}"
        )

    def __call__(self, x: mx.array, indices: mx.array, skips: bool = False) -> mx.array:
        """Maps each row of `x`, of shape `(..., 1, input_dims)`, by its expert in `indices`."""
        require_last_axis("QuantizedExpertLinear", x, self._input_dims())
        if skips:
            # The product reads the packed weights: these are never written out.
            packed, dtype = (
                (self.weight, self.scales, self.get("biases")),
                mx.result_type(x, self.scales),
            )
            weight = mx.dequantize(*packed, **self._format(), dtype=dtype)
            return mx.distributed._gather_mm_or_skip(x, weight.swapaxes(-1, -2), indices)
        return mx.gather_qmm(
            x, self.weight, self.scales, self.get("biases"), rhs_indices=indices, **self._format()
        )


class MoE(Module):
    """Sends each token to its `top_k` highest-scoring SwiGLU experts, out of `num_experts`.

    An expert computes `down_proj(silu(gate_proj(x)) * up_proj(x))`. A token's results are weighted
    by the softmax of its chosen logits, taken in at least float32, as in Mixtral and GraniteMoE.
    Of experts with equal logits, the first is chosen. No token is dropped, whatever the load.
    """

    group: mx.distributed.Group | None = None
    is_sharded = False
    # The attributes whose arrays have one entry for each expert along their first axis.
    _per_expert: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")

    def __init__(self, dims: int, hidden_dims: int, num_experts: int, top_k: int) -> None:
        require_counts(
            "MoE", dims=dims, hidden_dims=hidden_dims, num_experts=num_experts, top_k=top_k
        )
        if top_k > num_experts:
            raise ValueError(f"[MoE] top_k is {top_k}, but there are only {num_experts} experts")
        super().__init__()
        self.top_k = top_k
        self.router = Linear(dims, num_experts, bias=False)
        self.dims = dims
        self.num_experts = num_experts
        self.gate_proj = ExpertLinear(dims, hidden_dims, num_experts)
        self.up_proj = ExpertLinear(dims, hidden_dims, num_experts)
        self.down_proj = ExpertLinear(hidden_dims, dims, num_experts)

    def _extra_repr(self) -> str:
        return f"top_k={self.top_k}"

    def distribute(
        self, group: mx.distributed.Group | None = None, *, shard_experts: bool = True
    ) -> "MoE":
        """Makes this one layer across `group`, whose processes each call it on their own tokens.

        The balance loss and the counts are then those of all the tokens. With `shard_experts`, each
        process keeps only its share of the experts, and all must give the same number of tokens.
        `nn.utils.total_gradients` gives the gradient of the sum of the processes' losses.
        """
        group = group or mx.distributed.init()
        if self.is_sharded:
            raise ValueError("[MoE] the experts of this layer are sharded already")
        if shard_experts and self.num_experts % group.size():
            raise ValueError(
                f"[MoE] {group.size()} processes cannot share {self.num_experts} experts equally"
            )
        if group.size() == 1:
            return self
        self.group = group
        if shard_experts:
            self._shard(group)
        return self

    @overload
    def __call__(
        self, x: mx.array, return_aux: Literal[False] = False, *, mask: mx.array | None = None
    ) -> mx.array: ...
    @overload
    def __call__(
        self, x: mx.array, return_aux: Literal[True], *, mask: mx.array | None = None
    ) -> tuple[mx.array, mx.array, mx.array]: ...
    def __call__(
        self, x: mx.array, return_aux: bool = False, *, mask: mx.array | None = None
    ) -> mx.array | tuple[mx.array, mx.array, mx.array]:
        """Maps `x`, of shape `(..., dims)`, to a `y` of the same shape.

        With `return_aux`, returns `(y, balance_loss, counts)`. `counts[e]`, an int32, is the number
        of tokens sent to expert `e`. The loss is the Switch Transformer's:

            num_experts * sum(counts[e] / (tokens * top_k) * probability[e] for each expert e)

        where `probability` is the mean over the tokens of the softmax of all their logits. It is 1
        for an even load, whatever `top_k` is, and 0 if there are no tokens.

        `mask`, of shape `x.shape[:-1]`, is false or zero at the tokens, such as padding, that the
        loss and the counts leave out. It has no effect on `y`.
        """
        require_last_axis("MoE", x, self.dims)
        if mask is not None and mask.shape != x.shape[:-1]:
            raise ValueError(
                f"[MoE] mask must have shape {x.shape[:-1]}, one entry for each token, "
                f"but has shape {mask.shape}"
            )
        y, *aux = self._forward(x, x.dtype, return_aux, mask)
        return (y, aux[0], aux[1]) if return_aux else y

    def _forward(
        self, x: mx.array, dtype: mx.Dtype, return_aux: bool, mask: mx.array | None
    ) -> tuple[mx.array, ...]:
        """The router reads `x` as it is, and the experts read it as `dtype`."""
        y, logits, chosen = self._mix(x.reshape(math.prod(x.shape[:-1]), self.dims), dtype)
        if not return_aux:
            return (y.reshape(x.shape),)
        counted = mx.ones(x.shape[:-1], mx.bool_) if mask is None else mask.astype(mx.bool_)
        aux = _load_balancing_loss(
            self._probabilities(logits), chosen, counted.reshape(len(y), 1), self.group
        )
        return y.reshape(x.shape), *aux

    def _mix(self, tokens: mx.array, dtype: mx.Dtype) -> tuple[mx.array, mx.array, mx.array]:
        """Each token's result, its logits, and the experts that it chose."""
        logits = widen(self.router(tokens))
        chosen, weights = self._route(logits)
        results = self._run_experts(tokens.astype(dtype), chosen)
        y = (results * weights[:, :, None]).sum(axis=1)
        return y.astype(mx.result_type(tokens, results)), logits, chosen

    def _route(self, logits: mx.array) -> tuple[mx.array, mx.array]:
        """The experts of each token, and the weights of their results."""
        chosen = top_indices(logits, self.top_k)
        return chosen, mx.softmax(mx.take_along_axis(logits, chosen, axis=-1), axis=-1)

    def _probabilities(self, logits: mx.array) -> mx.array:
        """The router's probability of each expert for each token, for the balance loss."""
        return mx.softmax(logits, axis=-1)

    def _run_experts(self, tokens: mx.array, chosen: mx.array) -> mx.array:
        """The result of each chosen expert for each token, of shape `(tokens, top_k, dims)`."""
        if self.group is None or not self.is_sharded:
            return self._expert_mlp(tokens[:, None, None], chosen).squeeze(-2)
        return dispatch_and_combine(
            self.group,
            lambda rows, ids: self._expert_mlp(rows[:, None], ids, True).squeeze(-2),
            tokens,
            chosen,
            self.num_experts,
        )

    def _expert_mlp(self, rows: mx.array, ids: mx.array, *skips: bool) -> mx.array:
        """Runs each row through the SwiGLU network of its expert in `ids`."""
        hidden = silu(self.gate_proj(rows, ids, *skips)) * self.up_proj(rows, ids, *skips)
        return self.down_proj(hidden, ids, *skips)

    def _expert_parameters(self) -> dict[str, Any]:
        parameters = self.parameters()
        return {name: parameters[name] for name in self._per_expert}

    def _shard(self, group: mx.distributed.Group) -> None:
        own = local_expert_range(self.num_experts, group)
        # A view would keep all the experts in memory.
        self.update(tree_map(lambda whole: mx.contiguous(whole[own]), self._expert_parameters()))
        self.is_sharded = True


def top_indices(scores: mx.array, count: int) -> mx.array:
    """Where the largest scores of each row are. Of equal ones, the first is taken."""
    return mx.argsort(-scores, axis=-1)[:, :count]


def sharded_parameters(model: Module) -> set[str]:
    """The paths of the experts' parameters of which this process holds only its share."""
    return {
        f"{path}.{name}".lstrip(".")
        for path, layer in model.named_modules()
        if isinstance(layer, MoE) and layer.is_sharded
        for name, _ in tree_flatten(layer._expert_parameters())
    }


def _load_balancing_loss(
    router_probabilities: mx.array,
    chosen: mx.array,
    counted: mx.array,
    group: mx.distributed.Group | None,
) -> tuple[mx.array, mx.array]:
    """The balance loss and the load of each expert, over the tokens (rows) that are `counted`."""
    num_experts, top_k = router_probabilities.shape[1], chosen.shape[1]
    is_sent = (chosen[:, :, None] == mx.arange(num_experts, dtype=chosen.dtype)).any(axis=1)
    counts = (is_sent & counted).astype(mx.int32).sum(axis=0)
    probabilities = mx.where(counted, router_probabilities, 0).sum(axis=0)
    if group is not None:
        counts = mx.distributed.all_sum(counts, group=group)
        probabilities = mx.distributed.all_sum(probabilities, group=group)
    token_count = mx.maximum(counts.sum() // top_k, 1).astype(router_probabilities.dtype)
    probability = probabilities / token_count
    load = counts.astype(router_probabilities.dtype) / (token_count * top_k)
    return num_experts * (load * probability).sum(), counts
