"""Recognises a row's format by its keys (text, prompt and completion, or chat), and parses it."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from plait.lm.data.messages import as_function, is_on, is_switch, read_messages, structured, text_of
from plait.lm.data.records import Completion, Conversation, DataWarnings, Record, Text
from plait.lm.errors import InputError, describe

# Each part of a record, with the keys that may hold it. The first that a row has is taken.
_PARTS = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("prompt", "instruction", "question", "query", "input"),
    "completion": ("completion", "output", "response", "answer"),
    "text": ("text",),
    "input": ("input", "context"),
    "system": ("system", "system_prompt"),
    "history": ("history",),
    "tools": ("tools", "functions"),
    "documents": ("documents",),
    "chat_template_kwargs": ("chat_template_kwargs",),
    "weight": ("weight",),
}
_PART_OF = {key: part for part, keys in reversed(_PARTS.items()) for key in keys}
_PART_OF |= {"input": "input", "role": "role", "content": "content"}
# These name a row, and could not be meant to change what is learned.
_IDENTIFIERS = ("id", "idx", "index", "uuid", "")
# The forms whose keys are named for their parts. Other keys beside them may mean anything.
_PLAIN_FORMS = ({"text"}, {"prompt", "completion"}, {"messages"})
_HOLDS_JSON = re.compile(r'\s*(\{|\[\s*[][{"])')
_FRACTION = re.compile(r"\s*(0?\.\d+|[\d.]+e-\d+)\s*")
# A name may have commas of its own.
_BEFORE_A_PART = re.compile(r",(?=\s*\w+\s*=)")
EXPECTED = (
    '"text", "messages", or a prompt and its answer, such as "prompt" and "completion"; name '
    "others with --columns prompt=NAME,completion=NAME"
)

Columns = Mapping[str, str] | str | None


def read_columns(columns: Columns) -> dict[str, str]:
    """The name that the data has for each part of a record, from a flag's text or a mapping."""
    if isinstance(columns, str):
        pairs = [entry.partition("=")[::2] for entry in _BEFORE_A_PART.split(columns) if entry]
    else:
        pairs = list(dict(columns or {}).items())
    found: dict[str, str] = {}
    for key, name in pairs:
        part = _PART_OF.get(plain_name(key))
        if part is None or part in found or not plain_name(name):
            raise InputError(
                f"--columns takes PART=NAME, once for each of {', '.join(_PARTS)}, role and "
                f"content, but has {describe(f'{key}={name}')}"
            )
        found[part] = plain_name(name)
    return found


def plain_name(key: object) -> str:
    return " ".join(str(key).replace("\ufeff", "").lower().split())


class RecordParser:
    """Makes records of rows. With `needs_answers` off, a prompt alone is a record too."""

    def __init__(
        self, columns: Columns, warnings: DataWarnings, *, needs_answers: bool = True
    ) -> None:
        self.columns, self._warnings = read_columns(columns), warnings
        self._needs_answers = needs_answers
        # The names in `columns` that no row has had so far.
        self._unseen = {self.columns[part] for part in self.columns.keys() & _PARTS.keys()}

    def parts_in(self, names: Collection[str]) -> dict[str, str]:
        """The name that holds each part, or nothing if these names make no record."""
        chosen = {part: name for part, name in self.columns.items() if name in names}
        found = {part: name for part, name in chosen.items() if part in _PARTS}
        for part, keys in _PARTS.items():
            free = (key for key in keys if key in names and key not in found.values())
            if part not in found and (key := next(free, None)):
                found[part] = key
        has_pair = "prompt" in found and ("completion" in found or not self._needs_answers)
        forms = {"messages": "messages" in found, "prompt": has_pair, "text": "text" in found}
        possible = [form for form, is_possible in forms.items() if is_possible]
        asked = [form for form in possible if form in chosen]
        if "completion" in chosen and has_pair:
            asked.append("prompt")
        form = next(iter(asked + possible), None)
        if form is None:
            return {}
        unused = {"messages", "prompt", "completion", "input", "history", "text"} - {form}
        if form == "prompt":
            unused = {"messages", "text"}
            # Beside "prompt", an input is as a rule already part of it.
            if found["prompt"] == "prompt" and "input" not in chosen:
                unused.add("input")
        elif form == "text":
            unused = _PARTS.keys() - {"text", "weight"}
        return {part: name for part, name in found.items() if part not in unused}

    def to_record(self, row: object, place: str) -> Record:
        fields = _fields(row, place)
        self._unseen -= fields.keys()
        self._require_named(row, fields, place)
        if not (parts := self._parts_of(fields)):
            keys = ", ".join(map(describe, list(fields)[:8])) or "none"
            if prompt := next((key for key in _PARTS["prompt"] if key in fields), None):
                raise InputError(
                    f'{place}: "completion" is missing or null, so "{prompt}" has no answer; the '
                    f"keys are {keys}, and --columns completion=NAME names another"
                )
            raise InputError(f"{place}: the keys are {keys}, but expected {EXPECTED}")
        values = {part: fields.pop(name) for part, name in parts.items()}
        is_wanted = values.get("weight", "") == "" or is_on(values["weight"], "weight", place)
        # TRL's unpaired preferences mark a bad answer so.
        if "text" not in values and str(fields.get("label")).lower() in ("true", "false"):
            is_wanted &= is_on(fields.pop("label"), "label", place)
        for name, value in fields.items():
            if name not in _IDENTIFIERS and value not in ("", [], {}):
                self._warnings.add(place, f"the key {describe(name)} is not used (see --columns)")
        record = self._record(values, parts, place)
        return record if is_wanted or not self._needs_answers else Text(place, "")

    def require_columns(self) -> None:
        """Refuses a name in `columns` that no row had. Call it once the data is read."""
        if self._unseen:
            raise InputError(f"--columns names {describe(min(self._unseen))}, which the data lacks")

    def _parts_of(self, fields: dict[str, Any]) -> dict[str, str]:
        """Like `parts_in`, but beside a plain form a key that means something else is no part."""
        names = dict(fields)
        while parts := self.parts_in(names):
            foreign = [
                name
                for part, name in parts.items()
                if part not in self.columns and _is_foreign(part, name, parts, fields[name])
            ]
            if not foreign:
                break
            for name in foreign:
                del names[name]
        if len(names) == len(fields):
            return parts
        own = {part for part, name in parts.items() if name == self.columns.get(part, part)}
        return parts if any(form <= own for form in _PLAIN_FORMS) else self.parts_in(fields)

    def _require_named(self, row: Any, fields: dict[str, Any], place: str) -> None:
        """Refuses a row that has some of the named `columns`, and a default key for another one."""
        if self.columns and not set(self.columns.values()).isdisjoint(map(plain_name, row)):
            for part, name in self.parts_in(fields).items():
                if self.columns.get(part, name) != name:
                    raise InputError(
                        f'{place}: "{self.columns[part]}" (see --columns) is missing or null'
                    )

    def _record(self, values: dict[str, Any], names: dict[str, str], place: str) -> Record:
        def text(part: str) -> str:
            return text_of(values.get(part, ""), names.get(part, part), place)

        def turns(part: str, role: str) -> list[tuple[dict[str, Any], bool]]:
            value = values.get(part, [])
            if not isinstance(value, list) and part != "messages":
                value = [{"role": role, "content": text(part)}]
            return read_messages(value, names.get(part, part), place, self.columns)

        if "text" in values:
            return Text(place, text("text"))
        variables, system = _variables(values, names, place), text("system")
        history = _history(values.get("history") or [], place)
        if "input" in values and text("input").strip():
            values["prompt"] = f"{text('prompt')}\n\n{text('input')}"
        if "messages" in values:
            marked = turns("messages", "")
        elif history or any(isinstance(values.get(p), list) for p in ("prompt", "completion")):
            marked = read_messages(history, "history", place, {})
            marked += [(message, False) for message, _ in turns("prompt", "user")]
            marked += turns("completion", "assistant")
        else:
            return Completion(place, text("prompt"), text("completion"), system, variables or None)
        if system and not (marked and marked[0][0] == {"role": "system", "content": system}):
            marked.insert(0, ({"role": "system", "content": system}, False))
        # An answer that opens the conversation has no prompt to follow.
        learned = [index for index, (_, is_learned) in enumerate(marked) if is_learned and index]
        return Conversation(place, [message for message, _ in marked], learned, variables)


