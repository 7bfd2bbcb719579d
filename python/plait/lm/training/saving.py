"""Writes what a run leaves in its folder: metrics, checkpoints when they are due, and results."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from plait.lm import parallel
from plait.lm.errors import InputError
from plait.lm.files.output import has_result, is_published, write_manifest
from plait.lm.files.peft_saving import save_adapter
from plait.lm.files.saved_run import SavedRun, checkpoint_path, checkpoints_in
from plait.lm.messages import warn
from plait.lm.storage.disk import replace_file
from plait.lm.text.tokenizer import is_overlaid
from plait.lm.training import plot
from plait.lm.training.metrics import METRICS_FILE, PLOT_FILE, Metrics, MetricsLog, read_rows
from plait.lm.training.resuming import Resumption
from plait.lm.training.run import Run
from plait.lm.training.run_folder import RunFolder
from plait.lm.training.trainer import Trainer
from plait.lm.training.training_state import write_state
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
        run: Run,
        folder: RunFolder | None,
        fingerprints: dict[str, int],
        resumption: Resumption | None,
    ) -> None:
        self._run, self._job = run, run.job
        self._folder, self._fingerprints = folder, fingerprints
        self._due_time = time.monotonic() + _LEAST_SECONDS_BETWEEN_SAVES
        self._keeps_state = resumption is None or bool(resumption.saved.state_files)
        self._log: MetricsLog | None = None

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Opens the metrics log for the block. If no checkpoint was saved, the log is removed."""
        if self._folder is None:
            yield
            return
        path, step = self._folder.path, self._run.step
        with _failure_to(f"write in {path}"):
            self._folder.open_best(self._latest())
            self._log = log = MetricsLog(
                path,
                step,
                replaces=not step and (has_result(path) or bool(checkpoints_in(path))),
                to_tensorboard=self._job.recipe.report_to is not None,
            )
        try:
            yield
        finally:
            if not self._run.saved_step:
                with suppress(OSError):
                    log.discard()
                    self._folder.drop_best()

    def log(self, metrics: Metrics) -> None:
        if self._folder is not None and self._log is not None:
            with _failure_to(f"save step {self._run.step} in {self._folder.path}"):
                self._log.add(metrics)

    def keep_if_best(self, trainer: Trainer) -> None:
        """Saves the weights if this step has the best validation loss so far.

        The last step is left out, since its weights become the result.
        """
        run, folder = self._run, self._folder
        if (loss := run.validation_losses.get(run.step)) is None or run.step in (0, run.steps):
            return
        is_best = folder is not None and loss < folder.best_loss()
        if not parallel.all_max([int(is_best)], trainer.group)[0]:
            return
        if folder is None:
            self._write_result(None)
        else:
            with _failure_to(f"save step {run.step} in {folder.path}"), folder.new_best() as draft:
                self._write_result(draft)
        parallel.barrier(trainer.group)

    def check_space(self) -> None:
        if self._folder is None:
            return
        weights = 4 * self._job.count_trained()
        if self._job.recipe.checkpoint_every == 0:
            size, count, advice = weights, 1, "choose another --out"
        else:
            # The weights (twice, for an adapter) and Adam's two moments.
            size = (4 if self._job.recipe.method == "lora" else 3) * weights
            count, advice = 2, "save only the result, with --checkpoint-every 0"
        # The weights of the best step may be kept as well.
        extra = weights if self._job.validation and self._run.steps > 1 else 0
        self._folder.check_space(size, count, extra, self._latest(), f"free some, or {advice}")

    def is_due(self) -> bool:
        every = self._job.recipe.checkpoint_every
        if every is None:
            return self._folder is not None and time.monotonic() >= self._due_time
        return every > 0 and self._run.step % every == 0

    def save(self, trainer: Trainer) -> None:
        recipe, history, quantization = self._job.recipe, self._run.history, self._job.quantization
        step, start = self._run.step, time.monotonic()
        self._keeps_state = recipe.checkpoint_every != 0 or step < recipe.steps
        with self._draft(step) as draft:
            self._write_result(draft)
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
                    tokenizer_settings=not self._job.as_first_release,
                    quantization_version=quantization.version if quantization else None,
                    start_loss=history.start_loss,
                ).write(draft)
        self._run.saved_step, now = step, time.monotonic()
        if self._log is not None:
            with _failure_to(f"write {METRICS_FILE}"):
                self._log.keep()
        wait = max(_LEAST_SECONDS_BETWEEN_SAVES, _WAIT_PER_SECOND_OF_SAVING * (now - start))
        self._due_time = now + wait
        # If another process exited or failed now, MPI would kill rank 0 in the middle of saving.
        parallel.barrier(trainer.group)

    def publish(self, *, replace: bool) -> None:
        """Makes the latest checkpoint the result, and removes what is no longer needed.

        Without `replace`, a result that came from it stays as the user has left it.
        """
        if self._folder is None:
            return
        step = self._run.saved_step
        latest = checkpoint_path(self._folder.path, step)
        with _failure_to(f"write the result to {self._folder.path}"):
            if replace or not is_published(latest, self._folder.path):
                self._folder.publish(latest)
            self._run.best = self._folder.publish_best(self._run.validation_losses.get(step))
            self._folder.remove_checkpoints(keep=latest if self._keeps_state else None)

    def save_plot(self) -> None:
        """Plots the losses. The result is saved by now, so a failure here is only a warning."""
        if self._folder is None:
            return
        path, config = self._folder.path / PLOT_FILE, self._run.model.config
        layers = [index for index in range(config.num_hidden_layers) if config.has_experts(index)]
        rows = read_rows(self._folder.path / METRICS_FILE)
        try:
            replace_file(path, plot.draw(rows, self._run.history.run.expert_counts, layers))
        except OSError as error:
            warn(f"cannot write {path}: {error.strerror}")

    def _latest(self) -> Path | None:
        if self._folder is None or not self._run.saved_step:
            return None
        return checkpoint_path(self._folder.path, self._run.saved_step)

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

    def _write_result(self, draft: Path | None) -> None:
        recipe, checkpoint = self._job.recipe, self._job.checkpoint
        with parallel.gathered_on_rank_zero(checkpoint.model):
            if draft is None:
                return
            if recipe.method == "lora":
                save_adapter(checkpoint.model, draft, str(recipe.model), self._job.commit)
                if is_overlaid(checkpoint.tokenizer):
                    checkpoint.tokenizer.save(draft)
            else:
                checkpoint.save(draft)
        details = {"steps": self._run.step, "validation": self._run.history.validation}
        base: dict[str, object] = {}
        if self._job.commit:
            base = {"model": recipe.model, "commit": self._job.commit}
        if recipe.method == "lora":
            base["base"] = self._job.base_record.record()
        examples = {name: getattr(recipe, name) for name in ("columns", "raw", "sequence_length")}
        examples["date"] = self._job.today.isoformat()
        examples["training_crc32"] = self._fingerprints["training"]
        examples["validation_count"] = len(self._job.validation)
        write_manifest(draft, {"method": recipe.method, **base, "examples": examples, **details})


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
