"""A run's result: a model or an adapter with a manifest, which appears in its folder whole."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from plait.lm.errors import InputError
from plait.lm.storage.disk import checksum, draft_beside, flush, inherit_permissions
from plait.lm.storage.json_files import write_json
from plait.lm.storage.settings import Settings

MANIFEST = "plait.json"
FORMAT_VERSION = 1
# Without one of these, no tool takes a folder for a model or an adapter.
_ENTRY_FILES = {"config.json", "adapter_config.json"}


def require_version(settings: Settings, latest: int) -> None:
    if (version := settings.count("format_version")) > latest:
        raise settings.error(
            f"format version {version} is newer than this Plait reads ({latest}); upgrade"
        )


def check_format_version(folder: Path) -> None:
    """Refuses a folder that a later release wrote. Other tools' folders have no manifest."""
    if (folder / MANIFEST).exists():
        require_version(Settings.read(folder / MANIFEST), FORMAT_VERSION)


def written_files(folder: Path) -> list[str]:
    """The files in a new folder, less the hidden ones that macOS adds and keeps changing."""
    return sorted(name for name in os.listdir(folder) if not name.startswith("."))


def write_manifest(folder: Path, details: dict[str, Any]) -> None:
    """Declares the files that are now in `folder` to be a result."""
    files = written_files(folder)
    # With this, no two results have the same manifest.
    crc32 = checksum(folder / name for name in files if _is_weights(name))
    header = {"format_version": FORMAT_VERSION, "files": files, "weights_crc32": crc32}
    write_json(folder / MANIFEST, header | details)


def has_result(folder: Path) -> bool:
    return any((folder / name).exists() for name in _ENTRY_FILES)


def result_files(folder: Path) -> set[str]:
    """The names in `folder` that its manifest lists, and its own."""
    if not (folder / MANIFEST).exists():
        return set()
    files = Settings.read(folder / MANIFEST).get("files")
    listed = {MANIFEST, *map(str, files)} if isinstance(files, list) else set()
    return listed & set(os.listdir(folder))


def is_published(source: Path, folder: Path) -> bool:
    """Whether the result in `folder` came from `source`. The user may have changed it since."""
    manifests = source / MANIFEST, folder / MANIFEST
    if not has_result(folder) or not all(map(Path.exists, manifests)):
        return False
    return manifests[0].read_bytes() == manifests[1].read_bytes()


def publish(source: Path, folder: Path, staging: Path) -> None:
    """Puts the result in `source` in place of that in `folder`, by way of an empty folder.

    At every moment the manifest lists all that is there, and an entry file means a whole result.
    """
    old, new = result_files(folder), result_files(source)
    if foreign := (new | _ENTRY_FILES) & set(os.listdir(folder)) - old:
        raise InputError(f"{folder / min(foreign)} is in the way, and Plait did not write it")
    targets = {name: _destination(folder / name) for name in new}
    with ExitStack() as stack:
        drafts = {}
        for name, target in targets.items():
            is_here = target.parent == folder
            drafts[name] = staging / name if is_here else stack.enter_context(draft_beside(target))
            _duplicate(source / name, drafts[name])
            inherit_permissions(drafts[name], target)
        flush(*drafts.values())
        folders = {folder, *(target.parent for target in targets.values())}
        for names in old & _ENTRY_FILES, old - _ENTRY_FILES - new:
            for name in names:
                targets.get(name, folder / name).unlink(missing_ok=True)
            flush(*folders)
        for names in {MANIFEST}, new - _ENTRY_FILES - {MANIFEST}, new & _ENTRY_FILES:
            for name in sorted(names):
                drafts[name].replace(targets[name])
            flush(*folders)


def _destination(path: Path) -> Path:
    """Where a file of the result goes: if the user has made it a link, to the link's target."""
    target = Path(os.path.realpath(path))
    # Checkpoints come and go, so a link into one cannot be kept.
    is_own = target.parent.parent == path.parent.resolve() and target.parent.match("checkpoint-*")
    if not path.is_symlink() or is_own:
        return path
    # A run may have been downloaded, and its links must not get just any file overwritten.
    if target.suffix != path.suffix or target.is_dir():
        raise InputError(f"{path} is a link to {target}, which is no {path.suffix} file; remove it")
    return target


def _is_weights(name: str) -> bool:
    return name.endswith(".safetensors")


def _duplicate(source: Path, destination: Path) -> None:
    # Small files are copied, so that editing one does not damage the checkpoint.
    if _is_weights(source.name):
        with suppress(OSError):
            return os.link(source, destination)
    shutil.copyfile(source, destination)
