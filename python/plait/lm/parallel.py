"""The collectives and helpers for data-parallel and expert-parallel training."""

import platform
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.errors import InputError
from plait.nn._clipping import clip_to_norm, squared_norm
from plait.nn.layers._expert_parallel import local_expert_range
from plait.nn.layers.moe import sharded_parameters
from plait.utils import tree_flatten, tree_unflatten

Group = mx.distributed.Group


def moe_layers(model: nn.Module) -> list[nn.MoE]:
    return [layer for layer in model.modules() if isinstance(layer, nn.MoE)]


def expert_group(model: nn.Module) -> Group | None:
    """The processes that share the model's experts, if any do."""
    return next((layer.group for layer in moe_layers(model) if layer.is_sharded), None)


def shard_experts(model: nn.Module, group: Group) -> None:
    """Leaves each process with its share of the experts of every layer."""
    layers = moe_layers(model)
    if not layers:
        raise InputError("this model has no experts to share among the processes")
    for layer in layers:
        if layer.num_experts % group.size():
            raise InputError(
                f"{group.size()} processes cannot share {layer.num_experts} experts equally"
            )
        layer.distribute(group)


def require_agreement(subject: str, values: Iterable[object], group: Group) -> None:
    """Refuses to go on unless `values` have the same `repr` in every process."""
    checksum = 0
    for value in values:
        checksum = zlib.crc32(ascii(value).encode(), checksum)
    checksums = mx.distributed.all_gather(mx.array([checksum], mx.uint32), group=group)
    if (differs := checksums != checksums[0]).any().item():
        raise InputError(f"ranks 0 and {mx.argmax(differs).item()} have different {subject}")


def clip_global_norm(
    model: nn.Module, gradients: Any, max_norm: float, group: Group
) -> tuple[Any, mx.array]:
    """`clip_grad_norm`, with a norm that includes the experts held by other processes."""
    sharded, named = sharded_parameters(model), tree_flatten(gradients)
    total = squared_norm("Trainer", [value for path, value in named if path not in sharded])
    if own := [value for path, value in named if path in sharded]:
        total += mx.distributed.all_sum(squared_norm("Trainer", own), group=group)
    return clip_to_norm("Trainer", gradients, mx.sqrt(total), max_norm)


def all_max(values: list[int], group: Group) -> list[int]:
    """The largest of each value over the processes."""
    if group.size() == 1:
        return values
    return [int(value) for value in mx.distributed.all_max(mx.array(values), group=group)]


def local_world_size(group: Group) -> int:
    """How many of the processes share this machine's memory."""
    if group.size() == 1:
        return 1
    own = mx.array([zlib.crc32(platform.node().encode())], mx.uint32)
    return int((mx.distributed.all_gather(own, group=group) == own).sum())


def barrier(group: Group) -> None:
    all_max([0], group)


def unsharded_sizes(model: nn.Module, parameters: Any) -> dict[str, int]:
    """The size that each of the model's `parameters` would have if no expert were sharded."""
    sharded, group = sharded_parameters(model), expert_group(model)
    return {
        path: value.size * group.size() if group and path in sharded else value.size
        for path, value in tree_flatten(parameters)
    }


def local_shard(whole: mx.array, group: Group) -> mx.array:
    return mx.contiguous(whole[local_expert_range(len(whole), group)])


def gather_to_rank_zero(part: mx.array, group: Group) -> mx.array:
    """On rank 0, all the processes' parts, joined along axis 0. Elsewhere, `part`."""
    if group.rank() > 0:
        mx.eval(mx.distributed.send(part, 0, group=group))
    else:
        others = [mx.distributed.recv_like(part, r, group=group) for r in range(1, group.size())]
        part = mx.concatenate([part, *others])
        mx.eval(part)
    # `send` keeps a copy until it is received, and such copies must not pile up.
    barrier(group)
    return part


@contextmanager
def gathered_on_rank_zero(model: nn.Module) -> Iterator[None]:
    """Within the block, the model on rank 0 has every trained parameter unsharded."""
    group = expert_group(model)
    trained = dict(tree_flatten(model.trainable_parameters()))
    own = [(path, trained[path]) for path in sorted(sharded_parameters(model) & trained.keys())]
    if group is None or not own:
        yield
        return
    model.update(tree_unflatten([(path, gather_to_rank_zero(part, group)) for path, part in own]))
    try:
        yield
    finally:
        model.update(tree_unflatten(own))
