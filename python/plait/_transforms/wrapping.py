"""Transformed functions as ordinary Python functions, and what messages call them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def wrap(
    function: Callable[..., Any], implementation: Callable[..., Any], *bound: object
) -> Callable[..., Any]:
    """A real function, so that it binds as a method and the garbage collector sees into it."""

    @functools.wraps(function, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        return implementation(*bound, args, kwargs)

    transformed.__name__ = name_of(function)
    return transformed


def name_of(function: object) -> str:
    """The function's own name, or that of its class."""
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def parameters_of(function: Callable[..., Any]) -> list[str]:
    """The names of the function's positional parameters, if it has a signature."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [one.name for one in parameters if one.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
