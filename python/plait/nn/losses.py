"""Loss functions. `reduction` is `"none"` for every element's loss, `"mean"` or `"sum"`."""

import math
from typing import Literal

import plait.core as mx
from plait.nn._arguments import require_choice, require_fractions, require_non_negative
from plait.nn._precision import is_half, widen
from plait.nn.layers.activations import log_softmax, relu, softplus

__all__ = [
    "binary_cross_entropy",
    "cosine_similarity_loss",
    "cross_entropy",
    "gaussian_nll_loss",
    "hinge_loss",
    "huber_loss",
    "kl_div_loss",
    "l1_loss",
    "log_cosh_loss",
    "margin_ranking_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
    "triplet_loss",
]

Reduction = Literal["none", "mean", "sum"]

# The least that the logarithm of a probability counts for, so that a confident miss stays finite.
_LOG_FLOOR = -100.0

# The class that marks padding, as in PyTorch and `mx.fast.cross_entropy`.
_IGNORED_CLASS = -100


def cross_entropy(
    logits: mx.array,
    targets: mx.array,
    weights: mx.array | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    reduction: Reduction = "none",
) -> mx.array:
    """The cross entropy of `softmax(logits)` along `axis`, against `targets`.

    `targets` holds class indices, in the shape of `logits` without `axis`, or probabilities, in
    the shape of `logits`. `label_smoothing` is the share of each target that is spread over all
    classes. `weights` multiplies the losses and has their shape. Half-precision logits are
    computed and reduced in float32, and the result is rounded to their dtype.

    The class -100 marks padding, as in PyTorch: its loss is zero, and the mean is taken over the
    other targets, whatever their weights. Any other negative class counts from the end.
    """
    require_fractions("cross_entropy", label_smoothing=label_smoothing)
    scores = mx.moveaxis(logits, axis, -1)
    if not mx.issubdtype(scores.dtype, mx.inexact):
        scores = scores.astype(mx.float32)
    is_ignored = None
    if targets.ndim == logits.ndim:
        _require_same_shape("cross_entropy", logits=logits, targets=targets)
        shares = mx.moveaxis(targets, axis, -1)
        shifted = widen(scores) - mx.stop_gradient(scores.max(axis=-1, keepdims=True))
        # A class that is masked with -inf and has no share must not give 0 * inf.
        is_excluded = (shares == 0) & (shifted == -math.inf)
        expected_score = (shares * mx.where(is_excluded, 0, shifted)).sum(axis=-1)
        loss = mx.logsumexp(shifted, axis=-1) - expected_score
    else:
        _require_class_indices("cross_entropy", logits, targets, scores.shape[:-1])
        loss = mx.fast.cross_entropy(scores, targets)
        is_ignored = targets == _IGNORED_CLASS
    if label_smoothing > 0:
        uniform_loss = -log_softmax(widen(scores)).mean(axis=-1)
        loss = (1 - label_smoothing) * loss + label_smoothing * uniform_loss
    loss = _weigh("cross_entropy", loss, weights)
    if is_ignored is not None and (label_smoothing > 0 or weights is not None):
        loss = mx.where(is_ignored, 0, loss)
    loss = _reduce("cross_entropy", loss, reduction, is_ignored)
    floats = [x for x in (targets, weights) if x is not None and mx.issubdtype(x.dtype, mx.inexact)]
    stays_half = is_half(logits) and all(x.dtype == logits.dtype for x in floats)
    return loss.astype(logits.dtype) if stays_half else loss


def binary_cross_entropy(
    inputs: mx.array,
    targets: mx.array,
    weights: mx.array | None = None,
    with_logits: bool = True,
    reduction: Reduction = "mean",
) -> mx.array:
    """The cross entropy of logits, or of probabilities if not `with_logits`, against 0 to 1."""
    _require_same_shape("binary_cross_entropy", inputs=inputs, targets=targets)
    if with_logits:
        loss = softplus(inputs) - inputs * targets
    else:
        loss = -(targets * _floored_log(inputs) + (1 - targets) * _floored_log(1 - inputs))
    return _reduce("binary_cross_entropy", _weigh("binary_cross_entropy", loss, weights), reduction)


