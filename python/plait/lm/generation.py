"""Generates tokens one at a time, with a cache of keys and values and a compiled step."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

import plait.core as mx
from plait.lm.cache import CacheView, KVCache
from plait.lm.decoder import Decoder
from plait.lm.errors import InputError
from plait.lm.mapped_weights import check_unchanged
from plait.lm.sampling import RepetitionPenalty, Sampler
from plait.lm.tokenizer import Tokenizer, repetition_penalty

# Long prompts are read in pieces, which bounds the memory that activations take.
_PREFILL_CHUNK = 512


class Sequencer:
    """Feeds one sequence through a model, and gives the logits of its next token."""

    def __init__(self, model: Decoder) -> None:
        self._model = model
        self._cache = cache = KVCache(model.config, model.activation_dtype)
        self._length = 0

        def step(token: mx.array, offset: mx.array) -> mx.array:
            return _last_logits(model, token, CacheView(cache.slots, offset))

        # A new trace each time that the cache doubles is intended, and `shapeless` says so.
        self.step = mx.compile(
            step, inputs=cache.slots, outputs=cache.slots, shapeless=True, strict=True
        )

    def start(self, prompt: Sequence[int]) -> mx.array:
        """Forgets the sequence so far, and reads `prompt`."""
        context = self._model.config.rope.context_length
        if not prompt:
            raise InputError("the prompt is empty, so there is nothing to continue")
        if len(prompt) > context:
            raise InputError(f"the prompt has {len(prompt)} tokens; the model's limit is {context}")
        check_vocabulary(self._model, max(prompt))
        self._cache.reserve(len(prompt))
        self._length = 0
        while self._length < len(prompt):
            logits = self._read(prompt[self._length : self._length + _PREFILL_CHUNK])
        return logits

    def _read(self, chunk: Sequence[int]) -> mx.array:
        if len(chunk) == 1:
            return self.append(chunk[0])
        cache = CacheView(self._cache.slots, self._length)
        logits = _last_logits(self._model, mx.array([list(chunk)]), cache)
        mx.eval(logits, self._cache.slots)
        self._length += len(chunk)
        return logits

    def append(self, token: int) -> mx.array:
        self._cache.reserve(self._length + 1)
        logits: mx.array = self.step(mx.array([[token]]), mx.array(self._length))
        mx.eval(logits, self._cache.slots)
        self._length += 1
        return logits

    def tokens(
        self, prompt: Sequence[int], sampler: Sampler | None = None, repetition_factor: float = 1.0
    ) -> Iterator[int]:
        """Continues `prompt` until the model's context is full, by default greedily."""
        sampler = sampler or Sampler()
        logits = self.start(prompt)
        penalty = None
        if repetition_factor != 1:
            penalty = RepetitionPenalty(repetition_factor, logits.size, prompt)
        while True:
            check_unchanged(self._model)
            token = sampler.choose(logits if penalty is None else penalty.apply(logits))
            if penalty is not None:
                penalty.note(token)
            if not math.isfinite(float(logits[token])):
                raise InputError("the model's logits are not finite, so its weights are damaged")
            yield token
            if self._length >= self._model.config.rope.context_length:
                return
            logits = self.append(token)


def _last_logits(model: Decoder, tokens: mx.array, cache: CacheView) -> mx.array:
    return model.logits(model.hidden_states(tokens, cache, only_last=True))[0, 0]


def check_vocabulary(model: Decoder, largest_id: int) -> None:
    if largest_id >= model.config.vocab_size:
        raise InputError(
            f"the tokenizer gave id {largest_id}, but the model's vocab_size is "
            f"{model.config.vocab_size}, so the two do not belong together"
        )


def generate(
    model: Decoder,
    tokenizer: Tokenizer,
    prompt: str,
    *,
    max_tokens: int = 256,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
    raw: bool = False,
) -> Iterator[str]:
    """Yields the model's answer to `prompt` piece by piece; `"".join(...)` gives all of it.

    The prompt is a user's turn if the model has a chat template, and otherwise, or if `raw`, a
    text to continue. At `temperature` 0 the likeliest token is always chosen. Above it, a token is
    drawn from the `top_k` likeliest, and of those from the fewest that hold `top_p` of the chance.
    The `repetition_penalty` of the model's generation settings applies in both cases.
    """
    # A chat template would print any other object, such as a list of messages, as Python does.
    if not isinstance(prompt, str):
        raise TypeError(f"prompt must be a str, not {type(prompt).__name__}")
    if not 0 <= max_tokens < 2**63:
        raise InputError(f"max_tokens must be from 0 to 2**63 - 1, but is {max_tokens}")
    sampler = Sampler(temperature, top_k, top_p, seed)
    if raw or tokenizer.chat_template is None:
        ids = context = tokenizer.encode(prompt)
    else:
        turn = {"role": "user", "content": prompt}
        ids, context = tokenizer.apply_chat_template([turn], add_generation_prompt=True), []
    tokens = islice(
        Sequencer(model).tokens(ids, sampler, repetition_penalty(tokenizer)), max_tokens
    )
    stop = tokenizer.eos_token_ids
    return tokenizer.decode_stream(takewhile(lambda token: token not in stop, tokens), context)
