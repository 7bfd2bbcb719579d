"""A training checkpoint: a result, and the state to resume it. See docs/reference/formats.md."""

import os
import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from plait.lm.errors import InputError
from plait.lm.files.output import MANIFEST, has_result, is_published, require_version, written_files
from plait.lm.storage.disk import checksum
from plait.lm.storage.json_files import write_json
from plait.lm.storage.settings import Settings

FORMAT_VERSION = 1
_INDEX_FILE = "checkpoint.json"
_RUN_FILE = "run.json"
_FOLDER_NAME = re.compile(r"checkpoint-([1-9][0-9]*)")


class DamagedError(InputError):
    """A checkpoint's files are not as they were written."""


@dataclass(frozen=True)
class SavedRun:
    """The contents of run.json."""

    step: int
    flags: list[str]
    fingerprints: dict[str, int]
    processes: int
    expert_parallel: bool
    validation: list[dict[str, float]]
    totals: dict[str, Any]
    # Empty if the checkpoint was written only to become the result.
    state_files: list[str]
    # The day that chat templates were told it was, in ISO format.
    date: str | None = None
    # For a model from the Hub: --revision as it was given, and the commit that it stood for.
    revision: str | None = None
    commit: str | None = None
    # False or absent if the examples are made as Plait 0.1.0 made them.
    tokenizer_settings: bool | None = None
    quantization_version: int | None = None
    # The loss on a sample of the training examples, before the first step.
    start_loss: float | None = None

    def write(self, folder: Path) -> None:
        """Completes a checkpoint, all of whose other files are in `folder`."""
        write_json(folder / _RUN_FILE, asdict(self))
        files = {
            path.name: {"bytes": path.stat().st_size, "crc32": checksum([path])}
            for path in map(folder.joinpath, written_files(folder))
        }
        write_json(folder / _INDEX_FILE, {"format_version": FORMAT_VERSION, "files": files})

    @classmethod
    def read(cls, folder: Path) -> "SavedRun":
        """Checks every byte of the checkpoint first."""
        try:
            index = Settings.read(folder / _INDEX_FILE)
            index.count("format_version")
        except InputError as error:
            raise DamagedError(str(error)) from None
        require_version(index, FORMAT_VERSION)
        files, present = index.get("files"), os.listdir(folder)
        if not isinstance(files, dict) or not {_RUN_FILE, MANIFEST} <= files.keys():
            raise DamagedError(f"{folder / _INDEX_FILE} does not list the files")
        for name, written in files.items():
            if name not in present:
                raise DamagedError(f"{folder / name} is missing")
            _check_file(folder / name, written)
        optional: dict[str, Any] = {one.name: None for one in fields(cls) if one.default is None}
        values = optional | Settings.read(folder / _RUN_FILE).values
        try:
            return cls(**{name: values[name] for name in cls.__dataclass_fields__})
        except KeyError as error:
            raise DamagedError(f"{folder / _RUN_FILE} lacks {error}") from None


def _check_file(path: Path, written: object) -> None:
    if not isinstance(written, dict):
        raise DamagedError(f"{path.with_name(_INDEX_FILE)} does not describe {path.name}")
    try:
        if (size := path.stat().st_size) != written.get("bytes"):
            raise DamagedError(f"{path} has {size} bytes, but had {written.get('bytes')}")
        if not path.is_file() or checksum([path]) != written.get("crc32"):
            raise DamagedError(f"{path} has changed since it was written")
    except OSError as error:
        raise DamagedError(f"cannot read {path}: {error.strerror}") from None


def checkpoint_path(run: Path, step: int) -> Path:
    return run / f"checkpoint-{step}"


def checkpoints_in(run: Path) -> list[Path]:
    """The latest first. Transformers names its checkpoints alike, and those are left out."""
    steps = {
        path: int(match[1])
        for path in run.glob("checkpoint-*")
        if (match := _FOLDER_NAME.fullmatch(path.name))
        and any((path / name).exists() for name in (_INDEX_FILE, MANIFEST))
    }
    return sorted(steps, key=steps.__getitem__, reverse=True)


def unfinished_checkpoint(run: Path) -> Path | None:
    """The latest checkpoint, unless it has become the result."""
    latest = next(iter(checkpoints_in(run)), None)
    return None if latest is None or is_published(latest, run) else latest


def result_or_checkpoint(folder: Path) -> Path:
    """`folder` itself, unless it is that of a run which has checkpoints and no result yet."""
    return folder if has_result(folder) else next(iter(checkpoints_in(folder)), folder)
