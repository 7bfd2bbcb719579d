"""Lists the places in objects: all of a container's, and those attributes that some code names."""

import functools
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import plait.core as mx
from plait._capture import kinds
from plait._capture.origin import HEAP_TYPE, Origin, origin_of_bases, origin_of_class
from plait._capture.places import ABSENT, FUNCTION, INPUTS, NONE, OUTPUTS, Place, Role, path_of
from plait.core import _Access as Access
from plait.core import _Check as Check

# Checking more than this would cost each call about as much as a small plan takes to run.
MAX_ITEMS = 1 << 15
MAX_BYTES = 1 << 20
ADVICE = "Use it outside the function, and pass any result in as an array."

_NATIVE_METHOD = type(vars(mx.array)["sum"])
_METHODS = {types.FunctionType, property, staticmethod, _NATIVE_METHOD}


class NameSet:
    """A set of names that grows as code runs, with callbacks that wait for a name to be added."""

    def __init__(self) -> None:
        self.names: set[Any] = set()
        self.has_all = False
        self.waiting: dict[Hashable, list[Callable[[], object]]] = {}

    def once_named(self, name: Hashable, work: Callable[..., object], *arguments: object) -> None:
        """Does the work now, or as soon as the name is added."""
        if self.has_all or name in self.names:
            work(*arguments)
        else:
            self.waiting.setdefault(name, []).append(functools.partial(work, *arguments))

    def add(self, names: Iterable[Hashable]) -> None:
        """Adds names, and does the work that waited for them."""
        for name in names:
            self.names.add(name)
            for work in self.waiting.pop(name, ()):
                work()

    def add_all(self) -> None:
        """From now on, every name counts as added."""
        self.has_all = True
        self.add(list(self.waiting))


