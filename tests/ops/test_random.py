"""Random numbers: their distributions, their keys, and the numbers that MLX gives."""

import math
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from op_checks import FLOATING, INTEGER, assert_matches, numpy_dtype, to_numpy
from op_references import erf, softmax

import plait.core as mx

random = mx.random
KEY = random.key(7)
COUNT = 20_000


def test_bits_are_threefry():
    """The published test vector of Threefry-2x32-20 has a zero key and a zero counter."""
    assert random.bits((1,), key=random.key(0)).item() == 0x6B200159


@pytest.mark.parametrize(
    ("draw", "from_mlx"),
    [
        (lambda key: random.split(key, 2), [[966301609, 989289821], [1948237315, 1058547403]]),
        (lambda key: random.uniform(-1, 3, (3,), key=key), [-0.100061, 0.704642, 0.814437]),
        (lambda key: random.normal((3,), loc=1, scale=2, key=key), [-0.510932, 0.627684, 0.766905]),
        (
            lambda key: random.truncated_normal(-1, 2, (3,), key=key),
            [-0.404761, 0.018821, 0.075213],
        ),
        (lambda key: random.gumbel((3,), key=key), [-0.399932, 0.159067, 0.235066]),
        (lambda key: random.laplace((3,), key=key), [0.798576, 0.159792, 0.097372]),
        (lambda key: random.randint(-500, 500, (5,), key=key), [-436, -300, 150, -118, 175]),
        (lambda key: random.bernoulli(0.4, (5,), key=key), [True, True, False, True, False]),
        (lambda key: random.permutation(6, key=key), [0, 1, 5, 3, 2, 4]),
        (
            lambda key: random.categorical(mx.zeros((2, 9)), num_samples=2, key=key),
            [[4, 5], [0, 0]],
        ),
        (lambda key: random.categorical(mx.zeros((9, 2)), 0, (2, 2), key=key), [[4, 5], [0, 0]]),
    ],
)
def test_a_key_gives_the_numbers_that_mlx_gives(draw, from_mlx):
    assert_matches(draw(KEY), from_mlx)


def test_a_seed_gives_the_sequence_that_mlx_gives():
    random.seed(7)
    assert_matches(mx.stack([random.uniform(), random.uniform()]), [0.0718432, 0.978435])


def normal_cdf(x):
    return (1 + erf(x / math.sqrt(2))) / 2


CONTINUOUS = {
    "uniform": (lambda **given: random.uniform(-1, 3, **given), lambda x: (x + 1) / 4),
    "normal": (
        lambda **given: random.normal(loc=1, scale=2, **given),
        lambda x: normal_cdf((x - 1) / 2),
    ),
    "truncated_normal": (
        lambda **given: random.truncated_normal(0, math.inf, **given),
        lambda x: 2 * normal_cdf(x) - 1,
    ),
    "gumbel": (random.gumbel, lambda x: np.exp(-np.exp(-x))),
    "laplace": (
        lambda **given: random.laplace(loc=1, scale=2, **given),
        lambda x: (1 + np.sign(x - 1) * (1 - np.exp(-abs(x - 1) / 2))) / 2,
    ),
}
DRAWS = {
    **{name: lambda key, f=f: f(shape=(3, 5), key=key) for name, (f, _) in CONTINUOUS.items()},
    "bits": lambda key: random.bits((3, 5), 2, key=key),
    "randint": lambda key: random.randint(0, 1000, (3, 5), key=key),
    "bernoulli": lambda key: random.bernoulli(0.5, (40,), key=key),
    "categorical": lambda key: random.categorical(mx.zeros((9, 50)), key=key),
    "multivariate_normal": lambda key: random.multivariate_normal(
        mx.ones(2), mx.eye(2) + 1, (3,), key=key
    ),
    "permutation": lambda key: random.permutation(mx.arange(24).reshape(2, 12), 1, key=key),
}


