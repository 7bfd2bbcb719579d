"""Reads the rows of CSV, TSV and Parquet files."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from plait.lm.data.formats import EXPECTED, RecordParser, plain_name
from plait.lm.errors import InputError, describe, summary

Row = tuple[Any, str]

_DELIMITERS = ",;\t|"
# A title, notes and empty rows may stand above the header.
_ROWS_SEARCHED = 30
_CHARACTERS_SEARCHED = 2**16


@dataclass(frozen=True)
class _Header:
    delimiter: str
    # The lines of the file up to and with it.
    line: int
    cells: list[str]
    # The name of the column that holds each part of a record.
    parts: dict[str, str]


def starts_with_header(text: str, parser: RecordParser) -> bool:
    """Whether a file of no known kind is a table, as Excel's "Unicode Text" is.

    A spreadsheet pads a title with tabs, which tells it from a document that quotes a table.
    """
    first, *rest = text[:_CHARACTERS_SEARCHED].lstrip("\r\n").split("\n")
    padded = takewhile(lambda line: "\t" in line or not line.strip(), rest)
    start = "\n".join([first, *padded]) if "\t" in first else first
    return any(len(header.parts) > 1 for header in _headers(start, parser))


def delimited_rows(text: str, name: str, parser: RecordParser) -> list[Row]:
    headers = _headers(text[:_CHARACTERS_SEARCHED], parser)
    if not headers:
        first = describe(text.lstrip().partition("\n")[0])
        raise InputError(f"{name} starts with {first}, but needs a header that has {EXPECTED}")
    best = max(headers, key=lambda header: (len(header.parts), -header.line, len(header.cells)))
    # A header of one column does not show the delimiter, and TSV comes with and without quoting.
    ways: list[tuple[_Header, Any]] = [
        (header, csv.QUOTE_MINIMAL)
        for header in headers
        if (header.line, header.cells) == (best.line, best.cells)
    ]
    if best.delimiter == "\t":
        ways.append((best, csv.QUOTE_NONE))
    limit, faults = csv.field_size_limit(len(text) + 1), []
    try:
        for header, quoting in ways:
            try:
                return list(_rows_below(header, quoting, text, name))
            except InputError as fault:
                faults.append(fault)
    finally:
        csv.field_size_limit(limit)
    raise faults[0]


def _headers(text: str, parser: RecordParser) -> list[_Header]:
    found = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for cells in islice(filter(any, reader), _ROWS_SEARCHED):
                if parts := parser.parts_in([plain_name(cell) for cell in cells]):
                    found.append(_Header(delimiter, reader.line_num, cells, parts))
    return found


def _rows_below(header: _Header, quoting: Any, text: str, name: str) -> Iterator[Row]:
    lines = io.StringIO(text)
    *_, header_line = islice(lines, header.line)
    # If the names are padded with spaces, so are the cells. Otherwise a space is the cell's own.
    is_padded = f"{header.delimiter} " in header_line or f" {header.delimiter}" in header_line
    reader = csv.reader(
        lines, delimiter=header.delimiter, quoting=quoting, strict=True, skipinitialspace=is_padded
    )
    names = [plain_name(cell) for cell in header.cells]
    for column in header.parts.values():
        if names.count(column) > 1:
            raise InputError(f'{name}, line {header.line}: "{column}" appears twice')
    unnamed = [index for index, column in enumerate(names) if not column]
    needed = [header.parts[part] for part in ("prompt", "completion") if part in header.parts]
    while True:
        place = f"{name}, line {header.line + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(
                f'{place}: a cell\'s quotes do not match ({error}); within quotes, write " as ""'
            ) from None
        if cells is None:
            return
        # Files that were joined have their header again.
        if not "".join(cells).strip() or _repeats(cells, names):
            continue
        # A first column with no name holds the numbers of the rows.
        stray = [*cells[len(names) :], *(cells[at] for at in unnamed if 0 < at < len(cells))]
        row = dict(zip(names, map(str.strip, cells) if is_padded else cells, strict=False))
        if "".join(stray).strip() or not all(column in row for column in needed):
            raise InputError(
                f"{place}: the row's {len(cells)} cells do not match the header; put a cell that "
                f"holds {describe(header.delimiter)} or a line break in quotes"
            )
        if len(needed) == 2 and not row[needed[0]].strip() and row[needed[1]].strip():
            raise InputError(f'{place}: "{needed[0]}" is empty, but "{needed[1]}" is not')
        yield row, place


def _repeats(cells: list[str], names: list[str]) -> bool:
    pairs = zip(cells, names, strict=False)
    return len(cells) == len(names) > 1 and all(plain_name(cell) == name for cell, name in pairs)


def parquet_rows(raw: bytes, name: str) -> Iterator[Row]:
    # It takes a while to import, and most runs do not need it.
    import pyarrow
    from pyarrow import parquet

    number = 0
    try:
        for batch in parquet.ParquetFile(pyarrow.BufferReader(raw)).iter_batches(1024):
            for row in batch.to_pylist():
                number += 1
                cells = {key: _without_nulls(value) for key, value in row.items()}
                yield cells, f"{name}, row {number}"
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{name} is not a valid Parquet file: {summary(error)}") from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object the keys of all the others in its column, as nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(entry) for key, entry in value.items() if entry is not None}
    return [_without_nulls(entry) for entry in value] if isinstance(value, list) else value