class Walk:
    """Lists the places that can be reached from some roots.

    It calls `add_array(array, place, path)` for each array, and `refuse(reason)` for each object
    that cannot be guarded.
    """

    def __init__(
        self, add_array: Callable[[mx.array, int, str], None], refuse: Callable[[str], None]
    ) -> None:
        self.places: list[Place] = []
        self.values: list[Any] = []
        #: The position of each array's place among the inputs of the plan.
        self.inputs: dict[int, int] = {}
        #: The `id` of each attribute that cannot be guarded, in an object that may be copied whole.
        self.skipped: set[int] = set()
        self.refuse = refuse
        self._context = ""  # For messages: the code whose names are being followed.
        self._add_array = add_array
        # The user's objects are matched only against names in the user's code, so a library's own
        # `self.step` does not guard a user's.
        self._user_attributes, self._attributes = NameSet(), NameSet()
        self._explicit_attributes = NameSet()  # Named by the user's code, reflection aside.
        self._copying = NameSet()  # Has every name once a transform has copied a module.
        #: The contents of each container before code ran that only appends to it.
        self._logs: dict[int, tuple[list[Any], list[Any]]] = {}
        self._visited = 0
        self._item_count = 0
        self._first_places: dict[int, int] = {}
        self._instantiated: set[type] = set()
        self._classes: list[tuple[int, dict[str, object], NameSet]] = []

    def place_of(self, value: object) -> int:
        """The first place that holds this very object, if it is mutable and was found."""
        return self._first_places.get(id(value), NONE)

    def _add(
        self, owner: int, access: Access, key: object, value: object, role: Role, name: str = ""
    ) -> int:
        index = len(self.places)
        root = index if owner == NONE else self.places[owner].root
        self.places.append(Place(owner, access, key, role, root, name))
        self.values.append(value)
        return index

    def _read(self, owner: int, access: Access, key: object, role: Role, name: str = "") -> int:
        value = mx._read_place(self.values[owner], access, key)
        return self._add(owner, access, key, value, role, name)

    def _add_fixed(self, value: object, name: str) -> None:
        if type(value) not in kinds.PRIMITIVES and self.place_of(value) == NONE:
            self._add(NONE, Access.FIXED, value, value, Role.HELD, name)

    def _visit_new_places(self) -> None:
        while self._visited < len(self.places):
            self._visited += 1
            place, value = self.places[self._visited - 1], self.values[self._visited - 1]
            place.cls = type(value)
            if value is ABSENT:
                place.check = Check.ABSENT
            elif place.cls in kinds.PRIMITIVES:
                place.expected = value
            elif place.check != Check.IDENTITY:
                self._visit(self._visited - 1, place, value)

    def _visit(self, index: int, place: Place, value: Any) -> None:
        if kinds.is_plait_code(value):
            place.check, place.expected = Check.IDENTITY, value
            return
        info = kinds.type_info(value)
        if place.cls not in self._instantiated and place.cls.__flags__ & HEAP_TYPE:
            self._instantiated.add(place.cls)
            self._add_fixed(place.cls, place.cls.__name__)
        if problem := self._problem_with(value, place.role):
            place.check = Check.TYPE
            path = path_of(self.places, index)
            return self.refuse(f"it can reach {path}, {problem}{self._context}. {ADVICE}")
        if info.check == Check.TYPE or kinds.is_free_function(value):
            place.expected = value
            return
        place.check = info.check
        if place.check in (Check.VALUE, Check.IDENTITY):
            place.expected = value
        elif place.check == Check.FUNCTION:
            place.expected = (value.__code__, value.__globals__)
        if info.has_dict or place.check not in (Check.VALUE, Check.TUPLE):
            first = self._first_places.setdefault(id(value), index)
            if first != index:
                return self._add_alias(index, first)
        role = Role.STATE if info.origin == Origin.PLAIT else place.role
        if place.check == Check.ARRAY:
            place.expected = (mx._describe(value), value.dtype)
            place.keeps_last_fit = role == Role.BARE
            self.inputs[index] = len(self.inputs)
            self._add_array(value, index, path_of(self.places, index))
        elif place.check == Check.CONTENT:
            place.expected = (kinds.content_of, kinds.content_of(value))
        elif place.check in (Check.TUPLE, Check.CONTAINER):
            self._open_container(index, value, role)
        elif place.check == Check.CLASS:
            self._open_class(index, value)
        role = Role.STATE if role <= Role.STATE else Role.HELD
        name_set = self._names_for(info.origin)
        for link in info.links:
            self._add_link(index, link, place.role if link in ("function", "__func__") else role)
        for slot in info.slots:
            if info.is_record:
                self._add_link(index, slot, role, is_writable=True)
            else:
                name_set.once_named(slot, self._add_link, index, slot, role, True)
        if info.has_dict:
            self._open_members(index, role, name_set, is_whole=info.is_record)

    def _names_for(self, origin: Origin) -> NameSet:
        return self._user_attributes if origin == Origin.USER else self._attributes

    def _problem_with(self, value: Any, role: Role) -> str:
        """Why the value cannot be guarded, if it cannot."""
        check = kinds.type_info(value).check
        if check in (Check.FUNCTION, Check.CLASS) or kinds.is_free_function(value):
            return (
                "whose result may change from call to call" if kinds.is_opaque_code(value) else ""
            )
        if check == Check.TYPE and not kinds.is_stream(value):
            return f"{mx._describe(value)}, whose changes cannot be seen"
        if check == Check.CONTENT:
            view = kinds.view_of(value)
            if view is None or (view.nbytes > MAX_BYTES and role != Role.GIVEN):
                return "which cannot be compared cheaply on each call"
        if check in (Check.TUPLE, Check.CONTAINER) and role >= Role.HELD:
            is_new = self.place_of(value) == NONE
            if is_new and self._item_count + len(value) > MAX_ITEMS:
                return "which is part of too much data to check on each call"
        return ""

    def _add_alias(self, index: int, first: int) -> None:
        place, original = self.places[index], self.places[first]
        place.check, place.first_item = Check.ALIAS, first
        original.keeps_last_fit &= place.role == Role.BARE
        # Listed state is better known by the name of its variable.
        if original.root in (INPUTS, OUTPUTS) and place.root not in (INPUTS, OUTPUTS):
            original.name, original.root = path_of(self.places, index), place.root

    def _open_container(self, index: int, container: Any, role: Role) -> None:
        keys, items = self._logs.get(id(container)) or mx._read_items(container)
        self.places[index].first_item, self.places[index].item_count = len(self.places), len(items)
        self._item_count += len(items) if role >= Role.HELD else 0
        for key, item in zip(keys, items, strict=True):
            self._add(index, Access.ITEM, key, item, role)
        for key in keys:
            self._add_fixed(key, "a key")

    def _add_link(
        self, owner: int, link: kinds.Link, role: Role, is_writable: bool = False
    ) -> None:
        access = Access.ATTRIBUTE if isinstance(link, str) else Access.CALL
        index = self._read(
            owner, access, link, role, "self" if (owner, link) == (FUNCTION, "__self__") else ""
        )
        self.places[index].is_writable = is_writable
        self.places[owner].links += (index,)

    def _open_members(self, index: int, role: Role, name_set: NameSet, *, is_whole: bool) -> None:
        place, entries = self.places[index], dict(kinds.members_of(self.values[index]))
        members = place.members = dict.fromkeys(entries, NONE)
        place.names = name_set.names
        is_module = issubclass(place.cls, types.ModuleType)
        module_name = str(entries.get("__name__")) if is_module else ""
        is_module_of_ops = module_name == "numpy" or module_name.partition(".")[0] == "plait"

        def add(name: str) -> None:
            if members[name] == NONE:
                members[name] = self._read(index, Access.MEMBER, name, role)

        def add_all_that_can_be() -> None:
            """Adds every attribute, but skips opaque ones, such as a data loader for other code."""
            place.names = None
            for name, value in entries.items():
                if self._problem_with(value, role):
                    self.skipped.add(id(value))
                else:
                    add(name)

        if is_whole:
            add_all_that_can_be()
        elif issubclass(place.cls, dict):
            self._copying.once_named(None, add_all_that_can_be)
        for name, value in entries.items():
            # `getattr(mx, op)` is taken to mean an op, and not `mx.load` or `mx.__spec__`.
            must_be_explicit = is_module_of_ops and (
                name.startswith("_")
                or isinstance(value, types.ModuleType)
                or self._problem_with(value, role)
            )
            must_be_explicit = must_be_explicit or (is_module and name.startswith("__"))
            (self._explicit_attributes if must_be_explicit else name_set).once_named(
                name, add, name
            )

    def _open_class(self, index: int, cls: Any) -> None:
        place, origin = self.places[index], origin_of_class(cls)
        if origin not in (Origin.USER, Origin.PLAIT) or not cls.__flags__ & HEAP_TYPE:
            place.check, place.expected = Check.IDENTITY, cls
            return
        entries = dict(vars(cls))
        name_set = self._names_for(origin_of_bases(cls.__mro__[:-1]))
        place.expected = cls.__mro__
        self._classes.append((index, entries, name_set))
        for base in cls.__mro__[1:-1]:
            self._add_fixed(base, base.__name__)
        for name, member in entries.items():
            if type(member) is _NATIVE_METHOD or kinds.is_plait_code(member):
                continue  # `_outline` guards it, and it refers to no state.
            arguments = (index, Access.CLASS_MEMBER, name, Role.HELD, f"{cls.__name__}.{name}")
            if not name.startswith("__") or not name.endswith("__"):
                is_code = callable(member) or hasattr(type(member), "__get__")
                (self._attributes if is_code else name_set).once_named(name, self._read, *arguments)
            elif callable(member) or type(member) is classmethod:
                self._read(*arguments)
            else:
                self._explicit_attributes.once_named(name, self._read, *arguments)

    def _settle_names(self) -> None:
        """Completes the guards that depend on all the names of the code that ran."""
        for index, entries, name_set in self._classes:
            place = self.places[index]
            for name in sorted(vars(self.values[index]).keys() - entries.keys()):
                new = self._add(index, Access.CLASS_MEMBER, name, ABSENT, Role.HELD)
                self.places[new].check = Check.ABSENT
            names = None if name_set.has_all else name_set.names
            outline = functools.partial(_outline_of_class, names)
            place.expected = (outline, (place.expected, _outline(names, entries)))
        for name_set in (
            self._user_attributes,
            self._attributes,
            self._explicit_attributes,
            self._copying,
        ):
            for place in self.places if name_set.has_all else ():
                place.names = None if place.names is name_set.names else place.names
            name_set.waiting.clear()


def _outline(names: set[str] | None, entries: Any) -> list[tuple[str, object]]:
    """What a class's guard compares: its methods, and the names of other members in use."""
    return [
        (name, member if type(member) in _METHODS else None)
        for name, member in entries.items()
        if type(member) in _METHODS
        or callable(member)
        or (not name.endswith("__") and (names is None or name in names))
    ]


def _outline_of_class(names: set[str] | None, cls: type) -> object:
    hasattr(cls, "__init__")  # A lookup gives the class a version, by which the guard is quick.
    return cls.__mro__, _outline(names, vars(cls))
