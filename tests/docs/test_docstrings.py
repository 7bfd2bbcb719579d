"""Every public name has a description for the API reference to show."""

import importlib
import inspect

import pytest
from doc_pages import ROOT

MODULES = [f"plait.{page.stem}" for page in sorted(ROOT.glob("docs/reference/api/[a-z]*.md"))]


def public_members(module):
    names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    return {name: getattr(module, name) for name in names}


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(name)
    members = public_members(module)
    for cls in filter(inspect.isclass, list(members.values())):
        members |= {
            f"{cls.__name__}.{key}": value for key, value in vars(cls).items() if key[0] != "_"
        }

    def lacks_description(value):
        if overloads := getattr(value, "__nb_signature__", None):
            return not any(doc for _, doc, _ in overloads)
        value = getattr(value, "__func__", value)
        return (callable(value) or isinstance(value, property)) and not value.__doc__

    assert module.__doc__
    assert [key for key, value in members.items() if lacks_description(value)] == []


def test_every_part_of_the_extension_has_a_page():
    core = importlib.import_module("plait.core")
    parts = {value.__name__ for value in public_members(core).values() if inspect.ismodule(value)}
    assert parts and parts <= set(MODULES)
