"""What the manual names exists: files, make targets and variables. `make docs` checks its links."""

import re
from functools import cache

import pytest
from doc_pages import PAGES, ROOT, blocks, outputs_after, tokens_of

FOLDERS = {path.name for path in ROOT.glob("*") if path.is_dir() and path.name[0] != "."}
FOLDERS = FOLDERS - {"build", "dist", "plait-runs"} | {".ci"}
SOURCE_SUFFIXES = (".cmake", ".cpp", ".h", ".md", ".metal", ".py", ".sh")


@cache
def tree():
    """Every file and folder, but for those that are built."""
    paths = [path for path in ROOT.glob("*") if path.is_file() or path.name in FOLDERS]
    paths += [path for name in FOLDERS for path in (ROOT / name).rglob("*")]
    return [path.relative_to(ROOT) for path in paths if "__pycache__" not in path.parts]


def inline_tokens(page):
    return [child for token in tokens_of(page) for child in token.children or ()]


def code_spans(page):
    return [token.content for token in inline_tokens(page) if token.type == "code_inline"]


@pytest.mark.parametrize("page", PAGES)
def test_named_paths_exist(page):
    """A path may leave out the folders that it starts with, as in `core/regions.h`."""
    folders = {path.name for path in tree() if (ROOT / path).is_dir()}
    words = (word for span in code_spans(page) for word in span.split())
    named = [
        word
        for word in words
        if re.fullmatch(r"[\w.*/-]+", word) and word != "plait.core.metal"
        if word.endswith(SOURCE_SUFFIXES) or ("/" in word and word.partition("/")[0] in folders)
    ]
    assert [name for name in named if not any(path.match(name) for path in tree())] == []


@pytest.mark.parametrize("page", PAGES)
def test_named_make_targets_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    named = re.findall(r"^make ([a-z][\w-]*)", "\n".join(code_spans(page)), re.M)
    assert set(named) - set(targets) == set()


def test_named_variables_are_read_by_something():
    readers = [ROOT / path for path in tree() if path.suffix not in (".md", ".png", ".so")]
    code = b"".join(path.read_bytes() for path in readers if path.is_file())
    text = "".join((ROOT / page).read_text("utf-8") for page in PAGES)
    assert {name for name in re.findall(r"PLAIT_\w+", text) if name.encode() not in code} == set()


@pytest.mark.parametrize("page", PAGES)
def test_the_rows_of_a_table_are_as_wide_as_its_head(page):
    """Markdown would quietly drop a cell, or show one under the wrong heading."""
    lines = (ROOT / page).read_text("utf-8").splitlines()
    for first, end in (token.map for token in tokens_of(page) if token.type == "table_open"):
        widths = {line: len(re.split(r"(?<!\\)\|", line)) for line in lines[first:end]}
        assert [line for line in widths if widths[line] != widths[lines[first]]] == []


def test_the_readme_lists_every_page():
    linked = {token.attrs.get("href") for token in inline_tokens("README.md")}
    assert set(PAGES) - linked == {"README.md"}


@pytest.mark.parametrize("page", [page for page in PAGES if "/guides/" in page])
def test_a_guide_starts_with_code_and_what_it_prints(page):
    assert outputs_after(str(blocks(page=page)[0]))
