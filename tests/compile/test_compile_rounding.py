"""Compiled elementwise results have the bits of the plain ones."""

import random

import numpy as np
import pytest

import plait.core as mx

pytestmark = pytest.mark.filterwarnings("error")
each_half = pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
each_float = pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32], ids=str)

UNARY = """negative abs sign square sqrt rsqrt exp expm1 log log1p sigmoid erf sin cos tanh floor
ceil round reciprocal"""
BINARY = "floor_divide remainder power maximum minimum logaddexp arctan2"
STEPS = [
    *(lambda x, _, name=name: getattr(mx, name)(x) for name in UNARY.split()),
    *(getattr(mx, name) for name in BINARY.split()),
    *[mx.add, mx.subtract, mx.multiply, mx.divide] * 8,
    lambda x, y: mx.where(x > y, x * 1.1, y),
    lambda x, y: (x.astype(mx.float32) * y).astype(x.dtype),
    lambda x, _: x * mx.exp(mx.array(0.3, x.dtype)) * 1,
    lambda x, _: 0.1 - x + 0.0,
]
EDGES = [0, -0.0, 1, 256, 0.75, 65504, 3e38, 6e-8, 1e-39, np.inf, -np.inf, np.nan]


def assert_same_bits(got, want):
    """Any NaN is as good as another."""
    assert got.dtype == want.dtype
    got, want = (np.array(array.astype(mx.float32)) for array in (got, want))
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def operands(dtype):
    """Among them a row, a column and a single number, which kernels each hold in their own way."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 5, 67)) * 3
    first[0, : len(EDGES)], second[0, : len(EDGES)] = EDGES, EDGES[::-1]
    arrays = first, second, rng.normal(size=67), rng.normal(size=(5, 1)), np.array(1.7)
    return [mx.array(array.astype(np.float32)).astype(dtype) for array in arrays]


@each_half
def test_a_compensated_sum_keeps_its_rounding_error(dtype):
    lost = mx.compile(lambda total, term: term - ((total + term) - total))
    assert lost(mx.full(70, 4096, dtype), mx.full(70, 0.75, dtype)).tolist() == [0.75] * 70


def test_an_overflow_on_the_way_is_not_undone():
    there_and_back = mx.compile(lambda x: x * 1000 / 1000)
    assert there_and_back(mx.array([1, 100], mx.float16)).tolist() == [1, np.inf]


def test_a_product_is_rounded_before_it_is_added_to():
    x = mx.full(20, 1 + 2.0**-12)
    assert mx.compile(lambda x, y: x * x - y)(x, x * x).tolist() == [0] * 20


@each_float
@pytest.mark.parametrize("seed", range(8))
def test_random_expressions(dtype, seed):
    choose = random.Random(seed).choice
    steps = [(choose(STEPS), choose((-1, -2, -3)), choose(range(840))) for _ in range(40)]

    def expression(*values):
        values = list(values)
        for step, recent, any_other in steps:
            values.append(step(values[recent], values[any_other % len(values)]))
        return values[6::4]

    arrays = operands(dtype)
    for got, want in zip(mx.compile(expression)(*arrays), expression(*arrays), strict=True):
        assert_same_bits(got, want)


@each_half
def test_long_runs_of_arithmetic_and_their_gradients(dtype):
    def polynomial(x, y):
        total = y
        for power in range(11):
            total = total * x / 3 + power
        return total

    def both(x, y):
        (value,), gradients = mx.vjp(polynomial, [x, y], [y])
        return value, *gradients

    x, y, *_ = operands(dtype)
    for got, want in zip(mx.compile(both)(x, y), both(x, y), strict=True):
        assert_same_bits(got, want)


@each_half
def test_the_body_of_a_loop_rounds_too(dtype):
    def step(total, term):
        return (total + term) * 0.9 - term, None

    rows = operands(dtype)[0]
    total = rows[1]
    for row in rows:
        total, _ = step(total, row)
    assert_same_bits(mx.scan(step, rows[1], rows)[0], total)


@each_float
def test_updates_are_added_up_before_they_meet_a_total(dtype):
    def add_updates(total, ids, updates):
        return total + mx.zeros_like(total).at[ids].add(updates)

    arrays = mx.array([-2e4, -0.0], dtype), mx.zeros(2, mx.int32), mx.array([2e4, 1e-3], dtype)
    assert_same_bits(mx.compile(add_updates)(*arrays), add_updates(*arrays))
