"""Reads the safetensors files of a folder, and hands out tensors with their shapes checked."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

import plait.core as mx
from plait.lm.errors import InputError, describe, name_some, summary
from plait.lm.storage.settings import Settings
from plait.lm.storage.text_files import check_model_file

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
# The largest published models have a few hundred.
MAX_SHARDS = 4096


def weight_files(folder: Path) -> list[str]:
    """The files that hold a model's weights, relative to its folder."""
    if os.path.lexists(folder / WEIGHTS_FILE) or not os.path.lexists(folder / INDEX_FILE):
        return [WEIGHTS_FILE]
    weight_map = Settings.read(folder / INDEX_FILE).section("weight_map")
    if not weight_map.values:
        raise weight_map.error("no tensors are listed")
    for name in weight_map.values.values():
        if not isinstance(name, str) or not _is_inside(name):
            raise weight_map.error(f"{describe(name)} is not a .safetensors file in this folder")
    names = sorted(set(weight_map.values.values()))
    if len(names) > MAX_SHARDS:
        raise weight_map.error(f"{len(names):,} shards are over the limit of {MAX_SHARDS:,}")
    return names


def _is_inside(name: str) -> bool:
    """Judges by the name alone, since the file may not have been downloaded yet."""
    path = PurePosixPath(name)
    stays = not path.is_absolute() and ".." not in path.parts
    return stays and name.isprintable() and path.suffix == ".safetensors"


class Tensors:
    """The tensors of some files. It remembers which were never taken.

    They are copies unless `mapped`. Using a mapped tensor raises an error once its file has
    changed.
    """

    def __init__(self, folder: Path, file_names: Iterable[str], *, mapped: bool = False) -> None:
        self._folder = folder
        self.arrays: dict[str, mx.array] = {}
        self._taken: set[str] = set()
        load = mx._map_safetensors if mapped else mx.load
        for file_name in file_names:
            arrays = _read_safetensors(folder / file_name, folder, load)
            if repeated := arrays.keys() & self.arrays.keys():
                raise self.error(f"the tensor {name_some(repeated)} is in more than one file")
            self.arrays.update(arrays)

    def error(self, message: str) -> InputError:
        return InputError(f"{self._folder}: {message}")

    def require(self, names: Iterable[str]) -> None:
        if missing := set(names) - self.arrays.keys():
            raise self.error(f"the tensor {name_some(missing)} is missing")

    def add(self, name: str, tensor: mx.array) -> None:
        if name in self.arrays:
            raise self.error(f"the tensor {name} is stored in two forms")
        self.arrays[name] = tensor

    def pop(self, name: str) -> mx.array:
        self.require([name])
        return self.arrays.pop(name)

    def take(self, name: str, shape: tuple[int, ...], like: mx.Dtype = mx.float32) -> mx.array:
        self.require([name])
        self._taken.add(name)
        return self.checked(name, self.arrays[name], shape, like)

    def checked(
        self, name: str, tensor: mx.array, shape: tuple[int, ...], like: mx.Dtype = mx.float32
    ) -> mx.array:
        """Checks the shape, and that the dtype is `like`. Floating-point types count as alike."""
        if tensor.shape != shape:
            raise self.error(
                f"the tensor {name} has shape {tensor.shape}, but the configuration needs {shape}"
            )
        if not mx.issubdtype(like, mx.floating):
            if tensor.dtype != like:
                raise self.error(f"the tensor {name} is {tensor.dtype}, not packed into {like}")
        elif not mx.issubdtype(tensor.dtype, mx.floating):
            raise self.error(f"the tensor {name} is {tensor.dtype}, not floating point")
        return tensor

    def refuse_untaken(self) -> None:
        if unexpected := self.arrays.keys() - self._taken:
            raise self.error(f"the tensor {name_some(unexpected)} has no place in this model")


def _read_safetensors(
    path: Path, folder: Path, load: Callable[[str], object]
) -> dict[str, mx.array]:
    if not os.path.lexists(path):
        pickled = any(folder.glob("*.bin"))
        hint = "; .bin files can run code, so convert them to safetensors" if pickled else ""
        raise InputError(f"{path} is missing{hint}")
    check_model_file(path)
    try:
        arrays = load(str(path))
    except (ValueError, RuntimeError, OSError) as error:
        raise InputError(f"cannot read {path}: {summary(error)}") from None
    assert isinstance(arrays, dict)
    return arrays


def materialize(*weights: mx.array) -> None:
    """Evaluates them, and gives back the mapped pages that were read, so none is held twice."""
    mx.eval(weights)
    mx._release_mapped_pages()
