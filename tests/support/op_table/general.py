"""The rows for the functions of `plait.core` that NumPy has too, or nearly."""

import numpy as np
import op_references as ref
from op_checks import (
    ANY,
    BITS,
    BOOL,
    FLOATING,
    INEXACT,
    INTEGER,
    NUMBER,
    REAL,
    Data,
    Mask,
    Positions,
    name_of,
    numpy_dtype,
)
from op_rows import (
    BOOLEAN,
    COUNT,
    POSITION,
    always,
    both,
    counted,
    each,
    inexact,
    magnitude,
    row,
    spread,
    summed,
)

import plait.core as mx

X, ROW, COLUMN, CUBE = Data("ab"), Data("b"), Data("a1"), Data("abc")
POSITIVE, UNIT, NEAR_ONE = Data("ab", 0.5, 3), Data("ab", -0.9, 0.9), Data("ab", 0.7, 1.3)
DIVISOR = Data("b", 0.5, 3)
WIDE = ("contiguous", "strided", "broadcast", "odd", "empty a")

# Elementwise.
for name in ["exp", "sin", "cos", "arctan", "sinh", "cosh", "tanh", "arcsinh"]:
    each(name, X, gives=inexact)
for name in ["sqrt", "log", "log2", "log10", "log1p", "reciprocal"]:
    each(name, POSITIVE, gives=inexact)
for name in ["tan", "arcsin", "arccos", "arctanh"]:
    each(name, UNIT, gives=inexact)
for name in ["expm1", "degrees", "radians"]:
    each(name, X, on=REAL, gives=inexact)
each("arccosh", Data("ab", 1.2, 4), gives=inexact)
each("rsqrt", POSITIVE, ref=lambda x: 1 / np.sqrt(x), gives=inexact)
each("sigmoid", X, ref=lambda x: 1 / (1 + np.exp(-x)), on=REAL, gives=inexact)
each("erf", X, ref=ref.erf, on=REAL, gives=inexact)
each("erfinv", UNIT, ref=ref.erfinv, on=REAL, gives=inexact)
each("negative", X, on=NUMBER)
each("positive", X, ref=np.copy)
each("square", X)
each("conj", X)
each("sign", X, ref=ref.sign)
for name in ["abs", "real", "imag"]:
    each(name, X, gives=magnitude)
for name in ["floor", "ceil", "trunc", "rint"]:
    whole = getattr(np, name)
    each(name, X, ref=lambda x, whole=whole: whole(x) if x.dtype.kind == "f" else x, on=REAL)
each("round", X, on=FLOATING)
row("round", X, on=[mx.float32, mx.float64, mx.complex64], decimals=1)
row("round", Data("ab", -120, 120), on=NUMBER, decimals=-1)
for name in ["isnan", "isinf", "isfinite", "logical_not"]:
    each(name, X, gives=BOOLEAN)
for name in ["isposinf", "isneginf"]:
    each(name, X, on=REAL, gives=BOOLEAN)
each("nan_to_num", X, nan=1.0, posinf=2.0, neginf=-2.0)
each("bitwise_invert", X, ref=np.invert, on=BITS)
row("stop_gradient", X, ref=np.copy, smooth=False)
row("depends", X, ROW, ref=lambda x, other: x)
for target in [mx.bool_, mx.uint8, mx.int64, mx.float16, mx.float32, mx.complex64]:
    row(
        "astype",
        POSITIVE,
        call=lambda x, target=target: mx.astype(x, target),
        ref=lambda x, target=target: x if target in (mx.bool_, mx.complex64) else x.real,
        gives=always(target),
        smooth=target != mx.float16,
    )

for name in ["add", "multiply", "maximum", "minimum"]:
    each(name, X, ROW)
row("add", COLUMN, ROW)
each("subtract", X, ROW, on=NUMBER)
each("divide", X, DIVISOR, gives=inexact)
for name in ["floor_divide", "remainder"]:
    each(name, X, DIVISOR, on=REAL)
