"""Samples the next token from logits: greedily, or with temperature, top-k, top-p and min-p."""

import math
import random

import plait.core as mx
from plait.lm.errors import InputError


class Sampler:
    """Draws with a random key of its own, so the global one is left as it was."""

    def __init__(
        self,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        min_p: float = 0.0,
        seed: int | None = None,
    ) -> None:
        if not 0 <= temperature < math.inf:
            raise InputError(f"temperature must be finite, 0 or more, but is {temperature}")
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be 1 or more, or None, but is {top_k}")
        if not 0 < top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, but is {top_p}")
        if not 0 <= min_p <= 1:
            raise InputError(f"min_p must be from 0 to 1, but is {min_p}")
        if seed is not None and not 0 <= seed < 2**64:
            raise InputError(f"seed must be from 0 to 2**64 - 1, but is {seed}")
        self._temperature = temperature
        self._top_k = top_k
        self._top_p = top_p
        self._min_p = min_p
        self._key = mx.random.key(random.getrandbits(32) if seed is None else seed)

    def sample(self, logits: mx.array) -> int:
        if not self._temperature:
            return int(mx.argmax(logits))
        # With the largest logit at zero, no small temperature can overflow.
        scaled = (logits - logits.max()) / max(self._temperature, 1e-30)
        if self._top_k is None and self._top_p == 1:
            return self._draw(scaled)
        # A huge temperature rounds the scaled logits together, so the plain ones give the order.
        # Only the part of it that is taken gets sorted.
        if self._top_k is not None:
            likeliest = mx.argsort(-logits)[: min(self._top_k, logits.size)]
            kept = self._nucleus(scaled[likeliest], mx.softmax(scaled[likeliest]))
        else:
            chances = mx.softmax(scaled)
            likeliest = mx.argsort(-logits)[: self._nucleus_bound(chances)]
            kept = self._nucleus(scaled[likeliest], chances[likeliest])
            # The draw depends on the length, and must not depend on the bound.
            kept = mx.pad(kept, (0, logits.size - kept.size), constant_values=-math.inf)
        return int(likeliest[self._draw(kept)])

    def _nucleus_bound(self, chances: mx.array) -> int:
        """At least as many tokens as top-p keeps, which spares sorting the whole vocabulary.

        Those that are left out are so unlikely that together they have under `1 - top_p`. The count
        is a power of two, so that few plans serve all tokens.
        """
        count = int((chances >= 0.5 * (1 - self._top_p) / chances.size).sum())
        return 1 << count.bit_length()

    def _nucleus(self, descending: mx.array, chances: mx.array) -> mx.array:
        """Top-p: masks each token for which the likelier ones already sum to `top_p`."""
        if self._top_p == 1:
            return descending
        held = mx.cumsum(chances, inclusive=False)
        # The first stays even if `top_p` is too small for float32.
        return mx.where((held < self._top_p) | (held == 0), descending, -math.inf)

    def _draw(self, logits: mx.array) -> int:
        """Applies min-p and draws an index.

        The largest of `logits` is zero, so each is the log of its probability relative to the best.
        """
        if self._min_p:
            logits = mx.where(logits < math.log(self._min_p), -math.inf, logits)
        self._key, key = mx.random.split(self._key)
        return int(mx.random.categorical(logits, key=key))