def test_every_distribution_is_tested():
    public = {name for name, value in vars(random).items() if callable(value) and name[0] != "_"}
    assert public - {"key", "seed", "split", "RandomState"} == set(DRAWS)


@pytest.mark.parametrize("dtype", FLOATING)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_samples_follow_their_distribution(name, dtype):
    draw, cdf = CONTINUOUS[name]
    samples = draw(shape=(COUNT,), dtype=dtype, key=KEY)
    assert samples.dtype == dtype
    assert mx.isfinite(samples).all()
    quantiles = cdf(np.sort(to_numpy(samples).astype(float)))
    # The Kolmogorov-Smirnov bound, which true samples break once in a thousand times.
    assert abs(quantiles - np.arange(COUNT) / COUNT).max() < 1.95 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", FLOATING)
def test_the_unit_interval_never_reaches_one(dtype):
    assert random.uniform(shape=(COUNT,), dtype=dtype, key=KEY).max() < 1


def test_float64_refines_the_float32_numbers():
    single, double = (random.uniform(shape=(99,), dtype=d, key=KEY) for d in FLOATING[2:])
    assert_matches(single, to_numpy(double))
    assert (to_numpy(double) * 2**32 % 1 > 0).all()


def test_complex_normal_has_unit_variance_shared_by_its_parts():
    samples = to_numpy(random.normal((COUNT,), mx.complex64, key=KEY))
    np.testing.assert_allclose(np.cov(samples.real, samples.imag), np.eye(2) / 2, atol=0.02)


@pytest.mark.parametrize("covariance", [[[2, -0.9], [-0.9, 1]], [[1, 1], [1, 1]]])
def test_multivariate_normal_has_its_mean_and_covariance(covariance):
    samples = random.multivariate_normal(mx.array([1, -2]), mx.array(covariance), (COUNT,), key=KEY)
    np.testing.assert_allclose(to_numpy(samples).mean(0), [1, -2], atol=0.04)
    np.testing.assert_allclose(np.cov(to_numpy(samples).T), covariance, atol=0.06)


def assert_frequencies(samples, probabilities):
    frequencies = np.bincount(np.ravel(samples).astype(int)) / np.size(samples)
    np.testing.assert_allclose(frequencies, probabilities, atol=2 / math.sqrt(np.size(samples)))


@pytest.mark.parametrize("dtype", INTEGER)
def test_randint_fills_a_whole_dtype_down_to_the_last_bit(dtype):
    limits = np.iinfo(numpy_dtype(dtype))
    high = limits.max + (dtype.size < 8)
    samples = to_numpy(random.randint(limits.min, high, (COUNT,), dtype, key=KEY))
    assert_frequencies(samples & 3, [0.25] * 4)
    assert_frequencies(samples >> (limits.bits - 2) & 3, [0.25] * 4)


def test_randint_is_exact_far_from_zero_and_takes_arrays():
    low = mx.array([[2**62], [-7]], dtype=mx.int64)
    offsets = random.randint(low, low + 3, (2, COUNT), mx.int64, key=KEY) - low
    assert_frequencies(to_numpy(offsets), [1 / 3] * 3)


def test_bernoulli_has_its_probability_and_is_certain_at_the_ends():
    means = random.bernoulli(mx.array([0, 0.3, 1]), (COUNT, 3), key=KEY).mean(0).tolist()
    assert means == [0, pytest.approx(0.3, abs=0.01), 1]


@pytest.mark.parametrize("distributions", [1, 2])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
def test_categorical_follows_the_softmax(dtype, distributions):
    logits = np.array([100, -np.inf, 101, 98])
    rows = mx.array(np.tile(logits, (distributions, 1)), dtype=dtype)
    samples = random.categorical(rows, num_samples=COUNT, key=KEY)
    assert_frequencies(to_numpy(samples), softmax(logits))
    assert not (samples == 1).any()


