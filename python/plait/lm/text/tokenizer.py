"""Converts between text and token ids, as a Hugging Face model folder prescribes."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from plait.lm.errors import InputError, describe
from plait.lm.storage.disk import replace_file
from plait.lm.storage.json_files import MAX_SETTINGS_BYTES
from plait.lm.storage.settings import Settings
from plait.lm.storage.text_files import read_model_text, read_to_copy
from plait.lm.text.chat import ChatTemplate, Message
from plait.lm.text.tokenizer_settings import TOKEN_MAP_FILE, numbered_tokens, read_overrides
from plait.lm.text.vocabulary import (
    MAX_TOKENIZER_BYTES,
    TokenizerOverrides,
    Vocabulary,
    check_unicode,
)

_TEMPLATE_FILE = "chat_template.jinja"
_TOOL_TEMPLATE_FILE = "additional_chat_templates/tool_use.jinja"
_SETTINGS_FILE = "tokenizer_config.json"
# Transformers writes these two for every tokenizer.
MAIN_TOKENIZER_FILES = ("tokenizer.json", _SETTINGS_FILE)
TOKENIZER_FILES = (
    *MAIN_TOKENIZER_FILES,
    TOKEN_MAP_FILE,
    _TEMPLATE_FILE,
    _TOOL_TEMPLATE_FILE,
    "generation_config.json",
)
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """The tokenizer of a model folder.

    Files are read on first use, so a folder that has only weights still loads.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        # A file is taken from the first of these that has it.
        self._folders = [self._folder]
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
        # Byte tokens that begin in the middle of a character would spoil all that follow them.
        tails = (list(context[-length:]) for length in range(8, 12))
        shown = next((tail for tail in tails if not self.decode(tail).startswith(_INCOMPLETE)), [])
        pending: list[int] = []

        def new_text() -> str:
            old, whole = self.decode(shown), self.decode(shown + pending)
            return whole[len(old) :] if whole.startswith(old) else self.decode(pending)

        for token in ids:
            pending.append(token)
            text = new_text()
            if text and not text.endswith(_INCOMPLETE):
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
        sources, origin = self._template_sources
        if sources and "default" not in sources:
            raise InputError(f"{origin}: none of the chat templates is named default")
        return sources.get("default")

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
        present = filter(os.path.lexists, map(self._path, TOKENIZER_FILES))
        files = {path.name: read_to_copy(path, MAX_TOKENIZER_BYTES) for path in present}
        sources, _ = self._template_sources
        if len(sources) > 1:
            # A result has no folders within it, and Transformers reads this form as well.
            listed = [{"name": name, "template": source} for name, source in sources.items()]
            settings = self._settings.values | {"chat_template": listed}
            files[_SETTINGS_FILE] = json.dumps(settings, indent=2).encode()
            return {name: data for name, data in files.items() if not name.endswith(".jinja")}
        if len(self._folders) > 1 and self.chat_template is not None:
            files[_TEMPLATE_FILE] = self.chat_template.encode()
        return files

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        path = self._path("tokenizer.json")
        if not os.path.lexists(path):
            raise InputError(f"{self._folder} has no tokenizer.json, so the model cannot read text")
        settings = self._settings
        if not self._is_first_release:
            overrides = read_overrides(settings, self._read_if_present)
        else:
            overrides = TokenizerOverrides(added_if_absent=numbered_tokens(settings))
        split_special = settings.flag("split_special_tokens")
        return Vocabulary(
            path,
            overrides,
            split_special=split_special,
            checks_boundaries=not self._is_first_release,
        )

    @cached_property
    def _template(self) -> ChatTemplate:
        if self.chat_template is None:
            raise InputError(f"the model in {self._folder} has no chat template")
        sources, origin = self._template_sources
        return ChatTemplate(sources, self._special_tokens, str(origin))

    @cached_property
    def _template_sources(self) -> tuple[dict[str, str], Path]:
        """The templates by name, and the file that has the default."""
        return next(filter(None, map(_templates_in, self._folders)), ({}, self._folder))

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

    def _path(self, name: str) -> Path:
        # A broken link counts as present, or a copy of the Hub's cache would lose files unnoticed.
        paths = (folder / name for folder in self._folders)
        return next(filter(os.path.lexists, paths), self._folder / name)

    def _read_if_present(self, name: str) -> Settings:
        path = self._path(name)
        return Settings.read(path) if os.path.lexists(path) else Settings({}, str(path))


def _templates_in(folder: Path) -> tuple[dict[str, str], Path] | None:
    files = {"default": folder / _TEMPLATE_FILE, "tool_use": folder / _TOOL_TEMPLATE_FILE}
    if os.path.lexists(files["default"]):
        present = {name: path for name, path in files.items() if os.path.lexists(path)}
        sources = {name: read_model_text(at, MAX_SETTINGS_BYTES) for name, at in present.items()}
        return sources, files["default"]
    path = folder / _SETTINGS_FILE
    value = Settings.read(path).get("chat_template") if os.path.lexists(path) else None
    if value is None:
        return None
    named = value if isinstance(value, dict) else {"default": value}
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        named = {str(entry.get("name")): entry.get("template") for entry in value}
    for source in named.values():
        if not isinstance(source, str):
            raise InputError(f"{path}: chat_template must be text, but is {describe(source)}")
        check_unicode(source, f"{path}: chat_template")
    return named, path


def overlaid(base: Path, adapter: Path) -> Tokenizer:
    """The tokenizer of `base`, but with any file or chat template that `adapter` has instead."""
    tokenizer = Tokenizer(base)
    if any(os.path.lexists(adapter / name) for name in TOKENIZER_FILES):
        tokenizer._folders.insert(0, adapter)
    return tokenizer


def is_overlaid(tokenizer: Tokenizer) -> bool:
    return len(tokenizer._folders) > 1


def hold_files(tokenizer: Tokenizer) -> None:
    """Reads all the files now, so that `save` works even when their folder has gone."""
    _ = tokenizer._files


def split_as_first_release(tokenizer: Tokenizer) -> None:
    """Makes an unused tokenizer split text as Plait 0.1.0 did, whose runs go on with their ids."""
    tokenizer._is_first_release = True


def generation_settings(tokenizer: Tokenizer) -> Settings:
    """The model's own, which older models keep in their config."""
    settings = tokenizer._read_if_present("generation_config.json")
    return settings if settings.values else tokenizer._read_if_present("config.json")
