"""Every block of code in the manual is run, or is a part of a file that is built and tested."""

import builtins
import contextlib
import doctest
import json
import re
import struct
import zlib

import numpy as np
import pytest
import safetensors.numpy
from doc_commands import furnish
from doc_pages import ROOT, assert_prints, blocks, outputs_after
from published_models import GRANITE

import plait.core as mx
from plait.cli import main
from plait.utils import _trees

# An excerpt opens with a comment that names its file. On this page that goes without saying.
IMPLIED_SOURCES = {("docs/reference/cpp.md", "cpp"): "tests/cpp/manual_test.cpp"}
NAMED_SOURCE = re.compile(r"(?:#|//) From (\S+)\n")


def source_of(block):
    named = NAMED_SOURCE.match(block.text)
    return named[1] if named else IMPLIED_SOURCES.get((block.page, block.language))


EXCERPTS = [block for block in blocks() if source_of(block)]
PROGRAMS = [block for block in blocks("python") if block not in EXCERPTS]
DESCRIPTIONS = [block for block in blocks("json") if '"signatures"' in block.text]
RECORDS = [block for block in blocks("json") if '"messages"' in block.text]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(furnish(tmp_path))
    return tmp_path


def test_no_block_is_left_out():
    """test_doc_commands.py does the same for each command of a shell block."""
    tested = {*EXCERPTS, *PROGRAMS, *DESCRIPTIONS, *RECORDS, *blocks("sh"), *blocks("diagram")}
    tested |= {shown for block in [*PROGRAMS, *blocks("sh")] for shown in outputs_after(str(block))}
    assert [str(block) for block in blocks() if block not in tested] == []


@pytest.mark.parametrize("block", EXCERPTS, ids=str)
def test_an_excerpt_is_in_its_file(block):
    """Spacing aside. A line of `...` stands for lines that are left out."""
    rest = " ".join((ROOT / source_of(block)).read_text().split())
    for part in re.split(r"^ *\.\.\.\n", NAMED_SOURCE.sub("", block.text), flags=re.M):
        _, found, rest = rest.partition(" ".join(part.split()))
        assert found, part


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("block", PROGRAMS, ids=str)
def test_a_program_does_what_it_says(block, workspace, run_python, capsys):
    """A page's first program has the imports for the others. In the tutorial, each goes on."""
    if "plait.compat" in block.text:
        run_python(block.text)  # What it does to imports would outlast the test.
        return
    on_page = [other.text for other in PROGRAMS if other.page == block.page]
    before = "".join(re.findall(r"^(?:import|from) .*\n", on_page[0], re.M))
    if block.page == "docs/tutorial.md":
        before = "".join(on_page[: on_page.index(block.text)])
    # One that is meant to fail opens with the error's class and a part of its message.
    outcome = contextlib.nullcontext()
    if failure := re.match(r"# (\w+(?:Error|Warning)): (.*)", block.text):
        error = getattr(mx, failure[1], None) or getattr(builtins, failure[1])
        outcome = pytest.raises(error, match=re.escape(failure[2]))
    with outcome:
        exec(before + block.text, {"__name__": "__main__"})
    assert_prints(str(block), capsys.readouterr().out)


@pytest.mark.parametrize("block", DESCRIPTIONS, ids=str)
def test_the_description_is_that_of_a_product_with_a_constant(block, tmp_path):
    text = block.text.encode()
    text += b" " * (-(32 + len(text)) % 64)
    constants = safetensors.numpy.save({"0": np.float32([2, 3])})
    checked = struct.pack("<Q", len(text)) + text + constants
    header = struct.pack("<8sIIQ", b"\x89PLAITFN", 1, zlib.crc32(checked), 24 + len(checked))
    (tmp_path / "scale.plaitfn").write_bytes(header + checked)
    (product,) = mx.import_function(tmp_path / "scale.plaitfn")(mx.array([5.0, 7.0]))
    assert product.tolist() == [10, 21]


@pytest.mark.parametrize("block", RECORDS, ids=str)
def test_the_records_are_trained_on_with_no_warning(block, workspace, capsys):
    (workspace / "records.jsonl").write_text(block.text)
    flags = "--data records.jsonl --validation-examples 0 --steps 3 --out tuned"
    assert main(["train", "--model", GRANITE, *flags.split()]) == 0
    assert capsys.readouterr().err == ""
    assert json.loads((workspace / "tuned/plait.json").read_text())["steps"] == 3


def test_the_examples_in_docstrings_hold():
    with_examples = [
        path.name for path in ROOT.glob("python/plait/**/*.py") if ">>> " in path.read_text()
    ]
    assert with_examples == ["_trees.py"]
    assert doctest.testmod(_trees).failed == 0
