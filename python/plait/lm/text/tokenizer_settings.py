"""What a tokenizer's other files add to `tokenizer.json`, read as Transformers 5 reads them."""

from collections.abc import Callable
from typing import Any

import tokenizers

from plait.lm.errors import describe
from plait.lm.storage.settings import Settings
from plait.lm.text.vocabulary import TokenizerOverrides, check_unicode

TOKEN_MAP_FILE = "special_tokens_map.json"
# A token that the vocabulary lacks gets the next id, so the order matters.
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))


def read_overrides(settings: Settings, read: Callable[[str], Settings]) -> TokenizerOverrides:
    """`settings` are those of `tokenizer_config.json`, and `read` gives another file's by name."""
    special = _special_tokens(settings, read(TOKEN_MAP_FILE))
    return TokenizerOverrides(numbered_tokens(settings), special, _prepend_scheme(settings, read))


def numbered_tokens(settings: Settings) -> list[Any]:
    """The tokens that `tokenizer_config.json` lists by id, in the order of their ids."""
    listed = settings.section("added_tokens_decoder")
    for key in listed.values:
        if not key.isdecimal() or len(key) > 10:
            raise listed.error(f"{describe(key)} is not a token id")
    return [_added_token(listed.section(key)) for key in sorted(listed.values, key=int)]


def _special_tokens(settings: Settings, token_map: Settings) -> list[Any]:
    """The tokens that have a role, and then the other special ones."""
    # This key has taken the place of the map.
    sources = [settings] if "added_tokens_decoder" in settings else [settings, token_map]
    by_role: dict[str, Any] = dict.fromkeys(_ROLES)
    others: list[Any] = []
    for source in sources:
        extra = source.get("extra_special_tokens")
        named = {key: value for key, value in source.values.items() if key.endswith("_token")}
        for role, entry in (named | (extra if isinstance(extra, dict) else {})).items():
            # Switches such as add_bos_token are named alike.
            if isinstance(entry, str | dict):
                by_role[role] = _special_token(entry, source, role)
        is_new_form = isinstance(extra, list) and extra
        key = "extra_special_tokens" if is_new_form else "additional_special_tokens"
        if not isinstance(entries := source.get(key, []), list):
            raise source.error(f"{key} must be a list, but is {describe(entries)}")
        others += [_special_token(entry, source, key) for entry in entries]
    return [*filter(None, by_role.values()), *others]


def _prepend_scheme(settings: Settings, read: Callable[[str], Settings]) -> str | None:
    """Where Llama's SentencePiece tokenizer puts a space before a text. None for any other."""
    if settings.get("tokenizer_class") not in ("LlamaTokenizer", "LlamaTokenizerFast"):
        return None
    if read("config.json").get("model_type", "llama") != "llama":
        return None
    if not settings.flag("add_prefix_space", True):
        return "never"
    return "always" if settings.flag("legacy") else "first"


def _special_token(entry: object, source: Settings, key: str) -> Any:
    if isinstance(entry, dict):
        return _added_token(Settings(entry | {"special": True}, f"{source.origin}, {key}"))
    if not isinstance(entry, str):
        raise source.error(f"{key} must hold tokens, but has {describe(entry)}")
    return tokenizers.AddedToken(check_unicode(entry, f"{source.origin}: {key}"), special=True)


def _added_token(entry: Settings) -> Any:
    content = entry.get("content")
    if not isinstance(content, str):
        raise entry.error(f"content must be a string, but is {describe(content)}")
    options = ("single_word", "lstrip", "rstrip", "normalized", "special")
    flags = {option: entry.flag(option) for option in options if option in entry}
    return tokenizers.AddedToken(check_unicode(content, f"{entry.origin}: content"), **flags)
