"""The table of objects: which are immutable, which can be inspected, and which are opaque."""

import argparse
import collections
import dataclasses
import enum
import functools
import gc
import logging
import operator
import pathlib
import reprlib
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import plait.core as mx
from plait._capture.bytecode import is_known_python
from plait._capture.origin import HEAP_TYPE, Origin, is_own_file, origin_of_bases
from plait.core import _Check as Check

Link = str | Callable[[Any], object]

PRIMITIVES = frozenset((types.NoneType, bool, int, float, str))

_IMMUTABLE_TYPE = 1 << 8  # The flag that native classes have even if they are made at run time.
_DICT_VIEWS = map(type, (vars().keys(), vars().values(), vars().items()))


def _referent(view: object) -> object:
    return gc.get_referents(view)[0]


def _cached(function: Any) -> tuple[object, ...]:
    """An `lru_cache`'s keys and results, alternating, in an order that a hit does not change."""
    referents, size = gc.get_referents(function), function.cache_info()
    if size.maxsize is None:
        pairs = list(referents[1].items())
    else:  # After its class come a key, a result and a class for each entry.
        entries = referents[1 : 1 + 3 * size.currsize]
        pairs = list(zip(entries[::3], entries[1::3], strict=True))
    return tuple(part for pair in sorted(pairs, key=lambda pair: id(pair[0])) for part in pair)


