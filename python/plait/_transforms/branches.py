"""The branches of a tree that only Python can take apart or rebuild: dataclasses and modules."""

import copy
import dataclasses
from typing import Any


class ModuleBase(dict[str, Any]):
    """The base of `nn.Module`, by which the transforms know a module from any other dict."""


def modules_in(tree: Any) -> list[ModuleBase]:
    """The outermost modules in a tree."""
    if isinstance(tree, ModuleBase):
        return [tree]
    if dataclasses.is_dataclass(type(tree)):
        tree = dict(fields_of(tree))
    children = tree.values() if isinstance(tree, dict) else tree
    is_branch = isinstance(tree, dict | list | tuple)
    return [module for child in children for module in modules_in(child)] if is_branch else []


def fields_of(record: Any) -> list[tuple[str, object]]:
    """The names and values of a dataclass's fields."""
    names = (field.name for field in dataclasses.fields(record))
    return [(name, getattr(record, name)) for name in names if hasattr(record, name)]


def with_items(original: Any, items: dict[Any, Any]) -> object:
    """A twin of a dataclass or of a subclass of dict, with other values under the same keys."""
    if isinstance(original, ModuleBase):
        module = dict.__new__(type(original))
        vars(module).update(
            {
                name: copy.copy(one) if isinstance(one, set) else one
                for name, one in vars(original).items()
            }
        )
        dict.update(module, items)
        return module
    twin = copy.copy(original)
    for key, value in items.items():
        if isinstance(twin, dict):
            twin[key] = value
        else:
            object.__setattr__(twin, key, value)
    return twin
