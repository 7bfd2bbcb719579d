"""Nothing that a compiled function closes over goes stale in silence."""

import argparse
import collections
import functools
import importlib
import sys
import threading
import types

import numpy as np
import pytest
from tracing import assert_close

import plait.core as mx
import plait.nn as nn

pytestmark = pytest.mark.filterwarnings("error")

GLOBAL_SCALE = 2.0


def test_closed_over_scalars_are_part_of_the_key(monkeypatch):
    class Settings:
        factor = 1

    offset, table = 0, {"power": [1]}
    config, extras = types.SimpleNamespace(shift=0), np.zeros(1, np.float32)

    def helper(x):
        return x * GLOBAL_SCALE * Settings.factor

    def function(x):
        return helper(x) ** table["power"][0] + offset + config.shift + mx.array(extras)

    compiled, x = mx.compile(function), mx.array([3.0])
    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "GLOBAL_SCALE", 4.0),
        lambda: setattr(Settings, "factor", 2),
        lambda: table["power"].__setitem__(0, 2),
        lambda: setattr(config, "shift", 5),
        lambda: extras.fill(9),
    ]
    for change in changes:
        change()
        assert_close(compiled(x), function(x))
    offset = 100
    assert_close(compiled(x), function(x))
    assert mx.explain(compiled).traces == len(changes) + 1


def test_scalars_behind_wrappers_and_in_methods_are_part_of_the_key():
    scale = 1.0

    class Layer(nn.Module):
        def __call__(self, x):
            return (x * scale).sum()

    layer = Layer()
    compiled = [
        mx.compile(mx.grad(layer)),
        mx.compile(functools.partial(lambda f, x: mx.grad(f)(x), layer)),
        mx.compile(mx.vmap(mx.grad(mx.compile(lambda x: x * scale)))),
    ]
    assert [function(mx.ones(1)).item() for function in compiled] == [1, 1, 1]
    scale = 3.0
    assert [function(mx.ones(1)).item() for function in compiled] == [3, 3, 3]


def test_rebound_function_is_followed():
    activation = mx.abs
    compiled = mx.compile(lambda x: activation(x))
    assert compiled(mx.array(-2)).item() == 2
    activation = mx.square
    assert compiled(mx.array(-2)).item() == 4


def test_counting_traces_causes_none():
    count, log = 0, []

    @mx.compile
    def function(x):
        nonlocal count
        count += 1
        log.append("traced")
        return x + 1

    for length in (1, 1, 2, 1, 2):
        function(mx.ones(length))
    assert (count, len(log)) == (2, 2)


def test_counter_that_the_result_depends_on_is_never_stale():
    count = 0

    @mx.compile
    def function(x):
        nonlocal count
        count += 1
        return x * count

    assert [function(mx.array(1)).item() for _ in range(4)] == [1, 2, 3, 4]
    assert "count changed from 2 to 3" in mx.explain(function).reasons[-1]


def test_argument_that_is_also_closed_over_does_not_follow_later_arguments():
    anchor, anchors = mx.array(1.0), {"a": mx.array(1.0)}
    distance = mx.compile(lambda x, tree: (x - anchor) + 10 * (tree["a"] - anchors["a"]))
    assert distance(anchor, anchors).item() == 0
    assert distance(mx.array(3.0), {"a": mx.array(4.0)}).item() == 32


def test_initial_weights_kept_aside_stay_the_initial_weights():
    layer = nn.Linear(2, 2)
    initial = layer.weight
    drift = mx.compile(lambda: (layer.weight - initial).sum())
    assert drift().item() == 0
    layer.weight = layer.weight + 1
    assert_close(drift(), 4)


def test_closed_over_tracer_of_an_outer_transform_is_an_input():
    box = {}
    scaled = mx.compile(lambda x: x * box["w"])

    def loss(w):
        box["w"] = w
        return scaled(w)

    assert [mx.grad(loss)(mx.array(float(w))).item() for w in range(30)] == list(range(0, 60, 2))
    assert mx.vmap(loss)(mx.array([3.0, 4.0])).tolist() == [9, 16]


def test_closed_over_array_that_becomes_an_outer_tracer_gets_its_gradient():
    box = {"w": mx.array(5.0)}
    scaled = mx.compile(lambda x: x * box["w"])
    assert scaled(mx.array(2.0)).item() == 10

    def loss(w):
        box["w"] = w
        return scaled(mx.array(2.0))

    assert mx.grad(loss)(mx.array(5.0)).item() == 2


# Each gives a function that reads the number 1 from somewhere, and a way to make that 5.


def shadowed_default():
    class Config:
        scale = 1

    config = Config()
    return lambda: config.scale, lambda: setattr(config, "scale", 5)


def overridden_default():
    class Base:
        scale = 1

    class Derived(Base):
        pass

    return lambda: Derived.scale, lambda: setattr(Derived, "scale", 5)


def missing_option():
    options = argparse.Namespace()
    return lambda: getattr(options, "scale", 1), lambda: setattr(options, "scale", 5)


