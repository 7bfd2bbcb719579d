"""Losses and their gradients, against formulas in NumPy."""

import numpy as np
import pytest
from nn_checks import as_numpy, assert_close, normal, numerical_gradient, sigmoid, softmax

import plait.core as mx
from plait.nn import losses

X, Y, Z = (normal(4, 5, seed=seed) for seed in range(3))
CLASSES = np.array([4, 0, 2, 2], np.int32)
ONE_HOT = np.eye(5)[CLASSES]


def entropy(x, shares, axis=-1):
    return -(shares * np.log(softmax(x, axis))).sum(axis)


def binary_entropy(probability, target):
    return -target * np.log(probability) - (1 - target) * np.log(1 - probability)


def huber(error, delta):
    return np.where(abs(error) < delta, error**2 / 2, delta * abs(error) - delta**2 / 2)


def norm(x):
    return np.linalg.norm(x, axis=1)


# The name, the arguments after the first, the options, and each element's loss as a function of X.
CASES = [
    ("cross_entropy", [CLASSES], {}, lambda x: entropy(x, ONE_HOT)),
    ("cross_entropy", [CLASSES, Y[:, 0]], {}, lambda x: Y[:, 0] * entropy(x, ONE_HOT)),
    (
        "cross_entropy",
        [CLASSES],
        {"label_smoothing": 0.2},
        lambda x: entropy(x, 0.8 * ONE_HOT + 0.04),
    ),
    (
        "cross_entropy",
        [np.array([3, 0, 1, 1, 2], np.int32)],
        {"axis": 0},
        lambda x: entropy(x, np.eye(4)[[3, 0, 1, 1, 2]].T, 0),
    ),
    ("cross_entropy", [softmax(Y, 0)], {"axis": 0}, lambda x: entropy(x, softmax(Y, 0), 0)),
    (
        "binary_cross_entropy",
        [sigmoid(Y), Z],
        {},
        lambda x: Z * binary_entropy(sigmoid(x), sigmoid(Y)),
    ),
    ("nll_loss", [CLASSES], {}, lambda x: -(x * ONE_HOT).sum(1)),
    ("kl_div_loss", [Y], {}, lambda x: (np.exp(Y) * (Y - x)).sum(1)),
    (
        "gaussian_nll_loss",
        [Y, np.exp(Z)],
        {"full": True},
        lambda x: (np.log(2 * np.pi) + Z + (x - Y) ** 2 / np.exp(Z)) / 2,
    ),
    ("l1_loss", [Y], {}, lambda x: abs(x - Y)),
    ("mse_loss", [Y], {}, lambda x: (x - Y) ** 2),
    ("smooth_l1_loss", [Y], {"beta": 0.5}, lambda x: huber(x - Y, 0.5) / 0.5),
    ("smooth_l1_loss", [Y], {"beta": 0}, lambda x: abs(x - Y)),
    ("huber_loss", [Y], {"delta": 0.5}, lambda x: huber(x - Y, 0.5)),
    ("log_cosh_loss", [Y], {}, lambda x: np.log(np.cosh(x - Y))),
    ("hinge_loss", [np.sign(Y)], {}, lambda x: (1 - x * np.sign(Y)).clip(0)),
    (
        "margin_ranking_loss",
        [Y, np.sign(Z)],
        {"margin": 0.3},
        lambda x: (0.3 - np.sign(Z) * (x - Y)).clip(0),
    ),
    ("triplet_loss", [Y, Z], {}, lambda x: (norm(x - Y) - norm(x - Z) + 1).clip(0)),
    ("cosine_similarity_loss", [Y], {}, lambda x: (x * Y).sum(1) / (norm(x) * norm(Y))),
]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "formula"), CASES, ids=[case[0] for case in CASES]
)
def test_values_reductions_and_gradient(name, arguments, options, formula):
    def loss(x, reduction):
        return getattr(losses, name)(x, *map(mx.array, arguments), **options, reduction=reduction)

    x, want = mx.array(X), formula(as_numpy(X))
    assert_close(loss(x, "none"), want)
    assert_close(loss(x, "mean"), want.mean())
    total, gradient = mx.value_and_grad(lambda x: loss(x, "sum"))(x)
    assert_close(total, want.sum())
    assert_close(gradient, numerical_gradient(lambda x: formula(x).sum(), X))
    with pytest.raises(ValueError, match=f"{name}.*reduction"):
        loss(x, "average")


