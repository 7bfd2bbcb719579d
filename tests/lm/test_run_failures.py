"""Whatever ends a training run, its last checkpoint is whole."""

import errno
import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from training_runs import (
    TRAIN,
    after_each_step,
    checkpoint_steps,
    contents,
    enter_workspace,
    outcome_files,
    plait,
)

import plait.core as mx
from plait import lm
from plait.cli import stopping
from plait.lm.files.output import has_result
from plait.lm.files.saved_run import SavedRun
from plait.lm.storage import disk

RESUME = "train --resume --out run"
WEIGHTS = "adapter_model.safetensors"

# Runs a command again and again, each time in a copy of the folder `run`. The nth time, it is
# killed just before its nth change to that copy. It prints how many died.
KILL_AT_EVERY_STAGE = """
import itertools, os, shutil, signal, sys
import plait.cli.train
from plait.cli import main
from plait.lm.training import plot
plot.draw = lambda *_: b""

def die_at(stage):
    stages = itertools.count()
    def watch(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_change = event in ("os.rename", "os.link", "os.remove", "os.mkdir", "shutil.rmtree")
        if (is_write or is_change) and "killed-" in str(arguments[0]) and next(stages) == stage:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)

for stage in itertools.count():
    shutil.copytree("run", f"killed-{stage}")
    if not os.fork():
        die_at(stage)
        os.dup2(2, 1)
        os._exit(main([*sys.argv[1:], "--out", f"killed-{stage}"]))
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        print(stage)
        sys.exit(status)
"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch, num_hidden_layers=1)
    # A process that is killed cannot remove its temporary files.
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def test_kill_at_every_stage_of_saving_loses_nothing(run_python):
    """The run has a result and a checkpoint, then saves twice and replaces the result."""
    plait(f"{TRAIN} --out run --steps 1 --checkpoint-every 1 --validation-examples 0")
    shutil.copytree("run", "unbroken")
    further = "train --resume --steps 3"
    losses = plait(f"{further} --out unbroken").losses
    results = [contents(folder)[WEIGHTS] for folder in ("run", "unbroken")]

    program = f"import sys; sys.argv[1:] = {further.split()}\n{KILL_AT_EVERY_STAGE}"
    states = set()
    for stage in range(int(run_python(program).stdout)):
        folder = Path(f"killed-{stage}")
        steps = checkpoint_steps(folder)
        assert [SavedRun.read(folder / f"checkpoint-{step}").step for step in steps] == steps
        result = results.index((folder / WEIGHTS).read_bytes()) if has_result(folder) else None
        states.add((*steps, result))
        lm.load("model", adapter=folder)
        assert plait(f"{further} --out {folder}").losses == losses[steps[-1] - 1 :]
        assert outcome_files(folder) == outcome_files("unbroken")
    assert states == {(1, 0), (1, 2, 0), (2, 0), (2, 3, 0), (2, 3, None), (2, 3, 1), (3, 1)}


@pytest.fixture
def stopped():
    """A run of 4 steps that has made 2. Gives the losses of the others."""
    plait(f"{TRAIN} --full --out run --steps 4 --checkpoint-every 1", stop_at=2)
    return plait(f"{TRAIN} --full --out unbroken --steps 4").losses[2:]


def sizes_within_each_file():
    """Limits that the first file, the weights and the optimizer's state are each first to pass."""
    names = "config.json", "model.safetensors", "state-1.safetensors"
    return [Path("run/checkpoint-2", name).stat().st_size - 9 for name in names]


def test_a_process_that_dies_in_the_middle_of_a_file_loses_nothing(stopped):
    # Python ignores the signal with which the system kills a writer that passes the limit.
    program = f"""
import resource, signal, sys, plait.cli.train
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
plait.cli.main({RESUME.split()})
"""
    for size in sizes_within_each_file()[1:]:
        command = [sys.executable, "-B", "-c", program, str(size)]
        process = subprocess.run(command, capture_output=True, timeout=300)
        assert process.returncode == -signal.SIGXFSZ, process.stderr
        assert size in map(len, contents("run/.plait-draft").values())
    assert plait(RESUME).losses == stopped
    assert outcome_files("run") == outcome_files("unbroken")


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(stopped, run_python):
    before = contents("run/checkpoint-2")
    errors = run_python(f"""
        import resource
        from plait.cli import main
        from plait.lm.training.trainer import Trainer

        def set_limit(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, highest))

        step, (usual, highest) = Trainer.step, resource.getrlimit(resource.RLIMIT_FSIZE)
        for size in {sizes_within_each_file()}:
            Trainer.step = lambda *arguments: (set_limit(size), step(*arguments))[1]
            assert main({RESUME.split()}) == 1
            set_limit(usual)
    """).stderr
    assert errors.splitlines() == 3 * [
        "plait: error: cannot save step 3 in run: File too large; step 2 is saved. To go on: "
        f"plait {RESUME}"
    ]
    assert sorted(os.listdir("run")) == ["checkpoint-2", "metrics.jsonl"]
    assert contents("run/checkpoint-2") == before
    assert plait(RESUME).losses == stopped


