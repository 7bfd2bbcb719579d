"""`plait train`: starts or resumes a run, and says how it ended."""

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from datetime import date
from pathlib import Path

import plait.core as mx
from plait.cli.stopping import Stopped, StopRequest
from plait.cli.train import reports
from plait.cli.train.preparation import Job, prepare
from plait.cli.train.progress import History
from plait.cli.train.recipe import choose_recipe
from plait.cli.train.resuming import PATH_FLAGS, Resumption, find_checkpoint, folder_to_resume
from plait.cli.train.saving import SaveError, Saver
from plait.cli.train.steps import run_steps
from plait.lm import InputError, parallel, run_folder
from plait.lm.mapped_weights import ChangedWeightsError
from plait.lm.saved_run import checkpoints_in
from plait.lm.tensors import Tensors
from plait.lm.training import DivergedError, Trainer, warmup_then_cosine
from plait.lm.training_state import restore_state


def run(options: argparse.Namespace) -> None:
    group = mx.distributed.init()
    with ExitStack() as stack:
        if options.resume:
            options.out = folder_to_resume(options.out)
        folder = None
        if group.rank() == 0:
            _refuse_model_as_output(options)
            folder = stack.enter_context(run_folder.claim(options.out))
        else:
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        _run(options, folder, group)


def _refuse_model_as_output(options: argparse.Namespace) -> None:
    if options.model and options.out:
        model, out = Path(os.path.expanduser(options.model)).resolve(), options.out.resolve()
        if out.is_dir() and model.is_dir() and out.samefile(model):
            raise InputError(f"--out {options.out} is the model being trained; choose another")
        # Two spellings can name one folder, as on a Mac, whose names ignore case.
        if model.is_dir() and any(map(model.samefile, checkpoints_in(out))):
            raise InputError(f"--out {options.out} holds the model being trained; choose another")


def _run(
    options: argparse.Namespace, folder: run_folder.RunFolder | None, group: parallel.Group
) -> None:
    resumption = find_checkpoint(options.out) if options.resume else None
    if resumption is not None:
        options = resumption.inherit(options)
        print(f"Resuming from {resumption.path}", flush=True)
    recipe = choose_recipe(options, group.size())
    if folder is not None and resumption is None:
        folder.check_can_start(overwrite=options.overwrite)
    first_day = resumption and resumption.saved.date
    job = prepare(
        recipe,
        today=date.fromisoformat(first_day) if first_day else date.today(),
        checkpoint=resumption.path if resumption else None,
        commit=resumption.commit_for(recipe) if resumption else None,
        tokenizer_settings=resumption is None or bool(resumption.saved.tokenizer_settings),
        expert_group=group if options.expert_parallel else None,
        is_length_given=options.sequence_length is not None,
    )
    fingerprints = job.fingerprints()
    if resumption is not None:
        resumption.check_inputs(job.recipe, fingerprints)
    if group.size() > 1:
        _join(job, fingerprints, resumption, options.expert_parallel, group)

    saver = Saver(job, folder, fingerprints, resumption)
    # Only rank 0 knows a default folder's number, and only it speaks.
    path = folder.path if folder else Path()
    how_to_resume = reports.command_to_resume(options, path)
    if saver.saved_step == job.recipe.steps:
        saver.publish(replace=False)
        print(f"All {saver.saved_step:,} steps are done. To train further, add a larger --steps")
    else:
        if resumption is not None:
            resumption.warn_of_changes(job.recipe, options.expert_parallel, group)
        _train(job, resumption, saver, how_to_resume, group)
    print(f"Saved to {path}. To use it: {reports.command_to_generate(job.recipe, path)}")
    if folder is not None and job.sample_prompt is not None:
        reports.print_sample(path, job.sample_prompt, job.recipe.seed)


def _join(
    job: Job,
    fingerprints: dict[str, int],
    resumption: Resumption | None,
    expert_parallel: bool,
    group: parallel.Group,
) -> None:
    """Each process read its own files, perhaps on another machine, so they may not be the same."""
    parallel.require_agreement("checkpoints", [resumption and resumption.saved], group)
    examples = job.training + job.validation
    parallel.require_agreement("data, or different tokenizers", examples, group)
    flags = [value for name, value in asdict(job.recipe).items() if name not in PATH_FLAGS]
    parallel.require_agreement("flags", [*flags, job.recipe.method, expert_parallel], group)
    model = [fingerprints.get("config"), fingerprints.get("weights")]
    parallel.require_agreement("models, or different revisions of one", model, group)
    if job.recipe.batch_size % group.size():
        reports.warn(
            f"{group.size()} processes cannot share --batch-size {job.recipe.batch_size} equally, "
            "so some will work on padding"
        )
    # The weights had to start alike. Dropout must not be.
    mx.random.seed(job.recipe.seed + (group.rank() << 32))


def _train(
    job: Job, resumption: Resumption | None, saver: Saver, how_to_resume: str, group: parallel.Group
) -> None:
    recipe, model = job.recipe, job.subject.model
    saver.check_space()
    if job.commit is not None:
        print(f"Using {recipe.model} at commit {job.commit}")
    reports.print_plan(model, recipe.steps, len(job.training), len(job.validation))
    trainer = Trainer(
        model,
        warmup_then_cosine(recipe.learning_rate, recipe.steps),
        weight_decay=recipe.weight_decay,
        balance_weight=recipe.balance_weight,
    )
    history = History()
    if resumption is not None:
        saved = resumption.saved
        history = History.restored(saved.validation, saved.totals)
        is_adapter = recipe.method == "lora"
        restore_state(trainer, Tensors(resumption.path, saved.state_files), weights=is_adapter)

    def what_is_kept(extra_flags: str = "") -> str:
        if not saver.saved_step:
            return "nothing was saved"
        return f"step {saver.saved_step:,} is saved. To go on: {how_to_resume}{extra_flags}"

    stop = StopRequest(is_silent=group.rank() > 0)
    try:
        with stop.listening(), _blaming_changed_weights(job):
            if not (signal_number := run_steps(job, trainer, history, saver, stop)):
                return saver.publish(replace=True)
    except KeyboardInterrupt:
        raise Stopped(stop.signal_number, f"interrupted; {what_is_kept()}") from None
    except SaveError as error:
        raise InputError(f"{error}; {what_is_kept()}") from None
    except ChangedWeightsError as error:
        raise InputError(f"{error}, and must be put back; {what_is_kept()}") from None
    except DivergedError as error:
        # Every process finds the same, so the others leave it to rank 0.
        if group.rank() > 0:
            return None
        step = int(trainer.optimizer.step)
        kept = what_is_kept(f" --learning-rate {recipe.learning_rate / 10:g}")
        if not saver.saved_step:
            kept += "; try a lower --learning-rate" if step else "; the model's weights are damaged"
        raise InputError(f"at step {step}, {error}; {kept}") from None
    if group.rank() == 0:
        raise Stopped(signal_number, f"stopped; {what_is_kept()}")


@contextmanager
def _blaming_changed_weights(job: Job) -> Iterator[None]:
    """Another file's bytes, read as weights, often give a loss that is not finite."""
    try:
        yield
    except DivergedError:
        job.check_weights()
        raise
