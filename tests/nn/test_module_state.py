"""The state that a module changes in its call advances under a transform as in a plain call."""

import dataclasses

import numpy as np
import pytest
from nn_checks import assert_close, normal

import plait.core as mx
from plait import nn
from plait.utils import tree_flatten, tree_map

X = normal(4, 2).astype(np.float32)


class Stateful(nn.Module):
    """Changes every kind of state that a module can hold."""

    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(2, 2), nn.BatchNorm(2)]
        self._total = mx.zeros(2)
        self._history = []
        self._pair = (mx.zeros(2), mx.zeros(2))
        self._once = mx.zeros(1)
        self.calls = 0

    def __call__(self, x):
        self._total += x.sum(0)
        self._history.append(x[0])
        self._pair = (self._pair[1], self._pair[0] + x[1])
        self._last = x[2]
        self.pop("_once", None)
        self.calls += 1
        return self.layers[1](self.layers[0](x))


@dataclasses.dataclass
class Holder:
    model: nn.Module


def loss(model, x):
    return model(x).sin().sum()


def ones_like(model):
    return tree_map(mx.ones_like, {**model})


CALLS = {
    "grad": lambda model, x: mx.grad(loss)(model, x),
    "value_and_grad": lambda model, x: mx.value_and_grad(loss, (0, 1))(model, x),
    "keyword": lambda model, x: mx.grad(loss, argnames="model")(model=model, x=x),
    "in a tree": lambda model, x: mx.grad(lambda t: loss(t["a"][0], x))({"a": [model]}),
    "in a dataclass": lambda model, x: mx.grad(lambda h: loss(h.model, x))(Holder(model)),
    "twice": lambda model, x: mx.grad(lambda m: mx.value_and_grad(loss)(m, x)[0])(model),
    "vjp": lambda model, x: mx.vjp(loss, [model, x], [mx.array(1.0)]),
    "jvp": lambda model, x: mx.jvp(loss, [model, x], [ones_like(model), x]),
    "checkpoint": lambda model, x: mx.grad(mx.checkpoint(loss))(model, x),
    "custom_function": lambda model, x: mx.grad(mx.custom_function(loss), 1)(model, x),
    "vmap": lambda model, x: mx.vmap(lambda m, y: loss(m, x) * y, (None, 0))(model, x),
}


@pytest.mark.parametrize("name", CALLS)
def test_state_advances_as_in_a_plain_call(name):
    model, expected = Stateful(), Stateful()
    expected.update(model.parameters())
    layers, norm, weight = model.layers, model.layers[1], model.layers[0].weight
    for x in (X, 2 * X):
        mx.eval(CALLS[name](model, mx.array(x)))
        expected(mx.array(x))
    got, wanted = dict(tree_flatten({**model})), dict(tree_flatten({**expected}))
    assert got.keys() == wanted.keys()
    for path, array in wanted.items():
        assert_close(got[path], np.array(array))
    assert model.calls == 2
    assert model.layers is layers and model.layers[1] is norm and model.layers[0].weight is weight


def test_running_statistics_advance_in_a_compiled_step():
    norm = nn.BatchNorm(2)
    step = mx.compile(lambda x: mx.value_and_grad(loss)(norm, x), strict=True)
    for _ in range(3):
        mx.eval(step(mx.array(X)))
    assert_close(norm.running_mean, (1 - 0.9**3) * X.mean(0))


def test_a_function_that_raises_changes_nothing():
    norm = nn.BatchNorm(2)
    with pytest.raises(ZeroDivisionError):
        mx.grad(lambda model: loss(model, mx.array(X)) * (1 / 0))(norm)
    assert norm.running_mean.tolist() == [0, 0]


def test_a_shared_submodule_stays_shared():
    norm = nn.BatchNorm(2)
    model = nn.Sequential(norm, norm)
    gradients = mx.grad(loss)(model, mx.array(X))["layers"]
    assert_close(norm.running_mean, 0.9 * 0.1 * X.mean(0))
    expected = nn.value_and_grad(model, loss)(model, mx.array(X))[1]["layers"]
    for got, wanted in zip(gradients, expected, strict=True):
        assert_close(got["weight"], np.array(wanted["weight"]))


@pytest.mark.parametrize("axis", [0, 1])
def test_each_member_of_a_mapped_ensemble_keeps_its_own_statistics(axis):
    ensemble, batches = nn.BatchNorm(2), normal(3, 4, 2)
    ensemble.update(tree_map(lambda a: mx.stack([a] * 3, axis), ensemble.parameters()))
    mx.vmap(mx.grad(loss), (axis, 0))(ensemble, mx.array(batches))
    assert_close(ensemble.running_mean, np.moveaxis(0.1 * batches.mean(1), 0, axis))


def test_state_that_varies_with_the_batch_must_be_returned():
    norm, batches = nn.BatchNorm(2), normal(3, 4, 2)
    with pytest.raises(mx.TraceError, match="varies with the batch"):
        mx.vmap(loss, (None, 0))(norm, mx.array(batches))
    _, stacked = mx.vmap(lambda m, x: (m(x), m), (None, 0))(norm, mx.array(batches))
    assert_close(stacked.running_mean, 0.1 * batches.mean(1))
    assert norm.running_mean.tolist() == [0, 0]


def test_control_flow_refuses_to_lose_the_state_of_an_operand():
    with pytest.raises(mx.TraceError, match="running_mean"):
        mx.cond(mx.array(True), loss, loss, nn.BatchNorm(2), mx.array(X))
