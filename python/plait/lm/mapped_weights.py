"""Remembers the files that a model's weights are mapped from, and notices when one is changed."""

import weakref
from collections.abc import Sequence

import plait.core as mx
from plait.lm.decoder import Decoder
from plait.lm.errors import InputError

# By the model's id. They are no part of it, since it can be copied and pickled and they cannot.
_files: dict[int, Sequence[mx._MappedSafetensors]] = {}


class ChangedWeightsError(InputError):
    """A file of weights no longer holds what was loaded from it."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} was changed, or became unreadable, while its weights were in use")


def watch(model: Decoder, files: Sequence[mx._MappedSafetensors]) -> None:
    _files[id(model)] = files
    weakref.finalize(model, _files.pop, id(model), None)


def check_unchanged(model: Decoder) -> None:
    """To be called after evaluating, and before the result is shown or saved."""
    for file in _files.get(id(model), ()):
        if file.has_changed():
            raise ChangedWeightsError(file.path)


def release(model: Decoder) -> None:
    """For a model whose weights are all evaluated copies by now. It lets its files be unmapped."""
    check_unchanged(model)
    _files.pop(id(model), None)
