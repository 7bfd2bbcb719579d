"""Makes examples as Plait 0.1.0 did. Its checkpoints hold their checksum, and resume with them."""

from collections.abc import Iterable, Sequence
from typing import Any

from plait.lm.data.records import Completion, Conversation, Record, Text
from plait.lm.errors import InputError
from plait.lm.text.assistant_masks import ChatInput, MaskedText, Rendering
from plait.lm.text.chat import ChatTemplate

_KEYS = ("text", "prompt", "completion", "messages", "tools", "documents")


def to_record(value: Any, place: str) -> Record:
    """Parses a row. The run has parsed this data before, so an error means that it has changed."""
    try:
        fields = _fields(value, _KEYS)
        if "messages" in fields:
            messages = [_message(entry) for entry in fields["messages"]]
            roles = enumerate(message["role"] for message in messages)
            learned = [index for index, role in roles if role == "assistant"]
            variables: dict[str, Any] = {
                key: fields[key] for key in ("tools", "documents") if key in fields
            }
            said = (messages[index] for index in learned)
            is_empty = not any(one["content"].strip() or one.get("tool_calls") for one in said)
            learned = [] if is_empty else [index for index in learned if index]
            return Conversation(place, messages, learned, variables)
        if "completion" in fields:
            return Completion(place, "" + fields["prompt"], "" + fields["completion"])
        return Text(place, "" + fields["text"])
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{place}: this is not what the run was started with") from None


def _fields(value: Any, known: Iterable[str]) -> dict[str, Any]:
    names = {key: key.strip().lower() if key.strip().lower() in known else key for key in value}
    return {names[key]: entry for key, entry in value.items() if entry is not None}


def _message(value: Any) -> dict[str, Any]:
    fields = _fields(value, ("role", "content", "tool_calls"))
    return {**fields, "role": fields["role"].strip().lower(), "content": fields.get("content", "")}


def render_answers(_: Sequence[str], template: ChatTemplate, chat: ChatInput) -> Rendering:
    """Finds the answers by the lengths of prefixes, since 0.1.0 took only templates that append."""

    def length(count: int, is_prompt: bool) -> int:
        return len(template.render_here(chat.messages[:count], is_prompt, chat.variables))

    spans = [(length(index, True), length(index + 1, False)) for index in chat.learned]
    return Rendering(
        [MaskedText(template.render_here(chat.messages, False, chat.variables), spans)]
    )
