"""Layers that span the processes, against the whole layer in one."""

import copy
import re
from pathlib import Path

import pytest
from transform_checks import assert_close

import plait.core as mx
from plait import nn
from plait.nn.layers.distributed import shard_linear
from plait.utils import tree_flatten


def compare_mixtures(whole, x, rank, size, *, shard_experts):
    """Gives the tokens that went to each expert."""
    mask = mx.arange(x.size // x.shape[-1]).reshape(x.shape[:-1]) >= x.shape[1] + 2

    def step(layer, x, mask):
        def loss(parameters, x):
            y, balance, counts = layer.update(parameters)(x, return_aux=True, mask=mask)
            return mx.sin(y).sum() + 5 * balance, (y, balance, counts)

        parameters = layer.trainable_parameters()
        (_, results), gradients = mx.value_and_grad(loss, (0, 1))(parameters, x)
        layer.update(parameters)
        return *results, *gradients

    y, balance, counts, gradients, x_gradient = step(whole, x, mask)
    part = copy.deepcopy(whole).distribute(shard_experts=shard_experts)
    for run in step, mx.compile(step, strict=True):
        *own, own_gradients, own_x_gradient = run(part, x[rank], mask[rank])
        for actual, expected in zip(own, (y[rank], balance, counts), strict=True):
            assert_close(actual, expected)
        assert_close(own_x_gradient, x_gradient[rank])
        totals = dict(tree_flatten(nn.utils.total_gradients(part, own_gradients)))
        for path, expected in tree_flatten(gradients):
            is_part = shard_experts and "router" not in path
            assert_close(totals[path], mx.split(expected, size)[rank] if is_part else expected)
    return counts


def check_a_mixture_with_shared_or_sharded_experts(rank, size):
    for shard_experts in False, True:
        for top_k in 1, 3, 8:
            whole, x = nn.MoE(6, 5, 8, top_k), mx.random.normal((size, 7, 6))
            compare_mixtures(whole, x, rank, size, shard_experts=shard_experts)


def check_one_rank_may_get_every_token_and_the_others_none(rank, size):
    whole, x = nn.MoE(6, 5, 8, 2), mx.abs(mx.random.normal((size, 7, 6)))
    whole.router.weight += (mx.arange(8) >= 6)[:, None]
    counts = compare_mixtures(whole, x, rank, size, shard_experts=True)
    assert counts[:6].tolist() == [0] * 6

    part, before = whole.distribute(), mx.distributed.bytes_sent()
    mx.eval(part(x[rank]))
    rows = 7 * 2 * (size - 1 if rank == size - 1 else 1)
    count_bytes = (size - 1) * (8 // size) * mx.bincount(mx.arange(1)).itemsize
    assert mx.distributed.bytes_sent() - before == rows * 6 * 4 + count_bytes


def check_quantized_experts(rank, size):
    whole = nn.MoE(32, 32, 4, 2)
    nn.quantize(whole, 32, class_predicate=lambda _, layer: isinstance(layer, nn.ExpertLinear))
    compare_mixtures(whole, mx.random.normal((size, 5, 32)), rank, size, shard_experts=True)


def check_experts_must_divide_equally_and_once(rank, size):
    with pytest.raises(ValueError, match="cannot share 3 experts"):
        nn.MoE(2, 2, 3, 1).distribute()
    with pytest.raises(ValueError, match="already"):
        nn.MoE(2, 2, 4, 1).distribute().distribute()


def check_gradients_are_paired_by_path_and_not_by_order(rank, size):
    names = "abc" if rank == 0 else "cab"
    gradients = {name: mx.full((2,), float(ord(name))) for name in names}
    averaged = nn.average_gradients(gradients, all_reduce_size=16)
    totals = nn.utils.total_gradients(nn.Module(), gradients)
    for name in names:
        assert averaged[name].tolist() == [ord(name)] * 2
        assert totals[name].tolist() == [size * ord(name)] * 2


def check_totals_that_would_be_wrong_for_experts_are_refused(rank, size):
    layer = nn.MoE(2, 2, 4, 1).distribute()
    with pytest.raises(ValueError, match=r"the model has no 'moe\.down_proj\.weight'"):
        nn.utils.total_gradients(layer, {"moe": layer.parameters()})
    half = mx.distributed.init().split(rank % 2)
    with pytest.raises(ValueError, match=f"over {size} processes, but the group has {size // 2}"):
        nn.utils.total_gradients(layer, layer.parameters(), half)


def check_a_sharded_mlp(rank, size):
    whole, x = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), mx.random.normal((5, 3))
    first = shard_linear(whole.layers[0], "all-to-sharded")
    part = nn.Sequential(first, nn.Tanh(), shard_linear(whole.layers[2], "sharded-to-all"))

    def outcome(model, x):
        return mx.value_and_grad(lambda x: mx.sin(model(x)).sum())(x)

    for actual, expected in zip(mx.compile(outcome)(part, x), outcome(whole, x), strict=True):
        assert_close(actual, expected)


def check_a_fully_sharded_layer_and_averaged_gradients(rank, size):
    whole, x = nn.Linear(3, 8), mx.random.normal((size, 5, 3))

    def gradients(model, x):
        return nn.value_and_grad(model, lambda: mx.sin(model(x)).mean())()[1]

    averaged = nn.average_gradients(gradients(whole, x[rank]), all_reduce_size=16)
    rows = gradients(nn.fully_shard(copy.deepcopy(whole)), x[rank])["module"]
    for name, expected in gradients(whole, x).items():
        assert_close(averaged[name], expected)
        assert_close(rows[name], mx.split(expected, size)[rank])


def check_the_example_in_the_manual(rank, size):
    page = (Path(__file__).parents[2] / "docs/guides/several-machines.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    gradients = names["gradients"](mx.random.normal((64, 16), key=mx.random.key(rank)))
    assert gradients["up_proj"]["weight"].shape == (8 // size, 32, 16)
    router = gradients["router"]["weight"]
    assert router.any() and mx.array_equal(mx.distributed.all_max(router), router)
