"""The loop of `plait train`: steps, validation and checkpoints, until the end or a signal."""

import signal
import time
from itertools import islice

import plait.core as mx
from plait.cli.stopping import StopRequest
from plait.cli.train.preparation import Job
from plait.cli.train.progress import Display, History
from plait.cli.train.saving import Saver
from plait.lm import parallel
from plait.lm.batches import Batcher
from plait.lm.training import Trainer


def run_steps(job: Job, trainer: Trainer, history: History, saver: Saver, stop: StopRequest) -> int:
    """Goes on from `history`. Returns the number of the signal that ended it early, or 0."""
    recipe, done = job.recipe, history.run.steps
    batcher = Batcher(job.training, min(recipe.batch_size, len(job.training)))
    batches = batcher.shuffled_forever(recipe.seed, start=done * recipe.accumulate)
    validation = Batcher(job.validation, min(recipe.batch_size, len(job.validation) or 1))

    def validate() -> float:
        loss = trainer.evaluate(validation.one_pass())
        job.check_weights()
        return loss

    with Display(recipe.steps, history) as display:
        if job.validation and not done:
            display.validation(validate())
        for step in range(done + 1, recipe.steps + 1):
            start, sent = time.perf_counter(), mx.distributed.bytes_sent()
            taken = list(islice(batches, recipe.accumulate))
            result = trainer.step(taken)
            # A process that raises here ends the job before the others have agreed to save.
            job.check_weights()
            display.step(result, time.perf_counter() - start, mx.distributed.bytes_sent() - sent)

            is_last = step == recipe.steps
            if job.validation and (is_last or step % (recipe.validate_every or recipe.steps) == 0):
                display.validation(validate())
            own_signal = stop.signal_number or (signal.SIGPIPE if display.is_closed else 0)
            # Neither clocks nor signals reach all the processes at the same step.
            wishes = [own_signal, int(saver.is_due(step))]
            signal_number, is_due = parallel.largest(wishes, trainer.group)
            if is_last or is_due or signal_number:
                trainer.check_state(taken[-1])
                saver.save(trainer, history)
            if signal_number and not is_last:
                return signal_number
        display.summary()
    return 0
