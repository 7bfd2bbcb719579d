"""`mx.array` as a Python object: properties, conversions, printing, copying and its buffer."""

import copy
import gc
import hashlib
import io
import operator
import pickle
import weakref

import numpy as np
import pytest
from numpy_twins import SHARED_NAMES, assert_same, twins

import plait.core as mx


def test_properties():
    array, values = twins("complex64")
    for name in ("shape", "ndim", "size", "itemsize", "nbytes"):
        assert getattr(array, name) == getattr(values, name)
    for name in ("T", "mT", "real", "imag"):
        assert_same(getattr(array, name), getattr(values, name))
    assert array.dtype is mx.complex64


@pytest.mark.parametrize("name", SHARED_NAMES)
def test_item_and_tolist_give_python_numbers(name):
    array, values = twins(name)
    assert array.T[::-2].tolist() == values.T[::-2].tolist()
    assert array[:, :0].tolist() == [[], [], []]
    for number in (array[1, 2, 3].item(), array[1, 2, 3].tolist(), array[1:2, 2, 3].item()):
        assert number == values[1, 2, 3].item()
        assert type(number) is type(values[1, 2, 3].item())


def test_conversions_to_python_numbers():
    assert int(mx.array([-2.7])) == -2
    assert float(mx.array(3)) == 3.0
    assert complex(mx.array(1 + 2j)) == 1 + 2j
    assert complex(mx.array(2)) == 2
    assert bool(mx.array(0.5)) and not mx.array([0])
    assert "abc"[mx.array(1, mx.uint8)] == "b"
    assert f"{mx.array(1.5):.3f} {mx.array(7)}" == "1.500 7"


@pytest.mark.parametrize("convert", [bool, int, float, complex, mx.array.item])
@pytest.mark.parametrize("size", [0, 2])
def test_only_one_element_converts_to_a_number(convert, size):
    with pytest.raises(ValueError, match=rf"one element.*\({size},\)"):
        convert(mx.zeros(size))


@pytest.mark.parametrize(
    ("use", "value"),
    [(len, 1), (iter, 1), (operator.index, 1.0), (operator.index, [1]), ("{:.1f}".format, [1.0])],
)
def test_protocols_refuse_the_wrong_kind_of_array(use, value):
    with pytest.raises(TypeError, match=r"needs an .*array"):
        use(mx.array(value))


def test_iteration_walks_the_first_axis_of_the_value_it_began_with():
    array, values = twins("int32")
    rows = iter(array)
    array[0] = 0
    assert len(array) == 3
    for row, expected in zip(rows, values, strict=True):
        assert_same(row, expected)
    assert next(rows, None) is None


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: mx.array(True), "array(True, dtype=bool)"),
        (lambda: mx.array([-3, 65], mx.int8), "array([-3, 65], dtype=int8)"),
        (lambda: mx.array([1 / 3], mx.bfloat16), "array([0.333984], dtype=bfloat16)"),
        (lambda: mx.array([1e20, -mx.nan, -mx.inf]), "array([1e+20, nan, -inf], dtype=float32)"),
        (lambda: mx.array([1 + 2j, 1 - 1j]), "array([1+2j, 1-1j], dtype=complex64)"),
        (lambda: mx.zeros((0, 2)), "array([], dtype=float32)"),
        (lambda: mx.arange(6), "array([0, 1, 2, 3, 4, 5], dtype=int32)"),
        (lambda: mx.arange(7)[::-1], "array([6, 5, 4, ..., 2, 1, 0], dtype=int32)"),
        (
            lambda: mx.arange(4).reshape(1, 2, 2),
            "array([[[0, 1],\n        [2, 3]]], dtype=int32)",
        ),
        (
            lambda: mx.arange(9)[:, None],
            ",\n       ".join(["array([[0]", "[1]", "[2]", "...", "[6]", "[7]", "[8]]"])
            + ", dtype=int32)",
        ),
    ],
)
def test_printing(make, text):
    assert repr(make()) == str(make()) == text


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("name", [*SHARED_NAMES, "bfloat16"])
def test_pickling_keeps_dtype_shape_and_values(name, shape, protocol):
    array = twins("float32", shape)[0].abs().astype(getattr(mx, name)).T
    restored = pickle.loads(pickle.dumps(array, protocol))
    assert (restored.dtype, restored.shape) == (array.dtype, array.shape)
    assert restored.tolist() == array.tolist()


