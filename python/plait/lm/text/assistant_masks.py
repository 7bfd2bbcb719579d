"""Renders conversations, and finds the assistant's parts of them, which the loss is taken on.

The prompt of an answer is what the template renders for the messages before it. The learned part is
what the template adds for the answer, up to and with a token that stops generation. Several answers
share one text if it has the right prompt for each of them. All of this runs in the worker.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import path

from plait.lm.text.chat import TAG_MARK, ChatTemplate, Message, Variables
from plait.lm.worker import restart_clock

# Unicode sets these aside for a program's own use, so no text has them.
_PROBE, _TAG = "\ufdd0", "\ufdd1"
_OPENS_REASONING = re.compile(r"(<(\w+:)?think>|\[THINK\]|<\|START_THINKING\|>)\s*\Z")
_REASONING = re.compile(r"\s*(?:<think>)?(.*?)</think>", re.DOTALL)
# Data and templates each have any one of these names for an answer's reasoning.
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")


@dataclass(frozen=True)
class ChatInput:
    """A conversation and its template variables. `learned` has the indices of answers to learn."""

    messages: Sequence[Message]
    variables: Variables
    learned: Sequence[int] = ()


@dataclass
class MaskedText:
    """A text, with the start and the stop of each part that is learned."""

    text: str
    spans: list[tuple[int, int]]


@dataclass
class Rendering:
    """The texts of one conversation. `omissions` name what the template leaves out of them."""

    masked_texts: list[MaskedText] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)


class _OmissionError(ValueError):
    """The template leaves out something without which the answers would be wrong."""


def render_answers(end_tokens: Sequence[str], template: ChatTemplate, chat: ChatInput) -> Rendering:
    """`end_tokens` stop generation. The first is added to an answer that has none."""
    renderer = _ConversationRenderer(template, chat, end_tokens)
    rendering = Rendering(omissions=renderer.omissions)
    for index in reversed(chat.learned):
        restart_clock()
        own = renderer.masked_text(index)
        shared = rendering.masked_texts[-1] if rendering.masked_texts else None
        if shared and shared.text.startswith(own.text.rstrip()):
            length = _common_prefix_length(shared.text, own.text)
            shared.spans += [(start, min(stop, length)) for start, stop in own.spans]
        else:
            rendering.masked_texts.append(own)
    rendering.masked_texts.reverse()
    renderer.check_variables(chat.learned[-1])
    return rendering


def render_prompt(template: ChatTemplate, chat: ChatInput) -> str:
    """The prompt for the next answer, as `render_answers` would have it."""
    renderer = _ConversationRenderer(template, chat, ())
    return renderer.render(renderer.messages, prompt=True)


class _ConversationRenderer:
    """One conversation, in the form that its template expects."""

    def __init__(self, template: ChatTemplate, chat: ChatInput, end_tokens: Sequence[str]) -> None:
        self._template, self._variables, self._end_tokens = template, chat.variables, end_tokens
        self._source = template.source_for(chat.variables)
        self.omissions: list[str] = []
        self.messages = [self._with_known_names(message) for message in chat.messages]
        if any("tool_calls" in message for message in self.messages):
            self.messages = self._with_printable_calls()

    def render(self, messages: Sequence[Message], *, prompt: bool = False) -> str:
        return self._template.render_here(messages, prompt, self._variables)

    def masked_text(self, index: int) -> MaskedText:
        history, answer = self.messages[:index], self.messages[index]
        prompt, whole = self.render(history, prompt=True), self.render([*history, answer])
        if whole.startswith(prompt):
            text, start = whole, len(prompt)
        else:
            text, start = self._reconcile(history, prompt, whole)
        text = self._restore_reasoning(index, text, start)
        if text[start:].strip() == "" or not self._shows(index, index + 1, text[start:]):
            raise _OmissionError(f"it leaves out message {index + 1}, an answer")
        self._check_question(index, text[:start])
        tagged = self._tagged(index, whole, start) if text == whole else []
        text, end = self._end(index, prompt, text, start)
        if not tagged:
            return MaskedText(text, [(start, len(text))])
        # Whatever the tags say, a model that does not learn its end token never stops.
        spans = [(first, min(stop, len(text))) for first, stop in tagged]
        return MaskedText(text, [*spans, (end, len(text.rstrip()))])

    def check_variables(self, index: int) -> None:
        for name in self._variables:
            if name not in self._source:
                self.omissions.append(f'"{name}"')
            elif name in ("tools", "documents"):
                messages, rest = self.messages[:index], {**self._variables, name: None}
                without = self._attempt(messages, prompt=True, variables=rest)
                if without == self.render(messages, prompt=True):
                    self.omissions.append(f'"{name}"')

    def _attempt(
        self,
        messages: Sequence[Message],
        *,
        prompt: bool = False,
        variables: Variables | None = None,
    ) -> str | None:
        """Renders a conversation that is not the user's own, and that the template may refuse."""
        try:
            return self._template.render_here(messages, prompt, variables or self._variables)
        except MemoryError:
            raise
        except Exception:
            return None

    def _with_known_names(self, message: Message) -> Message:
        if len(message) == 2:
            return message
        renamed = dict(message)
        given = next((key for key in _REASONING_KEYS if key in message), None)
        known = [key for key in _REASONING_KEYS if re.search(rf"""[.'"]{key}\b""", self._source)]
        if given and known and given not in known:
            renamed[known[0]] = renamed.pop(given)
        # The last three only tie a call to its result, or are checked where they matter.
        usual = ("role", "content", "tool_calls", "tool_call_id", *_REASONING_KEYS)
        unread = [key for key in renamed if key not in usual and key not in self._source]
        if message["role"] != "tool":
            self.omissions += [f'a message\'s "{key}"' for key in unread]
        return renamed

    def _with_printable_calls(self) -> list[Message]:
        """Some templates want arguments as an object and some as text, and some want no content."""
        failure: Exception | None = None
        for as_text, empty in (False, ""), (True, ""), (False, None), (True, None):
            messages = [_with_calls_as(message, as_text, empty) for message in self.messages]
            try:
                for index, message in enumerate(messages):
                    if "tool_calls" in message:
                        restart_clock()
                        self._check_calls(messages[:index], message)
            except Exception as error:
                failure = failure or error
            else:
                return messages
        assert failure is not None
        raise failure

    def _check_calls(self, history: list[Message], message: Message) -> None:
        text, calls = self.render([*history, message]), message["tool_calls"]
        for position, call in enumerate(calls):
            arguments = call["function"]["arguments"]
            probe = {"probe": _PROBE} if isinstance(arguments, Mapping) else json.dumps([_PROBE])
            changed = {**call, "function": {**call["function"], "arguments": probe}}
            others = [*calls[:position], changed, *calls[position + 1 :]]
            probed = self._attempt([*history, {**message, "tool_calls": others}])
            # The second is how Python prints a dictionary, which is no JSON.
            if probed == text or (isinstance(probe, dict) and str(probe) in (probed or "")):
                raise _OmissionError(
                    f"it does not print the tool calls of message {len(history) + 1}; write them "
                    "into its content as the model should, or choose a model that calls tools"
                )

    def _reconcile(self, history: list[Message], prompt: str, whole: str) -> tuple[str, int]:
        """The text and the start of an answer whose rendering does not begin with its prompt."""
        # An answer with no reasoning cannot continue a prompt that opens a reasoning block.
        prompt = _OPENS_REASONING.sub("", prompt)
        if whole.startswith(prompt):
            return whole, len(prompt)
        probed = self.render([*history, {"role": "assistant", "content": _PROBE}])
        if _PROBE not in probed:
            raise _OmissionError(f"it leaves out message {len(history) + 1}, an answer")
        head = probed[: probed.index(_PROBE)]
        start, agreed = _common_prefix_length(head, whole), _common_prefix_length(prompt, whole)
        past = _common_prefix_length(prompt, self._attempt(history) or prompt)
        header = prompt[past:]
        if header and header in head:
            start = min(start, head.rindex(header) + len(header))
        elif agreed >= past and start < len(head):
            # The prompt leads up to a plain answer, but this starts with reasoning or a tool call.
            return whole, min(start, agreed)
        return prompt + whole[start:], len(prompt)

    def _restore_reasoning(self, index: int, text: str, start: int) -> str:
        """Puts back the answer's reasoning, which some templates cut even from the last answer."""
        answer = self.messages[index]
        content = answer["content"] or ""
        inline = _REASONING.match(content) if "</think>" in content else None
        given = next((answer[key] for key in _REASONING_KEYS if key in answer), "")
        reasoning = (inline[1] if inline else str(given)).strip()
        if reasoning in text[start:]:
            return text
        rest = content[inline.end() :].strip() if inline else content.strip()
        if "</think>" in self._source and rest and text[start:].lstrip().startswith(rest):
            written = content.strip() if inline else f"{reasoning}\n</think>\n\n{rest}"
            if not written.startswith("<think>"):
                written = f"<think>\n{written}"
            if _OPENS_REASONING.search(text[:start]):
                written = written.removeprefix("<think>").lstrip()
            if not text[:start].rstrip().endswith("</think>"):
                return text[:start] + written + text[start:].lstrip()[len(rest) :]
        self.omissions.append("an answer's reasoning")
        return text

    def _shows(self, index: int, count: int, text: str) -> bool:
        """Whether a message's content is in `text`, a rendering of the first `count` messages."""
        message, messages = self.messages[index], self.messages[:count]
        if (message["content"] or "").strip() in text:
            return True
        # It may have been escaped or tidied.
        messages[index] = {**message, "content": _PROBE}
        probed = self._attempt(messages, prompt=index < count - 1 or message["role"] != "assistant")
        is_beside_calls = "tool_calls" in message
        if probed is None or _PROBE in probed or ascii(_PROBE)[1:-1] in probed:
            return True
        if is_beside_calls:
            self.omissions.append("the text beside a tool call")
        return is_beside_calls

    def _check_question(self, index: int, prompt: str) -> None:
        """Checks that the template prints each message between the previous answer and this one."""
        for earlier in reversed(range(index)):
            if (role := self.messages[earlier]["role"]) == "assistant":
                return
            if self._shows(earlier, index, prompt):
                continue
            if role in ("user", "tool"):
                raise _OmissionError(f"it leaves out message {earlier + 1}, which is the {role}'s")
            self.omissions.append(f"a {role} message")

    def _tagged(self, index: int, whole: str, start: int) -> list[tuple[int, int]]:
        """The parts of the answer that lie in `{% generation %}` tags."""
        if "endgeneration" not in self._source:
            return []
        variables = {**self._variables, TAG_MARK: _TAG}
        parts = self._template.render_here(self.messages[: index + 1], False, variables).split(_TAG)
        if "".join(parts) != whole:
            return []
        return [span for span in _every_other(parts) if span[1] > start]

    def _end(self, index: int, prompt: str, text: str, start: int) -> tuple[str, int]:
        """The text through its end token and any space after that, and where that token starts."""
        content = (self.messages[index]["content"] or "").strip()
        # The content may quote an end token, so the search starts after it.
        found = text.find(content, start)
        after = found + len(content) if found >= 0 else start
        ends = [(text.find(token, after), -len(token)) for token in self._end_tokens]
        if present := [end for end in ends if end[0] >= 0]:
            position, negated_length = min(present)
            rest = text[position - negated_length :]
            return text[: len(text) - len(rest.lstrip())], position
        so_far = self.messages[: index + 1]
        if self._attempt(so_far, prompt=True) == self.render(so_far) and found >= 0:
            # The template may always add the next prompt, which is no part of this answer.
            repeated = text[len(text) - _common_prefix_length(prompt[::-1], text[after:][::-1]) :]
            text = text[: len(text) - len(repeated)] if repeated.strip() else text
        return text + self._end_token_after(index, text[after:] if found >= 0 else ""), len(text)

    def _end_token_after(self, index: int, closing: str) -> str:
        """The EOS token for an answer that has none. GLM stops at the token that opens a turn."""
        if len(self._end_tokens) > 1:
            answer = self.messages[index]
            role = "tool" if "tool_calls" in answer else "user"
            following = self.messages[index + 1 : index + 2] or [{"role": role, "content": "?"}]
            own = answer if "tool_calls" in answer else {**answer, "content": _PROBE}
            text = self._attempt([*self.messages[:index], own, *following]) or ""
            anchor = closing[-16:] if "tool_calls" in answer else _PROBE + closing
            rest = text.rpartition(anchor)[2] if anchor else ""
            for token in self._end_tokens:
                if rest.startswith(token):
                    return token
        return self._end_tokens[0] if self._end_tokens else ""


def _with_calls_as(message: Message, as_text: bool, empty: str | None) -> Message:
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        arguments = call["function"]["arguments"]
        if as_text and not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        calls.append({**call, "function": {**call["function"], "arguments": arguments}})
    return {**message, "content": message["content"] or empty, "tool_calls": calls}


def _common_prefix_length(first: str, second: str) -> int:
    return len(path.commonprefix([first, second]))  # noqa: RUF071 (characters are meant)


def _every_other(parts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Where the second, the fourth and so on lie in the parts joined."""
    position = 0
    for number, part in enumerate(parts):
        if number % 2:
            yield position, position + len(part)
        position += len(part)
