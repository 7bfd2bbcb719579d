"""An imported function does what the exported one did, or the export says why it could not."""

import gc
import io
import re
from pathlib import Path

import every_op
import numpy as np
import pytest
from function_files import steps_of, unpack

import plait.core as mx
from plait import nn, optimizers
from plait.utils import tree_flatten, tree_unflatten

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "tests/data/format_1.plaitfn"

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "function.plaitfn"


@pytest.fixture
def round_trip(path):
    def run(function, *args, **kwargs):
        mx.export_function(path, function, *args, **kwargs)
        return mx.import_function(path)

    return run


def assert_close(actual, expected, tolerance=1e-5):
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a.tolist(), e.tolist(), rtol=tolerance, atol=tolerance)


def drawn(function, *args, **kwargs):
    """The results from a fixed seed, and the key that is left."""
    mx.random.seed(3)
    return [*function(*args, **kwargs), mx.random.state[0]]


@pytest.fixture(scope="module", params=["committed", "new"])
def samples(request, tmp_path_factory):
    """For each family, the imported function that has it."""
    if request.param == "committed":
        return {name: mx.import_function(every_op.sample_of(name)) for name in every_op.FAMILIES}
    path = tmp_path_factory.mktemp("sample") / "new.plaitfn"
    every_op.export(path)
    return dict.fromkeys(every_op.FAMILIES, mx.import_function(path))


@pytest.mark.parametrize("family", every_op.FAMILIES)
def test_every_op_gives_what_it_gives_directly(samples, family):
    x = every_op.argument()
    assert_close(drawn(samples[family], **{family: x}), drawn(every_op.FAMILIES[family], x))


def test_the_samples_and_the_specification_have_every_name():
    schema = (ROOT / "cpp/src/io/function/schema.h").read_text()
    table = (ROOT / "cpp/src/core/elementwise_table.h").read_text()
    names = {*re.findall(r'return "(\w+)"', schema), *re.findall(r"  ROW\(\w+, +(\w+)", table)}
    descriptions = [unpack(path.read_bytes())[0] for path in SAMPLE.parent.glob("*.plaitfn")]
    steps = [step for description in descriptions for step in steps_of(description)]
    keys = "op", "combiner", "mode", "kind", "element", "scale"
    used = {step[key] for step in steps for key in keys if isinstance(step.get(key), str)}
    assert used == names - {"integer"} | {"copy", "astype", "where"}
    specified = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/formats.md").read_text()))
    assert used | {key for step in steps for key in step} <= specified


def test_arrays_come_one_by_one_or_in_a_tuple_and_a_dict(round_trip):
    a, b = mx.array([5, 6]), mx.array([1, 2])
    for given in [((a,), {"y": b}), (((a,), {"y": b}), {}), (([a], {"y": b}), {})]:
        imported = round_trip(lambda x, y: x - y, *given[0], **given[1])
        for results in imported(a, y=b), imported([a], {"y": b}):
            assert isinstance(results, tuple)
            assert [result.tolist() for result in results] == [[4, 4]]
    imported = round_trip(lambda **named: list(named.values()), {"z": a, "a": b})
    assert [result.tolist() for result in imported(a=b, z=a)] == [[5, 6], [1, 2]]
    assert round_trip(lambda: a)()[0].tolist() == [5, 6]
    assert round_trip(lambda x: [], a)(a) == ()


def test_signatures_share_their_constants(path):
    table = mx.random.normal((256, 256))
    with mx.exporter(path, lambda ids: table[ids], metadata="größe") as exporter:
        for length in 1, 2, 3:
            exporter(mx.zeros(length, mx.int32))
        with pytest.raises(RuntimeError, match=re.escape("already has the signature (int32(2,))")):
            exporter(mx.zeros(2, mx.int32))
    with pytest.raises(RuntimeError, match="closed"):
        exporter(mx.zeros(4, mx.int32))
    assert table.nbytes < path.stat().st_size < 1.1 * table.nbytes
    imported, metadata = mx.import_function(path, return_metadata=True)
    assert metadata == "größe"
    path.unlink()
    for ids in [7], [-1, 3, 3]:
        np.testing.assert_array_equal(imported(mx.array(ids))[0], np.array(table)[ids])
    with pytest.raises(IndexError, match="index 256 is out of range"):
        mx.eval(imported(mx.array([256])))
    with pytest.raises(ValueError, match=r"(?s)not exported for \(ids=int32\(1,\)\).*int32\(3,\)"):
        imported(ids=mx.array([1]))


