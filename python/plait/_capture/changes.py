"""Finds what a traced function changed in the places that it can reach, and undoes that."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import plait.core as mx
from plait._capture.kinds import arrays_in, members_of
from plait._capture.places import ABSENT, NONE, Place, Role, path_of, step_to
from plait._capture.search import Search
from plait.core import _Access as Access
from plait.core import _Check as Check


class Change(NamedTuple):
    """A new `value` for one place, or new items for the container at `owner`.

    `place` is `NONE` if the place did not exist before. `access` is None if a container's keys, or
    the items of one that cannot be indexed, have changed.
    """

    owner: int
    access: Access | None
    key: Any = None
    place: int = NONE
    value: Any = None
    #: False if the function did not make the change itself, or if it could not be made again.
    is_writable: bool = True

    def path(self, places: list[Place]) -> str:
        """The expression that a user would write for what changed."""
        if self.place != NONE or self.access is None:
            return path_of(places, self.owner if self.place == NONE else self.place)
        return path_of(places, self.owner) + step_to(places[self.owner].cls, self.access, self.key)


def items_of(places: list[Place], index: int) -> range:
    """The places of a container's items."""
    return range(places[index].first_item, places[index].first_item + places[index].item_count)


def has_keys(places: list[Place], index: int, keys: list[object]) -> bool:
    """Whether the container at `index` had these keys, in this order."""
    items = items_of(places, index)
    return len(items) == len(keys) and all(
        mx._same_value(places[item].key, key) for item, key in zip(items, keys, strict=True)
    )


def changes_in(places: list[Place], values: list[Any]) -> Iterator[Change]:
    """Each change since the places held `values`, but for assignments into arrays."""

    def compare(index: int, now: object) -> Iterator[Change]:
        place, before = places[index], values[index]
        if now is before or (place.check == Check.VALUE and mx._same_value(before, now)):
            return
        # The contents of a cache are listed in a new tuple each time, so its items are compared.
        is_listing = place.access == Access.CALL and place.check == Check.TUPLE
        if is_listing and type(now) is tuple and list(map(id, now)) == list(map(id, before)):
            return
        yield Change(place.owner, place.access, place.key, index, now, place.is_writable)

    for index, (place, value) in enumerate(zip(places, values, strict=True)):
        if place.access not in (Access.ITEM, Access.FIXED):
            yield from compare(index, mx._read_place(values[place.owner], place.access, place.key))
        if place.check == Check.CONTAINER:
            keys, items = mx._read_items(value)
            pairs = zip(items_of(places, index), items, strict=False)
            changed = [change for item, now in pairs for change in compare(item, now)]
            is_indexed = isinstance(value, list | dict)
            is_refilled = not has_keys(places, index, keys) or (changed and not is_indexed)
            yield from [Change(index, None)] if is_refilled else changed
        if place.members is not None:
            for name, now in list(members_of(value).items()):
                if name not in place.members and (place.names is None or name in place.names):
                    is_module = place.check == Check.IDENTITY
                    yield Change(index, Access.MEMBER, name, NONE, now, not is_module)


def first_rewritten(places: list[Place], values: list[Any], *checks: Check) -> str | None:
    """The path of a buffer, or of a class, whose content is no longer what it was."""
    for index, place in enumerate(places):
        if place.check in checks:
            read, content = place.expected
            if read(values[index]) != content:
                return path_of(places, index)
    return None


def restore(places: list[Place], values: list[Any]) -> None:
    """Makes the places hold `values` again."""
    for change in list(changes_in(places, values)):
        owner = values[change.owner]
        if change.access is None:
            items = items_of(places, change.owner)
            mx._write_items(owner, [places[at].key for at in items], [values[at] for at in items])
        elif change.is_writable:
            before = ABSENT if change.place == NONE else values[change.place]
            mx._write_place(owner, change.access, change.key, before)


def first_write(search: Search, assigned: list[int]) -> str | None:
    """The path of something that the function changed. New entries in a memo dict do not count."""
    places, values = search.places, search.values
    if assigned:
        return path_of(places, assigned[0])
    for change in changes_in(places, values):
        owner = values[change.owner]
        if change.access is None and places[change.owner].role >= Role.HELD and type(owner) is dict:
            old = {places[item].key: values[item] for item in items_of(places, change.owner)}
            new = [value for key, value in owner.items() if key not in old]
            is_memo = not any(map(mx._is_traced, arrays_in(new)))
            if is_memo and all(owner.get(key, ABSENT) is value for key, value in old.items()):
                continue
        if change.is_writable:
            return change.path(places)
    return first_rewritten(places, values, Check.CONTENT)