@pytest.mark.parametrize("state", [(), (mx.int32, (2,), b"1234"), (None, (1,), b"1")])
def test_a_damaged_pickle_is_refused(state):
    with pytest.raises(ValueError, match="pickled state"):
        mx.array.__new__(mx.array).__setstate__(state)


@pytest.mark.parametrize(
    "same_values",
    [
        copy.copy,
        copy.deepcopy,
        mx.array,
        mx.asarray,
        operator.pos,
        mx.stop_gradient,
        mx.contiguous,
        lambda a: a.astype(a.dtype),
        lambda a: a.reshape(a.shape),
        lambda a: a[...],
        lambda a: a[:],
        lambda a: a.real,
    ],
)
def test_no_function_returns_its_argument(same_values):
    original = mx.array([1.0, 2.0])
    other = same_values(original)
    other[0] = 5
    original += 1
    assert (original.tolist(), other.tolist()) == ([2, 3], [5, 2])


def test_arrays_are_hashed_by_identity_and_weakly_referenced():
    array = mx.zeros(2)
    assert {array: 1}[array] == 1
    reference = weakref.ref(array)
    assert reference() is array
    del array
    assert reference() is None


@pytest.mark.parametrize("name", SHARED_NAMES)
@pytest.mark.parametrize("is_shared", [False, True])
def test_numpy_gets_a_read_only_copy_with_the_same_strides(name, is_shared):
    array, values = twins(name)
    turned = array.T[::-1]
    mx.eval(turned)
    if not is_shared:
        del array
    view = np.asarray(turned)
    np.testing.assert_array_equal(view, values.T[::-1], strict=True)
    assert view.strides == values.T[::-1].strides
    assert not view.flags.writeable
    assert np.array(turned).flags.writeable
    assert not np.shares_memory(view, np.from_dlpack(turned[::-1], copy=False))


@pytest.mark.parametrize(
    "export",
    [
        np.asarray,
        lambda a: np.frombuffer(a, np.int32),
        lambda a: np.asarray(pickle.PickleBuffer(a)),
        lambda a: np.ndarray(a.shape, np.int32, buffer=a),
        lambda a: np.ndarray(a.shape, np.int32, buffer=memoryview(a)),
    ],
)
def test_an_exported_buffer_keeps_its_values(export):
    array = mx.arange(100_000) + 1
    view = export(array)
    for _ in range(3):
        array += 1
        array[0] = -1
        mx.eval(array)
    del array
    gc.collect()
    mx.eval(mx.zeros(100_000, mx.int32))
    np.testing.assert_array_equal(view, np.arange(100_000) + 1)


def test_consumers_that_need_contiguous_bytes_get_them():
    array, values = twins("int16")
    assert bytes(array.T) == values.T.tobytes()
    assert bytes(array[0, 0, 0]) == values[0, 0, 0].tobytes()
    assert hashlib.sha1(array.T).digest() == hashlib.sha1(values.T.tobytes()).digest()


def test_a_released_buffer_is_freed():
    array = mx.arange(100_000) + 1
    mx.eval(array)
    gc.collect()
    before = mx.get_active_memory()
    for export in np.asarray, memoryview, bytes:
        export(array)
    assert mx.get_active_memory() == before


def test_the_buffer_cannot_be_written():
    array = mx.zeros(4, mx.uint8)
    with pytest.raises(TypeError):
        io.BytesIO(b"abcd").readinto(array)
    assert array.tolist() == [0, 0, 0, 0]


def test_bfloat16_is_widened_for_numpy_and_refused_as_a_buffer():
    array = mx.array([1.5, -2], mx.bfloat16)
    np.testing.assert_array_equal(np.array(array), np.float32([1.5, -2]), strict=True)
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(array)
    with pytest.raises(ValueError, match="needs a copy"):
        array.__array__(copy=False)


@pytest.mark.parametrize("read", [np.array, np.asarray, memoryview, lambda a: np.array([a])])
def test_errors_of_evaluation_reach_the_reader(read):
    with pytest.raises(IndexError, match="out of range"):
        read(mx.arange(3)[mx.arange(2) + 5])
    with pytest.raises(mx.TraceError):
        mx.vmap(lambda row: mx.array(read(row)))(mx.zeros((2, 2)))
