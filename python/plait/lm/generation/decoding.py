"""Prefill and decode: runs a model over its KV cache, with a compiled step for each new token."""

from collections.abc import Iterator, Sequence

import plait.core as mx
from plait.lm.errors import InputError
from plait.lm.models.cache import CacheView, Snapshot
from plait.lm.models.decoder import Decoder

# Long prompts are prefilled in chunks, which bounds the memory that activations take.
PREFILL_CHUNK = 512


class DecodeBatch:
    """Sequences that share a KV cache. Each pass gives the logits of every one's next token."""

    def __init__(self, model: Decoder, rows: int) -> None:
        self._model = model
        self.cache = cache = model.new_cache(rows)
        self.lengths = [0] * rows

        def step(tokens: mx.array, offsets: mx.array) -> mx.array:
            return last_logits(model, tokens, CacheView(cache.layers, offsets))

        # A new trace for each size of the cache is intended, and `shapeless` says so.
        self.step = mx.compile(
            step, inputs=cache.layers, outputs=cache.layers, shapeless=True, strict=True
        )

    def prefill(self, rows: Sequence[Sequence[int]]) -> mx.array:
        """Adds some tokens to each sequence. The sequences must so far be equally long."""
        counts = list(map(len, rows))
        width, offset = max(counts), self.lengths[0]
        if width == 1:
            return self.decode([row[0] for row in rows])
        self.cache.reserve(offset + width)
        tokens = mx.array([[*row, *[0] * (width - len(row))] for row in rows])
        view = CacheView(
            self.cache.layers, offset, mx.array(counts) if min(counts) < width else None
        )
        return self._finish(last_logits(self._model, tokens, view), counts)

    def decode(self, tokens: Sequence[int]) -> mx.array:
        """Adds one token to each sequence, with the compiled step."""
        self.cache.reserve(max(self.lengths) + 1)
        offsets = mx.array(self.lengths if len(tokens) > 1 else self.lengths[0])
        logits = self.step(mx.array([[token] for token in tokens]), offsets)
        return self._finish(logits, [1] * len(tokens))

    def select(self, rows: Sequence[int]) -> None:
        self.cache.select(rows)
        self.lengths = [self.lengths[row] for row in rows]

    def extend(self, other: "DecodeBatch") -> None:
        self.cache.extend(other.cache.copy())
        self.lengths += other.lengths

    def _finish(self, logits: mx.array, counts: Sequence[int]) -> mx.array:
        mx.eval(logits, self.cache.layers)
        self.lengths = [length + count for length, count in zip(self.lengths, counts, strict=True)]
        return logits


class DecodeSession:
    """One sequence and its KV cache, which later prompts reuse as a prefix cache.

    `start`, `prefill` and `decode` each give the logits of the next token.
    """

    def __init__(self, model: Decoder) -> None:
        self._model = model
        self.batch = DecodeBatch(model, 1)
        self._cached_tokens: list[int] = []
        # A number of tokens, and the sliding windows and recurrent states after that many.
        self._snapshot: tuple[int, Snapshot] = 0, {}
        # An interrupt may leave the cache in the middle of a pass.
        self._is_consistent = True

    def start(self, prompt: Sequence[int]) -> mx.array:
        """Forgets the sequence so far, and prefills `prompt`."""
        self._cached_tokens.clear()
        return self.prefill(prompt)

    def prefill(self, prompt: Sequence[int], snapshot_at: int = 0) -> mx.array:
        """Makes `prompt` the sequence, and runs only the tokens after the cached prefix.

        A sliding window or a recurrent state cannot be rewound, only restored from a snapshot.
        One is taken after `snapshot_at` tokens, for the next call to go back to.
        """
        check_prompt(self._model, prompt)
        if not self._is_consistent:
            self.batch, self._cached_tokens, self._snapshot = (
                DecodeBatch(self._model, 1),
                [],
                (0, {}),
            )
        self._rewind(common_prefix_length(self._cached_tokens, prompt[:-1]))
        cache = self.batch.cache
        cache.reserve(len(prompt))
        if len(self._cached_tokens) <= snapshot_at and cache.snapshot():
            self._prefill_chunks(prompt[len(self._cached_tokens) : snapshot_at])
            self._snapshot = snapshot_at, cache.snapshot() if snapshot_at else {}
        logits = self._prefill_chunks(prompt[len(self._cached_tokens) :])
        assert logits is not None
        return logits

    def decode(self, token: int) -> mx.array:
        """Adds one token to the sequence."""
        self._is_consistent = False
        logits = self.batch.decode([token])[0]
        self._cached_tokens.append(token)
        self._is_consistent = True
        return logits

    def greedy_tokens(self, prompt: Sequence[int]) -> Iterator[int]:
        """Continues `prompt` greedily, until the model's context is full."""
        token = int(mx.argmax(self.start(prompt), stream=mx.cpu))
        yield token
        while len(self._cached_tokens) < self._model.config.rope.context_length:
            token = int(mx.argmax(self.decode(token), stream=mx.cpu))
            yield token

    def _rewind(self, length: int) -> None:
        """Trims the cache to `length` tokens, or if that is not possible to the last snapshot."""
        self._is_consistent = False
        if self._snapshot[0] > length:
            self._snapshot = 0, {}
        if length < len(self._cached_tokens) and not self.batch.cache.can_rewind(
            len(self._cached_tokens)
        ):
            length, snapshot = self._snapshot
            self.batch.cache.restore(snapshot)
        del self._cached_tokens[length:]
        self.batch.lengths = [length]
        self._is_consistent = True

    def _prefill_chunks(self, tokens: Sequence[int]) -> mx.array | None:
        logits, self._is_consistent = None, False
        for start in range(0, len(tokens), PREFILL_CHUNK):
            logits = self.batch.prefill([tokens[start : start + PREFILL_CHUNK]])[0]
        self._cached_tokens += tokens
        self._is_consistent = True
        return logits


def last_logits(model: Decoder, tokens: mx.array, cache: CacheView) -> mx.array:
    """The logits at the last position of each row, of shape (rows, vocabulary)."""
    return model.logits(model.hidden_states(tokens, cache, only_last=True))[:, 0]


def common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The number of tokens at the start of both that are the same."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def check_prompt(model: Decoder, prompt: Sequence[int]) -> None:
    context = model.config.rope.context_length
    if not prompt:
        raise InputError("the prompt is empty, so there is nothing to continue")
    if len(prompt) > context:
        raise InputError(f"the prompt has {len(prompt)} tokens; the model's limit is {context}")
    if (largest_id := max(prompt)) >= model.config.vocab_size:
        raise InputError(
            f"the tokenizer gave id {largest_id}, but the model's vocab_size is "
            f"{model.config.vocab_size}, so the two do not belong together"
        )
