"""Finds the checkpoint that `--resume` means, and checks that the run is still the same one."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from plait.cli.flags import UsageError, parse
from plait.cli.train.recipe import FLAG_NAMES, Recipe, is_set, spell
from plait.cli.train.reports import warn
from plait.lm import InputError, hub
from plait.lm.output import MANIFEST
from plait.lm.parallel import Group
from plait.lm.run_folder import DEFAULT_PARENT, latest_default_folder
from plait.lm.saved_run import DamagedError, SavedRun, checkpoints_in

_ADJUSTABLE = ("steps", "learning_rate", "validate_every", "checkpoint_every")
# Files may move. It is their contents that are compared.
PATH_FLAGS = ("model", "revision", "data", "validation_data")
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
    earlier: argparse.Namespace

    def inherit(self, options: argparse.Namespace) -> argparse.Namespace:
        """`options`, with the earlier run's in place of those that were not given."""
        merged, differences = argparse.Namespace(**vars(options)), []
        for name in FLAG_NAMES:
            given, earlier = getattr(options, name), getattr(self.earlier, name)
            if name == "revision":
                if given is None and self._has_same_repository(merged.model):
                    merged.revision = self.saved.revision
            elif not is_set(given):
                setattr(merged, name, earlier)
                if name in PATH_FLAGS and earlier and _is_missing(name, earlier):
                    raise InputError(
                        f"{self.path.parent} was started with {spell(name, earlier)}, which is "
                        f"not here; give its place with {spell(name)}"
                    )
            elif name not in _ADJUSTABLE and not _is_same(name, given, earlier):
                was = spell(name, earlier) if is_set(earlier) else f"no {spell(name)}"
                differences.append(f"{was}, not {spell(name, given)}")
        if differences:
            raise UsageError(
                f"cannot resume {self.path.parent}, which was started with "
                f"{'; '.join(differences)}. A flag that is left out keeps the run's value"
            )
        if merged.steps < self.saved.step:
            raise UsageError(
                f"{self.path.parent} has made {self.saved.step} steps already, which is more than "
                f"--steps {merged.steps}"
            )
        if merged.steps > self.saved.step and not self.saved.state_files:
            raise UsageError(
                f"{self.path.parent} cannot train further: it ended with --checkpoint-every 0"
            )
        if merged.steps == self.saved.step and merged.learning_rate != self.earlier.learning_rate:
            raise UsageError("--learning-rate has no effect with no steps left; raise --steps")
        return merged

    def commit_for(self, recipe: Recipe) -> str | None:
        """The commit that the run has used, unless the recipe names another model or revision."""
        is_same = self._has_same_repository(recipe.model)
        return self.saved.commit if is_same and recipe.revision == self.saved.revision else None

    def _has_same_repository(self, model: str | None) -> bool:
        return model is not None and model == self.earlier.model and hub.is_id(model)

    def check_inputs(self, recipe: Recipe, fingerprints: dict[str, int]) -> None:
        changed = [
            _FINGERPRINTED[name].format(model=recipe.model, data=recipe.data or "Python's manual")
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
        if (recipe.steps, recipe.learning_rate) != (self.earlier.steps, self.earlier.learning_rate):
            warn(
                f"the learning rate now follows the schedule for {recipe.steps} steps with a peak "
                f"of {recipe.learning_rate:g}, not {self.earlier.steps} steps with a peak of "
                f"{self.earlier.learning_rate:g}"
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
        raise UsageError(f"{folder} is a checkpoint; name its run, with --out {folder.parent}")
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
        return Resumption(path, saved, parse(["train", *saved.flags]))
    if faults:
        raise InputError(
            f"cannot resume {folder}, whose checkpoint is damaged ({faults[0]}); restore it from a "
            "copy, or start again with --overwrite in place of --resume"
        )
    if (folder / MANIFEST).exists():
        raise InputError(f"nothing to resume: {folder} has a finished result, but no checkpoint")
    raise InputError(f"nothing to resume: {folder} has no checkpoint; leave out --resume to start")


def _is_missing(name: str, path: str | Path) -> bool:
    if name == "model" and hub.could_be_id(str(path)):
        return False
    return not os.path.exists(os.path.expanduser(path))


def _is_same(name: str, given: object, earlier: object) -> bool:
    if isinstance(given, list) and isinstance(earlier, list):
        return set(given) == set(earlier)
    return earlier is not None if name in PATH_FLAGS else given == earlier
