"""Runs the `plait` command in this process, watches its steps, and reads what it leaves."""

import io
import json
import os
import re
import shlex
import signal
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from lm_checkpoints import make_config, write_model

from plait.cli import main
from plait.lm.training import plot
from plait.lm.training.trainer import Trainer

TRAIN = "train --model model --data data.jsonl"
PAIRS = [{"prompt": f"{number}?", "completion": "plait"} for number in range(20)]
STOPPED = 128 + signal.SIGTERM


def enter_workspace(folder, monkeypatch, **config):
    """Changes to `folder`, and puts there what `TRAIN` needs."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("PLAIT_TRACEBACK", raising=False)
    write_model(folder / "model", make_config(**config))
    Path("data.jsonl").write_text("\n".join(map(json.dumps, PAIRS)))


@dataclass
class Outcome:
    output: str
    errors: str
    # Those of every step, with all their digits.
    losses: list


@contextmanager
def after_each_step(action):
    """Calls `action(trainer, step, result)`."""
    step = Trainer.step

    def watched(trainer, batches):
        result = step(trainer, batches)
        action(trainer, int(trainer.optimizer.step), result)
        return result

    with mock.patch.object(Trainer, "step", watched):
        yield


def plait(line, exit_code=0, *, stop_at=None, draws=False):
    """With `stop_at`, the process gets a SIGTERM during that step. Drawing takes long."""
    output, errors, losses = io.StringIO(), io.StringIO(), []

    def watch(trainer, step, result):
        losses.append(result.loss)
        if step == stop_at:
            signal.raise_signal(signal.SIGTERM)

    drawing = nullcontext() if draws else mock.patch.object(plot, "draw", return_value=b"")
    with after_each_step(watch), drawing, redirect_stdout(output), redirect_stderr(errors):
        code = main(shlex.split(line))
    assert code == (STOPPED if stop_at else exit_code), errors.getvalue()
    return Outcome(output.getvalue(), errors.getvalue(), losses)


def contents(folder):
    """Every file under `folder`, hidden or not."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def outcome_files(folder):
    """The `contents` without what depends on the clock, and the plot."""
    left_out = ("run.json", "checkpoint.json", "training.png")
    files = {name: data for name, data in contents(folder).items() if not name.endswith(left_out)}
    return files | {"metrics.jsonl": [row | {"tokens_per_second": 0} for row in metrics_of(folder)]}


def metrics_of(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def checkpoint_steps(folder):
    names = (re.fullmatch(r"checkpoint-(\d+)", name) for name in os.listdir(folder))
    return sorted(int(name[1]) for name in names if name)


def reported(output):
    """The lines about steps and experts, without what depends on the clock."""
    lines = re.findall(r"^(?:step|  layer|Trained on) .*", output, re.MULTILINE)
    return [re.sub(r"\S+ tokens/s|\d+:\d\d:\d\d", "", line) for line in lines]
