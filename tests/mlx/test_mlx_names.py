"""Plait has MLX's public names, with compatible parameters, and only the documented others."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/reference/mlx.md"
# Each module under the name that programs give it.
MODULES = {"mx": "core", "nn": "nn", "optimizers": "optimizers", "utils": "utils"}
Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
ABSENT = object()


def belongs_to(container, value):
    """Whether it is more than something that a module imports, or a class inherits from Python."""
    home = container.__name__ if inspect.ismodule(container) else "mlx"
    if inspect.ismodule(value):
        return value.__name__.startswith(f"{home}.")
    origin = getattr(value, "__module__", None) or home
    return origin.startswith(home) or (
        origin.startswith("mlx.core") and home.startswith("mlx.core")
    )


def walk(path, theirs, ours, found):
    """Adds (MLX's object, Plait's object) for each public name inside `theirs`."""
    for name in dir(theirs):
        if name.startswith("_") or not belongs_to(theirs, value := getattr(theirs, name)):
            continue
        counterpart = getattr(ours, name, ABSENT)
        found[f"{path}.{name}"] = value, counterpart
        is_container = inspect.ismodule(value) or (
            inspect.isclass(value) and inspect.ismodule(theirs)
        )
        if is_container and counterpart is not ABSENT:
            walk(f"{path}.{name}", value, counterpart, found)


@pytest.fixture(scope="module")
def pairs():
    found = {}
    for path, name in MODULES.items():
        modules = (importlib.import_module(f"{package}.{name}") for package in ("mlx", "plait"))
        walk(path, *modules, found)
    return found


def parsed(text, defaults):
    """The parameters in one of nanobind's signatures. Only plain defaults keep their values."""
    text = re.sub(r"\\=?(\d+)", lambda match: plain_text(defaults[int(match[1])]), text)
    text = re.sub(r"ndarray\[[^]]*\]", "ndarray", text)
    node = ast.parse(f"{text}: ...").body[0].args
    positional = [(each, Parameter.POSITIONAL_ONLY) for each in node.posonlyargs]
    positional += [(each, Parameter.POSITIONAL_OR_KEYWORD) for each in node.args]
    keywords = [(each, Parameter.KEYWORD_ONLY) for each in node.kwonlyargs]
    given = [None] * (len(positional) - len(node.defaults)) + node.defaults + node.kw_defaults
    parameters = [
        Parameter(each.arg, kind, default=Parameter.empty if value is None else plain_value(value))
        for (each, kind), value in zip(positional + keywords, given, strict=True)
    ]
    variadic = [(node.vararg, Parameter.VAR_POSITIONAL), (node.kwarg, Parameter.VAR_KEYWORD)]
    return parameters + [Parameter(each.arg, kind) for each, kind in variadic if each]


def is_plain(value):
    return isinstance(value, bool | int | float | str)


def plain_text(value):
    return repr(value) if is_plain(value) else "None"


def plain_value(node):
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def overloads(function):
    """The parameters of each form in which it can be called, or none if they are not known."""
    if inspect.isclass(function):
        function = function.__init__
    if signatures := getattr(function, "__nb_signature__", None):
        return [parsed(text, defaults) for text, _, defaults in signatures]
    if inspect.isfunction(inspect.unwrap(function)) or inspect.ismethod(function):
        return [list(inspect.signature(function).parameters.values())]
    return []


def mismatch(theirs, ours):
    """Why some call that suits MLX's parameters would not suit Plait's, if it would not."""
    kinds = {each.kind for each in ours}
    by_position = [each for each in ours if each.kind in POSITIONAL]
    by_name = {each.name: each for each in ours if each.kind != Parameter.POSITIONAL_ONLY}
    used = set()
    for position, wanted in enumerate(theirs):
        if wanted.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            if wanted.kind not in kinds:
                return f"it lacks {wanted}"
            continue
        if wanted.kind in POSITIONAL:
            match = by_position[position] if position < len(by_position) else None
            if match is None and Parameter.VAR_POSITIONAL in kinds:
                continue
        else:
            match = by_name.get(wanted.name)
            if match is None and Parameter.VAR_KEYWORD in kinds:
                continue
        if match is None:
            return f"it lacks {wanted.name}"
        used.add(match.name)
        is_named = wanted.kind != Parameter.POSITIONAL_ONLY and wanted.name != "self"
        if is_named and by_name.get(wanted.name) is not match:
            return f"{wanted.name} is called {match.name}"
        if wanted.default is not Parameter.empty and match.default is Parameter.empty:
            return f"{wanted.name} has no default"
        if is_plain(wanted.default) and is_plain(match.default) and wanted.default != match.default:
            return f"{wanted.name} defaults to {match.default!r}, not {wanted.default!r}"
    for each in ours:
        is_needed = each.default is Parameter.empty and each.kind in (
            *POSITIONAL,
            each.KEYWORD_ONLY,
        )
        if is_needed and each.name not in used:
            return f"it also needs {each.name}"
    return None


def names_under(heading):
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return set(re.findall(r"`([\w.]+)`", section))


def added_names(path, theirs, ours):
    for name in getattr(ours, "__all__", None) or [name for name in dir(ours) if name[0] != "_"]:
        if not hasattr(theirs, name):
            yield f"{path}.{name}"
        elif inspect.ismodule(getattr(ours, name)):
            yield from added_names(f"{path}.{name}", getattr(theirs, name), getattr(ours, name))


def test_the_added_names_are_the_documented_ones():
    added = set()
    for path, name in MODULES.items():
        modules = (importlib.import_module(f"{package}.{name}") for package in ("mlx", "plait"))
        added.update(added_names(path, *modules))
    assert added == names_under("What Plait adds") - {"plait.lm", "plait.compat"}


def test_the_missing_names_are_the_documented_ones(pairs):
    documented = names_under("What is missing") & set(pairs)
    assert {path for path, (_, ours) in pairs.items() if ours is ABSENT} == documented


def test_every_function_and_class_takes_the_arguments_that_mlx_takes(pairs):
    problems, compared = [], 0
    for path, (theirs, ours) in pairs.items():
        if ours is ABSENT or not callable(theirs):
            continue
        for wanted in overloads(theirs):
            if [each.name for each in wanted] == ["self", "args", "kwargs"]:
                continue  # It passes them on to its base class, which is compared.
            reasons = [mismatch(wanted, offered) for offered in overloads(ours)]
            compared += bool(reasons)
            if reasons and all(reasons):
                problems.append(f"{path}: {reasons[0]}")
    assert not problems, "\n".join(problems)
    assert compared > 500