@pytest.mark.parametrize("targets", [[1], [[0.0, 1.0, 0.0]]], ids=["indices", "probabilities"])
def test_cross_entropy_with_a_masked_class_and_large_logits(targets):
    logits = mx.array([[-np.inf, 1e3, 1e3]])
    loss, gradient = mx.value_and_grad(
        lambda x: losses.cross_entropy(x, mx.array(targets), reduction="sum")
    )(logits)
    assert_close(loss, np.log(2), 1e-4)
    assert_close(gradient, [[0, -0.5, 0.5]], 1e-4)


def test_half_precision_cross_entropy_is_averaged_in_float32():
    logits, targets = mx.zeros((50_000, 8), mx.float16), mx.zeros(50_000, mx.int32)
    loss = losses.cross_entropy(logits, targets, reduction="mean")
    assert loss.dtype == mx.float16
    assert_close(loss, np.log(8), 1e-3)


def test_binary_cross_entropy_of_certain_probabilities_is_finite():
    def loss(probabilities):
        targets = mx.array([1.0, 0.0, 1.0, 1.0])
        return losses.binary_cross_entropy(probabilities, targets, None, False, "none")

    probabilities = mx.array([0.0, 1.0, 1.0, 0.5])
    assert_close(loss(probabilities), [100, 100, 0, np.log(2)])
    assert_close(mx.grad(lambda p: loss(p).sum())(probabilities), [0, 0, -1, -2])


def test_cosine_similarity_with_a_zero_vector_has_a_finite_gradient():
    gradient = mx.grad(lambda x: losses.cosine_similarity_loss(x, mx.ones((1, 3))).sum())
    assert np.isfinite(as_numpy(gradient(mx.zeros((1, 3))))).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: losses.cross_entropy(x, mx.array([1])), r"shape \(4,\)"),
        (lambda x: losses.cross_entropy(x, mx.ones(4)), "integers"),
        (lambda x: losses.cross_entropy(x, mx.ones((4, 1), mx.int32)), r"targets \(4, 1\)"),
        (lambda x: losses.cross_entropy(x, x, weights=mx.ones(5)), r"weights \(5,\)"),
        (lambda x: losses.cross_entropy(x, x, label_smoothing=1), "label_smoothing"),
        (lambda x: losses.mse_loss(x, mx.ones(5)), r"predictions \(4, 5\), targets \(5,\)"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.array(X))


def test_a_negative_class_counts_from_the_end():
    logits = mx.arange(10.0).reshape(2, 5).sin()
    expected = entropy(as_numpy(logits), np.eye(5)[[4, 0]])
    assert_close(losses.cross_entropy(logits, mx.array([-1, -5])), expected)
    with pytest.raises(IndexError, match="-6"):
        mx.eval(losses.cross_entropy(logits, mx.array([0, -6])))


@pytest.mark.parametrize("classes", [5, 128])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.2}, {"weights": [2.0, 3.0, 0.5]}])
def test_the_class_minus_100_counts_for_nothing(classes, reduction, options):
    logits, kept = normal(3, classes), np.array([1.0, 0.0, 1.0])
    smoothing, weights = options.get("label_smoothing", 0), options.get("weights")
    shares = (1 - smoothing) * np.eye(classes)[[3, 0, 1]] + smoothing / classes
    factors = kept * (weights or 1) / (2 if reduction == "mean" else 1)

    def loss_of(x):
        given = weights and mx.array(weights)
        return losses.cross_entropy(x, mx.array([3, -100, 1]), given, -1, smoothing, reduction)

    each = factors * entropy(logits, shares)
    assert_close(loss_of(mx.array(logits)), each if reduction == "none" else each.sum())
    gradient = mx.grad(lambda x: loss_of(x).sum())(mx.array(logits))
    assert_close(gradient, factors[:, None] * (softmax(logits, -1) - shares))


