"""Writes small programs from a grammar of ways to hold, read and change Python state.

A program has a few values, each at the end of a chain of holders. Its function reads some and
writes some, and between calls the program changes them from outside.
"""

import random
import textwrap
from typing import NamedTuple

PRELUDE = """
import collections, contextvars, dataclasses, functools, itertools, operator, os, random
import threading, types, weakref
import numpy as np
import plait.core as mx
import plait.nn as nn

class Plain:
    def __init__(self, item): self.item, self.history = item, []
class Slotted:
    __slots__ = ("item",)
    def __init__(self, item): self.item = item
@dataclasses.dataclass
class Record:
    item: object
class Guarded:
    def __init__(self, item): self._item = item
    item = property(lambda self: self._item, lambda self, item: setattr(self, "_item", item))
class Lookup:
    def __init__(self, item): self.table = {"item": item}
    def __getitem__(self, key): return self.table[key]
    def __setitem__(self, key, item): self.table[key] = item
Pair = collections.namedtuple("Pair", "item other")

def given(holder, item):
    holder.item = item
    return holder
def enclosed(item):
    def get(): return item
    def put(new):
        nonlocal item
        item = new
    return get, put
def cached(item):
    return functools.lru_cache(lambda key: item)
def matched(holder):
    match holder:
        case object(item=item): return item
NAME = "item"
GET = operator.attrgetter(NAME)
lookup = getattr
"""

BY_NAME = ("{}.item", "getattr({}, 'item')", "getattr({}, NAME)", "GET({})", "lookup({}, 'item')")
BY_NAME += ("matched({})", "getattr({}, 'it' + NAME[2:], None)")
SETTERS = ("{}.item = {}", "setattr({}, NAME, {})")


class Holder(NamedTuple):
    make: str
    reads: tuple[str, ...]
    writes: tuple[str, ...] = ()


HOLDERS = [
    *(Holder(f"{cls}({{}})", BY_NAME, SETTERS) for cls in ("Slotted", "Record", "Guarded")),
    Holder("Plain({})", (*BY_NAME, "vars({})[NAME]", "{}.__dict__['item']"), SETTERS),
    *(
        Holder(f"given({empty}, {{}})", BY_NAME, SETTERS)
        for empty in (
            *("types.SimpleNamespace()", "threading.local()", "nn.Module()", "lambda: 0"),
            *("types.ModuleType('settings')", "type('Settings', (), dict())"),
        )
    ),
    # What is first read from the class is later set on the instance.
    Holder("given(type('Defaults', (), dict()), staticmethod({}))()", BY_NAME, SETTERS),
    Holder("[0, {}]", ("{}[1]", "{}[-1]", "list(reversed({}))[0]"), ("{}[1] = {}",)),
    Holder("[{}] + [0.5] * 40_000", ("{}[0]",), ("{}[0] = {}",)),
    Holder("collections.deque([{}])", ("{}[0]",), ("{}[0] = {}", "{}.appendleft({})")),
    *(
        Holder(
            f"{cls}(dict(item={{}}))",
            ("{}['item']", "{}.get(NAME)", "next(iter({}.values()))"),
            ("{}['item'] = {}", "{}.update(item={})"),
        )
        for cls in ("dict", "collections.OrderedDict", "collections.ChainMap")
    ),
    Holder("Lookup({})", ("{}['item']",), ("{}['item'] = {}",)),
    Holder("enclosed({})", ("{}[0]()",), ("{}[1]({})",)),
    Holder("contextvars.ContextVar('item', default={})", ("{}.get()",), ("{}.set({})",)),
    Holder("({}, 0)", ("{}[0]",)),
    Holder("Pair({}, 0)", ("{}.item", "{}[0]")),
    Holder("functools.partial(lambda item: item, {})", ("{}()",)),
    Holder("(lambda item={}: item)", ("{}()",)),
    Holder("dict(item={}).get", ("{}('item')",)),
    Holder("types.MappingProxyType(dict(item={}))", ("{}['item']",)),
    Holder("cached({})", ("{}(0)",)),
    Holder("itertools.repeat({})", ("next({})",)),
]


class Leaf(NamedTuple):
    make: str  # From a number.
    read: str
    changes: tuple[str, ...] = ()  # In place, given the leaf and a number.
    advanced: str = ""  # What the function may replace it by.


