"""Converts between text and token ids, as a Hugging Face model folder prescribes."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from plait.lm.chat import ChatTemplate, Message
from plait.lm.disk import replace_file
from plait.lm.errors import InputError, describe
from plait.lm.files import read_model_bytes, read_model_text
from plait.lm.json_files import MAX_SETTINGS_BYTES
from plait.lm.settings import Settings
from plait.lm.tokenizer_settings import TOKEN_MAP_FILE, numbered_tokens, read_amendments
from plait.lm.vocabulary import MAX_TOKENIZER_BYTES, Amendments, Vocabulary, check_unicode

_TEMPLATE_FILE = "chat_template.jinja"
_SETTINGS_FILE = "tokenizer_config.json"
# Transformers writes these two for every tokenizer.
MAIN_TOKENIZER_FILES = ("tokenizer.json", _SETTINGS_FILE)
TOKENIZER_FILES = (
    *MAIN_TOKENIZER_FILES,
    TOKEN_MAP_FILE,
    _TEMPLATE_FILE,
    "generation_config.json",
)


class Tokenizer:
    """The tokenizer of a model folder.

    Files are read on first use, so a folder that has only weights still loads.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        self._is_first_release = False

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The ids of `text`, by default with those that the model puts around a text."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        return [token for token, _ in self._vocabulary.encode(text, add_special_tokens)]

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = False) -> str:
        """The text that the ids stand for."""
        return self._vocabulary.decode(ids, skip_special_tokens)

    def decode_stream(self, ids: Iterable[int], context: Sequence[int] = ()) -> Iterator[str]:
        """Yields text as ids arrive, holding a character back until all its bytes are there.

        `context` is what came before, since a word's leading space can depend on it.
        """
        shown = list(context[-8:])
        pending: list[int] = []

        def new_text() -> str:
            return self.decode(shown + pending)[len(self.decode(shown)) :]

        for token in ids:
            pending.append(token)
            text = new_text()
            if text and not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text
                shown, pending = pending, []
        if text := new_text():
            yield text

    def apply_chat_template(
        self, messages: Sequence[Message], *, add_generation_prompt: bool = False, **variables: Any
    ) -> list[int]:
        """The ids of a conversation. `variables`, such as `tools`, go to the template."""
        text = self._template.render(messages, add_generation_prompt, variables)
        return self.encode(text, add_special_tokens=False)

    @cached_property
    def chat_template(self) -> str | None:
        """The Jinja source of the model's chat template, if it has one."""
        if self._template_path.name == _TEMPLATE_FILE:
            return read_model_text(self._template_path, MAX_SETTINGS_BYTES)
        source = self._settings.get("chat_template")
        if isinstance(source, list) and all(isinstance(entry, dict) for entry in source):
            defaults = [entry.get("template") for entry in source if entry.get("name") == "default"]
            source = defaults[0] if defaults else source
        if source is None:
            return None
        if isinstance(source, str):
            return check_unicode(source, f"{self._settings.origin}: chat_template")
        raise self._settings.error(f"chat_template has no default template: {describe(source)}")

    @cached_property
    def eos_token_ids(self) -> tuple[int, ...]:
        """Every id that ends a text. The first is the one that training data gets."""
        token = self._special_tokens.get("eos_token")
        ids = [self._vocabulary.id_of(token) if token else None]
        for settings in map(self._read_if_present, ("generation_config.json", "config.json")):
            value = settings.get("eos_token_id")
            listed = value if isinstance(value, list) else [value]
            if not all(entry is None or (type(entry) is int and entry < 2**31) for entry in listed):
                raise settings.error(
                    f"eos_token_id must be an id or a list of ids, but is {describe(value)}"
                )
            ids += listed
        # Some models write -1 for none.
        return tuple(dict.fromkeys(entry for entry in ids if entry is not None and entry >= 0))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Copies the tokenizer's files into `folder`, which must exist."""
        for name, content in self._files.items():
            replace_file(Path(folder, name), content)

    @cached_property
    def _files(self) -> dict[str, bytes]:
        paths = (self._folder / name for name in TOKENIZER_FILES)
        present = filter(os.path.lexists, paths)
        return {path.name: read_model_bytes(path, MAX_TOKENIZER_BYTES) for path in present}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        path = self._folder / "tokenizer.json"
        if not os.path.lexists(path):
            raise InputError(f"{self._folder} has no tokenizer.json, so the model cannot read text")
        settings = self._settings
        if not self._is_first_release:
            amendments = read_amendments(settings, self._read_if_present)
        else:
            amendments = Amendments(added_if_absent=numbered_tokens(settings))
        split_special = settings.flag("split_special_tokens")
        return Vocabulary(
            path, amendments, split_special=split_special, checks_seams=not self._is_first_release
        )

    @cached_property
    def _template(self) -> ChatTemplate:
        if self.chat_template is None:
            raise InputError(f"the model in {self._folder} has no chat template")
        return ChatTemplate(self.chat_template, self._special_tokens, str(self._template_path))

    @cached_property
    def _template_path(self) -> Path:
        path = self._folder / _TEMPLATE_FILE
        return path if os.path.lexists(path) else self._folder / _SETTINGS_FILE

    @cached_property
    def _settings(self) -> Settings:
        return self._read_if_present(_SETTINGS_FILE)

    @cached_property
    def _special_tokens(self) -> dict[str, str]:
        tokens = {}
        for settings in (self._read_if_present(TOKEN_MAP_FILE), self._settings):
            for name, value in settings.values.items():
                content = value.get("content") if isinstance(value, dict) else value
                if name.endswith("_token") and isinstance(content, str):
                    tokens[name] = check_unicode(content, f"{settings.origin}: {name}")
        return tokens

    def _read_if_present(self, name: str) -> Settings:
        # A broken link counts as present, or a copy of the Hub's cache would lose files unnoticed.
        path = self._folder / name
        return Settings.read(path) if os.path.lexists(path) else Settings({}, str(path))


def hold_files(tokenizer: Tokenizer) -> None:
    """Reads all the files now, so that `save` works even when their folder has gone."""
    _ = tokenizer._files


def split_as_first_release(tokenizer: Tokenizer) -> None:
    """Makes an unused tokenizer split text as Plait 0.1.0 did, whose runs go on with their ids."""
    tokenizer._is_first_release = True


def repetition_penalty(tokenizer: Tokenizer) -> float:
    """That of the model's generation settings, which older models keep in their config."""
    settings = tokenizer._read_if_present("generation_config.json")
    if not settings.values:
        settings = tokenizer._read_if_present("config.json")
    return settings.number("repetition_penalty", 1.0)


def encode_completion(
    tokenizer: Tokenizer, prompt: str, completion: str
) -> Iterator[tuple[int, bool]]:
    """Each id of the two together, since a token can span both, and whether it is the second's."""
    for token, end in tokenizer._vocabulary.encode(prompt + completion, True):
        yield token, end > len(prompt)


def encode_conversation(
    tokenizer: Tokenizer, messages: Sequence[Message], variables: Mapping[str, object], today: date
) -> Iterator[tuple[int, bool]]:
    """Each id of a conversation, and whether it is part of an assistant's turn."""
    text, answers = tokenizer._template.render_with_answers(messages, variables, today)
    is_answer = bytearray(len(text) + 1)
    for answer in answers:
        is_answer[answer.start + 1 : answer.stop + 1] = b"\1" * len(answer)
    for token, end in tokenizer._vocabulary.encode(text, False):
        yield token, bool(is_answer[end])
