"""The output folder of a training run. It has one writer, and nothing is overwritten unasked."""

import itertools
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from plait.lm.errors import InputError
from plait.lm.files import output
from plait.lm.files.saved_run import checkpoint_path, checkpoints_in
from plait.lm.storage.disk import flush, remove_drafts
from plait.lm.storage.lock import LockedError, locked
from plait.lm.storage.settings import Settings
from plait.lm.training.metrics import report_names

DEFAULT_PARENT = Path("plait-runs")
_LOCK, _DRAFT, _DISCARDED = ".plait-lock", ".plait-draft", ".plait-discarded"
# The best step so far is kept in a hidden folder, which is renamed `best` only when the run's
# result is written.
BEST, _BEST_SO_FAR = "best", ".plait-best"


def latest_default_folder() -> Path | None:
    number = _highest_number()
    return DEFAULT_PARENT / str(number) if number else None


def _highest_number() -> int:
    names = (path.name for path in DEFAULT_PARENT.glob("*"))
    return max((int(name) for name in names if name.isdecimal()), default=0)


def _make_default_folder() -> Path:
    """Making the folder claims its number, even against another process."""
    numbers = itertools.count(_highest_number() + 1)
    while True:
        path = DEFAULT_PARENT / str(next(numbers))
        with suppress(FileExistsError):
            path.mkdir()
            return path


