"""Carries the changes that a function makes to a transform's copy of a module back to the module.

A transform rebuilds its arguments around tracers, so the function gets copies. A module's state,
such as BatchNorm's running statistics, must advance as it would in a plain call.
"""

from collections.abc import Iterator
from typing import Any

import plait.core as mx
from plait._transforms.branches import ModuleBase

# A container's items by key or index, and its attributes by name. The flag is set for attributes.
Contents = dict[tuple[bool, Any], Any]

_ABSENT = object()


class ModuleCopies:
    """The modules in `originals`, and their copies in `copies`, a tree of the same structure.

    What one module shares among several of its paths is made shared in its copy too. It keeps the
    tracers of the last path, which is the one that `Module.update` leaves in place.
    """

    def __init__(self, originals: Any, copies: Any) -> None:
        # Each container, its copy, and what the two held at first.
        self._containers: list[tuple[Any, Any, Contents, Contents]] = []
        # These two go by the id of a copy, which `_containers` keeps alive.
        self._originals: dict[int, Any] = {}
        self._first_values: dict[int, mx.array] = {}
        self._changes: list[tuple[Any, Contents, Contents]] = []
        self._new_arrays: list[tuple[mx.array, mx.array | None]] = []
        for module, copy in _outermost_modules(originals, copies):
            self._link(module, copy, {})

    def find_changes(self) -> list[tuple[mx.array, mx.array | None]]:
        """Returns each new array that `write_back` will store, with the tracer that it replaces."""
        for original, copy, before, given in self._containers:
            after = {
                place: self._restored(value, given.get(place))
                for place, value in _contents(copy).items()
            }
            if _differences(before, after):
                self._changes.append((original, before, after))
        return self._new_arrays

    def write_back(self) -> None:
        """Makes the changes that were found, and leaves the rest of each module alone."""
        for original, before, after in self._changes:
            _write(original, before, after)

    def _link(self, original: Any, copy: Any, shared: dict[int, Any]) -> Any:
        """Records the pair, and returns the copy that is to stand in this place."""
        if copy is original:
            return copy
        if id(original) in shared:
            return shared[id(original)]
        if isinstance(copy, mx.array):
            self._first_values[id(copy)] = mx.array(copy)
        elif isinstance(copy, tuple):
            pairs = list(zip(original, copy, strict=True))
            items = [self._link(item, its_copy, shared) for item, its_copy in reversed(pairs)]
            copy = tuple.__new__(type(copy), reversed(items))
        elif not isinstance(copy, set):
            shared[id(original)] = copy
            before, built = _contents(original), _contents(copy)
            given = dict(built)
            for place in reversed(built):
                given[place] = self._link(before.get(place, built[place]), built[place], shared)
            _write(copy, built, given)
            self._containers.append((original, copy, before, given))
        self._originals[id(copy)] = original
        return copy

    def _restored(self, value: Any, replaced: Any) -> Any:
        """`value`, with the originals in place of the copies that are as they were given."""
        original = self._originals.get(id(value), _ABSENT)
        if isinstance(value, mx.array):
            first = self._first_values.get(id(value))
            if first is not None and mx._array_id(first) == mx._array_id(value):
                return original
            self._new_arrays.append((mx.array(value), self._first_values.get(id(replaced))))
            return self._new_arrays[-1][0]
        if isinstance(value, set):
            return original if value == original else value
        is_new_branch = original is _ABSENT and type(value) in (dict, list)
        if not (is_new_branch or isinstance(value, tuple)):
            return value if original is _ABSENT else original
        held, old = _contents(value), _contents(replaced)
        items = {place: self._restored(item, old.get(place)) for place, item in held.items()}
        unchanged = value if original is _ABSENT else original
        if not _differences(_contents(unchanged), items):
            return unchanged
        if isinstance(value, dict):
            return {key: item for (_, key), item in items.items()}
        values = [item for (is_attribute, _), item in items.items() if not is_attribute]
        return values if isinstance(value, list) else tuple.__new__(type(value), values)


def _outermost_modules(original: Any, copy: Any) -> Iterator[tuple[Any, Any]]:
    if copy is original or isinstance(copy, mx.array):
        return
    if isinstance(copy, ModuleBase):
        yield original, copy
        return
    originals = _contents(original)
    for place, child in _contents(copy).items():
        yield from _outermost_modules(originals.get(place, child), child)


def _contents(container: Any) -> Contents:
    contents = {(True, name): value for name, value in getattr(container, "__dict__", {}).items()}
    if isinstance(container, dict):
        contents.update(((False, key), value) for key, value in container.items())
    elif isinstance(container, list | tuple):
        contents.update(((False, index), value) for index, value in enumerate(container))
    return contents


def _differences(before: Contents, after: Contents) -> Contents:
    """What `after` holds where the two differ, with the removals first."""
    removed: Contents = {place: _ABSENT for place in before if place not in after}
    return removed | {
        place: value for place, value in after.items() if before.get(place, _ABSENT) is not value
    }


def _write(container: Any, before: Contents, after: Contents) -> None:
    for (is_attribute, key), value in _differences(before, after).items():
        if isinstance(container, list) and not is_attribute:
            container[:] = [item for (is_name, _), item in after.items() if not is_name]
        elif value is _ABSENT:
            (vars(container) if is_attribute else container).pop(key, None)
        elif not is_attribute:
            container[key] = value
        elif isinstance(container, ModuleBase) and not isinstance(value, dict | list | tuple):
            setattr(container, key, value)
        else:
            vars(container)[key] = value
