"""An infinity or a NaN reaches only the outputs and the gradients that depend on it."""

import itertools

import numpy as np
import pytest

import plait.core as mx

SPECIALS = [np.inf, -np.inf, np.nan]


def terms(x, w, stride=1, padding=0, kernel_dilation=1, input_dilation=1, groups=1):
    """The result's shape, and the indices (result, x, w) of each product in its definition."""
    inputs, taps = np.array(x.shape[1:-1]), np.array(w.shape[1:-1])
    spare = (inputs - 1) * input_dilation + 2 * np.array(padding) - (taps - 1) * kernel_dilation
    outputs = spare // stride + 1
    found = []
    for output, tap in itertools.product(np.ndindex(*outputs), np.ndindex(*taps)):
        place = np.multiply(output, stride) + np.multiply(tap, kernel_dilation) - padding
        source, rest = np.divmod(place, input_dilation)
        if rest.any() or (source < 0).any() or (source >= inputs).any():
            continue
        for item, out, channel in np.ndindex(len(x), len(w), w.shape[-1]):
            own = out // (len(w) // groups) * w.shape[-1] + channel
            found.append(((item, *output, out), (item, *source, own), (out, *tap, channel)))
    return (len(x), *outputs, len(w)), [tuple(np.transpose(at)) for at in zip(*found, strict=True)]


def summed(shape, at, products):
    total = np.zeros(shape)
    np.add.at(total, at, products)
    return total


def assert_matches(got, want, tolerance=1e-4):
    np.testing.assert_allclose(np.array(got.astype(mx.float32)), want, tolerance, tolerance)


CASES = {
    "padded": ((2, 6, 2), (3, 3, 2), {"padding": 2}),
    "strided": ((1, 9, 2), (2, 3, 2), {"stride": 2}),
    "strided past its taps": ((1, 11, 1), (2, 2, 1), {"stride": 3, "padding": 1}),
    "dilated": ((1, 12, 1), (2, 3, 1), {"stride": 2, "kernel_dilation": 3, "padding": 1}),
    "transposed": ((1, 5, 2), (2, 3, 2), {"input_dilation": 2, "padding": 2}),
    "gaps and a stride": ((1, 6, 1), (2, 4, 1), {"input_dilation": 3, "stride": 2, "padding": 1}),
    "depthwise": ((1, 7, 3), (6, 3, 1), {"groups": 3, "stride": 2, "padding": 1}),
    "grouped image": ((1, 5, 4, 4), (2, 3, 2, 2), {"groups": 2, "stride": [2, 1], "padding": 1}),
    "volume": ((1, 3, 2, 3, 1), (1, 2, 2, 3, 1), {"input_dilation": [1, 2, 2], "padding": 1}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("spoilt", ["input", "weights", "cotangent"])
def test_a_convolution_and_its_gradients(case, spoilt):
    x_shape, w_shape, settings = CASES[case]
    rng = np.random.default_rng(0)
    shape, (at_y, at_x, at_w) = terms(np.empty(x_shape), np.empty(w_shape), **settings)

    def step(x, w, cotangent):
        (y,), gradients = mx.vjp(lambda *a: mx.conv_general(*a, **settings), [x, w], [cotangent])
        return y, *gradients

    ways = [(step, mx.float32), (mx.compile(step), mx.float32), (step, mx.bfloat16)]
    for place, special, (run, dtype) in itertools.product([0, 3, -1], SPECIALS, ways):
        # Small whole numbers, zeros among them, are exact in every dtype.
        x, w, cotangent = (rng.integers(-2, 3, each) * 1.0 for each in (x_shape, w_shape, shape))
        {"input": x, "weights": w, "cotangent": cotangent}[spoilt].flat[place] = special
        with np.errstate(invalid="ignore"):
            wanted = [
                summed(shape, at_y, x[at_x] * w[at_w]),
                summed(x_shape, at_x, cotangent[at_y] * w[at_w]),
                summed(w_shape, at_w, cotangent[at_y] * x[at_x]),
            ]
        results = run(*(mx.array(each, dtype) for each in (x, w, cotangent)))
        for got, want in zip(results, wanted, strict=True):
            assert_matches(got, want)


def test_a_transposed_convolution():
    x = mx.array([1, np.inf, 1, 1]).reshape(1, 4, 1)
    y = mx.conv_transpose1d(x, mx.ones((1, 3, 1)), stride=2)
    assert y.flatten().tolist() == [1, 1, np.inf, np.inf, np.inf, 1, 2, 1, 1]


@pytest.mark.parametrize("special", [np.inf, np.nan])
@pytest.mark.parametrize("spoilt", range(3))
def test_a_long_convolution_and_its_gradients(special, spoilt):
    a, v, cotangent = arrays = [np.linspace(1, 2, length) for length in (1300, 1030, 2329)]
    arrays[spoilt][100] = special
    (y,), gradients = mx.vjp(
        mx.convolve,
        [mx.array(a, mx.float32), mx.array(v, mx.float32)],
        [mx.array(cotangent, mx.float32)],
    )
    assert_matches(y, np.convolve(a, v))
    assert_matches(gradients[0], np.correlate(cotangent, v))
    assert_matches(gradients[1], np.correlate(cotangent, a))


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_under_vmap(in_axes):
    def convolve(x, w):
        return mx.conv_transpose1d(x, w, stride=2)

    xs, ws = mx.ones((2, 1, 4, 1)), mx.ones((2, 1, 3, 1))
    xs[0, 0, 1], ws[1, 0, 0] = np.inf, np.inf
    arrays = [each if axis == 0 else each[0] for each, axis in zip((xs, ws), in_axes, strict=True)]
    for index, got in enumerate(mx.vmap(convolve, in_axes)(*arrays)):
        x, w = (
            each[0 if axis is None else index] for each, axis in zip((xs, ws), in_axes, strict=True)
        )
        assert got.tolist() == convolve(x, w).tolist()