row("divmod", X, DIVISOR, on=REAL)
each("power", POSITIVE, Data("b", 0, 3))
for exponent in [0, 1, 2, 3, 4, 5]:
    each("power", X, on=NUMBER, args=(exponent,))
for exponent in [0.5, -0.5, -1.0, 1.5]:
    row("power", POSITIVE, gives=inexact, args=(exponent,))
for name in ["arctan2", "logaddexp"]:
    each(name, X, ROW, on=REAL, gives=inexact)
for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
    each(name, X, ROW, gives=BOOLEAN)
for name in ["logical_and", "logical_or", "logical_xor"]:
    each(name, X, ROW, gives=BOOLEAN)
for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    each(name, X, ROW, on=BITS)
for name in ["left_shift", "right_shift"]:
    each(name, X, Data("b", 0, 5), on=INTEGER)
row("where", Mask("a1"), X, ROW)
row("clip", X, Data("b", -2, 0), Data("a1", 1, 2), on=REAL)
row("clip", X, on=INTEGER + FLOATING, args=(None, 1))
for name in ["isclose", "allclose"]:
    close = getattr(np, name)
    each(
        name,
        X,
        ROW,
        ref=lambda x, y, close=close, **options: close(x * 1.0, y * 1.0, **options),
        gives=BOOLEAN,
        rtol=0.3,
        atol=0.55,
        equal_nan=True,
    )
both("array_equal", lambda xp, x, y: [xp.array_equal(x, z) for z in (x, y)], X, X, gives=BOOLEAN)

# Creation. A row with no operands is given the dtype.
for name, arguments in [
    ("zeros", [(3, 5)]),
    ("ones", [(0, 2)]),
    ("full", [(3, 5), 1]),
    ("identity", [3]),
    ("eye", [3, 5, 1]),
    ("eye", [4, 2, -9]),
    ("tri", [3, 5, -1]),
    ("arange", [2, 40, 3]),
    ("arange", [9, 1, -2]),
    ("linspace", [1, 8, 15]),
    ("linspace", [1, 9, 4, False]),
]:
    row(
        name,
        call=lambda dtype, name=name, given=arguments: getattr(mx, name)(*given, dtype=dtype),
        ref=lambda dtype, name=name, given=arguments: getattr(np, name)(*given),
        on=NUMBER if name in ("arange", "linspace") else ANY,
    )
row(
    "arange",
    call=lambda dtype: mx.arange(0.5, 9, 1.25, dtype),
    ref=lambda dtype: np.arange(0.5, 9, 1.25, dtype=numpy_dtype(dtype)),
    on=NUMBER,
)
both("full", lambda xp, x: xp.full((3, *x.shape), x), X)
row("full_like", X, ROW)
for name in ["zeros_like", "ones_like", "asarray"]:
    row(name, X)
for name in ["tril", "triu"]:
    row(name, CUBE, k=1)
for k in [0, 1, -2]:
    row("diag", ROW, k=k)
    row("diag", X, k=k)
row("meshgrid", Data("a"), ROW, Data("c"))
row("meshgrid", Data("a"), ROW, sparse=True, indexing="ij")

# Shapes.
row("reshape", Data("ab2"), args=((2, -1),))
both("flatten", lambda xp, x: mx.flatten(x) if xp is mx else x.ravel(), CUBE)
row("flatten", CUBE, ref=lambda x, *axes: x.reshape(len(x), x.shape[1] * x.shape[2]), args=(1, 2))
row("unflatten", Data("a6"), ref=lambda x, *unused: x.reshape(len(x), 2, 3), args=(1, (2, -1)))
row("expand_dims", X, axis=(-1, 0))
row("squeeze", Data("1a1b"))
row("squeeze", Data("1a1b"), axis=-2)
for name in ["atleast_1d", "atleast_2d", "atleast_3d"]:
    row(name, Data(""), ROW, X)
