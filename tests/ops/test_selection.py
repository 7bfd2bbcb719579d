"""topk, partition and argpartition, which select and do not sort, against NumPy's stable sort."""

import numpy as np
import pytest

import plait.core as mx


def awkward(length, dtype):
    """Rows of distinct values, of many ties, ascending, descending and constant."""
    random = np.random.default_rng(length)
    order = np.arange(length)
    rows = np.stack([random.permutation(length), random.integers(0, 5, length), order, -order])
    rows = np.concatenate([rows, np.ones((1, length))]).astype(dtype)
    if np.issubdtype(dtype, np.floating):
        rows[0, ::37], rows[1, 3] = np.nan, -np.inf
    return rows


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("length", [49, 128, 1000, 5000])
def test_the_kth_is_in_place_with_the_right_ones_on_each_side(length, dtype):
    rows = awkward(length, dtype)
    x, order = mx.array(rows, getattr(mx, np.dtype(dtype).name)), np.argsort(rows, kind="stable")
    for kth in 0, 7, length // 2, length - 8, length - 1:
        got = np.array(mx.argpartition(x.T, kth, axis=0)).T
        np.testing.assert_array_equal(got[:, kth], order[:, kth])
        for side in slice(kth), slice(kth, None):
            np.testing.assert_array_equal(np.sort(got[:, side]), np.sort(order[:, side]))
    for k in 1, 8, length // 9:
        np.testing.assert_array_equal(mx.topk(x, k), np.sort(rows)[:, -k:])


@pytest.mark.parametrize(
    "part", [slice(8), slice(-8, None), slice(None, -9, -1), slice(500, 520, 3)]
)
def test_a_slice_of_a_sort_is_selected(part):
    rows = awkward(1000, np.float32)
    with mx.profile() as profile:
        got = np.array(mx.argsort(mx.array(rows))[:, part])
    np.testing.assert_array_equal(got, np.argsort(rows, kind="stable")[:, part])
    assert "argpartition" in [event.name for event in profile.events]


@pytest.mark.parametrize("kth", [3, 500, 996])
def test_a_partition_spends_no_work_on_sorting(kth):
    row = np.random.default_rng(0).permutation(1000).astype(np.float32)
    descents = np.diff(np.array(mx.partition(mx.array(row), kth))) < 0
    assert descents.sum() > 200
