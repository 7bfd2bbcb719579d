"""A compiled function reads and writes the state that the plain one does."""

import collections
import contextlib
import dataclasses
import functools
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tracing import assert_close, assert_same_tree, normal, plain_losses, token_batch, training

import plait.core as mx
import plait.nn as nn
import plait.optimizers as optim

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("listed", ["nothing", "model", "optimizer", "all", "inputs only"])
def test_training_is_the_same_whatever_is_listed(listed):
    expected = plain_losses(range(6))
    model, optimizer, step = training()
    everything = [model.state, optimizer.state, mx.random.state]
    state = {"nothing": None, "model": model.state, "optimizer": optimizer.state}.get(
        listed, everything
    )
    outputs = None if listed == "inputs only" else state
    compiled = mx.compile(step, inputs=state, outputs=outputs, strict=True)
    assert_close([compiled(token_batch(seed)).item() for seed in range(6)], expected)
    assert optimizer.step.item() == 6 and mx.explain(compiled).traces == 2


def test_compiled_and_plain_steps_can_take_turns():
    expected = plain_losses(range(6))
    _, _, step = training()
    steps = [step, mx.compile(step)]
    assert_close([steps[seed % 2](token_batch(seed)) for seed in range(6)], expected)


def test_module_that_no_search_can_find_runs_uncompiled():
    layer = nn.Linear(2, 2)
    forever = iter(lambda: layer, None)
    compiled = mx.compile(lambda x: next(forever)(x))
    with pytest.warns(mx.CompileWarning, match="forever"):
        compiled(mx.ones(2))
    layer.weight = mx.zeros((2, 2))
    assert_close(compiled(mx.ones(2)), layer.bias)


def test_random_draws_are_those_of_the_plain_function():
    def draw():
        return mx.random.uniform(shape=(3,)) + mx.random.normal((3,))

    expected = [draw() for _ in range(4)]
    compiled = mx.compile(draw)
    mx.random.seed(0)
    assert_close(mx.stack([compiled(), compiled(), draw(), compiled()]), mx.stack(expected))


def test_seeding_inside_reaches_the_outside():
    compiled = mx.compile(lambda: mx.random.seed(5))
    mx.random.seed(5)
    expected = mx.random.uniform()
    for _ in range(2):
        compiled()
        assert mx.random.uniform().item() == expected.item()


def test_python_values_of_a_module_are_part_of_the_key():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.spare, self.scale = mx.ones(2), mx.ones(1), 2

        def __call__(self, x):
            return (x * self.weight).sum() * (self.scale if self.training else 1)

    layer = Scaled()
    compiled = mx.compile(lambda x: nn.value_and_grad(layer, layer)(x))
    x = mx.ones(2)
    assert compiled(x)[0].item() == 4
    layer.scale = 3
    assert compiled(x)[0].item() == 6 and "weight" in compiled(x)[1]
    layer.eval()
    assert compiled(x)[0].item() == 2
    layer.freeze(keys="weight")
    assert list(compiled(x)[1]) == ["spare"]
    assert "layer.scale changed from 2 to 3" in mx.explain(compiled).reasons[1]
    assert "layer.training changed from True to False" in mx.explain(compiled).reasons[2]


def test_changes_to_attributes_are_replayed():
    layer = nn.Linear(2, 2)

    @mx.compile
    def settle(x):
        layer.eval()
        layer.freeze(keys="bias")
        layer.note = "settled"
        return layer(x)

    for _ in range(3):
        settle(mx.ones(2))
        assert not layer.training and layer.note == "settled"
        assert list(layer.trainable_parameters()) == ["weight"]
        layer.train().unfreeze()
        del layer.note
    assert mx.explain(settle).traces == 1


def test_new_learning_rate_is_followed_without_a_trace():
    weights, optimizer = nn.Linear(1, 1, bias=False), optim.SGD(1.0)
    weights.weight = mx.zeros((1, 1))
    optimizer.init(weights.trainable_parameters())
    step = mx.compile(lambda: optimizer.update(weights, {"weight": mx.ones((1, 1))}))
    step()
    optimizer.learning_rate = 0.25
    step()
    assert weights.weight.item() == -1.25 and mx.explain(step).traces == 1


