"""Attention with windows, under vmap and with huge scores, against its formula in NumPy."""

import itertools

import numpy as np
import pytest

import plait.core as mx

SCALE = 0.35


def drawn(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def heads(queries, keys):
    """Queries, keys, values and a cotangent."""
    return drawn((1, 2, queries, 8), (1, 1, keys, 8), (1, 1, keys, 5), (1, 2, queries, 5))


def with_gradients(q, k, v, cotangent, **options):
    def attend(*qkv):
        return mx.fast.scaled_dot_product_attention(*qkv, scale=SCALE, **options)

    (result,), gradients = mx.vjp(attend, [q, k, v], [cotangent])
    return [result, *gradients]


def formula(arrays, seen=True, bias=0):
    q, k, v, cotangent = (array.astype(np.float64) for array in arrays)
    scores = np.where(seen, SCALE * q @ k.swapaxes(2, 3) + bias, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1)
    gains = cotangent @ v.swapaxes(2, 3)
    slopes = SCALE * weights * (gains - (weights * gains).sum(-1, keepdims=True))
    by_key = slopes.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ cotangent
    return [weights @ v, slopes @ k, *(each.sum(1, keepdims=True) for each in by_key)]


def distances(queries, keys):
    return np.arange(keys - queries, keys)[:, None] - np.arange(keys)


def assert_close(results, wanted):
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_allclose(np.array(got), want, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 90), (3, 150), (2, 700), (20, 700), (140, 140), (40, 99), (99, 40)]
)
@pytest.mark.parametrize("window", [1, 7, 70, 300])
@pytest.mark.parametrize("causal", [False, True])
def test_a_window(queries, keys, window, causal):
    arrays, behind = heads(queries, keys), distances(queries, keys)
    seen = (abs(behind) < window) & ((behind >= 0) | (not causal))
    options = {"window_size": window, "mask": "causal" if causal else None}
    assert_close(with_gradients(*map(mx.array, arrays), **options), formula(arrays, seen))


@pytest.mark.parametrize("queries", [1, 100])
def test_a_window_never_reads_the_tiles_that_it_hides(queries):
    arrays, behind = heads(queries, 400), distances(queries, 400)
    wanted = formula(arrays, (behind >= 0) & (behind < 20))
    arrays[2][:, :, :256] = np.nan  # A weight of zero would not cancel it.
    assert_close(with_gradients(*map(mx.array, arrays), window_size=20, mask="causal"), wanted)