@contextmanager
def claim(path: Path | None) -> Iterator["RunFolder"]:
    """Creates and locks `path`, or the next default folder, and removes it if it stays empty."""
    target = path or DEFAULT_PARENT
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} exists and is not a folder")
    with ExitStack() as stack:
        try:
            resolved = Path(os.path.realpath(target))
            for folder in [*reversed(resolved.parents), resolved]:
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    stack.callback(_remove_if_empty, folder)
            if path is None:
                path = _make_default_folder()
                stack.callback(_remove_if_empty, path)
            stack.enter_context(locked(path / _LOCK))
        except LockedError as error:
            advice = f". If that run has ended, remove {error.marker}" if error.marker else ""
            raise InputError(
                f"another run is using {path}; stop it, or choose another --out{advice}"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write in {target}: {error.strerror}") from None
        for name in _DRAFT, _DISCARDED:
            shutil.rmtree(path / name, ignore_errors=True)
        remove_drafts(path)
        yield RunFolder(path)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _reclaimable_bytes(checkpoint: Path) -> int:
    """The bytes that deleting `checkpoint` frees. Weights hard-linked to the result free none."""
    statuses = map(Path.lstat, checkpoint.iterdir())
    return sum(status.st_size for status in statuses if status.st_nlink == 1)


class RunFolder:
    """A folder that this process has claimed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def check_can_start(self, *, overwrite: bool) -> None:
        # Operating systems put hidden files and lost+found in folders that users think of as empty.
        present = {name for name in os.listdir(self.path) if name[0] != "."} - {"lost+found"}
        present -= report_names(self.path) | ({BEST} if self._has_best() else set())
        checkpoints = {path.name for path in checkpoints_in(self.path)}
        if foreign := present - checkpoints - output.result_files(self.path):
            raise InputError(
                f"{self.path} holds {min(foreign)}, which Plait did not write; move it, or "
                "choose another --out"
            )
        if present and not overwrite:
            resume = "--resume to go on with it, " if checkpoints else ""
            raise InputError(
                f"{self.path} holds an earlier run; pass {resume}--overwrite to replace it, or "
                "another --out"
            )

    def check_space(
        self, size: int, count: int, extra: int, previous: Path | None, advice: str
    ) -> None:
        """There must be room for `count` checkpoints of `size` bytes at a time, and `extra` bytes.

        Those that are here count as room from the moment that `new_checkpoint` removes them.
        """
        sizes = {path: _reclaimable_bytes(path) for path in checkpoints_in(self.path)}
        in_the_end = sum(sizes.values())
        at_once = in_the_end - sizes[previous] if previous else 0
        needed = max(size - at_once, count * size + extra - in_the_end)
        if needed > (free := shutil.disk_usage(self.path).free):
            raise InputError(
                f"this run needs {math.ceil(needed / 2**20):,} MiB, but the disk of {self.path} "
                f"has {free // 2**20:,} MiB free; {advice}"
            )

    @contextmanager
    def new_checkpoint(self, step: int, previous: Path | None) -> Iterator[Path]:
        """An empty folder, which becomes a checkpoint if the block succeeds.

        `previous`, this run's latest, is the only other one that stays. A run with none yet may be
        overwriting another, whose checkpoints stay until the new one is written.
        """
        if previous is not None:
            self.remove_checkpoints(keep=previous)
        with self._scratch(_DRAFT) as draft:
            yield draft
            flush(*draft.iterdir(), draft)
            self.remove_checkpoints(keep=previous)
            draft.rename(checkpoint_path(self.path, step))
            flush(self.path)
            # On a shared machine, the parent is often one that may be entered but not read.
            with suppress(PermissionError):
                flush(self.path.parent)

    def remove_checkpoints(self, *, keep: Path | None) -> None:
        for path in reversed(checkpoints_in(self.path)):
            if path != keep:
                self._discard(path)

    def publish(self, checkpoint: Path) -> None:
        """Makes the model or the adapter in `checkpoint` the result of the run."""
        if self._has_best():
            self._discard(self.path / BEST)
        with self._scratch(_DRAFT) as staging:
            output.publish(checkpoint, self.path, staging)

    def open_best(self, latest: Path | None) -> None:
        """Restores the best step so far when resuming from `latest`, or clears it for a new run."""
        kept = self.path / _BEST_SO_FAR
        if latest is None:
            self.drop_best()
        elif self._has_best() and output.is_published(latest, self.path) and not kept.exists():
            with self.new_best() as draft, self._scratch(_DISCARDED) as staging:
                output.publish(self.path / BEST, draft, staging)

    def best_loss(self) -> float:
        if not (manifest := self.path / _BEST_SO_FAR / output.MANIFEST).exists():
            return math.inf
        return float(Settings.read(manifest).get("validation")[-1]["loss"])

    @contextmanager
    def new_best(self) -> Iterator[Path]:
        with self._scratch(_DRAFT) as draft:
            yield draft
            flush(*draft.iterdir(), draft)
            self.drop_best()
            draft.rename(self.path / _BEST_SO_FAR)

    def drop_best(self) -> None:
        if (self.path / _BEST_SO_FAR).exists():
            self._discard(self.path / _BEST_SO_FAR)

    def publish_best(self, final_loss: float | None) -> Path | None:
        """The folder of the best step, if that is better than the result."""
        if self.best_loss() < (math.inf if final_loss is None else final_loss):
            if os.path.lexists(self.path / BEST):
                raise InputError(f"{self.path / BEST} is in the way, and Plait did not write it")
            (self.path / _BEST_SO_FAR).rename(self.path / BEST)
        self.drop_best()
        return self.path / BEST if self._has_best() else None

    def _has_best(self) -> bool:
        """Whether Plait wrote the folder `best`. One with any other file in it is the user's."""
        folder = self.path / BEST
        own = output.result_files(folder) if folder.is_dir() else set()
        return bool(own) and own == set(output.written_files(folder))

    def _discard(self, folder: Path) -> None:
        """Deletes `folder`. It is renamed first, so a half-deleted one is never taken as whole."""
        with self._scratch(_DISCARDED) as discarded:
            try:
                folder.rename(discarded / folder.name)
            except PermissionError:
                raise InputError(
                    f"{folder} may not be removed; to keep it, move it to another folder"
                ) from None

    @contextmanager
    def _scratch(self, name: str) -> Iterator[Path]:
        folder = self.path / name
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