def _is_foreign(part: str, name: str, parts: Collection[str], value: object) -> bool:
    """Whether the key `name` plainly does not hold that part of a record with these `parts`."""
    if part in ("text", "prompt", "completion", "messages") and name == part:
        return False
    if part == "weight":
        # On an answer, a fraction may well be meant to scale the loss.
        is_meant = "messages" in parts or ("prompt" in parts and _FRACTION.fullmatch(str(value)))
        return not (is_switch(value) or is_meant)
    if part in ("prompt", "completion", "input"):
        return type(value) not in (str, int, list)
    if part == "system":
        return isinstance(value, bool | float)
    if "messages" in parts and part != "messages" and name == part:
        return False
    if isinstance(value, list):
        return part != "documents" and not any(map(_is_structured, value))
    return not _is_structured(value) or (part == "messages" and isinstance(value, dict))


def _is_structured(value: object) -> bool:
    return isinstance(value, list | dict) or bool(_HOLDS_JSON.match(str(value)))


def _fields(row: object, place: str) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise InputError(f"{place}: expected a JSON object, but found {describe(row)}")
    fields: dict[str, Any] = {}
    for key, value in row.items():
        if value is not None:
            name = key if key in _PART_OF else plain_name(key)
            if name in fields and name in _PART_OF:
                raise InputError(f'{place}: "{name}" appears twice')
            fields[name] = value
    return fields


def _history(value: object, place: str) -> list[dict[str, Any]]:
    """Alpaca's earlier turns are pairs of a question and its answer."""
    pairs = structured(value, "history", place)
    if not isinstance(pairs, list) or any(not isinstance(p, list) or len(p) != 2 for p in pairs):
        raise InputError(f'{place}: "history" must be a list of pairs, but is {describe(value)}')
    turns = (turn for pair in pairs for turn in zip(("user", "assistant"), pair, strict=True))
    return [{"role": role, "content": content} for role, content in turns]


def _variables(values: dict[str, Any], names: dict[str, str], place: str) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for part, kind in ("chat_template_kwargs", dict), ("tools", list), ("documents", list):
        # Many templates take an empty list of tools for a request to call one.
        if not (value := values.get(part)) or not (parsed := structured(value, part, place)):
            continue
        if not isinstance(parsed, kind):
            expected = "a list" if kind is list else "an object"
            raise InputError(f'{place}: "{part}" must be {expected}, but is {describe(value)}')
        if part == "tools" and (names[part] == "functions" or isinstance(value, str)):
            parsed = [as_function(tool) for tool in parsed]
        variables |= parsed if isinstance(parsed, dict) else {part: parsed}
    return variables
