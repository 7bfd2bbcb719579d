"""Work that must not be repeated, counted by the profiler and never timed."""

import numpy as np
import pytest

import plait.core as mx


def events_of(function):
    with mx.profile() as profile:
        mx.eval(function())
    return profile.events


def test_an_uncompiled_step_is_planned_once():
    x = mx.arange(12.0).reshape(3, 4)
    mx.eval(x)
    names = [[event.name for event in events_of(lambda: mx.exp(x) @ x.T)] for _ in range(2)]
    assert "planning" in names[0]
    assert names[1] == ["exp", "matmul"]


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x, n: x[n : n + 2],
        lambda xp, x, n: x * [0.0, -0.0, 1.0][n],
        lambda xp, x, n: (x.T if n % 2 else x) + 1,
        lambda xp, x, n: xp.sum(x[:, :, None], axis=n),
        lambda xp, x, n: [x - x.T, x.T - x, x - x][n],
    ],
)
def test_a_remembered_plan_serves_only_the_same_work(function):
    values = np.arange(16, dtype=np.float32).reshape(4, 4)
    for n in [0, 1, 2] * 2:
        got, want = np.array(function(mx, mx.array(values), n)), function(np, values, n)
        assert (got.shape, got.tobytes()) == (want.shape, want.tobytes())


def test_a_remembered_plan_never_overwrites_an_array_that_is_held():
    for is_held in False, True, False, True:
        x = mx.array([1.0, 2.0] * 50)
        y = x + 1
        x = x if is_held else None
        assert y[0].item() == 2
        assert x is None or x[0].item() == 1


def test_an_uncompiled_cache_is_updated_in_place():
    cache = mx.zeros((4, 4096, 64)) + 1
    mx.eval(cache)

    def append():
        cache[:, 7:8] = mx.full((4, 1, 64), 3.0)
        return cache[:, :8].sum()

    assert sum(event.bytes for event in events_of(append)) < cache.nbytes / 50


@pytest.mark.parametrize("transform", [lambda function: function, mx.compile])
def test_the_gradient_of_a_loop_over_rows_moves_bytes_in_proportion(transform):
    def bytes_moved(rows):
        x = mx.arange(rows * 256.0).reshape(rows, 256)
        gradient = transform(mx.grad(lambda x: sum((x[i] * x[i]).sum() for i in range(rows))))
        assert mx.array_equal(gradient(x), 2 * x)
        return sum(event.bytes for event in events_of(lambda: gradient(x)))

    assert bytes_moved(80) < 2.2 * bytes_moved(40)


@pytest.mark.parametrize("transform", [lambda function: function, mx.compile])
@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x.T[i],
        lambda x, i: x.reshape(-1, 256)[i],
        lambda x, i: x[None][:, :, i],
        lambda x, i: x[1::2].T[i],
        lambda x, i: x.T[[i, i // 2]],
        lambda x, i: x.T[i] * x[::-1].T[i] + x.reshape(-1, 256)[i],
    ],
)
def test_so_does_that_of_a_loop_that_makes_its_view_each_time(transform, pick):
    def bytes_moved(rows):
        x = mx.arange(rows * 256.0).reshape(256, rows) % 7

        def loss(x):
            return sum((pick(x, i) ** 2).sum() for i in range(rows))

        gradient = transform(mx.grad(loss))
        direction = mx.arange(rows * 256.0).reshape(256, rows) % 5 - 2
        (slope,) = mx.jvp(loss, [x], [direction])[1]
        assert (gradient(x) * direction).sum() == slope
        return sum(event.bytes for event in events_of(lambda: gradient(x)))

    assert bytes_moved(80) < 2.2 * bytes_moved(40)


def test_vmap_goes_through_deeply_nested_loops():
    """Each loop has a counter that the batch shares. Were it exponential, this would never end."""

    def nest(depth, x):
        if depth == 0:
            return x + 1
        start = mx.array(0), x
        return mx.while_loop(
            lambda c: c[0] < 1, lambda c: (c[0] + 1, nest(depth - 1, c[1])), start
        )[1]

    assert mx.vmap(lambda x: nest(40, x))(mx.arange(3)).tolist() == [1, 2, 3]


def test_rope_is_not_planned_again_for_another_offset():
    x = mx.ones((1, 2, 1, 8))
    mx.eval(x)

    def rotated(offset):
        return mx.fast.rope(x, 8, traditional=False, base=100.0, scale=1.0, offset=offset)

    events_of(lambda: rotated(3))
    assert "planning" not in [event.name for event in events_of(lambda: rotated(4))]
    angles = 4 * 100.0 ** -(np.arange(4) / 4)
    want = np.concatenate([np.cos(angles) - np.sin(angles), np.cos(angles) + np.sin(angles)])
    np.testing.assert_allclose(rotated(4)[0, 0, 0], want, atol=1e-6)