# Native objects that refer to other objects, with the attributes or functions that give those.
_LINKS: dict[type, tuple[Link, ...]] = {
    types.CellType: (),  # Its content is a variable.
    types.SimpleNamespace: (),
    types.MethodType: ("__func__", "__self__"),
    type(mx.array(0).sum): ("__func__", "__self__"),
    types.BuiltinMethodType: ("__name__", "__self__"),
    types.MethodWrapperType: ("__name__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.partial: ("func", "args", "keywords"),
    collections.defaultdict: ("default_factory",),
    collections.deque: ("maxlen",),
    threading.local: (vars,),
    threading.Event: ("_flag",),
    weakref.ref: (weakref.ref.__call__,),
    mx.custom_function: ("__wrapped__", "_vjp", "_jvp", "_vmap"),
    mx._Compiled: ("state", "function"),
    **dict.fromkeys((types.MappingProxyType, *_DICT_VIEWS), (_referent,)),
    **({type(functools.cache(len)): ("__wrapped__", _cached)} if is_known_python() else {}),
}
# The first row that fits a class counts.
_CHECKS: tuple[tuple[type | tuple[type, ...], Check], ...] = (
    (mx.array, Check.ARRAY),
    (type, Check.CLASS),
    ((enum.Enum, types.ModuleType, logging.Logger, logging.LoggerAdapter), Check.IDENTITY),
    ((type(threading.Lock()), type(threading.RLock())), Check.IDENTITY),
    (threading.Condition, Check.TYPE),  # Opaque, and so is each queue or future that has one.
    (types.FunctionType, Check.FUNCTION),
    (tuple, Check.TUPLE),
    ((list, dict, set, frozenset, collections.deque), Check.CONTAINER),
    (tuple(_LINKS), Check.OBJECT),
    ((int, float, complex, str, bytes, range, slice, pathlib.PurePath), Check.VALUE),
    ((types.NoneType, types.EllipsisType, types.NotImplementedType, types.CodeType), Check.VALUE),
    ((types.MemberDescriptorType, types.GetSetDescriptorType), Check.VALUE),
    ((types.MethodDescriptorType, types.WrapperDescriptorType), Check.VALUE),
)
# Objects of these packages that `_CHECKS` does not list are immutable, except for iterators and
# buffers.
_IMMUTABLE_PACKAGES = {
    *("_abc", "_collections", "collections", "datetime", "ml_dtypes", "nanobind", "numpy"),
    *("operator", "plait", "re", "types", "typing"),
}
# The native functions of these packages are pure, except for those in the next two tables.
_PURE_PACKAGES = {
    *_IMMUTABLE_PACKAGES,
    *("_bisect", "_contextvars", "_functools", "_heapq", "_json", "_operator", "_sre", "_string"),
    *("_struct", "_thread", "_typing", "_warnings", "_weakref", "builtins", "cmath", "itertools"),
    *("math", "sys", "unicodedata", "weakref"),
}
_IMPURE_FUNCTIONS = {
    *("copy_context", "fromfile", "input", "now", "start_joinable_thread", "start_new_thread"),
    *("today", "tofile", "utcnow"),
}
_IMPURE_PLAIT_PREFIXES = ("export", "get", "import_", "load", "reset_", "save", "set_", "update")
# Libraries use these harmlessly, but in the user's code they reach state that no name leads to.
_OPAQUE_CALLABLES = {
    *("builtins.__import__", "builtins.eval", "builtins.exec", "builtins.globals", "builtins.id"),
    *("_thread.get_ident", "importlib.import_module", "sys._getframe", "threading.current_thread"),
    "decimal.Decimal",
}
_REFLECTION: set[object] = {getattr, hasattr, setattr, delattr, vars, dir}
_REFLECTION |= {dataclasses.asdict, dataclasses.astuple}
_REFLECTING_CLASSES = (operator.attrgetter, operator.methodcaller)
_REFLECTING_MODULES = {"_pickle", "copy", "inspect", "pickle", "pprint", "string"}


class TypeInfo(NamedTuple):
    """How the instances of a class are guarded. `Check.TYPE` means that they are opaque."""

    check: Check
    links: tuple[Link, ...] = ()
    slots: tuple[str, ...] = ()
    has_dict: bool = False
    is_record: bool = False  # Trees and libraries read all its attributes, naming none.
    origin: Origin = Origin.USER  # Of the nearest base that is not the user's.


_TYPE_INFOS: weakref.WeakKeyDictionary[type, TypeInfo] = weakref.WeakKeyDictionary()


def type_info(value: object) -> TypeInfo:
    """The `TypeInfo` of the value's class."""
    return _TYPE_INFOS.get(type(value)) or _TYPE_INFOS.setdefault(type(value), _classify(value))


def _classify(value: object) -> TypeInfo:
    cls = type(value)
    check = next((check for bases, check in _CHECKS if issubclass(cls, bases)), None)
    check = _check_of_unlisted(value) if check is None else check
    if check in (Check.TYPE, Check.CLASS, Check.IDENTITY) and not issubclass(cls, enum.Enum):
        return TypeInfo(check)
    bases = [base for base in cls.__mro__ if is_written_in_python(base)]
    origin = origin_of_bases(bases)
    if check == Check.VALUE and origin != Origin.USER:
        return TypeInfo(check)
    slots = tuple(
        name
        for base in bases
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    )
    return TypeInfo(
        check,
        next((links for base, links in _LINKS.items() if issubclass(cls, base)), ()),
        slots,
        cls.__dictoffset__ != 0 and not issubclass(cls, threading.local | threading.Event),
        dataclasses.is_dataclass(cls)
        or issubclass(cls, types.SimpleNamespace | argparse.Namespace),
        origin,
    )


def _check_of_unlisted(value: object) -> Check:
    cls = type(value)
    native = native_base(cls)
    if cls is object:
        return Check.IDENTITY
    if native is object:
        return Check.VALUE if cls.__module__ == "typing" else Check.OBJECT
    if view_of(value) is not None or any(base.__name__ == "ndarray" for base in cls.__mro__):
        return Check.CONTENT
    is_immutable = _package_of(native) in _IMMUTABLE_PACKAGES and not hasattr(cls, "__next__")
    has_state = native is mx.ArrayAt or str(native.__module__).startswith("numpy.random")
    return Check.VALUE if is_immutable and not has_state else Check.TYPE


def members_of(value: object) -> dict[str, Any]:
    """Like `vars`, but bypasses any `__getattribute__` of the value's class."""
    return cast(dict[str, Any], object.__getattribute__(value, "__dict__"))


def native_base(cls: type) -> Any:
    """The nearest base that is not written in Python."""
    return next(base for base in cls.__mro__ if not is_written_in_python(base))


def is_written_in_python(cls: type) -> bool:
    """Whether a class statement made it."""
    has_native_constructor = isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    return cls.__flags__ & (HEAP_TYPE | _IMMUTABLE_TYPE) == HEAP_TYPE and not has_native_constructor


def _package_of(definition: object) -> str:
    return str(getattr(definition, "__module__", None)).partition(".")[0]


def is_free_function(value: Any) -> bool:
    """Whether it is a native function that is bound to no instance."""
    if issubclass(type(value), types.BuiltinFunctionType):
        return issubclass(type(value.__self__), types.ModuleType | type | None)
    return type(value) is type(mx.add)


def is_plait_code(value: Any) -> bool:
    """Whether it is a function or a property of Plait's own, which holds nothing that changes."""
    function = value.fget if type(value) is property else value
    function = value.__func__ if type(value) is staticmethod else function
    return (
        type(function) is types.FunctionType
        and function.__code__.co_freevars in ((), ("__class__",))
        and is_own_file(function.__code__.co_filename)
    )


def is_stream(value: object) -> bool:
    """Whether it is where `print` writes."""
    return value is sys.stdout or value is sys.stderr


def is_impure(native: Any) -> bool:
    """Whether a native function or method may read or change more than its arguments."""
    owner, name = getattr(native, "__self__", None), native.__name__
    if type(native) is type(mx.add):
        return bool(name.startswith(_IMPURE_PLAIT_PREFIXES))
    if not issubclass(type(owner), types.ModuleType | None):
        native = native_base(cast(type, owner) if issubclass(type(owner), type) else type(owner))
    is_pure = _package_of(native) in _PURE_PACKAGES or name == "fspath" or is_stream(owner)
    return not is_pure or name in _IMPURE_FUNCTIONS


def is_opaque_code(code: Any) -> bool:
    """Whether a function or a class may give another result though no guarded state changed."""
    module = str(getattr(code, "__module__", None))
    if f"{module}.{code.__name__}" in _OPAQUE_CALLABLES:
        return True
    return module.startswith("numpy.random") or (is_free_function(code) and is_impure(code))


def is_reflection(value: Any) -> bool:
    """Whether this callable, like `getattr`, lets code use attributes without naming them."""
    if is_free_function(value) or type(value) is types.FunctionType:
        return value in _REFLECTION or value.__module__ in _REFLECTING_MODULES
    is_protocol = issubclass(type(value), type) and vars(value).get("_is_runtime_protocol", False)
    return is_protocol or any(value is cls or type(value) is cls for cls in _REFLECTING_CLASSES)


def logging_levels(root: logging.RootLogger) -> str:
    """All that decides which messages are logged."""
    loggers = {"": root, **root.manager.loggerDict}.items()
    levels = [(name, level) for name, logger in loggers if (level := getattr(logger, "level", 0))]
    return repr((root.manager.disable, levels))


def view_of(value: Any) -> memoryview | None:
    """A view of the value's bytes, if they are its whole state."""
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        return None
    return None if "O" in view.format.split(":")[::2] else view


def content_of(buffer: object) -> object:
    """A copy to compare later. That of an unreadable buffer equals no other."""
    view = view_of(buffer)
    return object() if view is None else (view.format, view.shape, view.tobytes())


def arrays_in(root: object) -> Iterator[mx.array]:
    """The arrays in a value's items and attributes, at any depth."""
    pending, seen = [root], set()
    while pending:
        value: Any = pending.pop()
        if type(value) in PRIMITIVES or id(value) in seen:
            continue
        seen.add(id(value))
        info = type_info(value)
        if info.check == Check.ARRAY:
            yield value
        elif info.check in (Check.TUPLE, Check.CONTAINER):
            pending += mx._read_items(value)[1]
        if info.has_dict and info.check != Check.FUNCTION:
            pending += members_of(value).values()
        pending += (getattr(value, name, None) for name in info.slots)


def hides_arrays(leaf: object) -> bool:
    """Whether a leaf of a tree is an object with arrays in it."""
    return type_info(leaf).check == Check.OBJECT and any(True for _ in arrays_in(leaf))


def describe(value: object) -> str:
    """A few words on anything but an array."""
    if is_free_function(value) or type(value) is types.FunctionType or isinstance(value, type):
        return str(getattr(value, "__qualname__", None))
    is_value = type(value) in PRIMITIVES or type_info(value).check == Check.VALUE
    return reprlib.repr(value) if is_value else f"a {type(value).__name__}"