def test_assignment_into_an_argument_is_written_back():
    @mx.compile
    def bump(array, *, named):
        array[0] = 7
        named["total"] += array.sum()
        named["last"] = array * 2

    for _ in range(2):
        array, total = mx.ones(3), mx.array(1.0)
        named = {"total": total}
        bump(array, named=named)
        assert array.tolist() == [7, 1, 1] and total.item() == 10
        assert named["total"] is total and named["last"].tolist() == [14, 2, 2]
    assert mx.explain(bump).traces == 1


def test_array_that_is_stored_and_returned_is_one_array():
    state = {}
    keep = mx.compile(lambda x: state.setdefault("kept", x + 1), outputs=state)
    assert keep(mx.ones(2)) is state["kept"]


def test_one_array_as_two_arguments_is_one_array():
    def function(a, b):
        a += 1
        return a * b

    compiled = mx.compile(function)
    for aliased in (True, False, True, False):
        a = mx.array(2)
        assert compiled(a, a if aliased else mx.array(2)).item() == (9 if aliased else 6)


@dataclasses.dataclass
class Record:
    total: mx.array


class Slotted:
    __slots__ = ("total",)

    def __init__(self, total):
        self.total = total


class Job(contextlib.ExitStack):
    def __init__(self, total):
        super().__init__()
        self.total = total


def class_from_exec():
    scope = {}
    exec("class Box:\n def __init__(self, total): self.total = total", scope)
    return scope["Box"]


@pytest.mark.parametrize(
    "make",
    [
        Record,
        Slotted,
        Job,
        class_from_exec(),
        dataclasses.make_dataclass("Made", ["total"]),
        lambda total: types.SimpleNamespace(total=total),
    ],
)
@pytest.mark.parametrize("passed", [True, False])
def test_object_holding_arrays_is_state(make, passed):
    running = make(mx.zeros(2))

    def push(x, target):
        target.total = target.total + x
        return make(2 * target.total)

    compiled = mx.compile(push if passed else lambda x, _: push(x, running))
    results = [compiled(mx.ones(2), running if passed else None) for _ in range(3)]
    assert running.total.tolist() == [3, 3] and mx.explain(compiled).traces == 1
    assert [result.total[0].item() for result in results] == [2, 4, 6]
    assert type(results[0]) is type(running)


def test_cache_with_a_python_offset():
    class Cache:
        def __init__(self):
            self.keys, self.offset = None, 0

        def add(self, row):
            if self.keys is None:
                self.keys = mx.zeros((3, 2))
            self.keys[self.offset] = row
            self.offset += 1
            return self.keys[: self.offset].sum()

    add = mx.compile(lambda cache, row: cache.add(row))
    for scale in (1.0, 10.0):
        cache = Cache()
        sums = [add(cache, mx.full((2,), scale)).item() for _ in range(3)]
        assert sums == [2 * scale, 4 * scale, 6 * scale] and cache.offset == 3
    assert mx.explain(add).traces == 3


def test_containers_of_the_standard_library():
    pair = collections.namedtuple("pair", "low high")

    def function(state):
        state["window"].append(state["bounds"].low + state["window"][-1])
        state["bounds"] = pair(state["bounds"].high, state["bounds"].low)
        state["sums"]["all"] += state["window"][0]
        state.move_to_end("window")

    def start():
        return collections.OrderedDict(
            window=collections.deque([mx.array(1), mx.array(2)], maxlen=2),
            bounds=pair(mx.array(3), mx.array(4)),
            sums=collections.defaultdict(int),
        )

    plain, traced, compiled = start(), start(), mx.compile(function)
    for _ in range(4):
        function(plain), compiled(traced)
        assert repr(traced) == repr(plain)


def test_compiled_method_and_its_unrelated_attributes():
    class Trainer:
        def __init__(self):
            self.weight, self.rate, self.log = mx.array(8.0), 0.5, []
            self.fast = mx.compile(self.step)

        def step(self):
            self.weight = self.weight * self.rate

        @mx.compile
        def doubled(self, x, extra=0):
            return 2 * self.weight * x + extra

    trainer = Trainer()
    for _ in range(3):
        trainer.fast()
        trainer.log.append(trainer.weight.item())
    assert trainer.log == [4, 2, 1] and mx.explain(trainer.fast).traces == 1
    assert trainer.doubled(mx.array(1.0), extra=1).item() == 3
    assert Trainer().doubled(mx.array(1.0)).item() == 16


