"""Takes tokens to the processes that hold their experts, and brings the results back."""

from collections.abc import Callable

import plait.core as mx


def local_expert_range(num_experts: int, group: mx.distributed.Group) -> slice:
    """The experts that this process holds."""
    count = num_experts // group.size()
    return slice(group.rank() * count, (group.rank() + 1) * count)


def dispatch_and_combine(
    group: mx.distributed.Group,
    local_experts: Callable[[mx.array, mx.array], mx.array],
    tokens: mx.array,
    chosen: mx.array,
    num_experts: int,
) -> mx.array:
    """The result of each chosen expert for each token, of shape `(tokens, top_k, dims)`.

    `local_experts(rows, ids)` maps rows by this process's experts, and skips those whose id is -1.
    """
    token_count, top_k = chosen.shape
    local_count = num_experts // group.size()
    order = mx.argsort(chosen.flatten())
    send_counts = mx.bincount(chosen.flatten(), length=num_experts).reshape(
        group.size(), local_count
    )
    receive_counts = mx.distributed.all_to_all(send_counts, group=group)
    sent, received = send_counts.sum(axis=1), receive_counts.sum(axis=1)

    # At worst, every token of every process chooses as many of these experts as it can.
    capacity = group.size() * token_count * min(top_k, local_count)
    rows = mx.distributed.exchange_rows(
        tokens[order // top_k], sent, received, capacity, group=group
    )
    results = local_experts(rows, _ids_of_rows(receive_counts, capacity))
    returned = mx.distributed.exchange_rows(results, received, sent, chosen.size, group=group)
    return returned[mx.argsort(order)].reshape(token_count, top_k, returned.shape[1])


def _ids_of_rows(receive_counts: mx.array, capacity: int) -> mx.array:
    """Rows come sorted by sender and then by expert, so the counts tell each one's expert."""
    ends = mx.bincount(mx.cumsum(receive_counts.flatten()), length=capacity + 1)
    runs_before = mx.cumsum(ends.astype(mx.int32))[:capacity]
    return mx.where(runs_before < receive_counts.size, runs_before % receive_counts.shape[1], -1)