def test_padding_in_the_other_losses_of_classes():
    targets = mx.array([4, -100, 2, -100])
    assert_close(losses.nll_loss(mx.array(X), targets, reduction="mean"), -X[[0, 2], [4, 2]].mean())
    assert_close(mx.fast.cross_entropy(mx.array(X), targets), entropy(X, ONE_HOT) * [1, 0, 1, 0])


def test_the_mean_of_nothing_but_padding_is_nan_with_no_gradient():
    loss, gradient = mx.value_and_grad(losses.cross_entropy)(
        mx.array(X), mx.full(4, -100), mx.ones(4), reduction="mean"
    )
    assert mx.isnan(loss).item()
    assert not gradient.any().item()


def test_an_unsigned_class_is_never_padding():
    loss = losses.cross_entropy(mx.zeros((1, 256)), mx.array([256 - 100], mx.uint8))
    assert_close(loss, [np.log(256)])


@pytest.mark.parametrize(
    "prepare", [lambda function: function, mx.compile], ids=["plain", "compiled"]
)
@pytest.mark.parametrize("classes", [4, 20_000])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
def test_a_large_common_offset_of_the_logits_changes_nothing(prepare, classes, dtype):
    offsets = np.array([[0], [1000], [3e4], [-5e6], [1e9], [3e38]])
    logits, targets = mx.array(offsets + normal(6, classes), dtype), mx.ones(6, mx.int32)
    shifted = np.array(logits).astype(float) - np.array(logits).max(1, keepdims=True)
    shares = np.broadcast_to(np.arange(classes) == 1, shifted.shape)

    def loss_of(x):
        each = mx.fast.cross_entropy(x, targets)
        return each.sum(), each

    (_, each), gradient = prepare(mx.value_and_grad(loss_of))(logits)
    np.testing.assert_allclose(each, entropy(shifted, shares), rtol=1e-5)
    rounding = 2**-8 if dtype == mx.bfloat16 else 1e-5
    np.testing.assert_allclose(np.array(gradient), softmax(shifted, -1) - shares, rtol=rounding)


@pytest.mark.parametrize("classes", [4, 20_000])
def test_large_logits_under_the_other_transforms(classes):
    logits, targets = mx.full((2, 2, classes), 1e9), mx.zeros((2, 2), mx.int32)
    direction = mx.broadcast_to(mx.arange(classes) == 1, logits.shape).astype(mx.float32)

    def total(x):
        return mx.fast.cross_entropy(x, targets).sum()

    assert_close(mx.vmap(mx.fast.cross_entropy)(logits, targets), np.full((2, 2), np.log(classes)))
    slope = mx.jvp(total, [logits], [direction])[1][0]
    assert slope.item() == pytest.approx(4 / classes, rel=1e-4)
    curvature = mx.grad(lambda x: (mx.grad(total)(x) * direction).sum())(logits)
    assert curvature[0, 0, 1].item() == pytest.approx((1 - 1 / classes) / classes, rel=1e-4)
    assert curvature[0, 0, 2].item() == pytest.approx(-1 / classes**2, rel=1e-3)


def test_integer_logits_are_taken_as_floats():
    logits = np.arange(6).reshape(2, 3)
    loss = losses.cross_entropy(mx.array(logits), mx.array([0, 1]))
    assert_close(loss, entropy(logits.astype(float), np.eye(3)[:2]))
