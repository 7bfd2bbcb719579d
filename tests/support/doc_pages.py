"""The hand-written pages of the manual, and the blocks of code in them."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile, takewhile
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    if path.parent.name != "api" or path.name == "README.md"
)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8"))


def blocks(language=None, page=None):
    """Those in one language or on one page, or all. An indented block has the language ""."""
    return [
        Block(name, token.map[0] + 1, token.info.strip(), token.content)
        for name in PAGES
        for token in tokens_of(name)
        if token.type in ("fence", "code_block")
        if language in (None, token.info.strip()) and page in (None, name)
    ]


def outputs_after(place):
    """The `text` blocks between the code at that place and the next code show what it prints."""
    page = place.rpartition(":")[0]
    following = dropwhile(lambda block: str(block) != place, blocks(page=page))
    return list(takewhile(lambda block: block.language == "text", list(following)[1:]))


def without_numbers(text):
    """Numbers depend on the machine, and the tests use short runs of a tiny model."""
    return re.sub(r"[ \t]+", " ", re.sub(r"\d[\d,.:]*([ \t]+\d[\d,.:]*)*", "N", text))


def assert_prints(place, printed):
    """Each line that the page shows is printed. `...` stands for anything."""
    printed = [line.strip() for line in without_numbers(printed).splitlines()]
    for block in outputs_after(place):
        for line in block.text.splitlines():
            pattern = ".*".join(
                re.escape(without_numbers(part)) for part in line.strip().split("...")
            )
            assert not pattern or any(re.fullmatch(pattern, one) for one in printed), (
                line,
                printed,
            )