def test_an_exporter_that_is_left_open_still_writes(path):
    holder = []
    holder.append(mx.exporter(path, lambda x, cycle=holder: -x))
    holder[0](mx.ones(1))
    del holder
    gc.collect()
    assert mx.import_function(path)(mx.ones(1))[0].tolist() == [-1]


def test_numbers_keep_every_bit(round_trip):
    def numbers():
        floats = [mx.full(1, x) for x in (-0.0, 1e-45, float("inf"), float("nan"), 0.1 - 3j)]
        ends = [mx.full(1, 2**64 - 1, mx.uint64), mx.full(1, -(2**63), mx.int64)]
        return [*floats, *ends, mx.full(1, 0.1, mx.float64, stream=mx.cpu), mx.full(1, True)]

    assert [np.array(x).tobytes() for x in round_trip(numbers)()] == [
        np.array(x).tobytes() for x in numbers()
    ]


class Trainer:
    def __init__(self):
        mx.random.seed(0)
        self.model = nn.Sequential(nn.RMSNorm(8), nn.Dropout(0.2), nn.MoE(8, 16, 4, 2))
        self.optimizer = optimizers.AdamW(optimizers.cosine_decay(0.01, 10))
        self.optimizer.init(self.model.parameters())

    def state(self):
        return dict(
            tree_flatten({"model": self.model.parameters(), "moments": self.optimizer.state})
        )

    def train(self, x):
        def loss():
            return nn.losses.cross_entropy(self.model(x), x.argmax(-1)).mean()

        value, gradients = nn.value_and_grad(self.model, loss)()
        self.optimizer.update(self.model, gradients)
        return value

    def step(self, x, **state):
        tree = tree_unflatten(list(state.items()))
        self.model.update(tree["model"])
        self.optimizer.state = tree["moments"]
        return self.train(x), *self.state().values()


def assert_unchanged(trainer, before):
    after = trainer.state()
    assert list(after) == list(before)
    assert all(after[name] is before[name] for name in before)
    mx.eval(after)


def test_a_training_step_goes_on_as_it_would_have(round_trip, path):
    trainer, x = Trainer(), mx.random.normal((32, 8))
    state, key = trainer.state(), mx.random.state[0].tolist()
    imported = round_trip(trainer.step, x, **state)
    assert_unchanged(trainer, state)
    assert mx.random.state[0].tolist() == key
    ops = {step["op"] for step in steps_of(unpack(path.read_bytes())[0])}
    assert {"norm", "softmax", "softmax_backward", "gather_mm", "segment_mm"} <= ops

    mx.random.seed(1)
    losses = []
    for _ in range(5):
        loss, *values = imported(x, **state)
        state = dict(zip(state, values, strict=True))
        losses.append(loss)
    mx.random.seed(1)
    assert_close(losses, [trainer.train(x) for _ in range(5)])
    assert_close(list(state.values()), list(trainer.state().values()))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t, x: t.train(x), r"writes .* and does not return it"),
        (lambda t, x: (t.train(x), *t.state().values()), r"reads .* and replaces it"),
        (lambda t, x: t.step(x, **t.state())[0].item(), "value of a traced array"),
    ],
)
def test_a_refused_export_changes_nothing(path, function, message):
    trainer = Trainer()
    before = trainer.state()
    path.write_bytes(b"old")
    with pytest.raises(mx.TraceError, match=message):
        mx.export_function(path, lambda x: function(trainer, x), mx.ones((2, 8)))
    assert_unchanged(trainer, before)
    assert [(file.name, file.read_bytes()) for file in path.parent.iterdir()] == [
        (path.name, b"old")
    ]


def test_writes_to_variables_are_refused_and_undone(path):
    total, cache, buffer, layer = mx.zeros(2), {"keys": mx.zeros(2)}, mx.zeros(2), nn.Identity()
    layer.offset = 0

    def rebinds(x):
        nonlocal total
        total = total + x
        return total

    def stores(x):
        cache["keys"] = cache["keys"] + x
        return x

    def assigns(x):
        buffer[0] = x[0]
        return x

    def adds(x):
        cache["values"] = 2 * x
        return x

    def updates(x):
        x -= 1
        return total

    def counts(x):
        layer.offset += 1
        return x * layer.offset

    for function, name in [
        (rebinds, "total"),
        (stores, "keys"),
        (assigns, "buffer"),
        (counts, "offset"),
        (adds, "values"),
        (updates, "argument 0"),
    ]:
        with pytest.raises(mx.TraceError, match=name):
            mx.export_function(path, function, mx.ones(2))
    assert [total.tolist(), cache["keys"].tolist(), buffer.tolist()] == [[0, 0]] * 3
    assert (layer.offset, list(cache)) == (0, ["keys"])
    assert not path.exists()


