"""Ops agree with MLX over dtypes, layouts, axes and scalars."""

import itertools
import math
import operator

import numpy as np
import pytest
from mlx_outcomes import assert_all_agree

UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
SIGNED = ["int8", "int16", "int32", "int64"]
FLOATING = ["float16", "bfloat16", "float32", "float64"]
EXACT = ["bool_", *UNSIGNED, *SIGNED]
INEXACT = [*FLOATING, "complex64"]
DTYPES = EXACT + INEXACT

ORDINARY = {
    "b": [1, 0, 1, 1, 0, 1],
    "u": [3, 2, 1, 5, 2, 4],
    "i": [3, 2, 1, 5, 2, 4],
    "f": [0.5, 1.5, -0.25, 2.5, -3, 0.75],
    "c": [1 + 2j, -0.5j, 0.3, -2 + 0.1j, 2, 0.7 + 0.7j],
}
EDGES = {
    **ORDINARY,
    "u": [3, 0, 1, 7, 2, 100],
    "i": [3, 0, -1, -7, 2, 100],
    "f": [0, -0.0, math.inf, -math.inf, math.nan, -2.5],
}
LAYOUTS = {
    "matrix": lambda mx, x: x.reshape(2, 3),
    "strided": lambda mx, x: x.reshape(2, 3).T[::-1],
    "broadcast": lambda mx, x: mx.broadcast_to(x[:3], (2, 3)),
    "0-d": lambda mx, x: x[1],
    "empty": lambda mx, x: x[:0].reshape(2, 0),
}

UNARY = """
    abs arccos arccosh arcsin arcsinh arctan arctanh bitwise_invert ceil conj cos cosh degrees erf
    erfinv exp expm1 floor imag isfinite isinf isnan isneginf isposinf log log10 log1p log2
    logical_not nan_to_num negative positive radians real reciprocal round rsqrt sigmoid sign sin
    sinh sqrt square stop_gradient tan tanh trunc to_fp8 diag diagonal diff matrix_transpose trace
    tril triu zeros_like
"""
ALONG_AXES = """
    all any argmax argmin argsort count_nonzero cummax cummin cumprod cumsum flip logcumsumexp
    logsumexp max mean median min minmax prod softmax sort squeeze std sum var
"""
BINARY = """
    add allclose arctan2 array_equal bitwise_and bitwise_or bitwise_xor divide divmod equal
    floor_divide greater greater_equal inner isclose kron left_shift less less_equal logaddexp
    logical_and logical_or logical_xor maximum minimum multiply not_equal outer power remainder
    right_shift subtract vecdot
"""
OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt ge iadd isub imul itruediv ipow"

# The dtypes in which MLX refuses what Plait computes, or is wrong. See mlx.md.
DIFFERENT = {
    "floor_divide": ["complex64"],
    "inner": EXACT,
    "logsumexp": [*EXACT, "complex64"],
    "nan_to_num": ["float64", "complex64"],
    "softmax": [*EXACT, "complex64"],
}


def dtypes_for(name):
    return [dtype for dtype in DTYPES if dtype not in DIFFERENT.get(name, [])]


def operand(mx, dtype, layout="matrix", values=ORDINARY, shift=0):
    numbers = values["f" if dtype in FLOATING else dtype[0]]
    flat = mx.array(numbers[shift:] + numbers[:shift]).astype(getattr(mx, dtype))
    return LAYOUTS[layout](mx, flat)


def call(name, *operands, **options):
    """A function of `mx`. Each of `operands` holds the arguments of `operand`."""
    return lambda mx: getattr(mx, name)(*(operand(mx, *each) for each in operands), **options)


@pytest.mark.parametrize("name", UNARY.split() + ALONG_AXES.split())
def test_one_operand_of_every_dtype_and_layout(name):
    cases = {each: call(name, each) for each in itertools.product(dtypes_for(name), LAYOUTS)}
    if name != "sign":  # MLX gives NaN the sign 0.
        cases |= {dtype: call(name, (dtype, "matrix", EDGES)) for dtype in dtypes_for(name)}
    if name in ("sum", "prod"):  # MLX does not widen narrow integers when there are no axes.
        cases = {label: case for label, case in cases.items() if "0-d" not in label}
    if name == "logsumexp":  # MLX refuses, where the answer is -inf.
        cases = {label: case for label, case in cases.items() if "empty" not in label}
    assert_all_agree(cases)


