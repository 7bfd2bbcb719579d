"""Finds all that a function can reach, from the names in each piece of code just before it runs.

Code that never runs reads nothing, so only the variables of code that does are followed.
"""

import collections
import importlib.util
import logging
import sys
import types
from collections.abc import Callable
from typing import Any

import plait.core as mx
from plait._capture import kinds
from plait._capture.bytecode import Names, names_in
from plait._capture.origin import Origin, origin_of
from plait._capture.places import ARGUMENTS, FUNCTION, KEYWORDS, NONE, Place, Role, path_of
from plait._capture.walk import ADVICE, NameSet, Walk
from plait._transforms.branches import with_items
from plait._transforms.wrapping import name_of, parameters_of
from plait.core import _Access as Access
from plait.core import _Check as Check

Scope = dict[str, Any]

# Attributes through which code can reach state without naming it.
_INTROSPECTION = {"__globals__", "__subclasses__", "cell_contents", "f_globals", "f_locals"}


class Search(Walk):
    """A `Walk` that follows the variables of each piece of code that runs.

    A variable is identified by the `id` of its function's globals and by its name.
    """

    def __init__(
        self,
        roots: list[Any],
        add_array: Callable[[mx.array, int, str], None],
        refuse: Callable[[str], None],
    ) -> None:
        super().__init__(add_array, refuse)
        self._ran: list[tuple[types.CodeType, Scope]] = []
        self._running, self._variables, self._read_variables = NameSet(), NameSet(), NameSet()
        self._escaping = NameSet()
        self._stored: set[str] = set()
        self._known_code: set[int] = set()
        self._scopes: dict[int, int] = {}
        self._entries: set[tuple[int, str]] = set()
        # The modules that go by each name, and the attributes that code takes from that name.
        self._modules: dict[str, list[int]] = collections.defaultdict(list)
        self._taken: dict[str, set[str]] = collections.defaultdict(set)
        # What each variable held before code ran that only increments it or appends to it.
        self._counters: dict[tuple[int, object], object] = {}
        self._is_finished = False
        names = ("the list of arguments", "the list of keywords", "inputs", "outputs")
        for root, name in zip(roots, names, strict=False):
            self._add(NONE, Access.ITEM, None, root, Role.GIVEN, name)
        self._add(NONE, Access.ITEM, None, roots[FUNCTION], Role.BARE, name_of(roots[FUNCTION]))
        for name in ("getEffectiveLevel", "isEnabledFor", "level"):
            self._explicit_attributes.once_named(name, self._add_logging_levels)
        self._visit_new_places()

    def probe(self) -> None:
        """Does nothing. It is called to check that the profile hook still fires."""

    def notice_code(self, code: types.CodeType, scope: Scope) -> bool:
        """Adds what the code can reach. True if all that it does, and calls, is to be ignored."""
        self._ran.append((code, scope))
        origin = origin_of(scope)
        if code is with_items.__code__:  # A transform copies a module, with all its attributes.
            self._copying.add_all()
            self._visit_new_places()
        if origin == Origin.IGNORED:
            return True
        names = names_in(code)
        if origin == Origin.USER and code.co_freevars and id(code) not in self._known_code:
            self.refuse(
                f"a library calls {code.co_name}, whose variables cannot be found. {ADVICE}"
            )
        self._known_code.update(id(one) for one in code.co_consts if type(one) is types.CodeType)
        self._stored |= names.stored
        self._read_variables.add((id(scope), name) for name in sorted(names.read))
        self._variables.add((id(scope), name) for name in sorted(names.variables))
        self._running.add([id(code)])
        if origin != Origin.TRUSTED:
            self._follow_globals(names, scope, origin)
        attributes = sorted(
            names.attributes.union(*(_past_modules(c, scope) for c in names.chains))
        )
        if origin == Origin.USER:
            self._context = (
                f" (through {code.co_name}, at {code.co_filename}:{code.co_firstlineno})"
            )
            self._user_attributes.add(attributes)
            self._explicit_attributes.add(attributes)
            for name in _INTROSPECTION.intersection(attributes):
                self.refuse(f"it uses {name}{self._context}. {ADVICE}")
            if names.is_reflective:
                self._reflect()
        self._attributes.add(attributes)
        self._visit_new_places()
        return False

    def notice_native(self, function: Any) -> bool:
        """As `notice_code`, for a native function."""
        if kinds.is_impure(function):
            name = f"{function.__module__ or ''}.{function.__qualname__}".lstrip("._")
            self.refuse(f"it calls {name}, which may use more than its arguments. {ADVICE}")
        return function is print

    def finish(self) -> None:
        """Completes the guards, and drops the waiting work, which is a reference cycle."""
        if self._is_finished:
            return
        self._is_finished = True
        self._settle_names()
        for name_set in (self._running, self._variables, self._read_variables, self._escaping):
            name_set.waiting.clear()
        # Imports and other threads change state too. Only a name that the traced code stores to
        # counts as its write.
        if (
            not self._user_attributes.has_all
            and "__setattr__" not in self._explicit_attributes.names
        ):
            for place in self.places:
                if place.access not in (Access.ITEM, Access.FIXED):
                    name = place.name if place.key == "cell_contents" else place.key
                    place.is_writable &= name in self._stored

    def _reflect(self) -> None:
        if not self._user_attributes.has_all:
            self._context = self._context.replace("(through", "(by reflection in")
        self._user_attributes.add_all()
        self._attributes.add_all()

    def _read(self, owner: int, access: Access, key: object, role: Role, name: str = "") -> int:
        index = super()._read(owner, access, key, role, name)
        holder = (
            kinds.members_of(self.values[owner]) if access == Access.MEMBER else self.values[owner]
        )
        self.values[index] = self._counters.get((id(holder), key), self.values[index])
        return index

    def _add_logging_levels(self) -> None:
        root = self._add(NONE, Access.FIXED, logging.root, logging.root, Role.HELD, "a log's level")
        self._add_link(root, kinds.logging_levels, Role.HELD)

    def _visit(self, index: int, place: Place, value: Any) -> None:
        super()._visit(index, place, value)
        if index in (ARGUMENTS, KEYWORDS):
            self._name_arguments(place)
        if callable(value) and kinds.is_reflection(value):
            self._reflect()
        if place.check == Check.FUNCTION:
            self._known_code.add(id(value.__code__))
            self._running.once_named(id(value.__code__), self._open_function, index)
            for name in ("__name__", "__qualname__"):
                self._explicit_attributes.once_named(name, self._add_link, index, name, Role.HELD)
        elif place.check == Check.TUPLE and place.access == Access.ATTRIBUTE:
            if place.key == "__closure__":
                self._open_closure(place)
        elif issubclass(place.cls, types.ModuleType):
            self._open_module(index, place)

    def _name_arguments(self, root: Place) -> None:
        parameters = parameters_of(self.values[FUNCTION]) if root.cls is tuple else []
        for place in self.places[root.first_item : root.first_item + root.item_count]:
            name = dict(enumerate(parameters)).get(place.key, place.key)
            place.name = "self" if name == "self" else f"argument {name}"

    def _open_function(self, index: int) -> None:
        for link in ("__defaults__", "__kwdefaults__", "__closure__"):
            if getattr(self.values[index], link):
                self._add_link(index, link, Role.HELD)

    def _open_closure(self, closure: Place) -> None:
        function, role = self.values[closure.owner], self.places[closure.owner].role
        scope = function.__globals__
        for cell, name in enumerate(function.__code__.co_freevars, closure.first_item):
            arguments = (cell, Access.ATTRIBUTE, name, scope, role)
            self._variables.once_named((id(scope), name), self._follow, *arguments)

    def _follow_globals(self, names: Names, scope: Scope, origin: Origin) -> None:
        for name in sorted(names.globals):
            if name in scope or origin == Origin.USER:
                self._follow(self._place_of_scope(scope), Access.VARIABLE, name, scope, Role.BARE)
            if name not in scope and origin == Origin.USER:
                builtins: Any = scope.get("__builtins__", {})
                self._add_entry(getattr(builtins, "__dict__", builtins), name, name)
        # The level of a relative import is not among the names, so each is allowed for.
        package = str(scope.get("__package__") or "")
        levels = range(package.count(".") + 2 if package else 1)
        for name, level in ((name, level) for name in sorted(names.imports) for level in levels):
            parts = importlib.util.resolve_name("." * level + name, package).split(".")
            for count in range(1, len(parts) + 1):
                self._add_entry(sys.modules, ".".join(parts[:count]), ".".join(parts[:count]))
        for first, second in sorted(names.pairs):
            self._taken[first].add(second)
            for module in self._modules.get(first, ()):
                self._take(module, second)
        self._escaping.add(sorted(names.escaping))

    def _follow(self, owner: int, access: Access, name: str, scope: Scope, role: Role) -> None:
        """Adds a variable, unless code only increments it or appends to it.

        People use such variables to count traces, and guarding one would trace again on every call.
        """
        key = name if access == Access.VARIABLE else "cell_contents"
        before: Any = mx._read_place(self.values[owner], access, key)
        entry = (id(self.values[owner]), key)

        def add() -> None:
            if entry not in self._entries:
                self._entries.add(entry)
                self._read(owner, access, key, role, name)

        if (id(scope), name) in self._read_variables.names:
            return add()
        if type(before) in (list, set, collections.deque):
            self._logs.setdefault(id(before), mx._read_items(before))
        elif type(before) is not int:
            return add()
        self._counters.setdefault(entry, before)
        self._read_variables.once_named((id(scope), name), add)

    def _place_of_scope(self, scope: Scope) -> int:
        if id(scope) not in self._scopes:
            index = self._add(NONE, Access.FIXED, scope, scope, Role.BARE, "globals")
            self.places[index].check, self.places[index].expected = Check.IDENTITY, scope
            self._scopes[id(scope)] = index
        return self._scopes[id(scope)]

    def _add_entry(self, scope: Scope, key: str, name: str) -> None:
        if (entry := (id(scope), key)) not in self._entries:
            self._entries.add(entry)
            self._read(self._place_of_scope(scope), Access.VARIABLE, key, Role.HELD, name)

    def _open_module(self, index: int, place: Place) -> None:
        """Follows only the attributes that code takes from this module's own name.

        So `np.sqrt(mx.random.normal())` does not reach `np.random`, though it has both names.
        """
        is_variable = place.access == Access.ATTRIBUTE and place.key == "cell_contents"
        name = place.name if is_variable else place.key
        is_import = place.access == Access.VARIABLE and self.values[place.owner] is sys.modules
        is_named = is_variable or place.access == Access.VARIABLE
        if is_import or not is_named:
            return self._open_whole_module(index)
        self._modules[name].append(index)
        for attribute in sorted(self._taken[name]):
            self._take(index, attribute)
        self._escaping.once_named(name, self._open_whole_module, index)

    def _take(self, module: int, attribute: str) -> None:
        name = f"{path_of(self.places, module)}.{attribute}"
        self._add_entry(vars(self.values[module]), attribute, name)

    def _open_whole_module(self, index: int) -> None:
        first = self.place_of(self.values[index])
        if self.places[first].members is None:
            self._open_members(first, Role.HELD, self._user_attributes, is_whole=False)


def _past_modules(chain: tuple[str, ...], scope: Scope) -> tuple[str, ...]:
    """The attributes of `chain` that do not belong to a module.

    The `losses` of `nn.losses` is left out, for example, so it does not guard `self.losses`.
    """
    value, rest = scope.get(chain[0]), chain[1:]
    while rest and type(value) is types.ModuleType:
        value, rest = vars(value).get(rest[0]), rest[1:]
    return rest
