"""Measures how large each input of the feed-forward projections is, on random tokens.

An error in a weight matters in proportion to its input's mean square, and a few inputs are a
hundred times the rest, whatever the text. Random tokens find those, and favour no text or language.

Runs and adapters rely on the weights that result, so a change here needs a new version of the
recipe in `quantization.py`.
"""

import copy
import random
from collections.abc import Iterator
from typing import Any

import plait.core as mx
from plait import nn
from plait.lm.models.decoder import Block, Decoder
from plait.lm.models.forward_pass import ForwardPass
from plait.nn.layers._expert_parallel import local_expert_range

_ROWS, _LENGTH = 8, 64
_LEAST_TOKENS_PER_EXPERT = 32
# No input counts for less than this share of the mean.
_FLOOR = 1 / 64


def measure_importance(model: Decoder) -> Iterator[dict[str, mx.array]]:
    """For each layer in turn, the importance of each projection's inputs, by its path.

    Once a layer's have been given, it is not used again, so it may be packed or dropped.
    """
    with mx.stream(mx.cpu):
        x = model._embed(_random_tokens(model.config.vocab_size))
    context = ForwardPass(mx.array(list(model.config.rope.periods)), model.activation_dtype)
    for index in range(len(model.layers)):
        with mx.stream(mx.cpu):
            x, squares = _run(model.layers[index], x, context)
            found = {f"layers.{index}.mlp.{name}": _coarse(each) for name, each in squares.items()}
            mx.eval(x, found)
        yield found


def _random_tokens(vocab_size: int) -> mx.array:
    """Vocabularies list the commoner tokens first, so ids are drawn by Zipf's law."""
    # Python promises that this sequence never changes.
    draw, common = random.Random(0).random, min(256, vocab_size)
    ids = [
        int(common * (vocab_size / common + 1) ** draw()) - common for _ in range(_ROWS * _LENGTH)
    ]
    return mx.array(ids).reshape(_ROWS, _LENGTH)


def _run(block: Block, x: mx.array, context: ForwardPass) -> tuple[mx.array, dict[str, mx.array]]:
    """The layer's output, and the mean squares. Only copies of the modules are changed."""
    normalized: list[mx.array] = []
    hidden: list[mx.array] = []
    probe, mlp = copy.copy(block), copy.copy(block.mlp)
    probe["post_attention_layernorm"] = _Recorder(block.post_attention_layernorm, [], normalized)
    mlp.down_proj = _Recorder(block.mlp.down_proj, hidden, [])
    x, _ = probe(x, context, None, False)
    tokens = mx.flatten(normalized[0], 0, 1)
    inputs = mx.square(tokens).mean(axis=0)
    if isinstance(mlp, nn.MoE):
        rows = tokens[_top_tokens_per_expert(mlp, tokens)]
        mlp._expert_mlp(rows, mx.arange(len(rows)))
        # An expert's own few tokens are a noisy sample.
        inputs = inputs + mx.square(rows).mean(axis=1)
    else:
        mlp(tokens)
    down = mx.square(hidden[0]).mean(axis=-2)
    return x, {"gate_proj": inputs, "up_proj": inputs, "down_proj": down}


def _top_tokens_per_expert(mixture: nn.MoE, tokens: mx.array) -> mx.array:
    """The tokens that the router scores highest for each expert, so that a rare one has some."""
    count = max(len(tokens) * mixture.top_k // mixture.num_experts, _LEAST_TOKENS_PER_EXPERT)
    preferences = mx.softmax(mixture.router(tokens), axis=-1).T
    if mixture.is_sharded and mixture.group is not None:
        preferences = preferences[local_expert_range(mixture.num_experts, mixture.group)]
    return mx.argsort(-preferences, axis=1)[:, :count]


def _coarse(squares: mx.array) -> mx.array:
    """Rounds to powers of two, so that another processor's rounding hardly ever changes them."""
    relative = (squares / squares.mean(axis=-1, keepdims=True)).astype(mx.float32) + _FLOOR
    bits = mx.where(mx.isfinite(relative), relative, 1).view(mx.uint32)
    return ((bits + (1 << 22)) >> 23 << 23).view(mx.float32)


class _Recorder(nn.Module):
    """Does what `layer` does, and keeps its inputs and outputs."""

    def __init__(self, layer: Any, inputs: list[mx.array], outputs: list[mx.array]) -> None:
        super().__init__()
        self.layer, self.inputs, self.outputs = layer, inputs, outputs

    def __call__(self, x: mx.array, *routing: mx.array) -> mx.array:
        self.inputs.append(x)
        self.outputs.append(self.layer(x, *routing))
        return self.outputs[-1]