def nll_loss(
    inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none"
) -> mx.array:
    """Minus the log-probability that `inputs` gives along `axis` to each class in `targets`.

    The class -100 marks padding, as in `cross_entropy`.
    """
    scores = mx.moveaxis(inputs, axis, -1)
    _require_class_indices("nll_loss", inputs, targets, scores.shape[:-1])
    is_ignored = targets == _IGNORED_CLASS
    classes = mx.where(is_ignored, 0, targets)
    picked = mx.take_along_axis(scores, classes[..., None], axis=-1).squeeze(-1)
    loss = _reduce("nll_loss", mx.where(is_ignored, 0, -widen(picked)), reduction, is_ignored)
    return loss.astype(inputs.dtype) if is_half(inputs) else loss


def kl_div_loss(
    inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none"
) -> mx.array:
    """The divergence KL(targets ‖ inputs) along `axis`, both given as log-probabilities."""
    log_ratio = mx.where(targets == -math.inf, 0, targets - inputs)
    return _reduce("kl_div_loss", (mx.exp(targets) * log_ratio).sum(axis=axis), reduction)


def gaussian_nll_loss(
    inputs: mx.array,
    targets: mx.array,
    vars: mx.array,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> mx.array:
    """Minus the log-density of `targets` for means `inputs` and variances `max(vars, eps)`.

    The constant term is included only if `full`.
    """
    _require_same_shape("gaussian_nll_loss", inputs=inputs, targets=targets, vars=vars)
    variance = mx.maximum(vars, eps)
    loss = 0.5 * (mx.log(variance) + mx.square(inputs - targets) / variance)
    constant = 0.5 * math.log(math.tau) if full else 0.0
    return _reduce("gaussian_nll_loss", loss + constant, reduction)


def l1_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The absolute error."""
    _require_same_shape("l1_loss", predictions=predictions, targets=targets)
    return _reduce("l1_loss", mx.abs(predictions - targets), reduction)


def mse_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The squared error."""
    _require_same_shape("mse_loss", predictions=predictions, targets=targets)
    return _reduce("mse_loss", mx.square(predictions - targets), reduction)


def smooth_l1_loss(
    predictions: mx.array, targets: mx.array, beta: float = 1.0, reduction: Reduction = "mean"
) -> mx.array:
    """`error² / (2 * beta)` for errors within `beta`, and `|error| - beta / 2` beyond."""
    _require_same_shape("smooth_l1_loss", predictions=predictions, targets=targets)
    require_non_negative("smooth_l1_loss", beta=beta)
    error = mx.abs(predictions - targets)
    if beta > 0:
        error = mx.where(error < beta, mx.square(error) / (2 * beta), error - beta / 2)
    return _reduce("smooth_l1_loss", error, reduction)


def huber_loss(
    inputs: mx.array, targets: mx.array, delta: float = 1.0, reduction: Reduction = "none"
) -> mx.array:
    """`error² / 2` for errors within `delta`, and `delta * (|error| - delta / 2)` beyond."""
    require_non_negative("huber_loss", delta=delta)
    error = mx.abs(inputs - targets)
    loss = mx.where(error < delta, 0.5 * mx.square(error), delta * (error - delta / 2))
    return _reduce("huber_loss", loss, reduction)


def log_cosh_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """`log(cosh(error))`, which does not overflow for large errors."""
    error = inputs - targets
    return _reduce("log_cosh_loss", mx.logaddexp(error, -error) - math.log(2), reduction)


def hinge_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """`max(0, 1 - inputs * targets)`, for targets of -1 or 1."""
    return _reduce("hinge_loss", relu(1 - inputs * targets), reduction)


def margin_ranking_loss(
    inputs1: mx.array,
    inputs2: mx.array,
    targets: mx.array,
    margin: float = 0.0,
    reduction: Reduction = "none",
) -> mx.array:
    """`max(0, margin - targets * (inputs1 - inputs2))`; a target of 1 ranks `inputs1` higher."""
    _require_same_shape("margin_ranking_loss", inputs1=inputs1, inputs2=inputs2, targets=targets)
    return _reduce("margin_ranking_loss", relu(margin - targets * (inputs1 - inputs2)), reduction)


def triplet_loss(
    anchors: mx.array,
    positives: mx.array,
    negatives: mx.array,
    axis: int = -1,
    p: int = 2,
    margin: float = 1.0,
    eps: float = 1e-6,
    reduction: Reduction = "none",
) -> mx.array:
    """How far each anchor is from being `margin` nearer to its positive than to its negative.

    A distance is `(sum(|difference| ** p) + eps) ** (1 / p)`, along `axis`.
    """

    def distance(others: mx.array) -> mx.array:
        return mx.power(mx.power(mx.abs(anchors - others), p).sum(axis=axis) + eps, 1 / p)

    loss = relu(distance(positives) - distance(negatives) + margin)
    return _reduce("triplet_loss", loss, reduction)


def cosine_similarity_loss(
    x1: mx.array, x2: mx.array, axis: int = 1, eps: float = 1e-8, reduction: Reduction = "none"
) -> mx.array:
    """The cosine of the angle between `x1` and `x2`: `x1 · x2 / max(|x1| * |x2|, eps)`."""
    first, second = widen(x1), widen(x2)
    lengths = _length(first, axis) * _length(second, axis)
    cosine = (first * second).sum(axis=axis) / mx.maximum(lengths, eps)
    cosine = _reduce("cosine_similarity_loss", cosine, reduction)
    return cosine.astype(x1.dtype) if is_half(x1) and x1.dtype == x2.dtype else cosine


def _length(x: mx.array, axis: int) -> mx.array:
    """The L2 norm, with a gradient of zero instead of NaN at the origin."""
    squared = mx.square(x).sum(axis=axis)
    return mx.where(squared == 0, 0, mx.sqrt(mx.where(squared == 0, 1, squared)))


def _floored_log(probability: mx.array) -> mx.array:
    """The logarithm, with a finite value and gradient at zero."""
    is_zero = probability == 0
    logarithm = mx.log(mx.where(is_zero, 1, probability))
    return mx.where(is_zero, _LOG_FLOOR, mx.maximum(logarithm, _LOG_FLOOR))


def _reduce(
    owner: str, loss: mx.array, reduction: Reduction, is_ignored: mx.array | None = None
) -> mx.array:
    require_choice(owner, "reduction", reduction, ("none", "mean", "sum"))
    if reduction == "none":
        return loss
    if reduction == "sum":
        return loss.sum()
    return loss.mean() if is_ignored is None else loss.sum() / mx.logical_not(is_ignored).sum()


def _weigh(owner: str, loss: mx.array, weights: mx.array | None) -> mx.array:
    if weights is None:
        return loss
    _require_same_shape(owner, weights=weights, losses=loss)
    return loss * weights


def _require_same_shape(owner: str, **arrays: mx.array) -> None:
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"[{owner}] the shapes must be equal, but are: {shapes}")


def _require_class_indices(
    owner: str, scores: mx.array, targets: mx.array, shape: tuple[int, ...]
) -> None:
    if targets.shape != shape:
        raise ValueError(
            f"[{owner}] scores of shape {scores.shape} need class indices of shape {shape}, "
            f"but the targets have shape {targets.shape}"
        )
    if not mx.issubdtype(targets.dtype, mx.integer):
        raise ValueError(f"[{owner}] class indices must be integers, but are {targets.dtype}")
