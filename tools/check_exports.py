"""Checks that the public headers, and nothing else, decide what the shared library exports.

    python tools/check_exports.py [LIBRARY]

Every public header must mark what it declares, and LIBRARY must export only names from them.
NM names the program that lists its symbols.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator

from includes import ROOT

HEADERS = sorted((ROOT / "cpp/include").rglob("*.h"))
PUSH = "#pragma GCC visibility push(default)"
POP = "#pragma GCC visibility pop"
HIDDEN = r'(?:class|struct) \[\[gnu::visibility\("hidden"\)\]\] \w+;'


def without_comments(code: str) -> str:
    return re.sub(r"//.*", "", code)


def header_faults() -> Iterator[str]:
    for header in HEADERS:
        code = without_comments(header.read_text("utf-8"))
        before, _, rest = code.partition(PUSH)
        inside, popped, after = rest.partition(POP)
        is_marked = popped and "#include" not in inside
        if "namespace" in before + after or (rest and not is_marked):
            yield f"{header.relative_to(ROOT)}: put `{PUSH}` after the includes, and `{POP}` last"


def exported_symbols(library: str) -> list[str]:
    scope = "--extern-only" if library.endswith(".dylib") else "--dynamic"
    command = [os.environ.get("NM", "nm"), scope, "--defined-only", "--demangle", library]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [line.split(maxsplit=2)[2] for line in listing.splitlines()]


def symbol_faults(library: str) -> Iterator[str]:
    code = "".join(without_comments(header.read_text("utf-8")) for header in HEADERS)
    public_names = set(re.findall(r"\w+", re.sub(HIDDEN, "", code)))
    symbols = exported_symbols(library)
    if not symbols:
        yield f"{library} exports nothing"
    # Apple silicon compares such types by name, and its compilers hide them.
    if "typeinfo for plait::TraceError" not in symbols and not library.endswith(".dylib"):
        yield f"{library} does not export the type of plait::TraceError"
    for symbol in symbols:
        name = re.match(r"(?:[a-z ]+ for )?plait::([\w:]+)", symbol)
        if not name or not public_names.issuperset(re.findall(r"\w+", name[1])):
            yield f"{library} exports {symbol}, which no public header declares"


if __name__ == "__main__":
    faults = list(header_faults())
    for path in sys.argv[1:]:
        faults += symbol_faults(path)
    sys.exit("\n".join(faults) or None)