def test_state_in_a_plain_list_may_be_passed_through(round_trip):
    state = [mx.zeros(2)]

    def step(x, total):
        x *= 2
        state[0] = total
        state[0] = state[0] + x
        return state

    imported = round_trip(step, mx.ones(2), state[0])
    assert state[0].tolist() == [0, 0]
    assert imported(mx.ones(2), mx.array([1.0, 2.0]))[0].tolist() == [3, 4]


def test_a_block_that_fails_writes_nothing(path):
    def fail_midway():
        with mx.exporter(path, lambda x: x.reshape(2)) as exporter:
            exporter(mx.ones(2))
            exporter(mx.ones(3))

    with pytest.raises(ValueError, match="reshape"):
        fail_midway()
    gc.collect()
    assert not path.exists()


def test_what_is_not_offered_is_refused_by_name(path):
    x = mx.ones(2)
    for file, function, args, kwargs, message in [
        (path, abs, [x], {"shapeless": True}, "shapeless=True"),
        (print, abs, [x], {}, "callback"),
        (io.BytesIO(), abs, [x], {}, "open file"),
        (path, abs, [1.0], {}, "argument 0 is"),
        (path, abs, [x, {"y": x}], {}, "argument 1 is"),
        (path, abs, [{1: x}], {}, "keyword must be text"),
        (path, lambda x: {"y": x}, [x], {}, "flat tuple or list"),
        (path, lambda x: None, [x], {}, "flat tuple or list"),
        (path, lambda x: x.reshape([2] + [1] * 64), [x], {}, "64 axes"),
    ]:
        with pytest.raises(ValueError, match=message):
            mx.export_function(file, function, *args, **kwargs)
    with pytest.raises(mx.TraceError, match="closes over"):
        mx.vmap(lambda row: mx.export_function(path, lambda: row + 1) or row)(x)
    assert not path.exists()
    with pytest.raises(RuntimeError, match="missing"):
        mx.export_function(path / "missing" / "f", abs, x)


@pytest.mark.parametrize("family", ["layout", "indexing", "products", "transformer", "quantized"])
def test_transforms_see_through_an_imported_function(round_trip, family):
    function, x = every_op.FAMILIES[family], every_op.argument()
    imported = round_trip(mx.checkpoint(mx.compile(function)), x)

    def transformed(f):
        def total(x):
            return sum(y.square().mean() for y in f(x) if y.dtype == mx.float32)

        batch = mx.stack([x, x.T])
        tangent = mx.jvp(total, [x], [x.T])[1][0]
        return [mx.grad(total)(x), tangent, mx.compile(total)(x), mx.vmap(mx.grad(total))(batch)]

    assert_close(transformed(imported), transformed(function), 1e-4)


def test_a_custom_derivative_is_exported_as_work_or_refused(round_trip):
    x = mx.array([0.3, 1.6])
    imported = round_trip(every_op.rounded, x)
    assert mx.vmap(imported)(x[None])[0].tolist() == [[0, 2]]
    with pytest.raises(ValueError, match="Take the derivative first"):
        mx.grad(lambda x: imported(x)[0].sum())(x)
    slope = round_trip(mx.grad(lambda x: every_op.rounded(x).sum()), x)
    assert slope(x)[0].tolist() == [1, 1]


def test_an_imported_step_has_the_kernels_of_a_compiled_one(round_trip):
    def step(x):
        halves = x.astype(mx.bfloat16)
        loss = mx.fast.cross_entropy(halves, x.argmax(1))
        return loss, *every_op.transformer(x), *every_op.products(x), *every_op.quantized(x)

    x = every_op.argument()
    direct, imported = mx.compile(step), mx.compile(round_trip(step, x))
    assert_close(imported(x), direct(x), 0)
    assert mx.explain(imported).kernels == mx.explain(direct).kernels


def test_an_argument_that_is_let_go_is_updated_in_place(round_trip):
    x = mx.zeros(1 << 20)
    imported = round_trip(lambda x: 2 * x + 1, x)
    mx.eval(x)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    for _ in range(3):
        (x,) = imported(x)
        mx.eval(x)
    assert mx.get_peak_memory() - before < x.nbytes / 2
    assert x[-1].item() == 7
