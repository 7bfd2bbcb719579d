"""Under mpiexec, too, a resumed run is the run that was stopped."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from lm_checkpoints import make_config, write_model
from mpi_jobs import IMPLEMENTATIONS, KILLED, launch
from safetensors.numpy import load_file
from training_runs import (
    TRAIN,
    checkpoint_steps,
    contents,
    enter_workspace,
    outcome_files,
    plait,
    reported,
)

# Several commands share one launch. Each comes with a step during which only rank 1 gets a signal.
PROGRAM = """
import json, signal, sys
import plait.core as mx
from plait.cli import main
from plait.lm.training.trainer import Trainer

step = Trainer.step
def signalled(trainer, batches):
    if int(trainer.optimizer.step) + 1 == stop_at and mx.distributed.init().rank() == 1:
        signal.raise_signal(signal.SIGTERM)
    return step(trainer, batches)
Trainer.step = signalled

for line, stop_at in json.loads(sys.argv[1]):
    status = main(line.split())
    if status and not (stop_at and status == 128 + signal.SIGTERM):
        sys.exit(status)
    print(end="", flush=True)
"""
COMMON = "--steps 7 --batch-size 4 --learning-rate 1e-3"
RUNS = {
    "data-full": f"{TRAIN} {COMMON} --full",
    "expert-full": f"{TRAIN} {COMMON} --full --expert-parallel",
    "expert-lora": f"{TRAIN} {COMMON} --lora-targets attention,experts --expert-parallel",
    "expert-scratch": f"train --data data.jsonl {COMMON} --expert-parallel",
}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch, attention_dropout=0.2)
    monkeypatch.setenv("TMPDIR", str(tmp_path.parent))


def run_job(implementation, ranks, commands, prelude=""):
    return launch(implementation, ranks, "-c", prelude + PROGRAM, json.dumps(commands))


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_a_signal_to_one_rank_stops_all_and_they_resume_exactly(implementation):
    commands = [(f"{line} --out {name}-unbroken", 0) for name, line in RUNS.items()]
    commands += [(f"{line} --out {name}", 3) for name, line in RUNS.items()]
    first = run_job(implementation, 2, commands)
    assert first.returncode == 0, first.stderr
    advice = re.findall("step 3 is saved. To go on: mpiexec -n 2 plait (.*)", first.stderr)
    assert len(advice) == len(RUNS)
    second = run_job(implementation, 2, [(line, 0) for line in advice])
    assert second.returncode == 0, second.stderr

    outputs = [reported(part) for part in (first.stdout + second.stdout).split("Model: ")[1:]]
    for index, name in enumerate(RUNS):
        unbroken, before, after = outputs[index :: len(RUNS)]
        assert before + after == unbroken != []
        assert outcome_files(name) == outcome_files(f"{name}-unbroken")


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_is_killed_during_a_save_leaves_the_last_checkpoint(implementation, victim):
    dying = f"""
import os, signal
import plait.core as mx
from plait.lm.training import training_state
whole_arrays = training_state._whole_arrays
def until_killed(trainer, weights):
    for count, named in enumerate(whole_arrays(trainer, weights)):
        if (int(trainer.optimizer.step), count, trainer.group.rank()) == (4, 9, {victim}):
            os.kill(os.getpid(), signal.SIGKILL)
        yield named
training_state._whole_arrays = until_killed
"""
    line = f"{RUNS['expert-full']} --checkpoint-every 2"
    killed = run_job(implementation, 2, [(f"{line} --out run", 0)], dying)
    assert re.search(KILLED, killed.stdout + killed.stderr), killed.stderr
    assert checkpoint_steps("run") == [2]
    commands = [(f"{line} --out run --resume", 0), (f"{line} --out unbroken", 0)]
    again = run_job(implementation, 2, commands)
    assert again.returncode == 0, again.stderr
    assert outcome_files("run") == outcome_files("unbroken")


@pytest.mark.parametrize(("run", "name"), [("full", "model"), ("lora", "adapter_model")])
def test_a_run_can_go_on_with_other_numbers_of_processes(run, name):
    write_model(Path("model"), make_config())
    line = RUNS[f"expert-{run}"].removesuffix(" --expert-parallel")
    plait(f"{line} --out unbroken")
    plait(f"{line} --out run", stop_at=2)
    job = run_job("mpich", 4, [("train --resume --out run --expert-parallel", 5)])
    assert "the run had 1 process, so rounding" in job.stderr
    assert "had 4 processes and --expert-parallel" in plait("train --resume --out run").errors
    actual, expected = (load_file(f"{out}/{name}.safetensors") for out in ("run", "unbroken"))
    for key, weight in expected.items():
        # A step moves a weight by up to 1e-3.
        np.testing.assert_allclose(actual[key], weight, rtol=0, atol=2e-5, err_msg=key)


def test_ranks_with_different_checkpoints_do_not_train():
    plait(f"{RUNS['data-full']} --out run-0", stop_at=2)
    shutil.copytree("run-0", "run-1")
    plait("train --resume --out run-0", stop_at=3)
    before = contents("run-0")
    own_folder = 'import os, sys; sys.argv[1] = sys.argv[1].replace("RANK", os.environ["PMI_RANK"])'
    job = run_job("mpich", 2, [("train --resume --out run-RANK", 0)], own_folder)
    assert "ranks 0 and 1 have different checkpoints" in job.stderr
    assert before.items() <= contents("run-0").items()


def test_all_ranks_stop_when_the_experts_of_one_diverge():
    spoiling = """
import plait.core as mx
from plait.lm.training.trainer import Trainer
check_finite = Trainer.check_finite
def spoiled(trainer, batch):
    if (int(trainer.optimizer.step), trainer.group.rank()) == (4, 1):
        trainer.model.layers[1].mlp.up_proj.weight *= mx.nan
    return check_finite(trainer, batch)
Trainer.check_finite = spoiled
"""
    line = f"{RUNS['expert-full']} --checkpoint-every 2 --out run"
    job = run_job("mpich", 2, [(line, 0)], spoiling)
    assert job.returncode != 0
    assert job.stderr.count("mlp.up_proj.weight is no longer finite; step 2 is saved") == 1
    assert checkpoint_steps("run") == [2]