row("transpose", CUBE)
row("transpose", CUBE, axes=(1, -1, 0))
row("matrix_transpose", CUBE)
row("swapaxes", CUBE, args=(0, -1))
row("moveaxis", CUBE, args=(0, -1))
row("flip", CUBE)
row("flip", CUBE, axis=1)
row("roll", X, shift=3)
row("roll", CUBE, shift=(-1, 7), axis=(2, 1))
both("broadcast_to", lambda xp, x: xp.broadcast_to(x, (2, len(x), 3)), COLUMN)
row("broadcast_arrays", COLUMN, ROW)
for axis in [1, None]:
    both("concatenate", lambda xp, *xs, axis=axis: xp.concatenate(list(xs), axis), X, Data("ac"))
both("stack", lambda xp, *xs: xp.stack(list(xs), -1), X, X)
row("unstack", Data("a3b"), ref=lambda x, axis: list(np.moveaxis(x, axis, 0)), axis=1)
row("split", Data("a6"), args=(3, 1))
row("split", X, args=([1, 3, 99], -1))
row("tile", X, args=((2, 1, 3),))
row("repeat", X, args=(2,))
row("repeat", X, args=(3, 0))
for mode in ["constant", "edge", "reflect", "symmetric"]:
    row("pad", X, args=([(1, 0), (9, 2)], mode))
both("pad", lambda xp, x, fill: xp.pad(x, 1, constant_values=fill), X, Data(""))
row("diagonal", CUBE, offset=1, axis1=2, axis2=1)
row("trace", CUBE, gives=summed, offset=-1, axis1=1, axis2=2)
row("contiguous", X, ref=np.copy)
for shape, strides, offset in [((3, 4), (2, 1), 1), ((2, 3, 2), (-5, 0, 3), 7), ((), (), 11)]:
    row("as_strided", Data("34"), ref=ref.as_strided, args=(shape, strides, offset))
for target in [mx.uint8, mx.int64]:
    row(
        "view",
        Data("a4"),
        call=lambda x, target=target: mx.view(x, target),
        ref=lambda x, target=target: np.ascontiguousarray(x).view(name_of(target)),
        on=[mx.uint16, mx.int32, mx.uint64],
        gives=always(target),
    )

# Indexing.
INTO_B = Positions("c", "b")
row("take", CUBE, Positions("2c", "b"), axis=1, layouts=WIDE)
row("take", Data("23"), Positions("ab", "6"))
row("take", Data("a3"), args=(-2, 1))
row("take_along_axis", X, Positions("ac", "b"), axis=1, layouts=WIDE)
row(
    "put_along_axis",
    X,
    Positions("ac", "b"),
    Data("ac"),
    ref=ref.put_along_axis,
    axis=1,
    layouts=WIDE,
)
row(
    "slice",
    Data("4a5"),
    Positions("2", "3", signed=False),
    call=lambda x, at: mx.slice(x, at, (2, 0), (2, x.shape[1], 3)),
    ref=lambda x, at: x[at[1] : at[1] + 2, :, at[0] : at[0] + 3],
)
row(
    "slice_update",
    Data("4a5"),
    Data("2a3"),
    Positions("2", "3", signed=False),
    call=lambda x, new, at: mx.slice_update(x, new, at, (2, 0)),
    ref=lambda x, new, at: ref.assigned(x, np.s_[at[1] : at[1] + 2, :, at[0] : at[0] + 3], new),
)


def assigned(x, subscript, value):
    x = mx.array(x)
    x[subscript] = value
    return x


for subscript, value, *indices in [
    (lambda: np.s_[::-1, 1::2, None], Data("c")),
    (lambda i: np.s_[:, i], Data("c1"), INTO_B),
    (lambda i, j: np.s_[1:, i, None, j], Data("c11"), INTO_B, Positions("c", "c")),
]:

    def read(xp, x, *indices, subscript=subscript):
        return x[subscript(*indices)]

    def assign(xp, x, value, *indices, subscript=subscript):
        return (assigned if xp is mx else ref.assigned)(x, subscript(*indices), value)

    both("array.__getitem__", read, CUBE, *indices, layouts=WIDE)
    both("array.__setitem__", assign, CUBE, value, *indices, layouts=WIDE)
    for method in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]:
        apply, ufunc = getattr(mx.ArrayAt, method), getattr(np, method)

        def update(xp, x, value, *indices, subscript=subscript, apply=apply, ufunc=ufunc):
            if xp is mx:
                return apply(x.at[subscript(*indices)], value)
            return ref.updated(ufunc, x, subscript(*indices), value)

        # Half precision may round after each of the updates of one element.
        dtypes = ([] if method == "divide" else INTEGER) + [mx.float32, mx.float64]
        amount = Data(value.shape, 0.5, 2)
        both("array.at", update, CUBE, amount, *indices, on=dtypes, layouts=WIDE)