def test_a_disk_with_too_little_room_is_found_before_the_first_step(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refused = plait(f"{TRAIN} --full --out run --steps 1", 1)
    assert "save only the result, with --checkpoint-every 0" in refused.errors
    assert refused.losses == []
    plait(f"{TRAIN} --full --out run --steps 1 --checkpoint-every 0")
    assert sum(map(len, contents("run").values())) < usage.free


@pytest.mark.parametrize("flags", ["--overwrite", "--overwrite --checkpoint-every 0"])
def test_checkpoints_that_must_outlast_the_first_save_are_not_room_for_it(
    stopped, monkeypatch, flags
):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refused = plait(f"{TRAIN} --full --out run --steps 4 {flags}", 1)
    assert "needs 1 MiB, but the disk of run has 0 MiB free" in refused.errors
    # A resumed run removes the older of its two checkpoints first, but may keep a best step too.
    usage = usage._replace(free=Path("run/checkpoint-1/model.safetensors").stat().st_size)
    assert plait(RESUME).losses == stopped


def test_files_reach_the_disk_before_their_names_do(monkeypatch):
    flushed, renamed = set(), []
    flush, rename = disk._flush_descriptor, Path.rename

    def checked_rename(path, target):
        assert {entry.stat().st_ino for entry in [path, *path.iterdir()]} <= flushed
        flushed.clear()
        renamed.append(target)
        return rename(path, target)

    monkeypatch.setattr(
        disk, "_flush_descriptor", lambda file: (flush(file), flushed.add(os.fstat(file).st_ino))
    )
    monkeypatch.setattr(Path, "rename", checked_rename)
    plait(f"{TRAIN} --out run", stop_at=1)
    assert renamed == [Path("run/checkpoint-1")]
    assert Path("run").stat().st_ino in flushed


@pytest.mark.parametrize(
    ("platform", "refusal", "expected"),
    [
        ("linux", None, ["fsync"]),
        ("darwin", None, ["F_FULLFSYNC"]),
        ("darwin", errno.ENOTSUP, ["F_FULLFSYNC", "fsync"]),
        ("darwin", errno.EIO, ["F_FULLFSYNC", "Input/output error"]),
    ],
)
def test_a_flush_uses_the_call_that_reaches_the_disk(monkeypatch, platform, refusal, expected):
    calls = []

    def control(descriptor, command):
        calls.append(command)
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(fcntl, "F_FULLFSYNC", "F_FULLFSYNC", raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", lambda _: calls.append("fsync"))
        try:
            disk.flush(Path("data.jsonl"))
        except OSError as error:
            calls.append(error.strerror)
    assert calls == expected


@contextmanager
def endless_run():
    """A process that has made its first step."""
    flags = f"{TRAIN} --out run --steps 1000000 --validate-every 2".split()

    def heed_signals():
        # A test run in the background would otherwise pass on that it ignores these.
        for number in signal.SIGINT, signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "plait", *flags]
    with subprocess.Popen(command, **pipes, preexec_fn=heed_signals) as process:
        try:
            assert any("tokens/s" in line for line in process.stdout)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE])
def test_a_signal_or_a_closed_pipe_saves_and_says_how_to_go_on(cause):
    with endless_run() as process:
        if cause != signal.SIGPIPE:
            process.send_signal(cause)
        # Ctrl-C also ends the program at the other end of a pipe.
        if cause in (signal.SIGINT, signal.SIGPIPE):
            process.stdout.close()
        assert process.wait(120) == 128 + cause
        last_line = process.stderr.read().splitlines()[-1]
    step = checkpoint_steps("run")[-1]
    assert last_line == f"plait: stopped; step {step:,} is saved. To go on: plait {RESUME}"
    resumed = plait(RESUME, stop_at=step + 2)
    unbroken = plait(f"{TRAIN} --out unbroken --steps 1000000", stop_at=step + 2)
    assert resumed.losses == unbroken.losses[step:]


def test_a_second_interrupt_does_not_wait_for_a_save(monkeypatch):
    def interrupt_twice(trainer, step, result):
        for _ in range(2 * (step == 3)):
            signal.raise_signal(signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for debounce_seconds, saved in (-1, 2), (1000, 3):
            monkeypatch.setattr(stopping, "_DEBOUNCE_SECONDS", debounce_seconds)
            with after_each_step(interrupt_twice):
                outcome = plait(f"{TRAIN} --checkpoint-every 2", 128 + signal.SIGINT)
            assert f"step {saved} is saved" in outcome.errors
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, usual)


def test_a_folder_has_one_run_at_a_time():
    with endless_run() as process:
        process.send_signal(signal.SIGSTOP)
        for flags in "", "--overwrite", "--resume":
            assert "another run is using run" in plait(f"{TRAIN} --out run {flags}", 1).errors
    # The process was killed, and its lock went with it.
    plait(f"{TRAIN} --out run --steps 1 --overwrite")


def spoil_a_weight(trainer):
    # No example has this token, so no loss shows it.
    trainer.model.embed_tokens.weight[200] = mx.nan


def spoil_a_moment(trainer):
    trainer.optimizer.state["norm"]["weight"]["v"] += mx.inf


def enlarge_weights(trainer):
    trainer.model.norm.weight *= 1e30
    trainer.model.lm_head.weight *= 1e30


@pytest.mark.parametrize(
    ("spoil", "step", "message"),
    [
        (spoil_a_weight, 4, "at step 4, embed_tokens.weight is no longer finite"),
        (spoil_a_moment, 4, "at step 4, the optimizer's norm.weight.v is no longer finite"),
        (enlarge_weights, 4, "at step 4, the loss after the update is nan"),
        (enlarge_weights, 3, "at step 4, the loss is nan"),
    ],
)
def test_a_run_that_diverges_keeps_its_last_good_checkpoint(spoil, step, message):
    with after_each_step(lambda trainer, at, _: at == step and spoil(trainer)):
        error = plait(f"{TRAIN} --full --out run --steps 6 --checkpoint-every 2", 1).errors
    assert message in error
    assert sorted(os.listdir("run")) == ["checkpoint-2", "metrics.jsonl"]
    advice = re.search("step 2 is saved. To go on: plait (.*)", error)[1]
    assert shlex.split(advice)[-2:] == ["--learning-rate", "2e-06"]
    assert "with a peak of 2e-06, not" in plait(advice).errors
    assert json.loads(Path("run/plait.json").read_text())["steps"] == 6
