"""Brings messages, tools and calls from OpenAI's or ShareGPT's form into that of Transformers."""

from collections.abc import Mapping
from typing import Any

from plait.lm.errors import InputError, describe
from plait.lm.storage.json_files import decode_json

# A conversation is rendered twice for each answer, so the time grows with the square of this.
MAX_MESSAGES = 2048

_ROLES = ("system", "developer", "user", "assistant", "tool")
_OTHER_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "model", "bot", "chatgpt", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "function_response", "ipython"), "tool"),
}
_OTHER_KEYS = {"from": "role", "value": "content"}
# Each says whether a turn is learned.
_SWITCHES = ("weight", "train", "training", "loss")
_KNOWN_KEYS = {"role", "content", "tool_calls", "function_call", *_OTHER_KEYS, *_SWITCHES}


def read_messages(
    value: object, key: str, place: str, columns: Mapping[str, str]
) -> list[tuple[dict[str, Any], bool]]:
    """Each message, and whether it is an answer to learn."""
    entries = structured(value, key, place)
    if not isinstance(entries, list):
        raise InputError(f'{place}: "{key}" must be a list, but is {describe(value)}')
    if len(entries) > MAX_MESSAGES:
        raise InputError(
            f"{place}: {len(entries):,} messages are over the limit of {MAX_MESSAGES:,}"
        )
    names = _OTHER_KEYS | {columns[name]: name for name in ("role", "content") if name in columns}
    return [
        _message(entry, f"{place}, message {turn}", names) for turn, entry in enumerate(entries, 1)
    ]


def structured(value: object, key: str, place: str) -> Any:
    """A table's cell holds a list or an object as JSON text, and so do some JSON files."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        return decode_json(value, f'{place}, "{key}"')
    return value


def is_switch(value: object) -> bool:
    return str(value).strip().lower() in ("0", "0.0", "false", "1", "1.0", "true")


def is_on(value: object, key: str, place: str) -> bool:
    if not is_switch(value):
        raise InputError(f'{place}: "{key}" must be 0 or 1, but is {describe(value)}')
    return str(value).strip().lower() in ("1", "1.0", "true")


def as_function(entry: Any) -> Any:
    """A tool or a call that is given bare, inside the object that templates look for."""
    is_bare = isinstance(entry, dict) and "function" not in entry
    return {"type": "function", "function": entry} if is_bare else entry


def text_of(value: object, key: str, place: str) -> str:
    if type(value) is int:
        return str(value)
    if value is None:
        raise InputError(f'{place}: "{key}" is missing or null')
    if not isinstance(value, str):
        raise InputError(f'{place}: "{key}" must be a string, but is {describe(value)}')
    return value


def _message(value: object, place: str, names: Mapping[str, str]) -> tuple[dict[str, Any], bool]:
    if not isinstance(value, dict):
        raise InputError(f"{place}: expected a JSON object, but found {describe(value)}")
    fields: dict[str, Any] = {}
    for key, entry in value.items():
        plain = key.strip().lower()
        name = names.get(plain, plain if plain in _KNOWN_KEYS else key)
        # Templates ask whether a key is there, so an empty one must not be.
        if entry is None or (entry in ("", []) and name != "content"):
            continue
        if name in fields:
            raise InputError(f'{place}: "{name}" appears twice')
        fields[name] = entry
    given = text_of(fields.get("role"), "role", place).strip().lower()
    if (role := _OTHER_ROLES.get(given, given)) not in _ROLES:
        raise InputError(f"{place}: the role {describe(given)} is not one of {', '.join(_ROLES)}")
    switches = [is_on(fields.pop(key), key, place) for key in _SWITCHES if key in fields]
    if isinstance(fields.get("label"), bool):
        switches.append(fields.pop("label"))
    if given == "function_call":
        fields["tool_calls"] = fields.pop("content", None)
    elif "function_call" in fields:
        fields.setdefault("tool_calls", fields.pop("function_call"))
    if "tool_calls" in fields:
        calls = structured(fields["tool_calls"], "tool_calls", place)
        listed = calls if isinstance(calls, list) else [calls]
        fields["tool_calls"] = [_call(call, place) for call in listed]
        fields.setdefault("content", "")
    if role == "assistant" and "refusal" in fields and not fields.get("content"):
        fields["content"] = fields.pop("refusal")
    content = _content(fields, role, place)
    says_something = bool(content.strip()) or "tool_calls" in fields
    is_learned = role == "assistant" and all(switches) and says_something
    return fields | {"role": role, "content": content}, is_learned


def _content(fields: dict[str, Any], role: str, place: str) -> str:
    content = fields.get("content")
    if not isinstance(content, list):
        return text_of(content, "content", place)
    texts = []
    for part in content:
        kind = part.get("type", "text") if isinstance(part, dict) else None
        if kind in ("text", "input_text", "output_text"):
            texts.append(text_of(part.get("text"), "text", place))
        elif kind == "thinking" and role == "assistant":
            fields["thinking"] = text_of(part.get("thinking"), "thinking", place)
        elif isinstance(part, str):
            texts.append(part)
        else:
            raise InputError(f"{place}: only text can be learned, but a part is {describe(part)}")
    return "".join(texts)


def _call(value: object, place: str) -> dict[str, Any]:
    call = as_function(value)
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f'{place}: a tool call needs a "name", but is {describe(value)}')
    arguments = function.get("arguments", function.get("parameters")) or {}
    # OpenAI's form has them as JSON text, which a template would encode once more.
    while isinstance(arguments, str):
        arguments = decode_json(arguments, f"{place}, the arguments of {function['name']}")
    if not isinstance(arguments, dict):
        raise InputError(f"{place}: arguments must be an object, but are {describe(arguments)}")
    identity = {"id": function["id"]} if "id" in function else {}
    function = {"name": function["name"], "arguments": arguments}
    return {"type": "function", **identity, **call, "function": function}
