"""Reductions, scans and sorts on the GPU, with teams of every shape and lines of several parts."""

import numpy as np
import pytest
from kernel_checks import (
    FLOATS,
    INTEGERS,
    assert_rounded,
    each_float,
    each_layout,
    normal,
    on_gpu,
    stored,
    to_numpy,
)

import plait.core as mx

# (shape, axis)
LINES = {
    "a thread a row": ((300, 3), 1),
    "part of a simdgroup a row": ((21, 30), 1),
    "two simdgroups a row": ((5, 250), 1),
    "a threadgroup a row": ((2, 1023), 1),
    "rows of several parts": ((2, 9001), 1),
    "a few columns": ((700, 3), 0),
    "columns of several parts": ((2, 300, 35), 1),
    "parts of parts": ((17_000, 17), 0),
}
each_line = pytest.mark.parametrize(("shape", "axis"), LINES.values(), ids=LINES)
EXACT_DTYPES = [mx.bool_, *INTEGERS, mx.complex64]
SPECIALS = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.5], np.float32)


def tied(shape, layout="contiguous", dtype=mx.float32):
    """Whole numbers, which repeat, and whose sums are exact."""
    values = np.random.default_rng(shape).integers(-40, 40, shape)
    return stored(values.astype(np.float32), dtype, layout)


def spread(shape, dtype):
    """Values from all over the dtype's range, with repeats."""
    random = np.random.default_rng(0)
    name = str(dtype).rpartition(".")[2]
    if dtype == mx.bool_:
        return random.random(shape) < np.linspace(0, 1, shape[0])[:, None]
    if dtype == mx.complex64:
        return (random.integers(-3, 3, shape) + 1j * random.integers(-3, 3, shape)).astype(name)
    limits = np.iinfo(name)
    pool = random.integers(limits.min, limits.max, 60, name) | 1
    return random.choice(np.append(pool, np.array([limits.min, limits.max], name)), shape)


def scanned(ufunc, values, axis, reverse=False):
    if reverse:
        return np.flip(scanned(ufunc, np.flip(values, axis), axis), axis)
    return ufunc.accumulate(values, axis, values.dtype)


