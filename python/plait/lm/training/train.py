"""`train`: starts or resumes a run, and leaves its result in its folder."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import date
from pathlib import Path

import plait.core as mx
from plait.lm import parallel
from plait.lm.data.formats import Columns
from plait.lm.data.sources import PathLike, Sources
from plait.lm.errors import InputError
from plait.lm.files.saved_run import checkpoints_in
from plait.lm.files.tensors import Tensors
from plait.lm.messages import inform, warn
from plait.lm.training import run_folder, tensorboard_log
from plait.lm.training.callbacks import Callback, FunctionCallback
from plait.lm.training.history import History
from plait.lm.training.loop import training_loop
from plait.lm.training.metrics import PLOT_FILE, Metrics
from plait.lm.training.preparation import Job, prepare, with_initial_adapter
from plait.lm.training.recipe import OptionError, check_option, check_options, choose_recipe
from plait.lm.training.resuming import PATH_FLAGS, Resumption, find_checkpoint, folder_to_resume
from plait.lm.training.run import Run, TrainingError
from plait.lm.training.saving import SaveError, Saver
from plait.lm.training.trainer import DivergedError, Trainer, warmup_then_cosine
from plait.lm.training.training_state import restore_state, unfreeze_stored_biases


def train(
    model: PathLike | None = None,
    data: Sources | None = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    callbacks: Iterable[Callback | Callable[[Metrics], object]] = (),
    revision: str | None = None,
    dtype: mx.Dtype | str | None = None,
    quantize: int | None = None,
    full: bool = False,
    init_adapter: PathLike | None = None,
    lora_targets: Sequence[str] | None = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
    columns: Columns = None,
    raw: bool = False,
    pack: bool = False,
    validation_data: Sources | None = None,
    validation_examples: int | None = None,
    validate_every: int | None = None,
    checkpoint_every: int | None = None,
    report_to: str | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    sequence_length: int | None = None,
    accumulate: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    balance_weight: float | None = None,
    expert_parallel: bool = False,
    seed: int | None = None,
) -> Run:
    """Fine-tunes `model` on `data`, or with no model trains a small one from scratch.

    Each argument is the flag of `plait train` that has its name, and None leaves that flag out.
    `callbacks` are instances of `Callback`, or functions that take each row of metrics. Nothing is
    printed: notes and warnings go to the logger `plait.lm`.

    Raises:
        InputError: An option or a file cannot be used.
        TrainingError: The run had started, and then diverged or could not be saved.
    """
    options = check_options(locals())
    callback_objects = [
        one if isinstance(one, Callback) else FunctionCallback(one) for one in callbacks
    ]
    group = mx.distributed.init()
    if expert_parallel and group.size() == 1:
        raise OptionError("--expert-parallel needs several processes: mpiexec -n 2 plait train ...")
    path = check_option("out", out)
    if resume:
        path = folder_to_resume(path)
    elif overwrite and path is None:
        raise OptionError("--overwrite needs --out")

    def progress(task: str, done: int, total: int | None) -> None:
        for callback in callback_objects:
            callback.on_progress(task, done, total)

    with run_folder.claim(path) if group.rank() == 0 else nullcontext() as folder:
        resumption = find_checkpoint(path) if resume else None
        if resumption is not None:
            options = resumption.inherit(options)
            inform(f"Resuming from {resumption.path}")
        options, adapter = with_initial_adapter(options)
        recipe = choose_recipe(options, group.size())
        if recipe.report_to is not None:
            tensorboard_log.require_package()
        for kind, name in ("model", recipe.model), ("adapter", recipe.init_adapter):
            if folder is not None and name is not None:
                _refuse_as_output(kind, name, folder.path)
        if folder is not None and resumption is None:
            folder.check_can_start(overwrite=overwrite)
        first_day = resumption and resumption.saved.date
        job = prepare(
            recipe,
            today=date.fromisoformat(first_day) if first_day else date.today(),
            adapter=adapter,
            resumption=resumption,
            as_first_release=resumption is not None and not resumption.saved.tokenizer_settings,
            expert_group=group if expert_parallel else None,
            is_length_given=options["sequence_length"] is not None,
            progress=progress,
        )
        return _run(job, folder, resumption, callback_objects, expert_parallel, group)


def _refuse_as_output(kind: str, name: str, out: Path) -> None:
    start = Path(os.path.expanduser(name))
    if not start.is_dir():
        return
    # Two spellings can name one folder, as on a Mac, whose names ignore case.
    if out.samefile(start):
        raise InputError(f"--out {out} is the {kind} being trained; choose another")
    inside = filter(Path.is_dir, [*checkpoints_in(out), out / run_folder.BEST])
    if any(map(start.samefile, inside)):
        raise InputError(f"--out {out} holds the {kind} being trained; choose another")


def _run(
    job: Job,
    folder: run_folder.RunFolder | None,
    resumption: Resumption | None,
    callbacks: list[Callback],
    expert_parallel: bool,
    group: parallel.Group,
) -> Run:
    fingerprints = job.fingerprints()
    if resumption is not None:
        resumption.check_inputs(job.recipe, fingerprints)
    if group.size() > 1:
        _synchronize_ranks(job, fingerprints, resumption, expert_parallel, group)

    history = History.restored(resumption.saved) if resumption else History()
    run = Run(job, history, folder.path if folder else None)
    saver = Saver(run, folder, fingerprints, resumption)
    if run.step == run.steps:
        saver.publish(replace=False)
        if folder is not None and not (folder.path / PLOT_FILE).exists():
            saver.save_plot()
        inform(f"All {run.steps:,} steps are done. To train further, add a larger --steps")
        _report_overfitting(run)
        return run
    if resumption is not None:
        resumption.warn_of_changes(job.recipe, expert_parallel, group)
    saver.check_space()
    trainer = _make_trainer(job, resumption)
    for callback in callbacks:
        callback.on_start(run)
    with _explaining_failure(run, trainer), saver.logging():
        training_loop(run, trainer, saver, callbacks)
        if not run.stop_code:
            for callback in callbacks:
                callback.on_end(run)
            saver.publish(replace=True)
            saver.save_plot()
            _report_overfitting(run)
    return run


def _report_overfitting(run: Run) -> None:
    losses = run.validation_losses
    last = losses.get(run.step)
    if run.best is not None:
        step = min(losses.keys() - {0}, key=losses.__getitem__)
        ending = "" if last is None else f", and ended at {last:.4f}"
        inform(
            f"The validation loss was {losses[step]:.4f} at step {step:,}{ending}, so the run may "
            f"have overfitted. That best checkpoint is kept as well, in {run.best}"
        )
    if last is not None and last > losses.get(0, last):
        warn(
            f"the validation loss rose from {losses[0]:.4f} to {last:.4f}; try fewer steps, a "
            "lower --learning-rate or more data"
        )


def _synchronize_ranks(
    job: Job,
    fingerprints: dict[str, int],
    resumption: Resumption | None,
    expert_parallel: bool,
    group: parallel.Group,
) -> None:
    """Checks that all processes have the same inputs, and gives each its own random seed.

    Each process read its own files, perhaps on another machine, so they may differ.
    """
    parallel.require_agreement("checkpoints", [resumption and resumption.saved], group)
    examples = job.training + job.validation
    parallel.require_agreement("data, or different tokenizers", examples, group)
    flags = [value for name, value in vars(job.recipe).items() if name not in PATH_FLAGS]
    parallel.require_agreement("flags", [*flags, job.recipe.method, expert_parallel], group)
    model = [fingerprints.get("config"), fingerprints.get("weights")]
    parallel.require_agreement("models, or different revisions of one", model, group)
    if job.recipe.batch_size % group.size():
        warn(
            f"{group.size()} processes cannot share --batch-size {job.recipe.batch_size} equally, "
            "so some will work on padding"
        )
    # The processes shared a seed to get the same initial weights, but their dropout must differ.
    mx.random.seed(job.recipe.seed + (group.rank() << 32))


def _make_trainer(job: Job, resumption: Resumption | None) -> Trainer:
    recipe, model = job.recipe, job.checkpoint.model
    # A run that Plait 0.1.0 began keeps the float32 products that it had.
    model._mixed_precision = not job.as_first_release
    state = Tensors(resumption.path, resumption.saved.state_files) if resumption else None
    if state is not None:
        unfreeze_stored_biases(model, state)
    trainer = Trainer(
        model,
        warmup_then_cosine(recipe.learning_rate, recipe.steps),
        weight_decay=recipe.weight_decay,
        balance_weight=recipe.balance_weight,
    )
    if state is not None:
        restore_state(trainer, state, weights=recipe.method == "lora")
    return trainer


@contextmanager
def _explaining_failure(run: Run, trainer: Trainer) -> Iterator[None]:
    try:
        try:
            yield
        except DivergedError:
            # A weight file that was overwritten often shows first as a loss that is not finite, so
            # that cause is ruled out first.
            run.job.check_weights()
            raise
    except SaveError as error:
        raise TrainingError(str(error), run) from None
    except mx._ChangedFileError as error:
        raise TrainingError(f"{error}, and must be put back", run) from None
    except DivergedError as error:
        cause = f"at step {int(trainer.optimizer.step)}, {error}"
        raise TrainingError(cause, run, has_diverged=True) from None
