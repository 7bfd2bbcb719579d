"""A place that holds a value which a function can reach, and how messages name it."""

import dataclasses
import enum
from typing import Any

import plait.core as mx
from plait.core import _Access as Access
from plait.core import _Check as Check

ABSENT = mx._absent
NONE = -1
# The first places hold the roots of the search, in this order.
ARGUMENTS, KEYWORDS, INPUTS, OUTPUTS, FUNCTION = range(5)


class Role(enum.IntEnum):
    """How the function reaches a value."""

    GIVEN = 0  # As an argument or as listed state, or in their containers.
    STATE = 1  # In an attribute of those, or of a module or an optimizer.
    HELD = 2  # In an attribute of another object.
    BARE = 3  # In a variable, or in its plain containers.


@dataclasses.dataclass(slots=True)
class Place:
    """A variable, an attribute or an item that the function can reach, with its guard.

    `Key` in python/src/capture/key.h reads these fields. A place keeps no array or container alive.
    """

    owner: int
    access: Access
    key: Any
    role: Role
    root: int
    name: str = ""  # For messages. If it is empty, they give the path from the owner.
    check: Check = Check.VALUE
    cls: Any = None
    expected: Any = None
    first_item: int = 0  # For an alias, the earlier place that holds the same object.
    item_count: int = 0
    #: The place of each entry that its `__dict__` had, or `NONE`. Only those in `names` matter.
    members: dict[str, int] | None = None
    names: set[str] | None = None
    #: The places of its slots, and of what it leads to as a native object.
    links: tuple[int, ...] = ()
    is_writable: bool = True
    #: Whether this closed-over array, if its type changes, is replaced by the last one that fitted.
    keeps_last_fit: bool = False


def original_of(places: list[Place], index: int) -> int:
    """The first place that held the same object."""
    return places[index].first_item if places[index].check == Check.ALIAS else index


def path_of(places: list[Place], index: int) -> str:
    """The expression that a user would write for a place, such as `optimizer.state['m']`."""
    tail = ""
    while not (place := places[index]).name:
        tail = step_to(places[place.owner].cls, place.access, place.key) + tail
        index = place.owner
    return place.name + tail


def step_to(cls: type, access: Access, key: object) -> str:
    """The part of a path that leads from an instance of `cls` to one of its places."""
    if access == Access.CALL or (access == Access.ATTRIBUTE and key in ("__func__", "__self__")):
        return ""
    if access == Access.ITEM and not hasattr(cls, "__getattr__"):
        return f"[{key!r}]"
    shown = str(key).lstrip("_")  # A property may show a private attribute, as `state` does.
    return f".{shown if isinstance(getattr(cls, shown, None), property) else key}"


def captured_paths(places: list[Place]) -> list[str]:
    """The paths of the arrays that are state, and not arguments."""
    paths = (path_of(places, at) for at, place in enumerate(places) if place.check == Check.ARRAY)
    return [path for path in paths if not path.startswith("argument ")]


def describe_failure(places: list[Place], values: list[Any], index: int) -> tuple[str, bool]:
    """Why a guard fails, and whether that is only for an array's shape."""
    place, value, path = places[index], values[index], path_of(places, index)
    if value is ABSENT or place.check == Check.ABSENT:
        return f"{path} is {'gone' if value is ABSENT else 'new'}", False
    now = mx._describe(value)
    if place.check == Check.ALIAS:
        return f"{path} is no longer the same object as {path_of(places, place.first_item)}", False
    if place.check == Check.VALUE and not mx._same_value(place.expected, value):
        return f"{path} changed from {mx._describe(place.expected)} to {now}", False
    if type(value) is not place.cls:
        return f"{path} became {now}", False
    if place.check == Check.ARRAY and now != place.expected[0]:
        return f"{path} changed from {place.expected[0]} to {now}", value.dtype == place.expected[1]
    if place.check in (Check.TUPLE, Check.CONTAINER) and len(value) != place.item_count:
        return f"{path} changed from {place.item_count} to {len(value)} entries", False
    if place.check != Check.CLASS and any(value is other for other in values[:index]):
        return f"{path} is now the same object as another", False
    return f"{path} has changed", False
