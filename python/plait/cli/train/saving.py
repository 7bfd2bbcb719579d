"""Decides when a run's checkpoint is due, and writes it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plait.cli.train.preparation import Job
from plait.cli.train.progress import History
from plait.cli.train.reports import count_trained
from plait.cli.train.resuming import Resumption
from plait.lm import InputError, parallel
from plait.lm.adapter import save_adapter
from plait.lm.output import is_published, write_manifest
from plait.lm.run_folder import RunFolder
from plait.lm.saved_run import SavedRun, checkpoint_path
from plait.lm.training import Trainer
from plait.lm.training_state import write_state
from plait.nn.layers.moe import sharded_parameters

_LEAST_SECONDS_BETWEEN_SAVES = 60
# Saving then takes no more than a twentieth of the time, however large the model or slow the disk.
_WAIT_PER_SECOND_OF_SAVING = 20


class SaveError(InputError):
    """The disk did not take a checkpoint or the result."""


class Saver:
    """Every process has one, and calls `save` at the same steps. Only rank 0 has a `folder`."""

    def __init__(
        self,
        job: Job,
        folder: RunFolder | None,
        fingerprints: dict[str, int],
        resumption: Resumption | None,
    ) -> None:
        self._job, self._folder, self._fingerprints = job, folder, fingerprints
        # That of the latest checkpoint, or 0 if there is none.
        self.saved_step = resumption.saved.step if resumption else 0
        self._due_time = time.monotonic() + _LEAST_SECONDS_BETWEEN_SAVES
        self._keeps_state = resumption is None or bool(resumption.saved.state_files)

    def check_space(self) -> None:
        if self._folder is None:
            return
        weights = 4 * count_trained(self._job.subject.model)
        if self._job.recipe.checkpoint_every == 0:
            size, count, advice = weights, 1, "choose another --out"
        else:
            # The weights (twice, for an adapter) and Adam's two moments.
            size = (4 if self._job.recipe.method == "lora" else 3) * weights
            count, advice = 2, "save only the result, with --checkpoint-every 0"
        self._folder.check_space(size, count, self._latest(), f"free some, or {advice}")

    def is_due(self, step: int) -> bool:
        every = self._job.recipe.checkpoint_every
        if every is None:
            return self._folder is not None and time.monotonic() >= self._due_time
        return every > 0 and step % every == 0

    def save(self, trainer: Trainer, history: History) -> None:
        recipe, step, start = self._job.recipe, history.run.steps, time.monotonic()
        self._keeps_state = recipe.checkpoint_every != 0 or step < recipe.steps
        with self._draft(step) as draft:
            self._write_result(draft, history)
            state_files = []
            if self._keeps_state:
                state_files = write_state(trainer, draft, weights=recipe.method == "lora")
            if draft is not None:
                SavedRun(
                    step=step,
                    flags=recipe.flags(),
                    fingerprints=self._fingerprints,
                    processes=trainer.group.size(),
                    expert_parallel=bool(sharded_parameters(trainer.model)),
                    validation=history.validation,
                    totals=history.totals(),
                    state_files=state_files,
                    date=self._job.today.isoformat(),
                    revision=recipe.revision,
                    commit=self._job.commit,
                    tokenizer_settings=self._job.tokenizer_settings,
                ).write(draft)
        self.saved_step, now = step, time.monotonic()
        wait = max(_LEAST_SECONDS_BETWEEN_SAVES, _WAIT_PER_SECOND_OF_SAVING * (now - start))
        self._due_time = now + wait
        # A process that ended or failed sooner would take rank 0 with it, in the middle of this.
        parallel.wait_for_all(trainer.group)

    def publish(self, *, replace: bool) -> None:
        """Makes the latest checkpoint the result, and removes what is no longer needed.

        Without `replace`, a result that came from it stays as the user has left it.
        """
        if self._folder is None:
            return
        latest = checkpoint_path(self._folder.path, self.saved_step)
        with _failure_to(f"write the result to {self._folder.path}"):
            if replace or not is_published(latest, self._folder.path):
                self._folder.publish(latest)
            self._folder.remove_checkpoints(keep=latest if self._keeps_state else None)

    def _latest(self) -> Path | None:
        if self._folder is None or not self.saved_step:
            return None
        return checkpoint_path(self._folder.path, self.saved_step)

    @contextmanager
    def _draft(self, step: int) -> Iterator[Path | None]:
        if self._folder is None:
            yield None
            return
        with (
            _failure_to(f"save step {step} in {self._folder.path}"),
            self._folder.new_checkpoint(step, self._latest()) as draft,
        ):
            yield draft

    def _write_result(self, draft: Path | None, history: History) -> None:
        recipe, subject = self._job.recipe, self._job.subject
        with parallel.collected_on_first_rank(subject.model):
            if draft is None:
                return
            if recipe.method == "lora":
                save_adapter(subject.model, draft, str(recipe.model), self._job.commit)
            else:
                subject.save(draft)
        details = {"steps": history.run.steps, "validation": history.validation}
        base = {"model": recipe.model, "commit": self._job.commit} if self._job.commit else {}
        write_manifest(draft, {"method": recipe.method, **base, **details})


@contextmanager
def _failure_to(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SaveError(f"cannot {action}: {error.strerror or error}") from None
    except RuntimeError as error:
        # The library's writers name a file of the draft, and then the system's reason.
        raise SaveError(f"cannot {action}: {str(error).rpartition(': ')[2]}") from None
    except InputError as error:
        raise SaveError(f"cannot {action}: {error}") from None