def test_shared_module_and_tied_arrays_stay_as_the_plain_step_leaves_them():
    def run(transform):
        mx.random.seed(1)
        shared, other = nn.Linear(3, 3), nn.Linear(3, 3)
        other.weight = shared.weight
        model, optimizer = nn.Sequential(shared, nn.Tanh(), other, shared), optim.SGD(0.1, 0.9)
        gradient = nn.value_and_grad(model, lambda x: mx.square(model(x)).sum())
        step = transform(lambda x: optimizer.update(model, gradient(x)[1]))
        for seed in range(4):
            step(mx.array(normal(2, 3, seed=seed)))
        assert model.layers[0] is model.layers[3]
        return model.parameters()

    assert_same_tree(run(mx.compile), run(lambda step: step))


def test_layer_that_appears_during_a_call():
    class Lazy(nn.Module):
        def __call__(self, x):
            if "inner" not in self:
                self.inner = nn.Linear(x.shape[-1], 2)
            return self.inner(x)

    layer, x = Lazy(), mx.ones(3)
    compiled = mx.compile(layer)
    first = compiled(x)
    assert isinstance(layer.inner, nn.Linear)
    assert_close(layer(x), first)
    assert_close(compiled(x), first)


def test_inner_compiled_function_brings_its_state_to_the_outer():
    state = {"total": mx.array(0)}

    @functools.partial(mx.compile, inputs=state, outputs=state)
    def inner(x):
        state["total"] = state["total"] + x
        return state["total"]

    outer = mx.compile(lambda x: inner(x) + inner(x))
    assert [outer(mx.array(1)).item(), inner(mx.array(1)).item()] == [3, 3]
    assert outer(mx.array(1)).item() == 9 and mx.explain(outer).traces == 1


def test_gradient_through_a_compiled_module():
    layer, x = nn.Linear(3, 2), mx.array(normal(4, 3))
    compiled = mx.compile(lambda a: mx.square(layer(a)).sum())
    mx.eval(compiled(x))
    for _ in range(2):
        expected = nn.value_and_grad(layer, lambda: mx.square(layer(x)).sum())()
        assert_same_tree(nn.value_and_grad(layer, lambda: compiled(x))(), expected)
        layer.weight = layer.weight * 2
    assert mx.explain(compiled).traces == 1


@pytest.mark.parametrize("as_argument", [True, False])
def test_what_a_method_never_names_is_not_its_state(as_argument):
    class Trainer:
        def __init__(self):
            self.layer, self.data, self.calls = nn.Linear(1, 1), [mx.ones(1)] * 50, 0
            self.losses, self.epoch = [], 0

        def step(self, x):
            return {"losses": self.layer(x)}

        def count(self):
            self.calls += 1
            return self.layer.bias

    trainer = Trainer()
    step, count = (
        mx.compile(getattr(Trainer if as_argument else trainer, name)) for name in ("step", "count")
    )
    receiver = [trainer] if as_argument else []
    for _ in range(3):
        trainer.losses.append(step(*receiver, mx.ones(1))["losses"])
        trainer.epoch += 1
        count(*receiver)
    assert mx.explain(step).traces == 1 and trainer.calls == 3
    assert sorted(mx.explain(step).captured) == ["self.layer.bias", "self.layer.weight"]


def test_numpy_arrays_that_are_written_or_returned():
    @mx.compile
    def fill(out):
        out[0] = 1
        return np.zeros(1)

    for _ in range(3):
        out = np.zeros(1)
        result = fill(out)
        assert (out[0], result[0]) == (1, 0)
    fresh = mx.compile(lambda: np.zeros(1))
    fresh()[0] = 5
    assert fresh()[0] == 0


def test_threads_that_trace_at_once_leave_the_model_whole():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(20)))
    row = np.array(model(mx.ones(4)))
    compiled = mx.compile(lambda x: model(x), shapeless=True)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda n: np.array(compiled(mx.ones((n, 4)))), range(1, 30)))
    finally:
        sys.setswitchinterval(interval)
    for result in (*results, model(mx.ones((1, 4)))):
        assert_close(result[-1], row)
