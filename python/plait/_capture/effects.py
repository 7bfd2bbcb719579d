"""Records what a function returned and wrote, as the steps of python/src/capture/effects.h."""

import collections
import copy
import functools
import types
from collections.abc import Callable
from typing import Any

import plait.core as mx
from plait._capture import kinds
from plait._capture.changes import changes_in, first_rewritten, has_keys, items_of
from plait._capture.places import ABSENT, NONE, original_of, path_of, step_to
from plait._capture.search import Search
from plait.core import _Access as Access
from plait.core import _Action as Action
from plait.core import _Check as Check

# The native classes whose instances can be made empty, and then filled.
_FILLABLE = {
    *(object, list, dict, set, types.SimpleNamespace),
    *(collections.OrderedDict, collections.defaultdict, collections.deque),
}


class Effects:
    """The steps that rebuild a call's result and repeat its writes.

    A step's operands are indices, which number the search's places first and then the steps.

    In the methods, `old` is the place that held what a value replaces, if any. `path` says where a
    value is in the state, and is empty for a value in the result.
    """

    def __init__(self, search: Search, assigned: list[int], result: object) -> None:
        self.steps: list[tuple[Action, object, tuple[int, ...]]] = []
        self.outputs: list[mx.array] = []
        #: For each output, the input of the same type that it replaces.
        self.previous: list[int | None] = []
        #: The path, the old value and the new one of each leaf that was written.
        self.writes: list[tuple[str, object, object]] = []
        #: Whether every write replaces an array by one of the same type, so that a late failure can
        #: undo them.
        self.is_reversible = True
        self.why_not_repeatable: str | None = None
        self._search, self._places, self._values = search, search.places, search.values
        self._made: dict[int, tuple[int, int]] = {}
        for place in assigned:
            self._add_output(self._values[place], place, path_of(self._places, place))
            self._add(Action.ASSIGN, None, place)
        self._record_changes()
        self.result = self._make(result, NONE, "")
        # An array that the function replaces is state, so an older value must never be substituted
        # for it.
        written = {id(old) for _, old, _ in self.writes}
        for place in search.inputs:
            self._places[place].keeps_last_fit &= id(self._values[place]) not in written

    def _record_changes(self) -> None:
        for change in changes_in(self._places, self._values):
            owner, path = self._values[change.owner], change.path(self._places)
            if change.access is None:
                self._fill(change.owner, owner, change.owner, path)
            elif not change.is_writable:
                self.why_not_repeatable = f"{path} changed while it ran"
                if any(map(mx._is_traced, kinds.arrays_in(change.value))):
                    self._search.refuse(f"it leaves a traced array in {path}. Make it beforehand.")
            elif change.value is not ABSENT:
                made = self._make(change.value, change.place, path)
                self._add(Action.WRITE, (change.access, change.key), change.owner, made)
            else:
                self.is_reversible = False
                self._add(Action.WRITE, (change.access, change.key), change.owner)
        if rewritten := first_rewritten(self._places, self._values, Check.CONTENT, Check.CLASS):
            self.why_not_repeatable = f"it writes into {rewritten}, which is no Plait array"

    def _add(self, action: Action, argument: object, *operands: int) -> int:
        self.steps.append((action, argument, operands))
        return len(self._places) + len(self.steps) - 1

    def _add_output(self, array: mx.array, old: int, path: str) -> None:
        position = self._search.inputs.get(old)
        replaces = position is not None and self._places[old].expected[0] == mx._describe(array)
        self.outputs.append(array)
        self.previous.append(position if replaces else None)
        self._note_write(array, old, path, is_reversible=replaces)

    def _note_write(self, value: object, old: int, path: str, *, is_reversible: bool) -> None:
        if path:
            self.is_reversible &= is_reversible
            self.writes.append((path, ABSENT if old == NONE else self._values[old], value))

    def _make(self, value: Any, old: int, path: str) -> int:
        """Adds the steps that give the value. What is shared in the trace is shared again."""
        old = old if old == NONE else original_of(self._places, old)
        found = self._search.place_of(value)
        if (known := self._made.get(id(value), (found, found)))[0] != NONE:
            if known[1] != old:
                self._note_write(value, old, path, is_reversible=False)
            return known[0]
        info, cls = kinds.type_info(value), type(value)
        base = None if id(value) in self._search.skipped else kinds.native_base(cls)
        if info.check == Check.ARRAY:
            self._add_output(value, old, path)
            made = self._add(Action.OUTPUT, None)
        elif base is tuple or base is frozenset:
            maker = cls if cls is base else functools.partial(base.__new__, cls)
            made = self._add(Action.CALL, maker, *self._make_items(value, old, path))
        elif base in _FILLABLE and info.check in (Check.CONTAINER, Check.OBJECT):
            made = self._add(Action.CALL, _blank_maker(value))
        else:
            return self._make_leaf(value, old, path)
        self._made[id(value)] = (made, old)
        if info.check == Check.CONTAINER and base is not frozenset:
            self._fill(made, value, old, path)
        self._set_attributes(made, value, old, path)
        return made

    def _make_leaf(self, value: Any, old: int, path: str) -> int:
        if old == NONE or not mx._same_value(self._values[old], value):
            self._note_write(value, old, path, is_reversible=False)
        check = kinds.type_info(value).check
        if check == Check.CONTENT and id(value) not in self._search.skipped:
            return self._add(Action.CALL, functools.partial(copy.deepcopy, copy.deepcopy(value)))
        if check == Check.FUNCTION and not value.__closure__:
            is_constant = not list(kinds.arrays_in([value.__defaults__, value.__kwdefaults__]))
        else:
            is_constant = check in (Check.VALUE, Check.IDENTITY, Check.CLASS)
        if not (is_constant or kinds.is_free_function(value)):
            verb = f"stores in {path}" if path else "returns"
            self._search.refuse(f"it {verb} {mx._describe(value)} that a plan cannot make again.")
        return self._add(Action.CONSTANT, value)

    def _make_items(self, container: Any, old: int, path: str) -> list[int]:
        keys, items = mx._read_items(container)
        had_items = old != NONE and self._places[old].check in (Check.TUPLE, Check.CONTAINER)
        if path and not (had_items and has_keys(self._places, old, keys)):
            self.is_reversible = False
        olds = {self._places[at].key: at for at in items_of(self._places, old)} if had_items else {}
        cls = type(container)
        return [
            self._make(item, olds.get(key, NONE), path and path + step_to(cls, Access.ITEM, key))
            for key, item in zip(keys, items, strict=True)
        ]

    def _fill(self, target: int, container: Any, old: int, path: str) -> None:
        keys = mx._read_items(container)[0]
        for key in keys:
            if kinds.type_info(key).check in (Check.OBJECT, Check.FUNCTION, Check.ARRAY):
                self.why_not_repeatable = f"it makes a dict whose key is {mx._describe(key)}"
        self._add(Action.FILL, keys, target, *self._make_items(container, old, path))

    def _set_attributes(self, target: int, value: Any, old: int, path: str) -> None:
        info, olds = kinds.type_info(value), {}
        if old != NONE:
            olds = {self._places[at].key: at for at in self._places[old].links}
            olds |= self._places[old].members or {}
        slots = [*info.slots, *(name for name in info.links if name == "default_factory")]
        members = kinds.members_of(value) if info.has_dict else {}
        for name in (*slots, *members):
            access = Access.ATTRIBUTE if name in slots else Access.MEMBER
            if (member := mx._read_place(value, access, name)) is not ABSENT:
                made = self._make(member, olds.get(name, NONE), path and f"{path}.{name}")
                self._add(Action.WRITE, (access, name), target, made)


def _blank_maker(container: Any) -> Callable[[], object]:
    """A function that makes an empty object of the same class, running none of its code."""
    cls: Any = type(container)
    if isinstance(container, collections.deque):
        return functools.partial(cls, (), container.maxlen)
    return cls if cls in _FILLABLE else functools.partial(kinds.native_base(cls).__new__, cls)
