"""Applies a model's `generation_config.json` to logits, as Transformers' logits processors do."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import plait.core as mx
from plait.lm.errors import InputError, describe
from plait.lm.storage.settings import Settings

# The cap on the length penalty's growth. Its square is still finite in float32.
_LARGEST_GROWTH = 1e18


class LogitsProcessor:
    """Penalties, biases, and banned or forced tokens, as the model's settings ask for them.

    A `repetition_penalty` takes the place of the model's own.
    """

    def __init__(
        self, settings: Settings, end_tokens: Sequence[int], repetition_penalty: float | None = None
    ) -> None:
        if repetition_penalty is None:
            repetition_penalty = settings.number("repetition_penalty", 1.0)
        elif not 1e-38 <= repetition_penalty <= 1e38:
            raise InputError(
                f"repetition_penalty must be from 1e-38 to 1e38, but is {repetition_penalty}"
            )
        self.repetition_penalty = repetition_penalty
        self._end_tokens = end_tokens
        self._prompt_reward = settings.number("encoder_repetition_penalty", 1.0)
        self._ngram_size = _size(settings, "no_repeat_ngram_size")
        self._prompt_ngram_size = _size(settings, "encoder_no_repeat_ngram_size")
        self._min_new_tokens = _size(settings, "min_new_tokens")
        self._min_length = 0 if "min_new_tokens" in settings else _size(settings, "min_length")
        self._suppressed = _ids(settings, "suppress_tokens")
        self._suppressed_first = _ids(settings, "begin_suppress_tokens")
        self._forced_first = _ids(settings, "forced_bos_token_id")
        self._forced_last = _ids(settings, "forced_eos_token_id")
        self._biases = _sequence_biases(settings, end_tokens)
        self._decay_start, self._decay_factor = _length_decay(settings)

    def apply(
        self, logits: mx.array, tokens: Sequence[int], prompt_length: int, max_tokens: int
    ) -> mx.array:
        """The scores of the token after `tokens`, which are a prompt and its answer so far."""
        written = len(tokens) - prompt_length
        forced = self._forced_first if len(tokens) == 1 else []
        if written == max_tokens - 1:
            forced = self._forced_last or forced
        if forced:
            return mx.where(_mask(forced, logits.size), 0.0, -math.inf)

        logits = _add(logits, self._biases_after(tokens))
        if self._prompt_reward != 1:
            logits = _penalize(logits, tokens[:prompt_length], 1 / self._prompt_reward)
        if self.repetition_penalty != 1:
            logits = _penalize(logits, tokens, self.repetition_penalty)
        if self._decay_factor != 1 and written > self._decay_start:
            logits = self._favor_ending(logits, written - self._decay_start)
        return _add(logits, dict.fromkeys(self._banned(tokens, prompt_length), -math.inf))

    def _biases_after(self, tokens: Sequence[int]) -> dict[int, float]:
        biases: dict[int, float] = {}
        for (*before, last), bias in self._biases:
            if not before or list(tokens[-len(before) :]) == before:
                biases[last] = biases.get(last, 0.0) + bias
        return biases

    def _favor_ending(self, logits: mx.array, excess: int) -> mx.array:
        growth = math.exp(min(excess * math.log(self._decay_factor), math.log(_LARGEST_GROWTH)))
        is_end = _mask(self._end_tokens, logits.size) & mx.isfinite(logits)
        return mx.where(is_end, logits + mx.abs(logits) * (growth - 1), logits)

    def _banned(self, tokens: Sequence[int], prompt_length: int) -> list[int]:
        written = len(tokens) - prompt_length
        banned = list(self._suppressed)
        # A forced token does not count as the answer's first.
        if written == (1 if prompt_length == 1 and self._forced_first else 0):
            banned += self._suppressed_first
        if written < self._min_new_tokens or len(tokens) < self._min_length:
            banned += self._end_tokens
        if self._ngram_size:
            banned += _ngram_ends(tokens, tokens, self._ngram_size)
        if self._prompt_ngram_size:
            banned += _ngram_ends(tokens[:prompt_length], tokens, self._prompt_ngram_size)
        return banned


def _ngram_ends(source: Sequence[int], tokens: Sequence[int], size: int) -> list[int]:
    """The tokens that, after `tokens`, would complete an n-gram that `source` has."""
    tail = tokens[len(tokens) - size + 1 :]
    ends = range(size - 1, len(source))
    return [source[end] for end in ends if source[end - size + 1 : end] == tail]


def _mask(ids: Iterable[int], vocab_size: int) -> mx.array:
    """Ids outside the vocabulary are left out: they cannot be chosen in any case."""
    mask = mx.zeros(vocab_size, mx.bool_)
    mask[mx.array([token for token in set(ids) if 0 <= token < vocab_size], mx.int32)] = True
    return mask


def _penalize(logits: mx.array, ids: Sequence[int], factor: float) -> mx.array:
    """Makes each of the ids less likely, once however often it occurs."""
    lowered = mx.where(logits < 0, logits * factor, logits / factor)
    return mx.where(_mask(ids, logits.size), lowered, logits)


def _add(logits: mx.array, biases: Mapping[int, float]) -> mx.array:
    ids = [token for token in biases if 0 <= token < logits.size]
    if not ids:
        return logits
    return logits.at[mx.array(ids)].add(mx.array([biases[token] for token in ids], logits.dtype))


def _mistyped(settings: Settings, key: str, expected: str) -> InputError:
    return settings.error(f"{key} must be {expected}, but is {describe(settings.get(key))}")


def _is_ids(value: Any) -> bool:
    return isinstance(value, list) and all(type(entry) is int for entry in value)


def _size(settings: Settings, key: str) -> int:
    return settings.count(key) if settings.get(key) else 0


def _ids(settings: Settings, key: str) -> list[int]:
    value = settings.get(key, [])
    ids = value if isinstance(value, list) else [value]
    if not _is_ids(ids):
        raise _mistyped(settings, key, "an id or a list of ids")
    # Some models write -1 for none.
    return [token for token in ids if token >= 0]


def _sequence_biases(
    settings: Settings, end_tokens: Sequence[int]
) -> list[tuple[list[int], float]]:
    """Each bias is added to the last id of its sequence, when the others have just been written."""
    words = settings.get("bad_words_ids", [])
    if not isinstance(words, list) or not all(word and _is_ids(word) for word in words):
        raise _mistyped(settings, "bad_words_ids", "a list of lists of ids")
    biases = [(word, -math.inf) for word in words if len(word) > 1 or word[0] not in end_tokens]
    entries = settings.get("sequence_bias", [])
    for entry in entries if isinstance(entries, list) else [None]:
        match entry:
            case [[_, *_] as ids, int() | float() as bias] if _is_ids(ids) and bias <= 1e38:
                biases.append((ids, max(bias, -1e300)))
            case _:
                raise _mistyped(settings, "sequence_bias", "a list of [ids, bias] pairs")
    return biases


def _length_decay(settings: Settings) -> tuple[int, float]:
    key = "exponential_decay_length_penalty"
    match settings.get(key, [0, 1.0]):
        case [int(start), int() | float() as factor] if abs(start) < 2**31 and 0 < factor <= 1e38:
            return start, factor
    raise _mistyped(settings, key, "a start and a factor above 0")


def read_stop_strings(settings: Settings) -> list[str]:
    value = settings.get("stop_strings", [])
    stops = value if isinstance(value, list) else [value]
    if not all(stop and isinstance(stop, str) for stop in stops):
        raise _mistyped(settings, "stop_strings", "a list of strings that are not empty")
    return stops