def assert_all_equal(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(to_numpy(found), wanted)


def check_reductions(x, axis):
    names = ["sum", "max", "min", "argmax", "argmin"]
    found = on_gpu("Reduce ArgReduce", lambda x: [getattr(mx, name)(x, axis) for name in names], x)
    assert_all_equal(found, [getattr(np, name)(to_numpy(x), axis) for name in names])


def check_scans(x, axis):
    found = on_gpu(
        "Cumulative", lambda x: [mx.cumsum(x, axis), mx.cumsum(x, axis, reverse=True)], x
    )
    assert_all_equal(found, [scanned(np.add, to_numpy(x), axis, back) for back in (False, True)])


def check_sort(x, axis):
    found = on_gpu("ArgSort", lambda x: mx.argsort(x, axis), x)
    np.testing.assert_array_equal(to_numpy(found), np.argsort(to_numpy(x), axis, kind="stable"))


@each_line
def test_reductions_meet_every_element_once(shape, axis):
    check_reductions(tied(shape), axis)


@each_line
def test_scans_carry_across_threads_and_parts(shape, axis):
    check_scans(tied(shape), axis)


@pytest.mark.parametrize("length", [2, 3, 32, 100, 1024, 1025, 2048, 5000])
def test_sorts_are_stable_at_any_length(length):
    check_sort(tied((3000 // length + 2, length)), 1)


@each_layout
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_lines_may_have_any_layout(axis, layout):
    x = tied((3, 1100, 2), layout)
    for array in (x, mx.broadcast_to(x[:1], x.shape)):
        check_reductions(array, axis)
        check_scans(array, axis)
        check_sort(array, axis)


@each_layout
@pytest.mark.parametrize("axes", [None, (0, 2), (1, 3), (0, 1, 3)], ids=str)
def test_a_reduction_takes_any_axes(axes, layout):
    x = tied((13, 6, 17, 9), layout)
    total = on_gpu("Reduce", lambda x: mx.sum(x, axes), x)
    np.testing.assert_array_equal(to_numpy(total), to_numpy(x).sum(axes))


def test_reducing_nothing_gives_the_identity():
    found = on_gpu("Reduce", lambda x: [mx.sum(x, 1), mx.prod(x, 1)], tied((3, 0)))
    assert_all_equal(found, [[0, 0, 0], [1, 1, 1]])


@each_float
def test_floats_are_combined_in_float32(dtype):
    x = normal((2, 9001), dtype, mean=1.0, scale=0.01)
    total, running, product, powers = on_gpu(
        "Reduce Cumulative",
        lambda x: [mx.sum(x, 1), mx.cumsum(x, 1), mx.prod(x[:, :300], 1), mx.logcumsumexp(x, 1)],
        x,
    )
    values = to_numpy(x)
    assert_rounded(total, values.sum(1), 5e-7 * values.sum(1))
    assert_rounded(running, values.cumsum(1), 1e-6 * values.cumsum(1))
    assert_rounded(product, values[:, :300].prod(1), 300 * 2.0**-24)
    assert_rounded(powers, np.logaddexp.accumulate(values, 1), 2e-5)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_wins_a_reduction_and_sorts_last(dtype):
    random = np.random.default_rng(0)
    values = np.stack([random.choice(SPECIALS[first:], 1300) for first in (0, 2, 3, 4)])
    values[1, 1200] = np.nan
    x = stored(values, dtype)
    with np.errstate(invalid="ignore"):
        check_reductions(x, 1)
    check_sort(x, 1)
    found = on_gpu("Cumulative", lambda x: [mx.cummax(x, 1), mx.cummin(x, 1, reverse=True)], x)
    assert_all_equal(found, [scanned(np.maximum, values, 1), scanned(np.minimum, values, 1, True)])


def test_every_exact_dtype_is_reduced_scanned_and_sorted():
    values = [spread((3, 1100), dtype) for dtype in EXACT_DTYPES]
    names = ["max", "min", "argmax", "argmin"]

    def everything(x):
        reductions = [getattr(mx, name)(x, 1) for name in names]
        return [*reductions, mx.cummax(x, 1), mx.cummin(x, 1), mx.argsort(x, 1)]

    found = on_gpu(
        "Reduce ArgReduce Cumulative ArgSort",
        lambda *arrays: [everything(x) for x in arrays],
        *map(stored, values),
    )
    for results, x in zip(found, values, strict=True):
        reductions = [getattr(np, name)(x, 1) for name in names]
        scans = [scanned(ufunc, x, 1) for ufunc in (np.maximum, np.minimum)]
        assert_all_equal(results, [*reductions, *scans, np.argsort(x, 1, kind="stable")])


@pytest.mark.parametrize("dtype", [mx.int32, mx.uint64], ids=str)
def test_integer_sums_and_products_wrap(dtype):
    x = spread((3, 300), dtype) | 1
    found = on_gpu(
        "Reduce Cumulative", lambda x: [mx.sum(x, 1), mx.prod(x, 1), mx.cumprod(x, 1)], stored(x)
    )
    assert_all_equal(found, [x.sum(1, x.dtype), x.prod(1, x.dtype), x.cumprod(1, x.dtype)])


def test_complex_numbers_are_added_and_multiplied():
    x = np.random.default_rng(0).choice([1, 1j, -1, -1j], (3, 300)).astype(np.complex64)
    found = on_gpu(
        "Reduce Cumulative", lambda x: [mx.sum(x, 1), mx.prod(x, 1), mx.cumprod(x, 1)], stored(x)
    )
    assert_all_equal(found, [x.sum(1), x.prod(1), x.cumprod(1)])


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
@pytest.mark.parametrize("axes", [None, (0,), (2,), (0, 2)], ids=str)
def test_a_fused_reduction_rounds_its_terms_and_stores_none(axes, dtype):
    weights, x = tied((70,), "reversed", dtype), tied((50, 3, 70), "transposed", dtype)
    total = on_gpu(
        "MapReduce",
        mx.compile(lambda weights, x: mx.sum(weights * x + 3, axes)),
        weights,
        x,
        without="Program",
    )
    products = stored((to_numpy(weights) * to_numpy(x)).astype(np.float32), dtype)
    terms = stored((to_numpy(products) + 3).astype(np.float32), dtype)
    assert_rounded(total, np.asarray(to_numpy(terms).sum(axes)), 0)