@pytest.mark.parametrize("name", ALONG_AXES.split())
def test_axes_valid_and_not(name):
    axes = [None, 0, 1, -1, 2, -3, (1, 0), [-1], (0, 1, 2), 1.0, np.int64(1)]
    assert_all_agree(
        {
            (layout, str(axis), *options): call(name, ("float32", layout), axis=axis, **options)
            for layout in ["matrix", "strided", "broadcast"]
            for axis in axes
            for options in [{}, {"keepdims": True}, {"reverse": True, "inclusive": False}]
            if (name, str(axis))
            != ("squeeze", "(0, 1, 2)")  # Two faults, and either may be reported.
        }
    )


@pytest.mark.parametrize("name", BINARY.split())
def test_two_operands_of_every_pair_of_dtypes(name):
    divides = name in ("floor_divide", "remainder", "divmod")
    cases = {
        (left, right): call(name, (left,), (right, "matrix", ORDINARY, 1))
        for left, right in itertools.product(dtypes_for(name), repeat=2)
        if not (divides and right == "bool_")  # An integer divided by zero has no right answer.
    }
    for left, right in itertools.product(LAYOUTS, repeat=2):
        is_refused_by_mlx = name == "kron" and "empty" in (left, right)
        if not is_refused_by_mlx:
            cases[left, right] = call(name, ("float32", left), ("float32", right, ORDINARY, 1))
    cases["edges"] = call(name, ("float32", "matrix", EDGES), ("float32", "matrix", EDGES, 1))
    assert_all_agree(cases)


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_with_python_and_numpy_operands(name):
    apply = getattr(operator, name)
    python = [True, 2, 2.5, np.float64(2)]
    numpy = [np.int64(2), np.uint8(2), np.array(2), np.array([1, 2, 3], np.int16)]
    floats = [np.float32(2), np.array(2.5), np.array([1.0, 2.0, 3.0], np.float32)]
    cases = {}
    for dtype in ["uint8", "int32", "int64", *FLOATING]:
        # MLX cuts NumPy's floats down to integers beside an array of integers.
        for other in python + numpy + (floats if dtype in FLOATING else []):
            cases[dtype, repr(other)] = lambda mx, d=dtype, y=other: apply(operand(mx, d), y)
        for other in python[:3]:
            cases[repr(other), dtype] = lambda mx, d=dtype, x=other: apply(x, operand(mx, d))
    assert_all_agree(cases)


def test_casts_views_and_promotions_between_every_pair_of_dtypes():
    def conversions(mx, source, target):
        x, target = mx.abs(operand(mx, source)).astype(getattr(mx, source)), getattr(mx, target)
        viewed = mx.tile(x, 8).view(target)
        return x.astype(target), viewed.shape, mx.can_cast(x, target), mx.result_type(x, target)

    assert_all_agree(
        {
            pair: lambda mx, pair=pair: conversions(mx, *pair)
            for pair in itertools.product(DTYPES, repeat=2)
        }
    )


@pytest.mark.parametrize("length", [1, 2, 12, 20, 28, 24, 80, 112, 256, 4096, 3])
def test_hadamard_transforms_use_the_same_matrices(length):
    x = np.random.default_rng(0).normal(size=(3, length)).astype(np.float32)
    assert_all_agree({length: lambda mx: mx.hadamard_transform(mx.array(x))})


def test_every_half_float_and_every_byte_converts_to_the_same_fp8():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_all_agree(
        {
            "to": lambda mx: mx.to_fp8(mx.array(halves[~np.isnan(halves)])),
            "from": lambda mx: mx.from_fp8(mx.arange(256).astype(mx.uint8), mx.float32).tolist(),
        }
    )
