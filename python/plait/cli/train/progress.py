"""Shows a training run: as a live bar on a terminal, and as plain lines everywhere."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from types import TracebackType
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

import plait.core as mx
from plait.lm.training import StepResult

_LINES_PER_RUN = 10
_MOST_SECONDS_PER_LINE = 30
_BARS = " ▁▂▃▄▅▆▇█"


@dataclass
class _Totals:
    """Sums over some steps."""

    steps: int = 0
    loss: float = 0.0
    tokens: int = 0
    seconds: float = 0.0
    bytes_sent: int = 0
    expert_counts: list[list[int]] = field(default_factory=list)

    def add(self, result: StepResult, seconds: float, bytes_sent: int) -> None:
        self.steps += 1
        self.loss += result.loss
        self.tokens += result.token_count
        self.seconds += seconds
        self.bytes_sent += bytes_sent
        previous = self.expert_counts or [[0] * len(row) for row in result.expert_counts]
        self.expert_counts = [
            [old + new for old, new in zip(*rows, strict=True)]
            for rows in zip(previous, result.expert_counts, strict=True)
        ]

    def __str__(self) -> str:
        return f"loss {self.loss / self.steps:.3f}  {self.tokens / self.seconds:,.0f} tokens/s"


@dataclass
class History:
    """What a run has reported. A checkpoint keeps it, so that a resumed run prints the same."""

    validation: list[dict[str, float]] = field(default_factory=list)
    run: _Totals = field(default_factory=_Totals)
    # The steps since the last progress line.
    recent: _Totals = field(default_factory=_Totals)

    @classmethod
    def restored(cls, validation: list[dict[str, float]], totals: dict[str, Any]) -> "History":
        return cls(list(validation), _Totals(**totals["run"]), _Totals(**totals["recent"]))

    def totals(self) -> dict[str, Any]:
        return {"run": asdict(self.run), "recent": asdict(self.recent)}


class Display:
    """Prints about ten lines for a short run, and one every half minute for a long one."""

    def __init__(self, steps: int, history: History) -> None:
        self._steps, self._history = steps, history
        # Whether the pipe or the terminal has gone. Ctrl-C ends the `tee` after a pipe, too.
        self.is_closed = False
        console = Console(highlight=False, markup=False, soft_wrap=True)
        # Open MPI gives its processes a terminal even when its own output goes to a file.
        is_alone = mx.distributed.init().size() == 1
        self._is_live = is_alone and sys.stdout.isatty() and console.is_interactive
        self._draws_bars = self._is_live and not console.options.ascii_only
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
        self._bar = Progress(
            *columns, TimeRemainingColumn(), console=console, transient=True, refresh_per_second=2
        )
        self._task = self._bar.add_task("", total=steps, completed=history.run.steps)

    def __enter__(self) -> "Display":
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._is_live:
            with self._noting_closure():
                self._bar.stop()

    def step(self, result: StepResult, seconds: float, bytes_sent: int) -> None:
        history = self._history
        history.run.add(result, seconds, bytes_sent)
        history.recent.add(result, seconds, bytes_sent)
        self._bar.update(self._task, advance=1, description=str(history.recent))
        done = history.run.steps
        is_due = done % max(self._steps // _LINES_PER_RUN, 1) == 0 or done in (1, self._steps)
        if is_due or history.recent.seconds > _MOST_SECONDS_PER_LINE:
            self._print_recent()
            history.recent = _Totals()

    def validation(self, loss: float) -> None:
        self._history.validation.append({"step": self._history.run.steps, "loss": loss})
        self._print(f"{self._position()}  validation loss {loss:.4f}")

    def summary(self) -> None:
        run = self._history.run
        self._print(
            f"Trained on {run.tokens:,} tokens in {timedelta(seconds=round(run.seconds))}, "
            f"at {run.tokens / run.seconds:,.0f} tokens/s"
        )
        if run.bytes_sent:
            self._print(f"Rank 0 sent {run.bytes_sent / run.steps / 1e6:,.2f} MB per step")
        if run.expert_counts:
            self._print("Load per expert over the run:")
        for layer, counts in enumerate(run.expert_counts):
            peak = max(counts) * len(counts) / sum(counts)
            self._print(f"  layer {layer:2}  {self._load(counts)}  (busiest: {peak:.1f}x even)")

    def _print_recent(self) -> None:
        recent = self._history.recent
        left = round((self._steps - self._history.run.steps) * recent.seconds / recent.steps)
        line = f"{self._position()}  {recent}  {timedelta(seconds=left)} left"
        if counts := recent.expert_counts:
            # Expert 3 of one layer has nothing to do with expert 3 of another, so layers are not
            # summed. The least even one is shown.
            layer = max(range(len(counts)), key=lambda index: max(counts[index]))
            line += f"  load in layer {layer}: {self._load(counts[layer])}"
        self._print(line)

    def _position(self) -> str:
        return f"step {self._history.run.steps:{len(str(self._steps))}}/{self._steps}"

    def _load(self, counts: list[int]) -> str:
        if self._draws_bars:
            # Rounding up keeps the blank for an expert that got nothing at all.
            return "".join(_BARS[-(-count * (len(_BARS) - 1) // max(counts))] for count in counts)
        return " ".join(f"{100 * count / sum(counts):2.0f}" for count in counts) + " %"

    def _print(self, line: str) -> None:
        with self._noting_closure():
            if self._is_live:
                self._bar.console.print(line)
            else:
                print(line, flush=True)

    @contextmanager
    def _noting_closure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # The last is macOS's answer for a terminal that has been closed.
            if error.errno not in (errno.EPIPE, errno.EIO, errno.ENXIO):
                raise
            self.is_closed = True