@pytest.mark.parametrize("key_heads", [1, 8])
@pytest.mark.parametrize("lengths", [(1, 300), (16, 17), (63, 64), (65, 129), (299, 5)])
def test_a_decoded_token_reads_only_the_used_part_of_its_cache(key_heads, lengths):
    cache = (2, key_heads, 300, 16)
    q, k, v = drawn((2, 2 * key_heads, 1, 16), cache, cache)
    ends = np.reshape(lengths, (2, 1, 1, 1))
    seen = np.arange(300) < ends
    wanted = formula([q, k.repeat(2, 1), v.repeat(2, 1), q], seen)[0]
    # The kernel takes keys in whole vectors, which have up to 16 lanes.
    v = np.where(np.arange(300)[:, None] < -(-ends // 16) * 16, v, np.nan)
    result = mx.fast.scaled_dot_product_attention(
        *map(mx.array, (q, k, v)), scale=SCALE, mask=mx.array(seen), stream=mx.cpu
    )
    assert_close([result], [wanted])


@pytest.mark.parametrize("shape", [(70,), (70, 70)])
def test_a_window_and_a_mask(shape):
    arrays, near, (bias,) = heads(70, 70), abs(distances(70, 70)) < 9, drawn(shape)
    for mask, wanted in (
        (bias, formula(arrays, near, bias)),
        (bias > 0, formula(arrays, near & (bias > 0))),
    ):
        results = with_gradients(*map(mx.array, arrays), window_size=9, mask=mx.array(mask))
        assert_close(results, wanted)


@pytest.mark.parametrize("queries", [1, 3, 5, 70])
@pytest.mark.parametrize("size", [1e3, 1e4, 1e8])
def test_huge_scores(queries, size):
    q, k, v, cotangent = heads(queries, 80)
    arrays = q * np.float32(size), k * np.float32(size), v, cotangent
    results = with_gradients(*map(mx.array, arrays), mask="causal")
    assert_close(results, formula(arrays, distances(queries, 80) >= 0))


def test_a_second_derivative_at_large_scores():
    """A shift of all the scores changes nothing, though the kernel then normalises them again."""
    q, k, v, cotangent = map(mx.array, heads(20, 30))

    def second(shift):
        def first(q):
            wide_q = mx.concatenate([q, mx.full((1, 2, 20, 1), shift / SCALE)], -1)
            wide_k = mx.concatenate([k, mx.ones((1, 1, 30, 1))], -1)
            return with_gradients(wide_q, wide_k, v, cotangent)[3].square().sum()

        return mx.grad(first)(q)

    np.testing.assert_allclose(np.array(second(80)), np.array(second(0)), 1e-3, 1e-3)


@pytest.mark.parametrize("queries", [2, 40])
@pytest.mark.parametrize("score", [1e9, -1e9])
def test_keys_that_tie_at_a_huge_score_share_the_gradient(queries, score):
    q, k = mx.full((1, 1, queries, 4), score), mx.ones((1, 1, 80, 4))
    value_gradient = with_gradients(q, k, k, mx.ones_like(q))[3]
    np.testing.assert_allclose(np.array(value_gradient), queries / 80, 1e-5)


@pytest.mark.parametrize("in_axes", list(itertools.product([0, None], repeat=3))[:-1], ids=str)
def test_vmap_gives_each_example_its_own(in_axes):
    def step(q, k, bias):
        return with_gradients(q, k, 2 * k, mx.cos(q), mask=bias, window_size=6)

    def total(*arrays):
        def attend(q, k, bias):
            return mx.fast.scaled_dot_product_attention(q, k, k, scale=SCALE, mask=bias)

        return mx.sin(mx.vmap(attend, in_axes)(*arrays)).sum()

    def total_by_formula(*arrays):
        def attend(q, k, bias):
            return mx.softmax(SCALE * q @ k.swapaxes(2, 3) + bias, axis=-1) @ k

        return mx.sin(mx.vmap(attend, in_axes)(*arrays)).sum()

    stacks = drawn((3, 2, 2, 7, 8), (3, 2, 1, 9, 8), (3, 2, 1, 1, 9))
    pairs = list(zip(stacks, in_axes, strict=True))
    arrays = [mx.array(stack if axis == 0 else stack[0]) for stack, axis in pairs]
    results = mx.vmap(step, in_axes)(*arrays)
    for index in range(3):
        q, k, bias = (stack[index if axis == 0 else 0] for stack, axis in pairs)
        wanted = formula([q, k, 2 * k, np.cos(q)], abs(distances(7, 9)) < 6, bias)
        assert_close([result[index] for result in results], wanted)
    wanted = mx.grad(total_by_formula, (0, 1, 2))(*arrays)
    assert_close(mx.grad(total, (0, 1, 2))(*arrays), map(np.array, wanted))


def test_vmap_over_no_examples():
    results = mx.vmap(lambda x: with_gradients(x, x, x, x))(mx.zeros((0, 2, 1, 3, 4)))
    assert [result.shape for result in results] == [(0, 2, 1, 3, 4)] * 4


@pytest.mark.parametrize("queries", [1, 4, 70])
@pytest.mark.parametrize("slope", [-0.2, 0.002, 0.015, 0.2, 2])
def test_scores_that_drift_along_the_keys(queries, slope):
    q, k, v, cotangent = heads(queries, 1500)
    q[..., 0], k[..., 0] = 1, np.arange(1500) * slope / SCALE
    q[..., 1:] *= 0.01
    k[..., 0] -= k[..., 0].max()
    results = with_gradients(*map(mx.array, (q, k, v, cotangent)))
    assert_close(results, formula((q, k, v, cotangent)))


@pytest.mark.parametrize("queries", [1, 40])
def test_a_huge_value_whose_key_has_a_slightly_larger_score_stays_finite(queries):
    q, k, v, _ = (np.zeros_like(array) for array in heads(queries, 65))
    q[..., 0], k[..., 1:64, 0], k[..., 64, 0], v[..., 64, :] = 1, -30, 1, 2e38
    result = mx.fast.scaled_dot_product_attention(*map(mx.array, (q, k, v)), scale=1)
    np.testing.assert_allclose(np.array(result), 2e38 * np.e / (1 + np.e), 1e-5)
