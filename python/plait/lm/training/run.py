"""`Run`, which is what a program sees of a training run, and the error that ends one."""

from pathlib import Path

from plait.lm.errors import InputError
from plait.lm.models.decoder import Decoder
from plait.lm.text.tokenizer import Tokenizer
from plait.lm.training.history import History
from plait.lm.training.preparation import Job


class Run:
    """A training run, as callbacks see it and as `train` returns it.

    `folder` is where it is saved (under `mpiexec`, None but in the first process). `saved_step` is
    the step of its last checkpoint, or 0. `stop_code` is 0 unless a callback has stopped it.
    `best` is the folder of an earlier step that had a lower validation loss than the result, or
    None.
    """

    def __init__(self, job: Job, history: History, folder: Path | None) -> None:
        """:meta private:"""
        self.job, self.history, self.folder = job, history, folder
        self.saved_step = history.run.steps
        self.stop_code = 0
        self.best: Path | None = None

    @property
    def model(self) -> Decoder:
        """The model that is trained, with its adapter if it has one."""
        return self.job.checkpoint.model

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer."""
        return self.job.checkpoint.tokenizer

    @property
    def step(self) -> int:
        """The number of updates so far, with those before the run was resumed."""
        return self.history.run.steps

    @property
    def steps(self) -> int:
        """The number of updates that the run will have made when it has finished."""
        return self.job.recipe.steps

    @property
    def validation_losses(self) -> dict[int, float]:
        """The loss on the validation examples, by step."""
        return {int(entry["step"]): entry["loss"] for entry in self.history.validation}


class TrainingError(InputError):
    """A run failed after it had started. Its last checkpoint, and any earlier result, are whole.

    `run` is the `Run`. If its loss `has_diverged`, it may go on at a lower learning rate.
    """

    def __init__(self, cause: str, run: Run, *, has_diverged: bool = False) -> None:
        """:meta private:"""
        kept = describe_saved(run)
        if has_diverged and not run.saved_step:
            is_updated = run.step > 0
            kept += "; try a lower --learning-rate" if is_updated else "; the weights are damaged"
        super().__init__(f"{cause}; {kept}")
        self.run, self.has_diverged = run, has_diverged


def describe_saved(run: Run) -> str:
    return f"step {run.saved_step:,} is saved" if run.saved_step else "nothing was saved"
