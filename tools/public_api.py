"""Tells Griffe, which reads the package for the API reference, which names are public."""

import importlib
from typing import Any

import griffe

# This keeps out a method that other modules of the package call, and that so has no underscore.
PRIVATE = ":meta private:"


class PublicApi(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        _mark_module(pkg)


def _mark_module(module: griffe.Module) -> None:
    _add_overloaded(module)
    if module.exports is not None or module.path.startswith("plait.core"):
        # Only running a module shows an `__all__` that is added up, or the extension's aliases.
        names = vars(importlib.import_module(module.path))
        exported = names.get("__all__", [name for name in names if not name.startswith("_")])
        for name, member in module.members.items():
            member.public = name in exported
    for member in module.members.values():
        if isinstance(member, griffe.Module):
            _mark_module(member)
        elif isinstance(member, griffe.Class):
            _mark_class(member)


def _mark_class(cls: griffe.Class) -> None:
    _add_overloaded(cls)
    # A private class has no entry, so what it defines is listed with each subclass.
    for name, inherited in cls.inherited_members.items():
        if inherited.final_target.parent and inherited.final_target.parent.is_private:
            cls.set_member(name, griffe.Alias(name, inherited.final_target))
    for name, member in list(cls.members.items()):
        is_hidden = name.startswith("_") and name not in ("__init__", "__call__")
        is_field = member.is_attribute and "property" not in member.labels and not member.docstring
        if is_hidden or is_field or (member.docstring and PRIVATE in member.docstring.value):
            cls.del_member(name)
        else:
            member.public = name != "__init__"


def _add_overloaded(scope: griffe.Module | griffe.Class) -> None:
    """In a stub, an overloaded function has no definition of its own."""
    for name, overloads in scope.overloads.items():
        if overloads and name not in scope.members:
            scope.set_member(name, _join(name, overloads))


def _join(name: str, overloads: list[griffe.Function]) -> griffe.Function:
    first = overloads[0]
    text = "\n\n".join(one.docstring.value for one in overloads if one.docstring)
    joined = griffe.Function(
        name, parameters=first.parameters, returns=first.returns, docstring=griffe.Docstring(text)
    )
    joined.overloads = overloads
    return joined
