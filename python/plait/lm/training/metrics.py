"""A run's `metrics.jsonl`, and the copy of it that TensorBoard reads."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from plait.lm.storage.disk import draft_beside, flush
from plait.lm.training import tensorboard_log

Metrics = dict[str, Any]

METRICS_FILE = "metrics.jsonl"
PLOT_FILE = "training.png"
_PENDING_FILE = ".plait-metrics"


def read_rows(path: Path) -> Iterator[Metrics]:
    """Yields the rows up to the first invalid one, since a killed run may have left half a row."""
    with suppress(FileNotFoundError, IsADirectoryError, ValueError), path.open("rb") as file:
        for line in file:
            row = json.loads(line)
            if not isinstance(row, dict) or not isinstance(row.get("step"), int):
                return
            yield row


def report_names(folder: Path) -> set[str]:
    """The names in `folder` of a run's metrics, or none if the user wrote that file."""
    path = folder / METRICS_FILE
    first = next(read_rows(path), {})
    is_own = first.keys() == {"step", "validation_loss"} or "expert_load" in first
    return {METRICS_FILE, PLOT_FILE, tensorboard_log.FOLDER} if is_own else set()


class MetricsLog:
    """The rows of a run that is at `step`. Those of later steps, which were lost, are dropped.

    A run that `replaces` another writes beside that one's rows, until it has a checkpoint.
    """

    def __init__(self, folder: Path, step: int, *, replaces: bool, to_tensorboard: bool) -> None:
        self._folder, self._to_tensorboard = folder, to_tensorboard
        self._path = folder / METRICS_FILE
        (folder / _PENDING_FILE).unlink(missing_ok=True)
        if replaces:
            self._path = folder / _PENDING_FILE
            return
        if not step:
            self._path.unlink(missing_ok=True)
        elif any(row["step"] > step for row in read_rows(self._path)) or self._ends_badly():
            with draft_beside(self._path) as draft:
                with draft.open("w", encoding="utf-8") as file:
                    file.writelines(_line(r) for r in read_rows(self._path) if r["step"] <= step)
                draft.replace(self._path)
        self._renew_reports()

    def add(self, row: Metrics) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(row))
        if self._to_tensorboard and self._path.name == METRICS_FILE:
            tensorboard_log.append(self._folder, [row])

    def keep(self) -> None:
        """Flushes the rows and makes them the folder's metrics. Call it after a checkpoint."""
        flush(self._path)
        if self._path.name == _PENDING_FILE:
            self._path = self._path.replace(self._folder / METRICS_FILE)
            self._renew_reports()

    def discard(self) -> None:
        """Deletes the rows, for a run that has ended with nothing saved."""
        self._path.unlink(missing_ok=True)
        if self._path.name == METRICS_FILE:
            tensorboard_log.remove(self._folder)

    def _ends_badly(self) -> bool:
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() != b"\n"
        return False

    def _renew_reports(self) -> None:
        (self._folder / PLOT_FILE).unlink(missing_ok=True)
        tensorboard_log.remove(self._folder)
        if self._to_tensorboard:
            tensorboard_log.append(self._folder, read_rows(self._path))


def _line(row: Metrics) -> str:
    return json.dumps(row, separators=(",", ":")) + "\n"