LEAVES = [
    Leaf("{}", "{}", advanced="{} + 1"),
    Leaf("{}.5", "{}", advanced="{} + 1"),
    Leaf("'n' * {}", "len({})"),
    *[Leaf("mx.full(2, {}.0)", "{}", ("{}[0] = {}", "{}.__iadd__({})"), "{} + x")] * 3,
    Leaf("np.full(3, {})", "float({}.sum())", ("{}[0] = {}",)),
    Leaf("np.full(300_000, {})", "int({}[-1])", ("{}[-1] = {}",)),
    Leaf("bytearray([{}])", "{}[0]", ("{}[0] = {}",)),
    Leaf("set(range({}))", "len({})", ("{}.add(-{})",)),
    Leaf("list(range({}))", "sum({})", ("{}.append({})",)),
    Leaf("(lambda: {})", "{}()"),
    Leaf("itertools.count({})", "next({})"),
    Leaf("random.Random({})", "{}.randint(0, 99)"),
    Leaf("np.random.default_rng({})", "int({}.integers(99))"),
]
OUTSIDE = ["random.randint(0, 99)", "int(np.random.randint(99))", "len(os.getenv('STATE', ''))"]


class Value:
    """A leaf in a chain of holders, which starts at a variable."""

    def __init__(self, rng, name):
        self.rng, self.name, self.leaf = rng, name, rng.choice(LEAVES)
        self.holders = rng.choices(HOLDERS, k=rng.randint(0, 3))

    def make(self, depth=0):
        source = self.leaf.make.format(self.rng.randint(1, 9))
        for holder in reversed(self.holders[depth:]):
            source = holder.make.format(source)
        return source

    def reach(self, depth=None):
        source = self.name
        for holder in self.holders[:depth]:
            source = self.rng.choice(holder.reads).format(source)
        return source

    def read(self):
        return self.leaf.read.format(self.reach())

    def assign(self, depth, source):
        if depth == 0:
            return f"{self.name} = {source}"
        writes = self.holders[depth - 1].writes
        return self.rng.choice(writes).format(self.reach(depth - 1), source) if writes else "pass"

    def change(self, *, is_inside):
        """A statement that changes the leaf, or replaces it or one of its holders."""
        way = self.rng.random()
        if way < 0.4 and self.leaf.changes:
            return self.rng.choice(self.leaf.changes).format(self.reach(), self.rng.randint(1, 9))
        if way < 0.8 and is_inside and self.leaf.advanced:
            return self.assign(len(self.holders), self.leaf.advanced.format(self.reach()))
        depth = self.rng.choice([len(self.holders), self.rng.randint(0, len(self.holders))])
        return self.assign(depth, self.make(depth))


def program(seed):
    """The source of `main(transform)`, which gives all that it saw."""
    rng = random.Random(seed)
    values = [Value(rng, f"value{number}") for number in range(rng.randint(1, 3))]
    arguments = [value.name for value in values if rng.random() < 0.25]
    others = [value.name for value in values if value.name not in arguments]
    is_global = rng.random() < 0.5
    declare = f"{'global' if is_global else 'nonlocal'} {', '.join(others)}" if others else "pass"
    parameters = ", ".join(["x", *arguments])

    body = [f"x = x * 2 + {value.read()}" for value in values]
    body += [value.change(is_inside=True) for value in values if rng.random() < 0.35]
    body += [f"x = x + {rng.choice(OUTSIDE)}"] * (rng.random() < 0.1)
    rng.shuffle(body)
    wrapper = rng.choice(
        ["step", "lambda *a: step(*a)", "functools.partial(step)", "transform(step)"]
    )

    lines = [declare if is_global else "pass", "random.seed(0)", "np.random.seed(0)", "seen = []"]
    lines += ["os.environ['STATE'] = ''"]
    lines += [f"{value.name} = {value.make()}" for value in values]
    lines += [f"def step({parameters}):", *(f"    {line}" for line in (declare, *body, "return x"))]
    lines += [f"function = transform({wrapper})"]
    for call in range(rng.randint(4, 7)):
        lines += [f"x = mx.array([1.0, {call}])", f"seen.append(function({parameters}).tolist())"]
        lines += [value.change(is_inside=False) for value in values if rng.random() < 0.3]
        lines += [f"os.environ['STATE'] = 'n' * {call}"] * (rng.random() < 0.2)
    lines += [f"seen.append(mx.array({value.read()}).tolist())" for value in values]
    lines += ["del os.environ['STATE']", "return seen, function"]
    return "def main(transform):\n" + textwrap.indent("\n".join(lines), "    ")
