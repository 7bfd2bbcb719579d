"""`plait train`: calls `lm.train`, and says how the run goes and how it ended."""

import argparse
import os
import shlex
import signal
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import plait.core as mx
from plait import lm
from plait.cli.flags import UsageError
from plait.cli.messages import printing_messages
from plait.cli.progress import ProgressCallback
from plait.cli.stopping import Stopped, StopRequest
from plait.lm.training.metrics import PLOT_FILE
from plait.lm.training.previewing import describe_examples
from plait.lm.training.recipe import OptionError, check_options
from plait.lm.training.run import describe_saved

_SAMPLE_TOKENS = 100
_FINE_TUNING_COMMAND = "plait train --model ibm-granite/granite-3.1-1b-a400m-instruct --data FILE"


class _StopCallback(lm.Callback):
    """Once training has started, a signal or a closed pipe saves the run and then stops it."""

    def __init__(self, stack: ExitStack, display: ProgressCallback, *, is_silent: bool) -> None:
        self.request = StopRequest(is_silent=is_silent)
        self.run: lm.Run | None = None
        self._stack, self._display = stack, display

    def on_start(self, run: lm.Run) -> None:
        self.run = run
        self._stack.enter_context(self.request.listening())

    def should_stop(self, run: lm.Run) -> int:
        return self.request.signal_number or (signal.SIGPIPE if self._display.is_closed else 0)


def run(options: argparse.Namespace) -> None:
    is_first = mx.distributed.init().rank() == 0
    with ExitStack() as stack:
        if not is_first:
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        stack.enter_context(printing_messages())
        try:
            if options.preview:
                return _preview(options)
            ended = _train(options, is_first)
        except OptionError as error:
            raise UsageError(str(error)) from None
        except lm.TrainingError as error:
            # Every process detects the same divergence, so only rank 0 reports it.
            if error.has_diverged and not is_first:
                return
            rate = f" --learning-rate {error.run.job.recipe.learning_rate / 10:g}"
            advice = _resume_advice(error.run, options, rate if error.has_diverged else "")
            raise lm.InputError(f"{error}{advice}") from None
    if ended.folder is None:
        return
    if ended.stop_code:
        advice = _resume_advice(ended, options)
        raise Stopped(ended.stop_code, f"stopped; {describe_saved(ended)}{advice}")
    if (plot := ended.folder / PLOT_FILE).exists():
        print(f"The losses are drawn in {plot}")
    if ended.job.sample_prompt is not None:
        _print_sample(ended.folder, ended.job.sample_prompt, ended.job.recipe.seed)
    print(f"Saved to {ended.folder}. To use it: {_command_to_generate(ended)}")
    if not ended.job.recipe.model and not ended.job.recipe.data:
        print(f"Next, fine-tune a published model: {_FINE_TUNING_COMMAND}")


def _preview(options: argparse.Namespace) -> None:
    if options.resume:
        raise OptionError("--preview cannot be used with --resume")
    with ProgressCallback() as display:
        text = describe_examples(check_options(vars(options)), progress=display.on_progress)
    print(text)


def _train(options: argparse.Namespace, is_first: bool) -> lm.Run:
    arguments = vars(options).copy()
    del arguments["command"], arguments["device"], arguments["preview"]
    with ExitStack() as stack:
        display = stack.enter_context(ProgressCallback())
        stopper = _StopCallback(stack, display, is_silent=not is_first)
        try:
            return lm.train(**arguments, callbacks=[display, stopper])
        except KeyboardInterrupt:
            if stopper.run is None:
                raise
            kept = describe_saved(stopper.run) + _resume_advice(stopper.run, options)
            raise Stopped(stopper.request.signal_number, f"interrupted; {kept}") from None


def _resume_advice(run: lm.Run, options: argparse.Namespace, extra_flags: str = "") -> str:
    if not run.saved_step:
        return ""
    words = ["plait", "train", "--resume", "--out", str(run.folder or options.out or Path())]
    if (processes := mx.distributed.init().size()) > 1:
        words = ["mpiexec", "-n", str(processes), *words]
    if options.expert_parallel:
        words.append("--expert-parallel")
    if options.device:
        words += ["--device", options.device]
    return f". To go on: {shlex.join(words)}{extra_flags}"


def _command_to_generate(run: lm.Run) -> str:
    recipe = run.job.recipe
    words = ["plait", "generate", "--adapter" if recipe.method == "lora" else "--model"]
    words.append(str(run.folder))
    if recipe.raw:
        words.append("--raw")
    return shlex.join([*words, "--prompt", run.job.sample_prompt or "..."])


def _print_sample(path: Path, prompt: str, seed: int) -> None:
    model, tokenizer = lm.load(path)
    pieces = lm.generate(
        model, tokenizer, prompt, max_tokens=_SAMPLE_TOKENS, temperature=0.5, min_p=0.1, seed=seed
    )
    text = prompt + "".join(pieces)
    # The limit on tokens would cut it off in the middle of a sentence.
    sentences, period, _ = text.rpartition(".")
    print(f"\nSample:\n{sentences + period if len(sentences) > len(text) // 2 else text}\n")
