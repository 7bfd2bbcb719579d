"""Tells a run that has diverged, though its loss is finite, from one that is only overfitting.

Both can have a high validation loss, but only a diverged run is worse than it began on its own
training examples. A sample of those is measured at the start, and again when the loss looks high.
"""

import random
from collections.abc import Sequence

from plait.lm.data.batches import Batcher
from plait.lm.data.examples import Example
from plait.lm.training.history import History
from plait.lm.training.trainer import DivergedError, Trainer

_SAMPLE_BATCHES = 4
# One hard batch proves nothing, so the sample is measured after this many high losses in a row.
_SUSPICIOUS_STEPS = 3
# A run may recover from a spike within this many steps.
_PATIENCE = 50


def _limit(loss: float) -> float:
    return 1.2 * loss + 0.5


class DivergenceMonitor:
    """Every process has one. They see the same losses, and so measure at the same steps."""

    def __init__(
        self, trainer: Trainer, history: History, examples: Sequence[Example], batch_size: int
    ) -> None:
        count = min(len(examples), _SAMPLE_BATCHES * batch_size)
        self._sample = Batcher(random.Random(0).sample(examples, count), min(batch_size, count))
        self._trainer, self._history = trainer, history
        if history.start_loss is None:
            history.start_loss = self._measure()
        self._start = history.start_loss
        self._suspicious_loss = _limit(self._start)
        self._high_losses: list[float] = []

    def may_save(self, loss: float, *, is_ending: bool) -> bool:
        """Whether the weights may be saved. Diverged ones never replace a checkpoint.

        If the run `is_ending` on such weights, it raises. `loss` is that of a batch after the
        latest update.
        """
        if loss <= self._suspicious_loss or (now := self._measure()) <= _limit(self._start):
            return True
        if is_ending:
            raise self._error(now)
        return False

    def add(self, loss: float) -> None:
        self._high_losses = [*self._high_losses, loss] if loss > self._suspicious_loss else []
        if len(self._high_losses) not in (_SUSPICIOUS_STEPS, _PATIENCE):
            return
        if (now := self._measure()) <= _limit(self._start):
            # These batches were just harder than the sample.
            self._suspicious_loss, self._high_losses = max(self._high_losses), []
        elif len(self._high_losses) == _PATIENCE:
            raise self._error(now)

    def check_result(self) -> None:
        losses = [entry["loss"] for entry in self._history.validation]
        has_improved = len(losses) > 1 and losses[-1] <= losses[0]
        if not has_improved and (now := self._measure()) > _limit(self._start):
            raise self._error(now)

    def _measure(self) -> float:
        return self._trainer.evaluate(self._sample.one_pass())

    def _error(self, loss: float) -> DivergedError:
        return DivergedError(
            f"the loss on training examples has diverged, from {self._start:.4g} to {loss:.4g}"
        )