def test_every_permutation_is_as_likely():
    orders = mx.vmap(lambda key: random.permutation(3, key=key))(random.split(KEY, COUNT))
    kinds, which = np.unique(to_numpy(orders), axis=0, return_inverse=True)
    assert (np.sort(kinds) == [0, 1, 2]).all()
    assert_frequencies(which, [1 / 6] * 6)


@pytest.mark.parametrize("name", DRAWS)
def test_batched_and_compiled_draws_equal_plain_ones(name):
    draw, keys = DRAWS[name], random.split(KEY, 3)
    plain = np.stack([to_numpy(draw(key)) for key in keys])
    assert not np.array_equal(plain[0], plain[1])
    assert_matches(mx.vmap(draw)(keys), plain)
    assert_matches(mx.stack(list(map(mx.compile(draw, strict=True), keys))), plain)


@pytest.mark.parametrize("name", DRAWS)
def test_the_global_key_advances_once_and_only_when_it_is_used(name):
    draw = DRAWS[name]
    random.seed(7)
    first, _, second = draw(None), draw(KEY), draw(None)
    rest, first_key = random.split(KEY)
    assert mx.array_equal(first, draw(first_key))
    assert mx.array_equal(second, draw(random.split(rest)[1]))


def test_samples_have_derivatives_by_their_parameters():
    gradient = mx.grad(lambda scale: random.normal((5,), scale=scale, key=KEY).sum())
    assert_matches(gradient(mx.ones(5)), to_numpy(random.normal((5,), key=KEY)))


@pytest.mark.parametrize("function", [mx.random.seed, mx.random.key])
@pytest.mark.parametrize("seed", [-1, 2**64, 0.5])
def test_bad_seed_names_the_range(function, seed):
    with pytest.raises(TypeError, match=r"from 0 to 2\*\*64 - 1"):
        function(seed)


def on_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_each_thread_has_its_own_global_key():
    def seeded(seed):
        random.seed(seed)
        return random.bits((4,)).tolist()

    expected = [seeded(0), random.bits((4,)).tolist()]
    seeded(0)
    assert on_a_new_thread(lambda: random.bits((4,)).tolist()) not in expected
    assert on_a_new_thread(lambda: seeded(0)) == expected[0]
    assert random.bits((4,)).tolist() == expected[1]


def draw():
    return tuple(random.bits((2,)).tolist())


def test_a_seed_holds_in_threads_whichever_one_draws():
    def run(seed, workers):
        random.seed(seed)
        return [draw(), *(worker(draw) for worker in workers)]

    with ThreadPoolExecutor(1) as pool:
        lasting = [lambda function: pool.submit(function).result()] * 3
        expected = run(5, lasting)
        assert run(5, lasting) == run(5, [on_a_new_thread] * 3) == expected
        assert len({*expected, *run(6, lasting)}) == 8


def test_a_seeded_worker_draws_the_same_compiled_and_can_go_back():
    def twice(function):
        random.seed(1)
        return on_a_new_thread(lambda: [function().item(), function().item()])

    def again():
        key, first = random.state[0], [draw(), draw()]
        random.state[0] = key
        return first == [draw(), draw()]

    assert twice(mx.compile(lambda: random.uniform())) == twice(random.uniform)
    assert on_a_new_thread(again)


@pytest.mark.parametrize("prepare", [lambda function: function, mx.compile])
def test_threads_that_draw_at_once_never_draw_the_same(prepare):
    barrier, bits = threading.Barrier(4), prepare(lambda: random.bits((2,)))

    def many(_):
        barrier.wait()
        return [tuple(bits().tolist()) for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        assert len({each for some in pool.map(many, range(4)) for each in some}) == 800


def test_what_the_key_of_an_ended_thread_holds_is_freed():
    def leave_pending():
        words = np.zeros(2, np.uint32)
        random.state[0] = random.split(mx.from_dlpack(words))[0]
        return weakref.ref(words)

    words, deadline = on_a_new_thread(leave_pending), time.monotonic() + 30
    while words() is not None and time.monotonic() < deadline:
        on_a_new_thread(random.uniform)
    assert words() is None
