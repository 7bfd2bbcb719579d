"""Splits text into ids and joins it again, as a folder's `tokenizer.json` says."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, pre_tokenizers

from plait.lm.errors import InputError, describe, summary
from plait.lm.storage.text_files import read_model_text

# The largest real ones, with a quarter of a million tokens, are about 35 MB.
MAX_TOKENIZER_BYTES = 256 * 2**20
# The library takes some hundreds of bytes for each character, so a long text is encoded in pieces.
_PIECE_CHARACTERS = 2**18
# Each piece is read with this much of its neighbours, on which the tokens at its edges depend.
_CONTEXT_CHARACTERS = 2**11
# SentencePiece writes a space as this. Byte-level vocabularies have no such token.
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


@dataclass(frozen=True)
class TokenizerOverrides:
    """What a tokenizer's other files change in `tokenizer.json`. Tokens are `AddedToken`s."""

    # These replace the file's tokens of the same text, whose options may differ.
    overriding: Sequence[Any] = ()
    added_if_absent: Sequence[Any] = ()
    # Where a SentencePiece tokenizer puts a space before a text.
    prepend_scheme: str | None = None


class Vocabulary:
    """The tokenizer in the file at `path`."""

    def __init__(
        self,
        path: Path,
        overrides: TokenizerOverrides,
        *,
        split_special: bool,
        checks_boundaries: bool,
    ) -> None:
        self._path, self._checks_boundaries = path, checks_boundaries
        text = read_model_text(path, MAX_TOKENIZER_BYTES)
        with self._library_errors():
            self._backend = backend = tokenizers.Tokenizer.from_str(text)
            if overrides.prepend_scheme and backend.token_to_id(_SPACE) is not None:
                _set_spaces(backend, overrides.prepend_scheme)
            backend.add_tokens(list(overrides.overriding))
            known = {token.content for token in backend.get_added_tokens_decoder().values()}
            absent: dict[str, Any] = {}
            for token in overrides.added_if_absent:
                if token.content not in known:
                    absent.setdefault(token.content, token)
            backend.add_tokens(list(absent.values()))
        # These would be left over from whoever saved the file.
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = self._split_special = split_special

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The library leaves this setting out of its own pickle.
        self._backend.encode_special_tokens = self._split_special

    def encode(self, text: str, add_special_tokens: bool) -> Iterator[tuple[int, int]]:
        """Each id, and the index of the character after it (0 for an added special token)."""
        check_unicode(text, "the text")
        done = 0
        for start, stop, origin, encoding in self._pieces(text, add_special_tokens):
            is_first, is_last = start == 0, stop >= len(text)
            boundary, is_before_text = done, True
            for token, (_, end), sequence in zip(
                encoding.ids, encoding.offsets, encoding.sequence_ids, strict=True
            ):
                # Tokens that are put around a text belong to no sequence.
                if sequence is None:
                    if is_first if is_before_text else is_last:
                        yield token, 0
                    continue
                is_before_text = False
                if (is_first or origin + end > boundary) and (is_last or origin + end <= stop):
                    done = origin + end
                    yield token, done

    def encode_all(
        self, texts: Sequence[str], add_special_tokens: bool
    ) -> Iterator[Iterable[tuple[int, int]]]:
        """`encode` of each text, on all cores. They must be valid Unicode."""
        short = [text for text in texts if len(text) <= _PIECE_CHARACTERS]
        with self._library_errors():
            encodings = iter(self._backend.encode_batch(short, False, add_special_tokens))
        for text in texts:
            if len(text) > _PIECE_CHARACTERS:
                yield self.encode(text, add_special_tokens)
            else:
                encoding = next(encodings)
                yield zip(encoding.ids, map(itemgetter(1), encoding.offsets), strict=True)

    def _pieces(self, text: str, add_special_tokens: bool) -> Iterator[tuple[int, int, int, Any]]:
        """Each piece's start and stop, the origin of its offsets, and its encoding."""
        start, length = 0, _PIECE_CHARACTERS
        while start < (len(text) or 1):
            stop, origin = start + length, max(start - _CONTEXT_CHARACTERS, 0)
            encoding = self._encode(text[origin : stop + _CONTEXT_CHARACTERS], add_special_tokens)
            if stop >= len(text) or self._is_safe_boundary(text, stop, encoding, origin):
                yield start, stop, origin, encoding
                start, length = stop, _PIECE_CHARACTERS
            else:
                length *= 2

    def _is_safe_boundary(self, text: str, boundary: int, encoding: Any, origin: int) -> bool:
        """Whether the tokens around `boundary` are the same when the next piece encodes them.

        In a long, repetitive word they depend on where the word began.
        """
        if not self._checks_boundaries:
            return True

        def around_boundary(encoding: Any, origin: int) -> list[tuple[int, int]]:
            ends = (origin + end for _, end in encoding.offsets)
            pairs = zip(encoding.ids, ends, strict=True)
            return [pair for pair in pairs if abs(pair[1] - boundary) <= _CONTEXT_CHARACTERS // 2]

        start = max(boundary - _CONTEXT_CHARACTERS, 0)
        again = self._encode(text[start : boundary + 2 * _CONTEXT_CHARACTERS + 1], False)
        near = around_boundary(encoding, origin)
        return bool(near) and near == around_boundary(again, start)

    def _encode(self, text: str, add_special_tokens: bool) -> Any:
        with self._library_errors():
            return self._backend.encode(text, add_special_tokens=add_special_tokens)

    def decode(self, ids: Sequence[int], skip_special_tokens: bool) -> str:
        ids = list(ids)
        if not all(0 <= token < 2**32 for token in ids):
            raise InputError(f"token ids must be from 0 to 2**32 - 1, but are {describe(ids)}")
        with self._library_errors():
            return str(self._backend.decode(ids, skip_special_tokens=skip_special_tokens))

    def id_of(self, token: str) -> int | None:
        with self._library_errors():
            found: int | None = self._backend.token_to_id(token)
        return found

    @contextmanager
    def _library_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # The library raises plain Exception, or if it panics a class that it does not export.
            is_panic = type(error).__name__ == "PanicException"
            if not is_panic and type(error) is not Exception:
                raise
            raise InputError(f"{self._path} is not a valid tokenizer: {summary(error)}") from None


def _set_spaces(backend: Any, prepend_scheme: str) -> None:
    backend.normalizer = None
    backend.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, prepend_scheme, split=False)
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if prepend_scheme != "never":
        steps.append(decoders.Strip(" ", left=1))
    backend.decoder = decoders.Sequence(steps)


def check_unicode(text: str, subject: str) -> str:
    """JSON can spell half of a surrogate pair, which is no character."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{subject} holds {text[error.start]!a}, not valid Unicode") from None
    return text
