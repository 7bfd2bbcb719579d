"""Continuous batching: answers many prompts at once, and gives a finished row to the next."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import plait.core as mx
from plait.lm.data.prompts import Prompt, encode_prompt
from plait.lm.errors import InputError
from plait.lm.generation.decoding import (
    PREFILL_CHUNK,
    DecodeBatch,
    DecodeSession,
    common_prefix_length,
)
from plait.lm.generation.generate import Answer, GenerationConfig
from plait.lm.models.decoder import Decoder
from plait.lm.text.chat import Message
from plait.lm.text.tokenizer import Tokenizer

# This many batches of prompts are read ahead and sorted, so that a batch has similar lengths.
_BATCHES_AHEAD = 8
# The cache may hold this many positions for each row of a full batch. Longer rows leave fewer.
_POSITIONS_PER_ROW = 1024
# Reading the weights for one more pass costs about as much as this many tokens of padding.
_TOKENS_PER_PASS = 32


def generate_batch(
    model: Decoder,
    tokenizer: Tokenizer,
    prompts: Iterable[str | Sequence[Message] | Prompt],
    *,
    batch_size: int = 16,
    raw: bool = False,
    **options: Any,
) -> Iterator[str]:
    """Yields the whole answer to each prompt, in order, several times as fast as `generate`.

    A prompt is a string, a list of messages, or an item of `read_prompts`. There may be any number,
    since they are read as they are needed. `raw` and the `options` are those of `generate`, and
    each prompt gets the answer that it would get there, with the same `seed` too.

    Raises:
        InputError: A prompt cannot be used. Those before it are answered first.
    """
    if isinstance(prompts, str | bytes | os.PathLike | Mapping):
        raise TypeError(
            f"prompts must be several prompts, not a {type(prompts).__name__}; "
            "lm.read_prompts gives those of a file"
        )
    if not isinstance(batch_size, int) or batch_size < 1:
        raise InputError(f"batch_size must be a whole number, 1 or more, but is {batch_size!r}")
    config = GenerationConfig(model, tokenizer, **options)
    answers = (_answer_to(config, prompt, number, raw) for number, prompt in enumerate(prompts, 1))
    groups = _in_groups(answers, _BATCHES_AHEAD * batch_size)
    return (text for group in groups for text in _Scheduler(model, group, batch_size).texts())


def _answer_to(config: GenerationConfig, prompt: object, number: int, raw: bool) -> Answer:
    place = f"prompt {number}"
    if isinstance(prompt, str):
        prompt = Prompt(place, prompt)
    elif isinstance(prompt, Sequence) and all(isinstance(turn, Mapping) for turn in prompt):
        prompt = Prompt(place, list(prompt))
    if not isinstance(prompt, Prompt):
        raise TypeError(f"{place} must be a str or a list of messages, not {type(prompt).__name__}")
    try:
        ids, context = encode_prompt(config.tokenizer, prompt.content, prompt.variables, raw=raw)
        return Answer(config, ids, continues_text=bool(context))
    except InputError as error:
        raise InputError(f"{prompt.place}: {error}") from None


def _in_groups(answers: Iterator[Answer], size: int) -> Iterator[list[Answer]]:
    group: list[Answer] = []
    try:
        for answer in answers:
            group.append(answer)
            if len(group) == size:
                yield group
                group = []
    except InputError:
        yield group
        raise
    yield group


class _Scheduler:
    """Writes some answers, the shortest prompts first. Row `i` of the batch is `running[i]`."""

    def __init__(self, model: Decoder, answers: list[Answer], batch_size: int) -> None:
        self._model = model
        self._answers = answers
        self._batch_size = batch_size
        unfinished = (answer for answer in answers if not answer.is_finished)
        self._waiting = deque(sorted(unfinished, key=lambda answer: len(answer.tokens)))
        self._running: list[Answer] = []
        self._batch = DecodeBatch(model, 0)
        # The longest that a row has been. The cache keeps that capacity until the batch is empty.
        self._longest = 0
        self._prefix = self._read_shared_prefix()

    def texts(self) -> Iterator[str]:
        for answer in self._answers:
            while not answer.is_finished:
                self._release_rows()
                self._admit()
                if self._running:
                    tokens = [running.tokens[-1] for running in self._running]
                    _sample(self._running, self._batch.decode(tokens))
            yield answer.text()

    def _read_shared_prefix(self) -> DecodeBatch:
        """Prefills once the prefix that all the prompts share, such as a system prompt."""
        session = DecodeSession(self._model)
        prompts = [answer.tokens for answer in self._waiting]
        if len(prompts) > 1:
            length = min(common_prefix_length(prompts[0][:-1], prompt) for prompt in prompts)
            if length * len(prompts) > _TOKENS_PER_PASS:
                session.start(prompts[0][:length])
        return session.batch

    def _most_rows(self, length: int) -> int:
        """How many rows fit in the cache, if one has `length` tokens and is to decode another."""
        capacity = 2 ** max(self._longest, length).bit_length()
        return max(self._batch_size * _POSITIONS_PER_ROW // max(capacity, _POSITIONS_PER_ROW), 1)

    def _release_rows(self) -> None:
        """Drops the finished rows. If the rest outgrow the cache, the newest are preempted."""
        rows = [row for row, answer in enumerate(self._running) if not answer.is_finished]
        if not rows:
            self._batch, self._running, self._longest = DecodeBatch(self._model, 0), [], 0
            return
        self._longest = max(self._longest, *(self._batch.lengths[row] for row in rows))
        while len(rows) > self._most_rows(0):
            self._waiting.appendleft(self._running[rows.pop()])
        if len(rows) < len(self._running):
            self._batch.select(rows)
            self._running = [self._running[row] for row in rows]

    def _admit(self) -> None:
        while group := self._next_group():
            batch = DecodeBatch(self._model, 0)
            batch.extend(self._prefix)
            batch.select([0] * len(group))
            rows = [answer.tokens[batch.lengths[0] :] for answer in group]
            # Only a prompt that is read alone can be longer than a chunk.
            for start in range(0, len(rows[0]), PREFILL_CHUNK):
                logits = batch.prefill([row[start : start + PREFILL_CHUNK] for row in rows])
            _sample(group, logits)
            if going_on := [row for row, answer in enumerate(group) if not answer.is_finished]:
                if len(going_on) < len(group):
                    batch.select(going_on)
                self._batch.extend(batch)
                self._running += [group[row] for row in going_on]
                self._longest = max(self._longest, *(len(answer.tokens) - 1 for answer in group))

    def _next_group(self) -> list[Answer]:
        """Takes the next waiting prompts that fit, and that one prefill pads only a little."""
        group: list[Answer] = []
        longest = 0
        while self._waiting:
            length = len(self._waiting[0].tokens)
            padding = max(len(group) * (length - longest), longest - length)
            longest = max(longest, length)
            tokens = (len(group) + 1) * (longest - self._prefix.lengths[0])
            if len(self._running) + len(group) >= self._most_rows(longest):
                break
            if group and (padding > _TOKENS_PER_PASS or tokens > PREFILL_CHUNK):
                break
            group.append(self._waiting.popleft())
        return group


def _sample(answers: Sequence[Answer], logits: mx.array) -> None:
    for row, answer in enumerate(answers):
        answer.sample(logits[row])
