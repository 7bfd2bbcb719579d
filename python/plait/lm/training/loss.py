"""Chunked cross entropy, which never holds the logits of all the tokens at once."""

from collections.abc import Iterator

import plait.core as mx
from plait import nn
from plait.lm.models.decoder import Decoder
from plait.lm.models.sizes import LOGITS_AT_ONCE
from plait.nn._transforms import _taking_parameters
from plait.utils import tree_flatten, tree_unflatten


def summed_loss(model: Decoder, hidden: mx.array, targets: mx.array, weights: mx.array) -> mx.array:
    """The sum of each target's cross entropy times its weight, from the model's `hidden_states`."""
    chunks = _chunks(model, model._head_inputs(hidden), targets, weights)
    return mx.stack(
        [_weighted_cross_entropy(model._head_logits(x), *rest) for x, *rest in chunks]
    ).sum()


def differentiable_loss(
    model: Decoder, hidden: mx.array, targets: mx.array, weights: mx.array
) -> tuple[mx.array, mx.array]:
    """Returns the value of `summed_loss`, with no gradient, and a surrogate to differentiate.

    Each chunk is differentiated as soon as it is computed, so its logits are neither kept nor
    computed again. The surrogate is the dot product of those gradients with the head's inputs and
    parameters, so its gradient is that of the loss.
    """
    inputs = model._head_inputs(hidden)
    trained = dict(tree_flatten(model._head.trainable_parameters()))
    constants = [mx.stop_gradient(parameter) for parameter in trained.values()]
    with_parameters = _taking_parameters("Trainer", model._head, model._apply_head)

    def head(x: mx.array, *parameters: mx.array) -> mx.array:
        named = list(zip(trained, parameters, strict=True))
        return with_parameters(tree_unflatten(named) if named else {}, x)  # type: ignore[no-any-return]

    losses, input_gradients = [], []
    parameter_gradients: list[mx.array] = []
    for x, *rest in _chunks(model, mx.stop_gradient(inputs), targets, weights):
        # Otherwise the sums would be fused into one, which holds every chunk's gradient at once.
        x = mx.depends(x, parameter_gradients) if parameter_gradients else x
        loss, logit_gradient = mx.value_and_grad(_weighted_cross_entropy)(
            model._head_logits(x), *rest
        )
        _, (x_gradient, *chunk_gradients) = mx.vjp(
            head, [x, *constants], [logit_gradient.astype(x.dtype)]
        )
        losses.append(loss)
        input_gradients.append(x_gradient)
        parameter_gradients = (
            list(map(mx.add, parameter_gradients, chunk_gradients))
            if parameter_gradients
            else chunk_gradients
        )
    gradients = mx.concatenate(input_gradients).reshape(inputs.shape), *parameter_gradients
    pairs = zip((inputs, *trained.values()), gradients, strict=True)
    terms = [(value * mx.stop_gradient(gradient)).sum() for value, gradient in pairs]
    return mx.stop_gradient(mx.stack(losses).sum()), mx.stack(terms).sum()


def _chunks(model: Decoder, *arrays: mx.array) -> Iterator[tuple[mx.array, ...]]:
    """Flattens the batch and length axes of `arrays`, and splits the tokens into equal chunks."""
    flat = [mx.flatten(array, 0, 1) for array in arrays]
    rows = max(len(flat[0]), 1)
    size = -(-rows // -(-rows * model.config.vocab_size // LOGITS_AT_ONCE))
    for start in range(0, rows, size):
        yield tuple(array[start : start + size] for array in flat)


def _weighted_cross_entropy(logits: mx.array, targets: mx.array, weights: mx.array) -> mx.array:
    return mx.where(weights > 0, weights * nn.losses.cross_entropy(logits, targets), 0).sum()
