"""The names that a piece of code uses.

Any name in the code may be used in any way, unless its instructions show otherwise. So code from a
release of Python that this file does not know is guarded more than it need be, and never less.
"""

import dis
import functools
import re
import sys
from dataclasses import dataclass, field
from types import CodeType

NEWEST_KNOWN_PYTHON = (3, 15)

# Each instruction is spelt as a letter, so that a regular expression can find runs of them.
_LETTERS = {
    opname: letter
    for letter, opnames in {
        "g": "LOAD_GLOBAL LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS",
        "v": "LOAD_DEREF LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF",
        "a": "LOAD_ATTR LOAD_METHOD LOAD_SUPER_ATTR",
        "G": "STORE_GLOBAL DELETE_GLOBAL",
        "V": "STORE_DEREF DELETE_DEREF",
        "A": "STORE_ATTR DELETE_ATTR",
        "i": "IMPORT_NAME",
        "f": "IMPORT_FROM",
        "l": "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW",
        "k": "LOAD_CONST LOAD_SMALL_INT",
        "+": "INPLACE_ADD",
        "c": "CALL CALL_FUNCTION",
        "m": "MATCH_CLASS",
        "s": "BINARY_SUBSCR",
        "": "EXTENDED_ARG NOP PRECALL PUSH_NULL",
    }.items()
    for opname in opnames.split()
}
_LOGGING_METHODS = {"append", "extend", "add"}
_REFLECTION = {"__dict__", "__getattribute__", "__getstate__", "__reduce__"}


@dataclass
class Names:
    """The names that one code object uses. A nested function has its own `Names`.

    A variable here is a global or a closed-over name, never a local.
    """

    globals: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    #: The variables that the code uses in any other way than `name += 1` or `name.append(x)`.
    read: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    #: Each global with the attributes that follow it, as in `a.b.c`. Those attributes are not
    #: repeated in `attributes`.
    chains: set[tuple[str, ...]] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    #: Each `first.second` in the code. `escaping` has the names whose values are used in any other
    #: way than in front of such a dot.
    pairs: set[tuple[str, str]] = field(default_factory=set)
    escaping: set[str] = field(default_factory=set)
    #: Whether it may use attributes that it does not name.
    is_reflective: bool = False


def is_known_python() -> bool:
    """Whether capture has been tested on this release."""
    return sys.version_info[:2] <= NEWEST_KNOWN_PYTHON


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """The names that `code` uses. The result is cached, and must not be changed."""
    if not is_known_python():
        every = {*code.co_names, *code.co_freevars}
        may_import = any("IMPORT" in one.opname for one in dis.get_instructions(code))
        imports = set(code.co_names if may_import else ())
        return Names(every, every, every, every, set(), every, imports, set(), every, True)

    instructions = [one for one in dis.get_instructions(code) if _letter_of(one)]
    text = "".join(map(_letter_of, instructions))
    operands = [one.argval for one in instructions]

    def starts(pattern: str) -> list[int]:
        return [match.start() for match in re.finditer(f"(?={pattern})", text)]

    literals = set()
    for match in re.finditer(r"g[gvl](?:a|[gvlk]s)*(k)(k|[gvl]a*)?c", text):
        start, name, count = match.start(), operands[match.start(1)], operands[match.end() - 1]
        if operands[start] in ("getattr", "hasattr") and count == (3 if match[2] else 2):
            literals.add(str(name))  # `getattr(x, "name")` is no more than `x.name`.
            text = f"{text[:start]}.{text[start + 1 :]}"

    def named(pattern: str) -> set[str]:
        return {operands[at] for at in starts(pattern)}

    counters = {
        at for at in starts(r"[gv]k\+[GV]") if operands[at : at + 2] == [operands[at + 3], 1]
    }
    counters |= {at + 3 for at in counters}
    counters |= {at for at in starts("[gv]a") if operands[at + 1] in _LOGGING_METHODS}
    chains = [range(*match.span()) for match in re.finditer("ga+", text)]
    chained = {at for chain in chains for at in chain}
    # A format string can read attributes too, as in "{0.name}".
    templates = [
        operands[at - 1] if text[at - 1] == "k" and not instructions[at].is_jump_target else "{."
        for at in starts("a")
        if operands[at] in ("format", "format_map")
    ]
    return Names(
        globals=named("[gG]"),
        variables=named("[gvGV]"),
        read={operands[at] for at in starts("[gvGV]") if at not in counters},
        attributes={operands[at] for at in starts("[aAf]") if at not in chained} | literals,
        chains={tuple(operands[at] for at in chain) for chain in chains},
        stored=named("[GVA]"),
        imports=named("i"),
        pairs={(operands[at], operands[at + 1]) for at in starts("[gva][aA]")},
        escaping=named("[gva](?![aA])|f") | literals,
        is_reflective="m" in text
        or not _REFLECTION.isdisjoint(code.co_names)
        or any(re.search(r"\{[^}:]*\.", str(template)) for template in templates),
    )


def _letter_of(instruction: dis.Instruction) -> str:
    if instruction.opname == "BINARY_OP":
        return {"+=": "+", "[]": "s"}.get(instruction.argrepr, ".")
    if instruction.opname in ("BUILD_LIST", "BUILD_MAP") and instruction.arg == 0:
        return "k"
    return _LETTERS.get(instruction.opname, ".")
