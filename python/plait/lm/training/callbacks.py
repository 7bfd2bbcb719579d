"""The callbacks through which a program follows a training run."""

from collections.abc import Callable

from plait.lm.training.metrics import Metrics
from plait.lm.training.run import Run


class Callback:
    """Follows a run. Override any of these methods; under `mpiexec`, every process calls them."""

    def on_progress(self, task: str, done: int, total: int | None) -> None:
        """Before the start, so many records have been read or tokenized, of `total` if known."""

    def on_start(self, run: Run) -> None:
        """The model is loaded, and the first step is next."""

    def on_step(self, run: Run, metrics: Metrics) -> None:
        """An update was made. `metrics` is its row of `metrics.jsonl`."""

    def on_validation(self, run: Run, metrics: Metrics) -> None:
        """The validation examples were measured. `metrics` has `step` and `validation_loss`."""

    def on_end(self, run: Run) -> None:
        """The last step is saved, and is about to become the result."""

    def should_stop(self, run: Run) -> int:
        """Asked after each step. True, or a positive code, saves the run and stops it."""
        return False


class FunctionCallback(Callback):
    """Gives a plain function every row of metrics."""

    def __init__(self, function: Callable[[Metrics], object]) -> None:
        self._function = function

    def on_step(self, run: Run, metrics: Metrics) -> None:
        self._function(metrics)

    def on_validation(self, run: Run, metrics: Metrics) -> None:
        self._function(metrics)
