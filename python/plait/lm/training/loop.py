"""The training loop: steps, validation and checkpoints, until the end or a request to stop."""

import time
from collections.abc import Sequence
from itertools import islice

import plait.core as mx
from plait.lm import parallel
from plait.lm.data.batches import Batch, Batcher
from plait.lm.training.callbacks import Callback
from plait.lm.training.divergence import DivergenceMonitor
from plait.lm.training.metrics import Metrics
from plait.lm.training.run import Run
from plait.lm.training.saving import Saver
from plait.lm.training.trainer import Trainer


def training_loop(run: Run, trainer: Trainer, saver: Saver, callbacks: Sequence[Callback]) -> None:
    """Trains from the run's current step on. Sets `run.stop_code` if a callback stops it early."""
    job, recipe = run.job, run.job.recipe
    batcher = Batcher(job.training, recipe.batch_size, recipe.packed_length)
    batches = batcher.shuffled_forever(recipe.seed, start=run.step * recipe.accumulate)
    validation = Batcher(job.validation, recipe.batch_size, recipe.packed_length)
    # A run can overfit once it sees its examples again, so by default each pass is validated.
    one_pass = -(-len(batcher) // recipe.accumulate)
    least_period = max(recipe.steps // 10, 10)
    period = recipe.validate_every or one_pass * -(-least_period // one_pass)

    def validate() -> None:
        loss = trainer.evaluate(validation.one_pass())
        job.check_weights()
        run.history.validation.append({"step": run.step, "loss": loss})
        metrics = {"step": run.step, "validation_loss": loss}
        saver.log(metrics)
        for callback in callbacks:
            callback.on_validation(run, metrics)

    if job.validation and not run.step:
        validate()
    divergence = DivergenceMonitor(trainer, run.history, job.training, recipe.batch_size)
    saver.keep_if_best(trainer)
    for step in range(run.step + 1, recipe.steps + 1):
        micro_batches = list(islice(batches, recipe.accumulate))
        metrics = _train_step(run, trainer, micro_batches)
        saver.log(metrics)
        for callback in callbacks:
            callback.on_step(run, metrics)
        divergence.add(metrics["loss"])

        is_last = step == recipe.steps
        if job.validation and (is_last or step % period == 0):
            validate()
            saver.keep_if_best(trainer)
        own_code = max((int(callback.should_stop(run) or 0) for callback in callbacks), default=0)
        # Timers and signals fire at different steps in different processes, so the processes agree
        # here on whether to stop or save.
        stop_code, is_due = parallel.all_max([own_code, int(saver.is_due())], trainer.group)
        if is_last or stop_code or is_due:
            loss = trainer.check_finite(micro_batches[-1])
            if is_last:
                divergence.check_result()
            if is_last or divergence.may_save(loss, is_ending=bool(stop_code)):
                saver.save(trainer)
        if stop_code and not is_last:
            run.stop_code = stop_code
            return


def _train_step(run: Run, trainer: Trainer, batches: Sequence[Batch]) -> Metrics:
    """Makes one step, adds it to the run's history, and returns its row of metrics."""
    start, sent = time.perf_counter(), mx.distributed.bytes_sent()
    result = trainer.step(batches)
    # Checked here, so that a process whose weights have changed ends the job before the others
    # agree to save.
    run.job.check_weights()
    seconds = time.perf_counter() - start
    run.history.add(result, seconds, mx.distributed.bytes_sent() - sent, run.steps)
    return {
        "step": run.step,
        "loss": result.loss,
        "learning_rate": result.learning_rate,
        "gradient_norm": result.gradient_norm,
        "tokens": result.token_count,
        "tokens_per_second": result.token_count / seconds,
        "expert_load": result.expert_counts,
    }
