"""A conversation, whose cache is kept from one turn to the next."""

import re
from collections.abc import Iterator
from typing import Any

from plait.lm.errors import InputError
from plait.lm.generation.decoding import DecodeSession, common_prefix_length
from plait.lm.generation.generate import Answer, GenerationConfig
from plait.lm.models.decoder import Decoder
from plait.lm.text.tokenizer import Tokenizer

# gpt-oss writes its thoughts and its answer as messages on two channels.
_CHANNEL = re.compile(r"<\|channel\|>(\w*).*?(?:<\|message\|>(.*?))?(?:<\|end\|>|\Z)", re.DOTALL)


class Chat:
    """A conversation with a model that has a chat template.

    Each answer is the one that the whole conversation would get as a new prompt, but the model
    reads only what has changed. `messages` is the conversation so far, and may be edited between
    turns. The `options` are those of `generate`, but for `raw`.
    """

    def __init__(
        self, model: Decoder, tokenizer: Tokenizer, *, system: str | None = None, **options: Any
    ) -> None:
        if tokenizer.chat_template is None:
            raise InputError("the model has no chat template, so it can only continue a text")
        self.messages = [] if system is None else [_turn("system", system)]
        self._config = GenerationConfig(model, tokenizer, **options)
        self._sampler = self._config.new_sampler()
        self._sequencer = DecodeSession(model)
        self._answer: Answer | None = None

    @property
    def is_cut_short(self) -> bool:
        """Whether the last answer reached `max_tokens`, or the end of the model's context."""
        return self._answer is not None and self._answer.is_at_limit

    def send(self, text: str) -> Iterator[str]:
        """Adds a user's turn, and yields the answer piece by piece.

        If you stop reading, or are interrupted, the answer is what was yielded until then.

        Raises:
            InputError: The conversation no longer fits in the model's context, or the template
                refuses it. It is then left as it was.
        """
        question, reply = _turn("user", text), _turn("assistant", "")
        messages, render = [*self.messages, question], self._config.tokenizer.apply_chat_template
        prompt = render(messages, add_generation_prompt=True)
        # Templates often rewrite an answer, or its opening, once another turn follows it.
        snapshot_at = min(common_prefix_length(prompt, render(messages)), len(prompt) - 1)
        self._answer = Answer(self._config, prompt, continues_text=False, sampler=self._sampler)
        self.messages += [question, reply]
        return self._stream(self._answer, snapshot_at, reply)

    def _stream(self, answer: Answer, snapshot_at: int, reply: dict[str, Any]) -> Iterator[str]:
        pieces, text = answer.stream(self._sequencer, snapshot_at), ""
        # A later turn reuses the cache, so this answer stops once another has begun.
        while answer is self._answer and (piece := next(pieces, None)) is not None:
            text += piece
            reply.update(_fields(text))
            yield piece


def _turn(role: str, content: str) -> dict[str, Any]:
    if not isinstance(content, str):
        raise TypeError(f"a {role}'s turn must be a str, not {type(content).__name__}")
    return {"role": role, "content": content}


def _fields(answer: str) -> dict[str, str]:
    """Splits an answer into the fields of a message.

    The template of gpt-oss refuses channel markers in `content`.
    """
    if not answer.startswith("<|channel|>"):
        return {"content": answer}
    fields = {"content": "", "thinking": ""}
    for channel, text in _CHANNEL.findall(answer):
        fields["thinking" if channel == "analysis" else "content"] += text
    return fields
