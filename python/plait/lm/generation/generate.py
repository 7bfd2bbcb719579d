"""`generate`, and the loop that all generation shares: sample a token, check for a stop, decode."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import plait.core as mx
from plait.lm.data.prompts import encode_prompt
from plait.lm.errors import InputError
from plait.lm.generation.decoding import DecodeSession, check_prompt
from plait.lm.generation.logits_processor import LogitsProcessor, read_stop_strings
from plait.lm.generation.sampling import Sampler
from plait.lm.generation.stop_strings import until_stop
from plait.lm.models.decoder import Decoder
from plait.lm.text.tokenizer import Tokenizer, generation_settings


def generate(
    model: Decoder,
    tokenizer: Tokenizer,
    prompt: str,
    *,
    max_tokens: int = 256,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_p: float = 0.0,
    repetition_penalty: float | None = None,
    stop: str | Iterable[str] | None = None,
    seed: int | None = None,
    raw: bool = False,
) -> Iterator[str]:
    """Yields the model's answer to `prompt` piece by piece; `"".join(...)` gives all of it.

    The penalties, banned tokens and end tokens of the model's `generation_config.json` apply.

    Args:
        prompt: A user's turn if the model has a chat template, and otherwise a text to continue.
        max_tokens: The most tokens that the answer may have.
        temperature: At 0 the likeliest token is always chosen. Above it, a token is drawn.
        top_k: Draw from only this many of the likeliest tokens.
        top_p: Of those, draw from the fewest that hold this much of the probability.
        min_p: Of those, leave out each that is less than this many times as likely as the best.
        repetition_penalty: Above 1, it makes the tokens of the prompt and of the answer so far
            less likely. By default it is the model's own, or else 1.
        stop: A string, or several. The answer ends just before the first that it would hold.
        seed: Makes the draws repeatable.
        raw: Continue the prompt even if the model has a chat template.
    """
    # A chat template would print any other object, such as a list of messages, as Python does.
    if not isinstance(prompt, str):
        raise TypeError(f"prompt must be a str, not {type(prompt).__name__}")
    config = GenerationConfig(
        model,
        tokenizer,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        stop=stop,
        seed=seed,
    )
    ids, context = encode_prompt(tokenizer, prompt, raw=raw)
    return Answer(config, ids, continues_text=bool(context)).stream(DecodeSession(model))


class GenerationConfig:
    """The options of `generate`, checked, together with the model's own generation settings."""

    def __init__(
        self,
        model: Decoder,
        tokenizer: Tokenizer,
        *,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float | None = None,
        stop: str | Iterable[str] | None = None,
        seed: int | None = None,
    ) -> None:
        if not 0 <= max_tokens < 2**63:
            raise InputError(f"max_tokens must be from 0 to 2**63 - 1, but is {max_tokens}")
        self.model = model
        self.tokenizer = tokenizer
        self.max_tokens = max_tokens
        self.new_sampler = partial(Sampler, temperature, top_k, top_p, min_p, seed)
        self.new_sampler()  # It checks its options.
        settings = generation_settings(tokenizer)
        self.logits_processor = LogitsProcessor(
            settings, tokenizer.eos_token_ids, repetition_penalty
        )
        stops = [stop] if isinstance(stop, str) else list(stop or ())
        if not all(entry and isinstance(entry, str) for entry in stops):
            raise InputError(f"stop must be text that is not empty, or a list of it, not {stop!r}")
        self.stops = stops + read_stop_strings(settings)


class Answer:
    """One sequence that is being generated. `tokens` has the prompt, and then the sampled tokens.

    If `continues_text`, the answer's text is what it adds to the prompt's, with any space between.
    """

    def __init__(
        self,
        config: GenerationConfig,
        prompt: Sequence[int],
        *,
        continues_text: bool,
        sampler: Sampler | None = None,
    ) -> None:
        check_prompt(config.model, prompt)
        self.tokens = list(prompt)
        self._config = config
        self._sampler = sampler or config.new_sampler()
        self._start = len(prompt)
        self._context = prompt if continues_text else ()
        # The last token is never fed to the model, so it may lie just past the context.
        room = config.model.config.rope.context_length + 1 - len(prompt)
        self._end = len(prompt) + min(config.max_tokens, room)
        self._has_ended = False

    @property
    def is_at_limit(self) -> bool:
        return len(self.tokens) == self._end

    @property
    def is_finished(self) -> bool:
        return self._has_ended or self.is_at_limit

    def sample(self, logits: mx.array) -> bool:
        """Samples the next token and appends it. Returns False, and appends nothing, for EOS."""
        config = self._config
        # Sampling is very little work, and on the GPU it would cost a second synchronization.
        with mx.stream(mx.cpu):
            scores = config.logits_processor.apply(
                logits, self.tokens, self._start, config.max_tokens
            )
            token = self._sampler.sample(scores)
            logit = float(logits[token])
        if not math.isfinite(logit):
            raise InputError("the model's logits are not finite, so its weights are damaged")
        if token in config.tokenizer.eos_token_ids:
            self._has_ended = True
            return False
        self.tokens.append(token)
        self._has_ended = self._has_stop_string()
        return True

    def stream(self, session: DecodeSession, snapshot_at: int = 0) -> Iterator[str]:
        """Generates the answer, and yields its text as it comes.

        `snapshot_at` is for `DecodeSession.prefill`.
        """

        def new_tokens() -> Iterator[int]:
            while not self.is_finished:
                if len(self.tokens) == self._start:
                    logits = session.prefill(self.tokens, snapshot_at)
                else:
                    logits = session.decode(self.tokens[-1])
                if self.sample(logits):
                    yield self.tokens[-1]

        return self._detokenize(new_tokens())

    def text(self) -> str:
        return "".join(self._detokenize(self.tokens[self._start :]))

    def _detokenize(self, new_tokens: Iterable[int]) -> Iterator[str]:
        pieces = self._config.tokenizer.decode_stream(new_tokens, self._context)
        return until_stop(pieces, self._config.stops)

    def _has_stop_string(self) -> bool:
        stops, tokenizer = self._config.stops, self._config.tokenizer
        if not stops:
            return False
        # Decoding all of the answer for each token would take quadratic time, so its end is tried
        # first. A token has at least a byte, and the first one may lose its leading space.
        reach = max(len(stop.encode(errors="replace")) for stop in stops) + 1
        tail = tokenizer.decode(self.tokens[-reach:])
        if not any(stop in tail for stop in stops):
            return False
        text = "".join(tokenizer.decode_stream(self.tokens[self._start :], self._context))
        return any(stop in text for stop in stops)
