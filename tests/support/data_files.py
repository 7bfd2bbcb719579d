"""Writes data files, and shows what is read and learned from them."""

import json
from itertools import compress, groupby

from plait.lm.data.formats import RecordParser
from plait.lm.data.reading import read_records
from plait.lm.data.records import DataWarnings


def write(folder, content, name="data.jsonl"):
    """`content` is text, bytes, or a list of rows."""
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(folder, content, name="data.jsonl", columns=None):
    return read_records([write(folder, content, name)], RecordParser(columns, DataWarnings()))


def learned_text(example, tokenizer):
    return tokenizer.decode(list(compress(example.tokens[1:], example.learned[1:])))


def marked(example, tokenizer):
    """The example's text, with the learned parts «like this»."""
    runs = groupby(zip(example.tokens, example.learned, strict=True), lambda pair: pair[1])
    parts = ((tokenizer.decode([token for token, _ in run]), flag) for flag, run in runs)
    return "".join(f"«{text}»" if flag else text for text, flag in parts)
