"""The places in a module that hold arrays and submodules, and planned writes to them.

A write is planned in full before any of it is made, so that a refused one changes nothing.

Plans follow the module's own order, never that of the incoming tree. A submodule shared by several
paths is therefore always left with the value of its last path, which is also the path that
`value_and_grad` differentiates, however the gradients were reordered in between.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import plait.core as mx
from plait.utils._trees import entries, join_path


class Write(NamedTuple):
    """The assignment `container[key] = value`."""

    container: Any
    key: Any
    value: Any


def commit(writes: Iterable[Write]) -> None:
    """Makes the writes, in order."""
    for container, key, value in writes:
        container[key] = value


@contextmanager
def substituted(writes: list[Write]) -> Iterator[None]:
    """Makes the writes, and on leaving undoes those that have not been overwritten since."""
    originals = [container[key] for container, key, _ in writes]
    # `+=` and item assignment repoint an array object, so the object's identity would miss them.
    identities = [mx._array_id(write.value) for write in writes]
    try:
        commit(writes)
        yield
    finally:
        for (container, key, _), original, identity in zip(
            writes, originals, identities, strict=True
        ):
            current = container[key] if holds(container, key) else None
            if isinstance(current, mx.array) and mx._array_id(current) == identity:
                container[key] = original


def holds(container: Any, key: Any) -> bool:
    """Whether a dict has this key, or a list this index."""
    return key in container if isinstance(container, dict) else key < len(container)


def array_slots(
    container: Any, path: str = "", ancestors: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any, Any]]:
    """The `(path, container, key)` of every array below `container`, private ones included."""
    ancestors += (id(container),)
    for key, value in entries(container):
        if isinstance(value, mx.array):
            yield join_path(path, key), container, key
        elif isinstance(value, dict | list) and id(value) not in ancestors:
            yield from array_slots(value, join_path(path, key), ancestors)


def plan_update(module: Any, tree: Any, leaf_type: type, strict: bool, owner: str) -> list[Write]:
    """The writes that put each `leaf_type` in `tree` in the place of the module's own.

    An entry that fits nowhere is an error if `strict`, and otherwise is skipped.
    """
    if not isinstance(tree, dict):
        if _is_placeholder(tree):
            return []
        raise ValueError(f"[{owner}] expected a dict, but got {type(tree).__name__}")
    outcomes = list(_match(module, tree, leaf_type, ""))
    if strict and (misfit := next((one for one in outcomes if isinstance(one, str)), None)):
        raise ValueError(f"[{owner}] {misfit}")
    return [one for one in outcomes if isinstance(one, Write)]


def _match(container: Any, branch: Any, leaf_type: type, path: str) -> Iterator[Write | str]:
    """The write for each entry of `branch`, or why it fits nowhere."""
    incoming = dict(entries(branch))
    for key, old in entries(container):
        if key not in incoming:
            continue
        new = incoming.pop(key)
        if isinstance(old, leaf_type) and isinstance(new, leaf_type):
            yield Write(container, key, new)
        elif _is_same_kind_of_branch(old, new) and not isinstance(new, leaf_type):
            yield from _match(old, new, leaf_type, join_path(path, key))
        elif not _is_placeholder(new):
            yield (
                f"{join_path(path, key)!r} is of type {type(old).__name__} in the module, "
                f"and cannot be updated with type {type(new).__name__}"
            )
    for key in incoming:
        yield f"the module has nothing named {join_path(path, key)!r}"


def _is_same_kind_of_branch(old: Any, new: Any) -> bool:
    if isinstance(old, dict):
        return isinstance(new, dict)
    return isinstance(old, list) and isinstance(new, list | tuple)


def _is_placeholder(node: Any) -> bool:
    """Whether `node` is an empty branch, which trees use to keep the positions in a list."""
    return type(node) in (dict, list) and not node