row(
    "array.__setitem__",
    CUBE,
    Mask("ab"),
    Data("c"),
    call=assigned,
    ref=ref.assigned,
)
row("nonzero", Mask("abc"), ref=ref.nonzero, on=BOOL, gives=COUNT, size=9, fill_value=-1)
row(
    "unique",
    X,
    ref=lambda x, size, fill_value: ref.cut_or_padded(np.unique(x), size, fill_value),
    size=6,
    fill_value=1,
)
row(
    "bincount",
    Positions("b", "5", signed=False),
    ROW,
    ref=lambda x, weights, length: (x == np.arange(length)[:, None]) @ (weights * 1.0),
    on=REAL,
    gives=summed,
    length=4,
)

# Reductions.
for options in [{}, {"axis": -1}, {"axis": 1, "keepdims": True}, {"axis": (2, 0)}]:
    row("sum", CUBE, gives=summed, **options)
    row("mean", CUBE, gives=inexact, **options)
    row("var", CUBE, gives=spread, **options)
    row("logsumexp", CUBE, ref=ref.logsumexp, on=REAL, gives=inexact, **options)
    row("softmax", CUBE, ref=ref.softmax, on=REAL, gives=inexact, axis=options.get("axis"))
    row("median", CUBE, on=REAL, gives=inexact, layouts=WIDE[:-1], **options)
    row("count_nonzero", CUBE, gives=COUNT, **options)
    for name in ["max", "min"]:
        row(name, CUBE, **options)
    row("minmax", CUBE, ref=lambda x, **given: [x.min(**given), x.max(**given)], **options)
    for name in ["all", "any"]:
        row(name, CUBE, gives=BOOLEAN, **options)
for axis in [0, 1]:
    row("prod", X, on=BITS, gives=summed, axis=axis)
    row("prod", NEAR_ONE, on=INEXACT, axis=axis)
row("std", Data("a5"), gives=spread, axis=1, ddof=1)
for name in ["argmax", "argmin"]:
    for axis in [None, 0, -1]:
        row(name, X, on=REAL, gives=POSITION, axis=axis, keepdims=axis != 0)
for options in [
    {},
    {"axis": 0, "inclusive": False},
    {"axis": 1, "reverse": True, "inclusive": False},
]:
    row("cumsum", X, ref=ref.running(np.add, lambda dtype: 0), gives=counted, **options)
    row("cumprod", X, ref=ref.running(np.multiply, lambda dtype: 1), on=BITS, **options)
    row("cumprod", NEAR_ONE, ref=ref.running(np.multiply, lambda dtype: 1), on=INEXACT, **options)
    row("cummax", X, ref=ref.running(np.maximum, ref.lowest), on=REAL, **options)
    row("cummin", X, ref=ref.running(np.minimum, ref.highest), on=REAL, **options)
    logcumsumexp = ref.running(np.logaddexp, ref.lowest)
    row("logcumsumexp", X, ref=logcumsumexp, on=REAL, gives=inexact, **options)
row("diff", X, n=2, axis=1)

# Sorting. A partition may be in any order, so each side of it is sorted before it is compared.
for axis in [None, 0, -1]:
    row("sort", X, axis=axis)
    row("argsort", X, ref=lambda x, axis: x.argsort(axis, "stable"), gives=POSITION, axis=axis)


