"""`Module`, the base of every layer and model."""

from __future__ import annotations

import reprlib
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import plait.core as mx
from plait._transforms.branches import ModuleBase
from plait.nn import _slots, _weights
from plait.utils._trees import entries, join_path, tree_flatten

_Self = TypeVar("_Self", bound="Module")
Filter = Callable[["Module", str, Any], bool]


def _is_floating(dtype: mx.Dtype) -> bool:
    return mx.issubdtype(dtype, mx.floating)


class Module(ModuleBase):
    """A tree of parameters and submodules, with the computation that uses them in `__call__`.

    An array assigned to an attribute becomes a parameter, as do those in assigned lists, dicts and
    modules. Arrays in tuples, or under a name that starts with an underscore, are state but not
    parameters: they are neither trained nor saved.

    To tie weights, share the module that holds them. One array assigned to two attributes makes
    two parameters, which training moves apart.

    A compiled function captures any module that it uses, whether or not `inputs=` lists it.
    """

    _no_grad: set[str]
    _training: bool

    def __new__(cls: type[_Self], /, *args: Any, **kwargs: Any) -> _Self:
        # Set here, so that a subclass may assign and freeze before it calls `super().__init__()`.
        module = super().__new__(cls)
        vars(module).update(_no_grad=set(), _training=True)
        return module

    def __init__(self) -> None:
        """Makes a module with no parameters, in training mode."""

    @property
    def training(self) -> bool:
        """Whether the module is in training mode."""
        return self._training

    @property
    def state(self) -> dict[str, Any]:
        """The live tree of all the module's arrays, for `mx.eval` and `mx.compile`."""
        return self

    def __getattr__(self, name: str) -> Any:
        try:
            return dict.__getitem__(self, name)
        except KeyError:
            pass
        # Fails again, with the original message, which may come from inside a property.
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _has_setter(type(self), name):
            super().__setattr__(name, value)
        elif isinstance(value, mx.array | dict | list | tuple):
            vars(self).pop(name, None)
            self[name] = value
        else:
            super().__setattr__(name, value)
            dict.pop(self, name, None)

    def __delattr__(self, name: str) -> None:
        if name in self:
            del self[name]
        else:
            super().__delattr__(name)

    def _extra_repr(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        return ""

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = "".join(f"\n({path}): {child!r}" for path, child in _named_children(self))
        body = textwrap.indent(lines, "  ") + "\n" if lines else ""
        return f"{type(self).__name__}({self._extra_repr()}{body})"

    @staticmethod
    def is_module(value: object) -> bool:
        """Whether `value` is a module."""
        return isinstance(value, Module)

    @staticmethod
    def valid_child_filter(module: Module, key: str, value: Any) -> bool:
        """The filter that keeps whatever is, or may hold, a submodule."""
        return isinstance(value, dict | list)

    @staticmethod
    def valid_parameter_filter(module: Module, key: str, value: Any) -> bool:
        """The filter that keeps whatever is, or may hold, a parameter."""
        return isinstance(value, mx.array | dict | list) and not key.startswith("_")

    @staticmethod
    def trainable_parameter_filter(module: Module, key: str, value: Any) -> bool:
        """The filter that keeps whatever is, or may hold, a parameter that is not frozen."""
        return Module.valid_parameter_filter(module, key, value) and key not in module._no_grad

    def filter_and_map(
        self,
        filter_fn: Filter,
        map_fn: Callable[[Any], Any] | None = None,
        is_leaf_fn: Filter | None = None,
    ) -> dict[str, Any]:
        """The module's contents as a plain tree, filtered and with `map_fn` applied to its leaves.

        Both predicates get `(module, key, value)`: the nearest module above the value, and the
        value's dotted path inside it. What `filter_fn` rejects is left out of a module, and
        becomes `{}` in a list or dict. By default, leaves are all but modules, lists and dicts.
        """
        return {
            key: _filtered(self, key, value, filter_fn, map_fn, is_leaf_fn)
            for key, value in self.items()
            if filter_fn(self, key, value)
        }

    def parameters(self) -> dict[str, Any]:
        """All parameters, frozen or not, as a tree of plain dicts and lists."""
        return self.filter_and_map(self.valid_parameter_filter)

    def trainable_parameters(self) -> dict[str, Any]:
        """The parameters that are not frozen, as a tree of plain dicts and lists."""
        return self.filter_and_map(self.trainable_parameter_filter)

    def children(self) -> dict[str, Any]:
        """The tree of direct submodules."""
        return self.filter_and_map(
            self.valid_child_filter, is_leaf_fn=lambda _, __, value: isinstance(value, Module)
        )

    def leaf_modules(self) -> dict[str, Any]:
        """The tree of the submodules, at any depth, that have none of their own."""
        return self.filter_and_map(
            self.valid_child_filter,
            is_leaf_fn=lambda _, __, value: (
                isinstance(value, Module) and not _named_children(value)
            ),
        )

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named `""`, and every module below it with its dotted path."""
        named: list[tuple[str, Module]] = []
        self.apply_to_modules(lambda path, module: named.append((path, module)))
        return named

    def modules(self) -> list[Module]:
        """This module and every module below it."""
        return [module for _, module in self.named_modules()]

    def apply_to_modules(self: _Self, apply_fn: Callable[[str, Module], Any]) -> _Self:
        """Calls `apply_fn(path, module)` on this module and all below it, parents first."""
        pending: list[tuple[str, Module, tuple[int, ...]]] = [("", self, ())]
        while pending:
            path, module, ancestors = pending.pop()
            apply_fn(path, module)
            ancestors += (id(module),)
            pending.extend(
                (join_path(path, name), child, ancestors)
                for name, child in _named_children(module)
                if id(child) not in ancestors
            )
        return self

    def update(self: _Self, parameters: dict[str, Any], strict: bool = True) -> _Self:  # type: ignore[override]
        """Replaces the parameters that the tree `parameters` holds, which need not be all.

        If `strict`, an entry that matches no array is a `ValueError`, and nothing is changed.
        """
        _slots.commit(_slots.plan_update(self, parameters, mx.array, strict, "Module.update"))
        return self

    def update_modules(self: _Self, modules: dict[str, Any], strict: bool = True) -> _Self:
        """Replaces the submodules that the tree `modules` holds, which need not be all.

        If `strict`, an entry that matches no submodule is a `ValueError`, and nothing is changed.
        """
        _slots.commit(_slots.plan_update(self, modules, Module, strict, "Module.update_modules"))
        return self

    def apply(
        self: _Self, map_fn: Callable[[mx.array], mx.array], filter_fn: Filter | None = None
    ) -> _Self:
        """Replaces each parameter, or each array that `filter_fn` keeps, by `map_fn` of it."""
        return self.update(self.filter_and_map(filter_fn or self.valid_parameter_filter, map_fn))

    def set_dtype(
        self: _Self, dtype: mx.Dtype, predicate: Callable[[mx.Dtype], bool] | None = _is_floating
    ) -> _Self:
        """Casts the parameters whose dtype passes `predicate`, or all of them if it is `None`."""
        return self.apply(
            lambda x: x.astype(dtype) if predicate is None or predicate(x.dtype) else x
        )

    def load_weights(
        self: _Self, file_or_weights: _weights.FilePath | _weights.NamedWeights, strict: bool = True
    ) -> _Self:
        """Loads parameters by dotted name, from a file, a dict or `(name, array)` pairs.

        If `strict`, names and shapes must be exactly the module's: otherwise it is a `ValueError`,
        and nothing is changed. If not, unknown names are skipped and shapes may change.
        """
        weights = _weights.read_weights(file_or_weights)
        if strict:
            _weights.require_exact_match(weights, tree_flatten(self.parameters(), destination={}))
        writes = []
        for name, container, key in _slots.array_slots(self):
            if name in weights:
                _weights.require_array(name, weights[name])
                writes.append(_slots.Write(container, key, weights[name]))
        _slots.commit(writes)
        return self

    def save_weights(self, file: _weights.FilePath) -> None:
        """Saves all parameters, by dotted name, to a `.safetensors` or `.npz` file."""
        _weights.write_weights(file, tree_flatten(self.parameters(), destination={}))

    def freeze(
        self: _Self,
        *,
        recurse: bool = True,
        keys: str | Iterable[str] | None = None,
        strict: bool = False,
    ) -> _Self:
        """Stops training all parameters, or those named by `keys`, such as `"bias"`.

        `recurse` does the same in every submodule. If `strict`, a key that none of these modules
        has is a `KeyError`.
        """
        modules = self.modules() if recurse else [self]
        names = _checked_keys("freeze", modules, keys, strict)
        for module in modules:
            module._no_grad.update(_own_parameter_paths(module) if names is None else names)
        return self

    def unfreeze(
        self: _Self,
        *,
        recurse: bool = True,
        keys: str | Iterable[str] | None = None,
        strict: bool = False,
    ) -> _Self:
        """Undoes `freeze`, whose arguments it takes."""
        modules = self.modules() if recurse else [self]
        names = _checked_keys("unfreeze", modules, keys, strict)
        for module in modules:
            if names is None:
                module._no_grad.clear()
            else:
                module._no_grad.difference_update(names)
        return self

    def _set_training_mode(self, mode: bool) -> None:
        self._training = mode

    def train(self: _Self, mode: bool = True) -> _Self:
        """Turns training mode on or off, here and in every submodule."""
        return self.apply_to_modules(lambda _, module: module._set_training_mode(mode))

    def eval(self: _Self) -> _Self:
        """Turns training mode off, here and in every submodule. It evaluates no array."""
        return self.train(False)


def _filtered(
    module: Module,
    path: str,
    value: Any,
    filter_fn: Filter,
    map_fn: Callable[[Any], Any] | None,
    is_leaf_fn: Filter | None,
) -> Any:
    """`filter_and_map` for one value in a module."""
    is_branch = isinstance(value, dict | list)
    if not is_branch or (is_leaf_fn is not None and is_leaf_fn(module, path, value)):
        return value if map_fn is None else map_fn(value)
    if isinstance(value, Module):
        return value.filter_and_map(filter_fn, map_fn, is_leaf_fn)
    kept: dict[Any, Any] = {}
    for key, child in entries(value):
        child_path = join_path(path, key)
        is_kept = filter_fn(module, child_path, child)
        kept[key] = (
            _filtered(module, child_path, child, filter_fn, map_fn, is_leaf_fn) if is_kept else {}
        )
    return kept if isinstance(value, dict) else list(kept.values())


def _has_setter(cls: type, name: str) -> bool:
    attribute = getattr(cls, name, None)
    return isinstance(attribute, property) and attribute.fset is not None


def _named_children(module: Module) -> list[tuple[str, Module]]:
    return tree_flatten(module.children(), is_leaf=Module.is_module)


def _own_parameter_paths(module: Module) -> list[str]:
    """The paths of the parameters that belong to `module` and not to one of its submodules."""

    def is_own(owner: Module, key: str, value: Any) -> bool:
        return not isinstance(value, Module) and owner.valid_parameter_filter(owner, key, value)

    return [path for path, _ in tree_flatten(module.filter_and_map(is_own))]


def _checked_keys(
    method: str, modules: Iterable[Module], keys: str | Iterable[str] | None, strict: bool
) -> list[str] | None:
    if keys is None:
        return None
    names = [keys] if isinstance(keys, str) else list(keys)
    if strict:
        known = {name for module in modules for name in (*module, *_own_parameter_paths(module))}
        for name in names:
            if name not in known:
                raise KeyError(f"[Module.{method}] the module has nothing named {name!r}")
    return names
