"""Finds the checkpoint that `--resume` means, and checks that the run is still the same one."""

import os
from dataclasses import dataclass
from pathlib import Path

from plait.lm.data.sources import is_hub_name
from plait.lm.errors import InputError
from plait.lm.files import hub
from plait.lm.files.output import MANIFEST
from plait.lm.files.saved_run import DamagedError, SavedRun, checkpoints_in
from plait.lm.messages import warn
from plait.lm.parallel import Group
from plait.lm.training.recipe import OptionError, Options, Recipe, as_flag, is_set, read_flags
from plait.lm.training.run_folder import DEFAULT_PARENT, latest_default_folder

_ADJUSTABLE = (
    "steps",
    "epochs",
    "learning_rate",
    "validate_every",
    "checkpoint_every",
    "report_to",
)
# Files may move. It is their contents that are compared.
PATH_FLAGS = ("model", "revision", "init_adapter", "data", "validation_data")
_FINGERPRINTED = {
    "config": "the config.json of {model}",
    "weights": "the weights of {model}",
    "training": "the training examples (the text of {data}, or how it is tokenized)",
    "validation": "the validation examples",
}


@dataclass(frozen=True)
class Resumption:
    """A checkpoint that has been verified, with the flags of the run that wrote it."""

    path: Path
    saved: SavedRun
    earlier: Options

    def inherit(self, options: Options) -> Options:
        """`options`, with the earlier run's in place of those that were not given."""
        merged, differences = dict(options), []
        for name, given in options.items():
            earlier = self.earlier[name]
            if name == "revision":
                if given is None and self._has_same_repository(merged["model"]):
                    merged[name] = self.saved.revision
            elif name == "steps" and options["epochs"]:
                continue
            elif not is_set(given):
                merged[name] = earlier
                if name in PATH_FLAGS and earlier and _is_missing(name, earlier):
                    raise InputError(
                        f"{self.path.parent} was started with {as_flag(name, earlier)}, which is "
                        f"not here; give its place with {as_flag(name)}"
                    )
            elif name not in _ADJUSTABLE and not _is_same(name, given, earlier):
                was = as_flag(name, earlier) if is_set(earlier) else f"no {as_flag(name)}"
                differences.append(f"{was}, not {as_flag(name, given)}")
        if differences:
            raise OptionError(
                f"cannot resume {self.path.parent}, which was started with "
                f"{'; '.join(differences)}. A flag that is left out keeps the run's value"
            )
        return merged

    def check_steps(self, recipe: Recipe) -> None:
        """Takes a recipe whose steps have been counted."""
        if recipe.steps < self.saved.step:
            raise OptionError(
                f"{self.path.parent} has made {self.saved.step} steps already, which is more than "
                f"--steps {recipe.steps}"
            )
        if recipe.steps > self.saved.step and not self.saved.state_files:
            raise OptionError(
                f"{self.path.parent} cannot train further: it ended with --checkpoint-every 0"
            )
        if (
            recipe.steps == self.saved.step
            and recipe.learning_rate != self.earlier["learning_rate"]
        ):
            raise OptionError("--learning-rate has no effect with no steps left; raise --steps")

    def commit_for(self, recipe: Recipe) -> str | None:
        """The commit that the run has used, unless the recipe names another model or revision."""
        is_same = self._has_same_repository(recipe.model)
        return self.saved.commit if is_same and recipe.revision == self.saved.revision else None

    def _has_same_repository(self, model: str | None) -> bool:
        return model is not None and model == self.earlier["model"] and hub.is_id(model)

    def check_inputs(self, recipe: Recipe, fingerprints: dict[str, int]) -> None:
        data = ", ".join(recipe.data or ["the built-in text (use the same release of Python)"])
        changed = [
            _FINGERPRINTED[name].format(model=recipe.model, data=data)
            for name, value in fingerprints.items()
            if self.saved.fingerprints.get(name) != value
        ]
        if changed:
            is_unpinned = hub.is_id(recipe.model or "") and not self.saved.commit
            advice = ". If the model was updated on the Hub, give its earlier commit as --revision"
            raise InputError(
                f"cannot resume {self.path.parent}, since these have changed: {'; '.join(changed)}"
                f"{advice * is_unpinned}"
            )

    def warn_of_changes(self, recipe: Recipe, expert_parallel: bool, group: Group) -> None:
        """Says why the losses will not be those of the run as it was started."""
        steps, peak = self.earlier["steps"], self.earlier["learning_rate"]
        if (recipe.steps, recipe.learning_rate) != (steps, peak):
            warn(
                f"the learning rate now follows the schedule for {recipe.steps} steps with a peak "
                f"of {recipe.learning_rate:g}, not {steps} steps with a peak of {peak:g}"
            )
        if (group.size(), expert_parallel) != (self.saved.processes, self.saved.expert_parallel):
            count = self.saved.processes
            warn(
                f"the run had {count} process{'es' * (count > 1)}"
                f"{' and --expert-parallel' * self.saved.expert_parallel}, so rounding and "
                "dropout will now differ"
            )


def folder_to_resume(out: Path | None) -> Path:
    folder = out or latest_default_folder()
    if folder is None:
        raise InputError(f"nothing to resume in {DEFAULT_PARENT}; name the run with --out")
    if folder.parent.is_dir() and folder in checkpoints_in(folder.parent):
        raise OptionError(f"{folder} is a checkpoint; name its run, with --out {folder.parent}")
    return folder


def find_checkpoint(folder: Path) -> Resumption:
    """The latest checkpoint in `folder` that is whole."""
    faults: list[DamagedError] = []
    for path in checkpoints_in(folder):
        try:
            saved = SavedRun.read(path)
        except DamagedError as error:
            faults.append(error)
            continue
        for fault in faults:
            warn(f"a checkpoint is damaged ({fault}); going back to {path}")
        return Resumption(path, saved, read_flags(saved.flags))
    if faults:
        raise InputError(
            f"cannot resume {folder}, whose checkpoint is damaged ({faults[0]}); restore it from a "
            "copy, or start again with --overwrite in place of --resume"
        )
    if (folder / MANIFEST).exists():
        raise InputError(f"nothing to resume: {folder} has a finished result, but no checkpoint")
    raise InputError(f"nothing to resume: {folder} has no checkpoint; leave out --resume to start")


def _is_missing(name: str, value: str | list[str]) -> bool:
    if isinstance(value, list):
        return not all(os.path.exists(path) or is_hub_name(path) for path in value)
    if name == "revision" or hub.could_be_id(value):
        return False
    return not os.path.exists(os.path.expanduser(value))


def _is_same(name: str, given: object, earlier: object) -> bool:
    if name in PATH_FLAGS:
        return earlier is not None
    if isinstance(given, list) and isinstance(earlier, list):
        return set(given) == set(earlier)
    return given == earlier