def sides(x):
    return [mx.sort(x[:, :2]), x[:, 2:3], mx.sort(x[:, 3:])]


def sorted_sides(x):
    return np.split(np.sort(x), [2, 3], axis=1)


row("partition", X, call=lambda x: sides(mx.partition(x, 2)), ref=sorted_sides, layouts=WIDE)
row(
    "argpartition",
    X,
    call=lambda x: sides(mx.take_along_axis(x, mx.argpartition(x, 2), 1)),
    ref=sorted_sides,
    layouts=WIDE,
)
row(
    "topk", X, call=lambda x: mx.sort(mx.topk(x, 3)), ref=lambda x: np.sort(x)[:, -3:], layouts=WIDE
)

for side in ["left", "right"]:
    for values in [X, Data("1")]:

        def search(xp, x, values, side=side):
            return xp.searchsorted(xp.sort(x), values, side)

        both("searchsorted", search, ROW, values, gives=POSITION)

# Products.
for left, right in [("ab", "bc"), ("2ab", "bc"), ("21ab", "3bc"), ("b", "2bc"), ("ab", "b"), "bb"]:
    row("matmul", Data(left), Data(right))
row(
    "addmm",
    Data("c"),
    X,
    Data("bc"),
    ref=lambda c, a, b, alpha, beta: alpha * (a @ b) + beta * c,
    on=INEXACT,
    alpha=0.3,
    beta=2.0,
)
EXPERTS, ROUTE = Data("3bc"), Positions("a2", "3", signed=False)
row(
    "gather_mm",
    Data("a12b"),
    EXPERTS,
    ROUTE,
    call=lambda x, w, e: mx.gather_mm(x, w, None, e),
    ref=lambda x, w, e: x @ w[e],
)
row("gather_mm", Data("31b"), EXPERTS, ROUTE, ROUTE, ref=lambda x, w, i, e: x[i] @ w[e])
for masks in [Mask, lambda shape: Data(shape, 0.5, 1)]:
    row(
        "block_masked_mm",
        Data((33, "b"), -1, 1),
        Data("2bc", -1, 1),
        masks("221"),
        masks("21"),
        masks("1"),
        call=lambda x, y, *masks: mx.block_masked_mm(x, y, 32, *masks),
        ref=ref.block_masked_mm,
        on=FLOATING,
        layouts=("contiguous", "strided", "broadcast"),
    )
SEGMENTS = Positions("32", "5", signed=False)
row("segmented_mm", X, Data("bc"), SEGMENTS, ref=ref.segmented_mm, on=FLOATING)
row("inner", X, Data("2cb"))
row("outer", X, Data("c"))
row("kron", X, Data("23c"))
row("vecdot", X, ROW, ref=lambda x, y: (x.conj() * y).sum(-1), gives=summed)
row("tensordot", Data("abc", -1, 1), Data("bc2", -1, 1))  # Hundreds of terms, so small ones.
row("tensordot", CUBE, Data("2ca"), axes=[[0, 2], [2, 1]])
for equation, *shapes in [("ijk,kji->k", "abc", "cba"), ("iij,jk", "aab", "bc")]:
    operands = [Data(shape) for shape in shapes]
    both("einsum", lambda xp, *xs, equation=equation: xp.einsum(equation, *xs), *operands)

# Signals.
for name in ["bartlett", "blackman", "hamming", "hanning"]:
    for length in [0, 1, 2, 9, 64]:
        row(
            name,
            call=lambda dtype, name=name, length=length: getattr(mx, name)(length),
            ref=lambda dtype, name=name, length=length: getattr(np, name)(length),
            on=[mx.float32],
        )
for length in [1, 8, 64]:
    row("hadamard_transform", Data(("a", length)), ref=ref.hadamard_transform, gives=inexact)

# Eight-bit floats.
each("to_fp8", X, ref=ref.to_fp8, on=FLOATING, gives=always(mx.uint8))
each("from_fp8", Data("ab", 0, 255), ref=ref.from_fp8, on=[mx.uint8], gives=always(mx.bfloat16))
