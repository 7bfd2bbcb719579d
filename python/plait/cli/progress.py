"""Shows a training run: as a live bar on a terminal, and as plain lines everywhere."""

import errno
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

import plait.core as mx
from plait import lm
from plait.lm.parallel import expert_group
from plait.lm.training.history import Totals
from plait.lm.training.metrics import Metrics

_BARS = " ▁▂▃▄▅▆▇█"
_SECONDS_BETWEEN_LINES = 5


class ProgressCallback(lm.Callback):
    """Prints the plan, a line for each period of the run's history, and a summary."""

    def __init__(self) -> None:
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
        self._data_task: str | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> "ProgressCallback":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stop_bar()

    def on_progress(self, task: str, done: int, total: int | None) -> None:
        if not self._is_live:
            if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                self._print(f"{task}: {done:,}{f' of {total:,}' if total else ''} records")
        elif done == total:
            self._stop_bar()
        else:
            if task != self._data_task:
                self._stop_bar()
                self._data_task, self._task = task, self._bar.add_task(task, total=total)
                self._bar.start()
            self._bar.update(self._task, completed=done)

    def on_start(self, run: lm.Run) -> None:
        self._stop_bar()
        _print_plan(run)
        self._task = self._bar.add_task("", total=run.steps, completed=run.step)
        if self._is_live:
            self._bar.start()

    def on_step(self, run: lm.Run, metrics: Metrics) -> None:
        period = run.history.ended
        self._bar.update(self._task, advance=1, description=_rates(period or run.history.recent))
        if period is None:
            return
        left = round((run.steps - run.step) * period.seconds / period.steps)
        line = f"{_position(run)}  {_rates(period)}  {timedelta(seconds=left)} left"
        if counts := period.expert_counts:
            # Expert 3 of one layer has nothing to do with expert 3 of another, so layers are not
            # summed. The least even one is shown.
            layer = max(range(len(counts)), key=lambda index: max(counts[index]))
            line += f"  load in layer {layer}: {self._load(counts[layer])}"
        self._print(line)

    def on_validation(self, run: lm.Run, metrics: Metrics) -> None:
        self._print(f"{_position(run)}  validation loss {metrics['validation_loss']:.4f}")

    def on_end(self, run: lm.Run) -> None:
        self._stop_bar()
        whole = run.history.run
        self._print(
            f"Trained on {whole.tokens:,} tokens in {timedelta(seconds=round(whole.seconds))}, "
            f"at {whole.tokens / whole.seconds:,.0f} tokens/s"
        )
        if whole.bytes_sent:
            self._print(f"Rank 0 sent {whole.bytes_sent / whole.steps / 1e6:,.2f} MB per step")
        if whole.expert_counts:
            self._print("Load per expert over the run:")
        for layer, counts in enumerate(whole.expert_counts):
            peak = max(counts) * len(counts) / sum(counts)
            self._print(f"  layer {layer:2}  {self._load(counts)}  (busiest: {peak:.1f}x even)")

    def _stop_bar(self) -> None:
        if self._bar.live.is_started:
            with self._noting_closure():
                self._bar.stop()
        if self._data_task is not None:
            self._bar.remove_task(self._task)
            self._data_task = None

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


def _print_plan(run: lm.Run) -> None:
    job, config = run.job, run.model.config
    if job.commit is not None:
        print(f"Using {job.recipe.model} at commit {job.commit}")
    mixture = f", {config.num_experts_per_tok} of {config.num_local_experts} experts per token"
    print(
        f"Model: {config.model_type}, {config.num_hidden_layers} layers"
        f"{mixture if config.num_local_experts else ''}\n"
        f"Training {job.count_trained():,} of {job.count_weights():,} parameters for {run.steps:,} "
        f"steps, on {len(job.training):,} examples ({len(job.validation):,} for validation)",
        flush=True,
    )
    if job.recipe.init_adapter:
        print(f"Starting from the adapter {job.recipe.init_adapter}, over {job.base_record}")
    if (processes := mx.distributed.init().size()) > 1:
        shared = "each batch and the experts" if expert_group(run.model) else "each batch"
        print(f"{processes} processes share {shared}", flush=True)


def _position(run: lm.Run) -> str:
    return f"step {run.step:{len(str(run.steps))}}/{run.steps}"


def _rates(totals: Totals) -> str:
    return f"loss {totals.loss / totals.steps:.3f}  {totals.tokens / totals.seconds:,.0f} tokens/s"
