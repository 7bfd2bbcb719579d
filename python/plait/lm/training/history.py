"""The sums and losses of a run so far. A checkpoint keeps them, so a resumed run says the same."""

from dataclasses import asdict, dataclass, field
from typing import Any

from plait.lm.files.saved_run import SavedRun
from plait.lm.training.trainer import StepResult

_PERIODS_PER_RUN = 10
_MOST_SECONDS_PER_PERIOD = 30


@dataclass
class Totals:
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


@dataclass
class History:
    """A run's totals and validation losses.

    Steps are also summed by logging period. A short run has about ten periods, and a long one has
    one every half minute.
    """

    # A `step` and a `loss` for each time that the validation examples were measured.
    validation: list[dict[str, float]] = field(default_factory=list)
    run: Totals = field(default_factory=Totals)
    # The period that is under way, and the one that the latest step ended, if it ended one.
    recent: Totals = field(default_factory=Totals)
    ended: Totals | None = None
    # The loss on a sample of the training examples, before the first step.
    start_loss: float | None = None

    @classmethod
    def restored(cls, saved: SavedRun) -> "History":
        run, recent = (Totals(**saved.totals[name]) for name in ("run", "recent"))
        return cls(list(saved.validation), run, recent, start_loss=saved.start_loss)

    def totals(self) -> dict[str, Any]:
        return {"run": asdict(self.run), "recent": asdict(self.recent)}

    def add(self, result: StepResult, seconds: float, bytes_sent: int, steps: int) -> None:
        """Counts one more of the run's `steps`."""
        self.run.add(result, seconds, bytes_sent)
        self.recent.add(result, seconds, bytes_sent)
        done, self.ended = self.run.steps, None
        is_due = done % max(steps // _PERIODS_PER_RUN, 1) == 0 or done in (1, steps)
        if is_due or self.recent.seconds > _MOST_SECONDS_PER_PERIOD:
            self.ended, self.recent = self.recent, Totals()
