"""A gradient through a result that the ranks share is whole, or it is refused."""

import pytest
from transform_checks import assert_close

import plait.core as mx
from plait import nn
from plait.nn.layers.distributed import shard_linear, sum_gradients

dist = mx.distributed
SHARED = {
    "all_sum": lambda whole: whole.sum(0),
    "all_max": lambda whole: whole.max(0),
    "all_min": lambda whole: whole.min(0),
    "all_gather": lambda whole: whole.flatten(),
}


def in_a_branch(function):
    return lambda x: mx.cond(mx.array(True), function, lambda x: mx.zeros(()), x)


def in_a_loop(function):
    return lambda x: mx.scan(
        lambda total, row: (total + function(row), None), mx.zeros(()), x[None]
    )[0]


def in_a_batch(function):
    return lambda x: mx.vmap(mx.checkpoint(function))(x[None]).sum()


WRAPPERS = [
    lambda function: function,
    mx.compile,
    mx.checkpoint,
    in_a_branch,
    in_a_loop,
    in_a_batch,
]


def compare(name, between, rank, size):
    """`between` is given the shared result. The loss is summed over the ranks, or left apart."""
    whole = mx.random.normal((size, size))
    expected = mx.grad(lambda whole: mx.sin(whole * mx.cos(SHARED[name](whole)).sum()).sum())(whole)

    def own_loss(x):
        return mx.sin(x * mx.cos(between(getattr(dist, name)(x))).sum()).sum()

    for wrap in WRAPPERS:
        for loss in own_loss, lambda x: dist.all_sum(own_loss(x)):
            yield lambda wrap=wrap, loss=loss: mx.grad(wrap(loss))(whole[rank]), expected[rank]


def check_a_shared_result_that_meets_a_value_of_one_rank_is_refused(rank, size):
    for name in SHARED:
        for gradient, _ in compare(name, lambda y: y, rank, size):
            with pytest.raises(ValueError, match=rf"\[{name}\].*sum_gradients"):
                gradient()


def check_sum_gradients_makes_that_gradient_whole(rank, size):
    for name in SHARED:
        for gradient, expected in compare(name, sum_gradients(dist.init()), rank, size):
            assert_close(gradient(), expected)


def check_a_shared_result_that_goes_into_any_collective_is_refused(rank, size):
    def pass_on(y):
        return dist.send(y, (rank + 1) % size) + dist.recv_like(y, (rank - 1) % size)

    def each_turn(y):
        return mx.scan(lambda y, _: (dist.all_sum(y), None), y, mx.zeros(2))[0]

    x = mx.ones(size)
    for later in dist.all_sum, dist.all_gather, dist.sum_scatter, dist.all_to_all, pass_on:
        with pytest.raises(ValueError, match="all_sum"):
            mx.grad(lambda x, later=later: later(dist.all_sum(x)).sum())(x)
    with pytest.raises(ValueError, match="all_sum"):
        mx.grad(lambda x: each_turn(x).sum())(x)
    slope = mx.grad(lambda x: mx.sin(dist.all_sum(x * x)).sum())
    with pytest.raises(ValueError, match="all_sum"):
        mx.grad(lambda x: dist.all_sum(slope(x).sum()))(x)


def check_sums_that_need_no_other_part_are_not_refused(rank, size):
    def side_by_side(x):
        total = dist.all_sum(x)
        return total * dist.all_sum(x * x), dist.all_sum(total * x)

    x, total = mx.array(rank + 1.0), size * (size + 1) / 2
    squares = sum(each * each for each in range(1, size + 1))
    assert mx.value_and_grad(side_by_side)(x)[1].item() == squares + 2 * (rank + 1) * total
    assert mx.grad(lambda x: dist.all_sum(x * mx.stop_gradient(dist.all_sum(x))))(x).item() == total


def check_sums_over_the_rows_and_then_the_columns_of_a_grid(rank, size):
    row, column = dist.init().split(rank // 2), dist.init().split(rank % 2)
    gradient = mx.grad(lambda x: dist.all_sum(dist.all_sum(x, group=row) ** 2, group=column))
    assert gradient(mx.array(float(rank))).item() == 2 * (4 * (rank // 2) + 1)


def check_a_stack_of_sharded_blocks(rank, size):
    whole = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3))
    first = shard_linear(whole.layers[0], "all-to-sharded")
    part = nn.Sequential(first, nn.Tanh(), shard_linear(whole.layers[2], "sharded-to-all"))

    def gradient(block, x):
        def loss(x):
            x = mx.scan(lambda x, _: (x * block(x), None), x + block(x), mx.zeros(2))[0]
            return mx.sin(x + mx.checkpoint(block)(x)).sum()

        return mx.grad(loss)(x)

    x = mx.random.normal((5, 3))
    assert_close(gradient(part, x), gradient(whole, x))
