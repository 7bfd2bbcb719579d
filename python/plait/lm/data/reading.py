"""Reads data files of every kind into records."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from plait.lm.data import first_release
from plait.lm.data.formats import RecordParser
from plait.lm.data.records import Progress, Record
from plait.lm.data.tables import Row, delimited_rows, parquet_rows, starts_with_header
from plait.lm.errors import InputError, name_some, summary
from plait.lm.storage.json_files import decode_value, skip_space
from plait.lm.storage.text_files import decode, read_bytes, read_rest

# A file is held in memory, several times over while it is read.
MAX_DATA_BYTES = 2 * 2**30

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_DELIMITED_SUFFIXES = (".csv", ".tsv")
ROW_SUFFIXES = (*_JSON_SUFFIXES, *_DELIMITED_SUFFIXES, ".parquet")
_ADVICE = {
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".numbers"), "save the sheet as CSV"),
    **dict.fromkeys((".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz"), "unpack it first"),
    **dict.fromkeys((".doc", ".docx", ".pdf", ".rtf"), "save it as plain text"),
    ".arrow": "save it as Parquet",
}
_STARTS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_RECORDS_PER_REPORT = 4096


def read_records(
    paths: Sequence[Path],
    parser: RecordParser,
    progress: Progress | None = None,
    *,
    as_first_release: bool = False,
    by_line: bool = False,
) -> list[Record]:
    """A plain text is one record or, `by_line`, one for each line."""
    to_record = first_release.to_record if as_first_release else parser.to_record
    records: list[Record] = []
    for path in paths:
        count = len(records)
        for row, place in _rows(path, None if as_first_release else parser, by_line):
            records.append(to_record(row, place))
            if progress and len(records) % _RECORDS_PER_REPORT == 0:
                progress("Reading", len(records), None)
        if len(records) == count and len(paths) == 1:
            raise InputError(f"{path} holds no examples")
    if not records:
        raise InputError(f"there are no examples in {name_some(map(str, paths))}")
    return records


def kind_of(name: str) -> str:
    """The suffix that tells a file's format."""
    return Path(name.lower().removesuffix(".gz")).suffix


def _rows(path: Path, parser: RecordParser | None, by_line: bool) -> Iterable[Row]:
    name, suffix = str(path), kind_of(path.name)
    if suffix in _ADVICE:
        raise InputError(f"{path}: {suffix} files are not read; {_ADVICE[suffix]}")
    raw = read_bytes(path, MAX_DATA_BYTES)
    if raw.startswith(b"\x1f\x8b"):
        try:
            raw = read_rest(gzip.GzipFile(fileobj=io.BytesIO(raw)), MAX_DATA_BYTES, name)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is not a whole gzip file: {summary(error)}") from None
    if raw.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} only points to its content; fetch that with `git lfs pull`")
    if suffix == ".parquet" or (raw.startswith(b"PAR1") and raw.endswith(b"PAR1")):
        return parquet_rows(raw, name)
    text = decode(raw, name)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: a zero byte, so this is not a text file")
    if not text.strip():
        return []
    if suffix in _JSON_SUFFIXES or _STARTS_LIKE_JSON.match(text):
        return _JsonScanner(text, name).values()
    if parser and (suffix in _DELIMITED_SUFFIXES or starts_with_header(text, parser)):
        return delimited_rows(text, name, parser)
    if not by_line:
        return [({"text": text.rstrip()}, name)]
    lines = enumerate(text.split("\n"), 1)
    return [({"text": line}, f"{name}, line {number}") for number, line in lines if line.strip()]


class _JsonScanner:
    """Walks values that follow each other, or fill arrays, and knows the line of each."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        self._position = 0
        self._line = 1

    def values(self) -> Iterator[Row]:
        while self._next_character():
            if self._accept("["):
                yield from self._array_items()
            else:
                yield self._value()
                self._accept(",")

    def _array_items(self) -> Iterator[Row]:
        while not self._accept("]"):
            yield self._value()
            if not self._accept(",") and self._next_character() != "]":
                raise InputError(f"{self._place()}: not valid JSON (expected ',' or ']')")

    def _value(self) -> Row:
        place = self._place()
        value, end = decode_value(self._text, self._position, place)
        self._move_to(end)
        return value, place

    def _accept(self, character: str) -> bool:
        found = self._next_character() == character
        self._position += found
        return found

    def _next_character(self) -> str:
        self._move_to(skip_space(self._text, self._position))
        return self._text[self._position : self._position + 1]

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _place(self) -> str:
        return f"{self._name}, line {self._line}"