def unnamed_attribute():
    class Config:
        pass

    config = Config()
    config.weight_0 = 1
    return lambda: sum(vars(config).values()), lambda: setattr(config, "weight_0", 5)


def computed_name():
    class Config:
        pass

    config, index = Config(), 0
    config.weight_0 = 1
    return lambda: getattr(config, f"weight_{index}"), lambda: setattr(config, "weight_0", 5)


def chained_mapping():
    first = {"scale": 1}
    chain = collections.ChainMap(first)
    return lambda: chain["scale"], lambda: first.update(scale=5)


def method_of_a_dict():
    table = {"scale": 1}
    lookup = table.get
    return lambda: lookup("scale"), lambda: table.update(scale=5)


def attribute_of_a_function():
    def read():
        return read.scale

    read.scale = 1
    return read, lambda: setattr(read, "scale", 5)


def thread_local():
    flags = threading.local()
    flags.scale = 1
    return lambda: flags.scale, lambda: setattr(flags, "scale", 5)


def method_of_a_named_tuple():
    scales = [1]

    class Pair(collections.namedtuple("Pair", "a b")):
        def scale(self):
            return scales[0]

    pair = Pair(0, 0)
    return lambda: pair.scale(), lambda: scales.__setitem__(0, 5)


@pytest.mark.parametrize(
    "place",
    [
        shadowed_default,
        overridden_default,
        missing_option,
        unnamed_attribute,
        computed_name,
        chained_mapping,
        method_of_a_dict,
        attribute_of_a_function,
        thread_local,
        method_of_a_named_tuple,
    ],
)
def test_number_is_followed_wherever_it_is_kept(place):
    read, change = place()
    compiled = mx.compile(lambda x: x * read())
    assert [compiled(mx.array(2)).item() for _ in range(2)] == [2, 2]
    change()
    assert compiled(mx.array(2)).item() == 10 and mx.explain(compiled).traces == 2


def test_globals_of_installed_model_code_and_of_local_imports(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "installed_model.py").write_text(
        "import plait.core as mx\nSCALE = 1\ndef scaled(x): return mx.abs(x) * SCALE"
    )
    (folder / "installed_formula.py").write_text("SCALE = 1\ndef scaled(x): return x * SCALE")
    monkeypatch.syspath_prepend(folder)
    modules = [importlib.import_module(name) for name in ("installed_model", "installed_formula")]
    for module in modules:
        del sys.modules[module.__name__]
        monkeypatch.setitem(sys.modules, module.__name__, module)

    @mx.compile
    def function(x):
        import installed_model

        return installed_model.scaled(x)

    for module, compiled in zip(modules, (function, mx.compile(modules[1].scaled)), strict=True):
        assert compiled(mx.array(2)).item() == 2
        module.SCALE = 5
        assert compiled(mx.array(2)).item() == 10


def test_counter_that_is_read_under_another_name_is_never_stale():
    def count(state, x):
        state["n"] += 1
        return x * state["n"]

    alias = counts = {"n": 0}

    def aliased(x):
        counts["n"] += 1
        return x * alias["n"]

    for function in (functools.partial(count, {"n": 0}), aliased):
        compiled = mx.compile(function)
        assert [compiled(mx.array(1)).item() for _ in range(3)] == [1, 2, 3]


def test_counter_in_an_attribute_or_an_item_counts_every_call():
    seen, counts = types.SimpleNamespace(calls=0), {"n": 0}

    @mx.compile
    def function(x):
        seen.calls += 1
        counts["n"] += 1
        return x + 1

    for _ in range(3):
        function(mx.ones(1))
    assert (seen.calls, counts["n"]) == (3, 3)


@pytest.mark.parametrize("empty", [None, 0, 0.0])
def test_object_that_holds_no_array_yet_is_state(empty):
    class Meter:
        def __init__(self):
            self.total = empty

        def add(self, x):
            self.total = x if self.total is None else self.total + x

    meter = Meter()
    mx.eval_shape(lambda x: meter.add(x), mx.array(2.0))
    assert meter.total is empty
    compiled = mx.compile(lambda x: meter.add(x))
    for _ in range(3):
        compiled(mx.array(2.0))
    assert meter.total.item() == 6


def test_key_that_the_function_replaces_gives_new_draws():
    key = mx.random.key(0)

    def draw():
        nonlocal key
        key, own = mx.random.split(key)
        return mx.random.uniform(key=own)

    expected = [draw().item() for _ in range(3)]
    key, compiled = mx.random.key(0), mx.compile(draw)
    assert [compiled().item() for _ in range(3)] == expected
    assert mx.explain(compiled).traces == 1


@pytest.mark.parametrize("through_state", [True, False])
def test_assignment_reaches_an_array_that_is_both_state_and_closed_over(through_state):
    weight = mx.array([1.0])
    state = [weight]

    def function():
        target = state[0] if through_state else weight
        target += 1
        return weight * state[0]

    compiled = mx.compile(function, inputs=state, outputs=state)
    assert [compiled().item() for _ in range(3)] == [4, 9, 16]
    assert state[0] is weight
