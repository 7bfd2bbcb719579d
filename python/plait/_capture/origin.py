"""Whose code a module or class is, which decides how far capture looks into it."""

import dataclasses
import enum
import functools
import os
import sys
from collections.abc import Iterable, Mapping

HEAP_TYPE = 1 << 9  # The flag of a class that was made at run time.

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Asked of a module, since `sysconfig` gives other paths in a virtual environment or a framework.
_STANDARD_LIBRARY = os.path.realpath(os.path.dirname(dataclasses.__file__))


class Origin(enum.Enum):
    """Whose code it is, from the least trusted to the most."""

    USER = enum.auto()  # Any installed library too, unless it is listed below.
    PLAIT = enum.auto()  # Its globals are guarded, and it reflects only on its own objects.
    TRUSTED = enum.auto()  # Its globals are only caches, but it may call impure functions.
    IGNORED = enum.auto()  # Nothing that it does reaches a result.


_LIBRARIES = {"plait": Origin.PLAIT, "numpy": Origin.TRUSTED, "einops": Origin.TRUSTED}
_STANDARD_MODULES = {
    "os": Origin.PLAIT,  # So that `os.getenv` leads to the environment.
    **dict.fromkeys(("logging", "warnings", "_py_warnings"), Origin.IGNORED),
}


def is_own_file(filename: str) -> bool:
    """Whether the file is part of Plait."""
    return filename.startswith(_PACKAGE)


def origin_of(scope: Mapping[str, object]) -> Origin:
    """The origin of the module that has these globals."""
    return _origin_of(str(scope.get("__name__")), str(scope.get("__file__") or ""))


def origin_of_class(cls: type) -> Origin:
    """The origin of the module that defines the class."""
    # A class from `exec` claims to be built in, and one from `make_dataclass` to be in `types`.
    claimed = str(cls.__module__)
    if cls.__flags__ & HEAP_TYPE and claimed in ("builtins", "types", "abc"):
        is_there = getattr(sys.modules[claimed], cls.__name__, None) is cls
        return Origin.TRUSTED if is_there else Origin.USER
    return origin_of(getattr(sys.modules.get(claimed), "__dict__", {}))


def origin_of_bases(classes: Iterable[type]) -> Origin:
    """The first origin that is not the user's, since that library reads the instances too."""
    origins = (origin_of_class(cls) for cls in classes if cls.__module__ not in ("abc", "typing"))
    return next((origin for origin in origins if origin != Origin.USER), Origin.USER)


@functools.lru_cache(maxsize=4096)
def _origin_of(name: str, filename: str) -> Origin:
    package = name.partition(".")[0]
    if name.startswith(("importlib._bootstrap", "_frozen_importlib")):
        return Origin.IGNORED  # A module that is new makes the next call trace again.
    if name.startswith(("plait._capture.", "plait._transforms.")):
        # A wrapper goes on to call the user's function.
        return Origin.TRUSTED if name.endswith(".wrapping") else Origin.IGNORED
    # A user's own `token.py` has a standard name, but not a standard place.
    if package in sys.stdlib_module_names and (
        not filename or os.path.realpath(filename).startswith(_STANDARD_LIBRARY + os.sep)
    ):
        return _STANDARD_MODULES.get(package, Origin.TRUSTED)
    return _LIBRARIES.get(package, Origin.USER)
