"""DLPack with NumPy, in both directions."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from op_checks import ANY, name_of, numpy_dtype, to_plait

import plait.core as mx


class OnlyDlpack:
    """Hides an array's buffer, as PyTorch's tensors have none."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", [dtype for dtype in ANY if dtype != mx.bfloat16], ids=name_of)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("layout", ["contiguous", "strided"])
def test_both_directions(dtype, shape, layout):
    values = np.random.default_rng(0).integers(0, 3, shape).astype(numpy_dtype(dtype))
    np.testing.assert_array_equal(
        np.from_dlpack(to_plait(values, dtype, layout)), values, strict=True
    )
    values = np.asarray(values.T if layout == "strided" else values)
    taken = mx.from_dlpack(OnlyDlpack(values))
    assert taken.dtype == (mx.float32 if dtype == mx.float64 else dtype)
    assert (taken.shape, taken.tolist()) == (values.shape, values.tolist())


def test_an_export_shares_memory_only_on_request():
    a = mx.arange(12.0).reshape(3, 4)
    shown = np.from_dlpack(a, copy=False)
    assert np.shares_memory(shown, np.from_dlpack(a.T[::2], copy=False))
    assert not shown.flags.writeable
    assert not np.shares_memory(shown, np.from_dlpack(a))
    assert not np.shares_memory(shown, np.from_dlpack(a, copy=True))


def overwrite(exported):
    """Writes as PyTorch does, whether or not the memory is marked read-only."""
    ctypes.memset(exported.ctypes.data, 0, exported.nbytes)
    assert not exported.any()


@pytest.mark.parametrize("export", [np.from_dlpack, np.asarray, lambda a: np.frombuffer(a, "f")])
@pytest.mark.parametrize(
    ("derive", "expected"),
    [(mx.array, [1, 2]), (lambda a: a[1:], [2]), (lambda a: a * 2, [2, 4])],
    ids=["alias", "view", "product"],
)
@pytest.mark.parametrize("evaluated", [True, False])
def test_a_write_to_an_export_reaches_no_other_array(export, derive, expected, evaluated):
    weights = mx.array([1.0, 2.0])
    other = derive(weights)
    if evaluated:
        mx.eval(other)
    overwrite(export(weights))
    assert other.tolist() == expected


def test_a_write_to_a_tensor_does_not_reach_the_array_itself():
    weights = mx.array([1.0, 2.0])
    overwrite(np.from_dlpack(weights))
    assert weights.tolist() == [1, 2]


def test_exported_memory_is_never_updated_in_place():
    state = [mx.ones(50000)]

    def step():
        state[0] = state[0] + 1

    compiled = mx.compile(step, inputs=state, outputs=state)
    shown = []
    for _ in range(3):
        shown.append(np.from_dlpack(state[0], copy=False))
        compiled()
    assert [set(values) for values in shown] == [{1}, {2}, {3}]


def test_an_import_is_a_copy_unless_it_is_told_to_share():
    values = np.ones(4, np.float32)
    copied, shared = mx.from_dlpack(OnlyDlpack(values)), mx.from_dlpack(values, copy=False)
    assert not np.shares_memory(np.from_dlpack(copied, copy=False), values)
    assert np.shares_memory(np.from_dlpack(shared, copy=False), values)
    shared += 1
    assert (shared.tolist(), values.tolist()) == ([2] * 4, [1] * 4)


def test_shared_memory_lives_as_long_as_the_array():
    values = np.arange(3, dtype=np.int32)
    alive = weakref.ref(values)
    shared = mx.from_dlpack(values, copy=False)
    del values
    assert alive() is not None
    assert shared.tolist() == [0, 1, 2]
    del shared
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_is_used_once(version):
    capsule = mx.array([1.5, 2], mx.bfloat16).__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == (version is not None)
    taken = mx.from_dlpack(capsule)
    assert (taken.dtype, taken.tolist()) == (mx.bfloat16, [1.5, 2])
    with pytest.raises(TypeError, match="consumed"):
        mx.from_dlpack(capsule)


def test_what_cannot_be_shared_is_refused():
    with pytest.raises(ValueError, match="takes a copy"):
        mx.from_dlpack(np.ones(2), copy=False)
    with pytest.raises(BufferError, match="only as a copy"):
        mx.arange(3)[::-1].__dlpack__(copy=False)
    with pytest.raises(BufferError, match="no other device"):
        mx.arange(3).__dlpack__(dl_device=(2, 0))
    with pytest.raises(TypeError, match="list"):
        mx.from_dlpack([1])
