"""Work that the planner folds into a kernel gives the same result, and takes no memory."""

import io
import itertools
import re

import numpy as np
import pytest
import tracing
from tracing import assert_close

import plait.core as mx


def normal(*shape, seed=0):
    return mx.array(tracing.normal(*shape, seed=seed))


def kernels_of(function, *arguments):
    drawing = io.StringIO()
    mx.export_to_dot(drawing, mx.compile(function)(*arguments))
    return re.findall(r'label="([^"]*)"', drawing.getvalue())


def peak_while(work):
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    work()
    return mx.get_peak_memory() - before


def packed(*shape, dtype=mx.float32):
    """A quantized weight, and the float32 one that it stands for, as NumPy's."""
    words, scales, biases = mx.quantize(normal(*shape, seed=5).astype(dtype), 32, 4)
    exact = mx.dequantize(words, scales.astype(mx.float32), biases.astype(mx.float32), 32, 4)
    return (words, scales, biases), np.array(exact)


# Each takes weights of shape (2, 3, 32, 32). Only those marked leave each matrix whole.
VIEWS = {
    "as stored": (lambda xp, w: w, True),
    "transposed": (lambda xp, w: w.swapaxes(2, 3), True),
    "all axes swapped": (lambda xp, w: w.transpose(1, 0, 3, 2), True),
    "listed": (lambda xp, w: w.swapaxes(2, 3).reshape(6, 32, 32), True),
    "one of them": (lambda xp, w: w[1, 2].T, True),
    "reversed order": (lambda xp, w: w[::-1, 1:], True),
    "broadcast": (lambda xp, w: xp.broadcast_to(w[:, :1], (2, 4, 32, 32)), True),
    "reversed rows": (lambda xp, w: w[:, :, ::-1], False),
    "some columns": (lambda xp, w: w[..., :16], False),
    "regrouped": (lambda xp, w: w.reshape(3, 32, 64), False),
    "a leading axis last": (lambda xp, w: w.transpose(0, 2, 3, 1), False),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_product_reads_any_view_of_quantized_weights(name):
    view, folds = VIEWS[name]
    parts, weights = packed(2, 3, 32, 32)
    x = normal(5, 32)

    def product(x, *parts):
        return x @ view(mx, mx.dequantize(*parts, 32, 4))

    for function in (product, mx.compile(product)):
        assert_close(function(x, *parts), np.array(x) @ view(np, weights), 1e-4)
    assert ("quantized_mm" in kernels_of(product, x, *parts)) == folds


def test_weights_unpacked_to_half_precision_stay_rounded():
    parts, exact = packed(8, 32, dtype=mx.bfloat16)
    rounded = np.array(mx.array(exact).astype(mx.bfloat16).astype(mx.float32))
    x = normal(3, 32)
    assert_close(x @ mx.dequantize(*parts, 32, 4).T, np.array(x) @ rounded.T, 1e-4)


@pytest.mark.parametrize("form", ["quantized", "half"])
def test_a_pending_gradient_does_not_unpack_frozen_weights(form):
    x = normal(2, 2048)
    if form == "quantized":
        parts, weights = packed(2048, 2048, dtype=mx.bfloat16)
    else:
        parts = (normal(2048, 2048).astype(mx.bfloat16),)
        weights = np.array(parts[0].astype(mx.float32))
    mx.eval(parts, x)

    def loss(x):
        y = x @ parts[0].T if form == "half" else mx.quantized_matmul(x, *parts, True, 32, 4)
        return mx.square(y).sum()

    value, gradient = mx.value_and_grad(loss)(x)
    assert peak_while(lambda: (mx.eval(value), mx.eval(gradient))) < weights.nbytes / 2
    assert_close(gradient / 2048, 2 * np.array(x) @ weights.T @ weights / 2048, 1e-4)


ROWS = {
    "taken": lambda x, rows: x[rows][:, None],
    "repeated": lambda x, rows: mx.repeat(x, 2, axis=0)[:, None],
    "taken, then widened": lambda x, rows: x.astype(mx.float16)[rows][:, None],
    "taken by element": lambda x, rows: mx.take_along_axis(
        x, (rows[:, None] + mx.arange(6)) % 4, axis=0
    )[:, None],
    "taken in pairs": lambda x, rows: x.reshape(2, 2, 6)[rows[:4] % 2].reshape(8, 1, 6),
}


@pytest.mark.parametrize("name", ROWS)
def test_the_expert_product_reads_rows_where_they_lie(name):
    x, weights = normal(4, 6), normal(3, 6, 5, seed=1)
    rows, experts = mx.array([3, 0, 0, 2, 1, 3, 3, 1]), mx.array([0, 2, 2, 0, 0, 2, 0, 0])

    def loss(weights, x, rows):
        return mx.square(mx.gather_mm(ROWS[name](x, rows), weights, rhs_indices=experts)).sum()

    inputs = np.array(ROWS[name](x, rows), dtype=np.float64)
    outputs = inputs @ np.array(weights)[np.array(experts)]
    wanted = np.zeros(weights.shape)
    np.add.at(wanted, np.array(experts), 2 * inputs.swapaxes(1, 2) @ outputs)
    for function in (mx.grad(loss), mx.compile(mx.grad(loss))):
        assert_close(function(weights, x, rows), wanted, 1e-4)
    is_gathered = "gather" in kernels_of(mx.grad(loss), weights, x, rows)
    assert is_gathered == (name in ("taken by element", "taken in pairs"))


def test_a_reduction_takes_in_the_elementwise_work_before_it():
    def weighted(y, shares):
        return (y * shares[..., None]).sum(axis=1)

    y, shares = normal(64, 8, 256), normal(64, 8, seed=1)
    compiled = mx.compile(weighted)
    assert_close(compiled(y, shares), np.einsum("tkd,tk->td", y, shares), 1e-4)
    assert mx.explain(compiled).kernels == 1


def test_work_that_is_also_a_result_is_not_lost_in_a_reduction():
    x = normal(7, 9)
    squares, total = mx.compile(lambda x: (x * x, (x * x).sum(axis=0)))(x)
    assert_close(squares, np.array(x) ** 2)
    assert_close(total, (np.array(x) ** 2).sum(axis=0))


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_results_in_their_operands_memory_order_are_right(axes):
    def function(a, b, scale):
        a, b = a.transpose(axes), b.transpose(axes)
        mixed = mx.softmax(mx.tanh(a) * b + scale, axis=-1)
        return mx.fast.rms_norm(mixed, scale, 1e-5).transpose(2, 0, 1), mx.logsumexp(a * b, axis=1)

    a, b = normal(3, 4, 5), normal(3, 4, 5, seed=1)
    scale = normal(a.transpose(axes).shape[-1], seed=2)
    left, right, weight = np.array(a).transpose(axes), np.array(b).transpose(axes), np.array(scale)
    powers = np.exp(np.tanh(left) * right + weight)
    mixed = powers / powers.sum(axis=-1, keepdims=True)
    normed = mixed / np.sqrt(np.square(mixed).mean(axis=-1, keepdims=True) + 1e-5) * weight
    for run in (function, mx.compile(function)):
        first, second = run(a, b, scale)
        assert_close(first, normed.transpose(2, 0, 1))
        assert_close(second, np.log(np.exp(left * right).sum(axis=1)))


def test_work_on_a_transposed_array_transposes_nothing():
    def function(x):
        return mx.softmax(x.transpose(1, 0, 2) * 2, axis=-1).transpose(1, 0, 2).reshape(12, 5)

    compiled = mx.compile(function)
    compiled(normal(3, 4, 5))
    assert mx.explain(compiled).kernels == 2


def sorted_experts(x, weights, ids, *, gathers=True):
    """The rows' products in the order of their experts, and the positions that undo that order."""
    order = mx.argsort(ids)
    rows = x[order] if gathers else mx.maximum(x[order], -100)
    if isinstance(weights, tuple):
        y = mx.gather_qmm(rows, *weights, rhs_indices=ids[order], group_size=32, bits=4)
    else:
        y = mx.gather_mm(rows, weights.swapaxes(1, 2), rhs_indices=ids[order])
    return y, mx.argsort(order)


def step_names(function, *arguments):
    compiled = mx.compile(function)
    mx.eval(compiled(*arguments))
    return [step.name for step in mx.explain(compiled).steps]


@pytest.mark.parametrize("gathers", [True, False])
@pytest.mark.parametrize("form", ["float32", "bfloat16", "quantized"])
@pytest.mark.parametrize(("rows", "height"), [(2, 1), (9, 2), (150, 1)])
def test_an_expert_product_writes_its_rows_unsorted(rows, height, form, gathers):
    parts, exact = packed(4, 40, 64)
    dtype = mx.bfloat16 if form == "bfloat16" else mx.float32
    weights = parts if form == "quantized" else mx.array(exact).astype(dtype)
    x = normal(rows, height, 64).astype(dtype)
    ids = np.random.default_rng(0).choice([0, 1, 1, 1, 3], rows)

    def unsorted(x, weights, ids):
        y, inverse = sorted_experts(x, weights, ids, gathers=gathers)
        return y[inverse]

    arguments = x, weights, mx.array(ids)
    with mx.stream(mx.cpu):
        y, inverse = sorted_experts(*arguments, gathers=gathers)
        apart = np.array(y.astype(mx.float32))[np.array(inverse)]
        expected = np.array(x.astype(mx.float32)) @ exact[ids].swapaxes(1, 2)
        np.testing.assert_allclose(apart, expected, atol=0.3 if form == "bfloat16" else 1e-4)
        for function in (unsorted, mx.compile(unsorted)):
            np.testing.assert_array_equal(np.array(function(*arguments).astype(mx.float32)), apart)
        assert step_names(unsorted, *arguments)[-1] in ("gather_mm", "quantized_mm")


# Each would repeat the product, change its size, or take something other than its rows.
OTHER_USES = {
    "read again": lambda xp, y, inverse: y[inverse] + y,
    "read again as a view": lambda xp, y, inverse: (z := y.reshape(12, 12))[inverse] + z,
    "some rows": lambda xp, y, inverse: y[inverse[:5]],
    "repeated rows": lambda xp, y, inverse: y[inverse // 2],
    "columns": lambda xp, y, inverse: y[..., inverse],
    "transposed": lambda xp, y, inverse: y.swapaxes(0, 2)[inverse],
    "half rows": lambda xp, y, inverse: y.reshape(24, 6)[xp.argsort(-xp.arange(24))],
}


@pytest.mark.parametrize("name", OTHER_USES)
def test_other_gathers_of_an_expert_product_stay_gathers(name):
    arguments = normal(12, 1, 8), normal(3, 12, 8, seed=1), mx.array([2, 0, 1, 1] * 3)

    def used(*arguments):
        return OTHER_USES[name](mx, *sorted_experts(*arguments))

    expected = OTHER_USES[name](np, *map(np.array, sorted_experts(*arguments)))
    for function in (used, mx.compile(used)):
        assert_close(function(*arguments), expected)
    names = step_names(used, *arguments)
    assert names.count("gather_mm") == 1
    assert "gather" in names[names.index("gather_mm") :]


def test_steps_that_differ_only_in_a_constant_do_not_share_a_kernel():
    factors = [0.0, -0.0, *range(2, 40), -0.0, 0.0, 39]
    inputs = [mx.full((3,), 1.0 + index) for index in range(len(factors))]
    mx.eval(inputs)

    def scaled(inputs):
        return [x * float(factor) for x, factor in zip(inputs, factors, strict=True)]

    expected = np.array(inputs) * np.float32(factors)[:, None]
    for function in (scaled, mx.compile(scaled)):
        assert np.array(mx.stack(function(inputs))).tobytes() == expected.tobytes()
