"""`plait train` under mpiexec gives what one process gives."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from lm_checkpoints import make_config, random_tensors, write_model
from mpi_jobs import IMPLEMENTATIONS, KILLED, launch
from safetensors.numpy import load_file, save_file
from training_runs import contents

import plait.core as mx
from plait import lm
from plait.cli import main
from plait.lm.files.tensors import WEIGHTS_FILE

# Several commands share one launch.
PROGRAM = """
import json, sys
from plait.cli import main
for arguments in json.loads(sys.argv[1]):
    if status := main(arguments):
        sys.exit(status)
    print(end="", flush=True)
"""
COMMON = "--raw --steps 3 --learning-rate 1e-3 --balance-weight 0.1 --validation-examples 5"
RUNS = {
    "full": ("mixtral", "--full --batch-size 4 --accumulate 2"),
    "lora": ("granitemoe", "--lora-targets attention,experts,router --batch-size 3"),
    "skewed": ("one-sided", "--full --batch-size 4"),
}
MODES = {"data": [], "expert": ["--expert-parallel"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    for family in "mixtral", "granitemoe":
        write_model(folder / family, make_config(family))
    # One feature is large in every token, and turns the routers away from the last two experts.
    tensors = random_tensors(make_config())
    tensors["model.embed_tokens.weight"][:, 0] = 30
    for name in tensors:
        if name.endswith("gate.weight"):
            tensors[name][:, 0] = [1, 1, -1, -1]
    write_model(folder / "one-sided", make_config(), tensors)
    records = [{"prompt": f"{n} x {n} = ", "completion": str(n**3)} for n in range(20)]
    (folder / "data.jsonl").write_text("\n".join(map(json.dumps, records)))
    return folder


def command(folder, run, out, *flags):
    model, options = RUNS[run]
    paths = "--model", folder / model, "--data", folder / "data.jsonl", "--out", folder / out
    return ["train", *map(str, paths), *COMMON.split(), *options.split(), *flags]


def outputs_of(process):
    """What each command printed."""
    assert process.returncode == 0, process.stderr
    return process.stdout.split("Model: ")[1:]


@pytest.fixture(scope="module")
def alone(folder):
    commands = json.dumps([command(folder, run, run) for run in RUNS])
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, commands], capture_output=True, text=True, timeout=300
    )
    return dict(zip(RUNS, outputs_of(process), strict=True))


@pytest.fixture(scope="module", params=[f"{mpi}-{n}" for mpi in IMPLEMENTATIONS for n in (2, 4)])
def job(request, folder):
    implementation, ranks = request.param.split("-")
    names = [(run, mode) for run in RUNS for mode in MODES]
    commands = [command(folder, r, f"{r}-{m}-{request.param}", *MODES[m]) for r, m in names]
    process = launch(implementation, ranks, "-c", PROGRAM, json.dumps(commands))
    # Had other ranks printed too, there would be more outputs than commands.
    return request.param, dict(zip(names, outputs_of(process), strict=True))


def losses_in(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("run", RUNS)
def test_training_matches_one_process(folder, alone, job, run, mode):
    result, output = folder / f"{run}-{mode}-{job[0]}", job[1][run, mode]
    assert len(losses_in(output)) == 5
    assert losses_in(output) == pytest.approx(losses_in(alone[run]), abs=1.1e-3)
    for pattern in r"Training .*", r"Trained on \S+ tokens", r"layer +\d+  .*":
        assert re.findall(pattern, output) == re.findall(pattern, alone[run]) != []

    manifests = (json.loads((path / "plait.json").read_text()) for path in (result, folder / run))
    actual, expected = ([entry["loss"] for entry in each["validation"]] for each in manifests)
    assert actual == pytest.approx(expected, rel=1e-5)
    (name,) = (path.name for path in result.glob("*.safetensors"))
    weights, expected = load_file(result / name), load_file(folder / run / name)
    assert weights.keys() == expected.keys()
    for key, weight in weights.items():
        # A step moves a weight by up to 1e-3.
        np.testing.assert_allclose(weight, expected[key], rtol=0, atol=2e-5, err_msg=key)

    source = folder / RUNS[run][0]
    model, _ = lm.load(source, adapter=result) if run == "lora" else lm.load(result)
    assert mx.isfinite(model(mx.array([[5, 6]]))).all()


def test_the_skewed_model_sends_half_of_the_ranks_no_tokens(alone):
    assert re.findall(r"layer +\d+  (.*) %", alone["skewed"]) == ["50 50  0  0"] * 2


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_a_killed_run_leaves_the_earlier_result_whole(folder, alone, implementation):
    before = contents(folder / "full")
    dying = """
import os, signal
import plait.core as mx
from plait.lm.training.trainer import Trainer
if mx.distributed.init().rank() == 1:
    Trainer.check_finite = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
"""
    again = command(folder, "skewed", "full", "--overwrite", "--expert-parallel")
    process = launch(implementation, 2, "-c", dying + PROGRAM, json.dumps([again]))
    assert process.returncode != 0
    assert re.search(KILLED, process.stdout + process.stderr), process.stderr
    # Rank 0 had no time to remove its lock file, or the draft of its metrics.
    drafts = {".plait-lock": b"", ".plait-metrics": b""}
    assert contents(folder / "full") | drafts == before | drafts


def test_ranks_with_different_data_do_not_train(folder):
    for rank in 0, 1:
        (folder / f"{rank}.txt").write_text(f"The text of rank {rank}.")
    own_file = 'import os, sys; sys.argv[1] = sys.argv[1].replace("RANK", os.environ["PMI_RANK"])'
    arguments = ["train", "--model", folder / "mixtral", "--data", folder / "RANK.txt"]
    commands = json.dumps([[*map(str, arguments), "--out", str(folder / "never")]])
    process = launch("mpich", 2, "-c", own_file + PROGRAM, commands)
    assert process.returncode != 0
    assert "ranks 0 and 1 have different data" in process.stderr
    assert not (folder / "never").exists()


def test_ranks_with_different_weights_do_not_train(folder):
    for rank in 0, 1:
        weights = shutil.copytree(folder / "mixtral", folder / f"base-{rank}") / "model.safetensors"
    save_file(load_file(weights) | {"model.norm.weight": np.ones(16, np.float32)}, weights)
    own_model = 'import os, sys; sys.argv[1] = sys.argv[1].replace("RANK", os.environ["PMI_RANK"])'
    arguments = ["train", "--model", folder / "base-RANK", "--data", folder / "data.jsonl"]
    commands = json.dumps([[*map(str, arguments), "--out", str(folder / "never")]])
    process = launch("mpich", 2, "-c", own_model + PROGRAM, commands)
    assert process.returncode != 0
    assert "ranks 0 and 1 have different models" in process.stderr
    assert not (folder / "never").exists()


def test_a_new_model_is_trained_with_its_experts_shared(folder):
    flags = ["train", "--data", folder / "data.jsonl", "--raw", "--steps", "2", "--out"]
    process = launch("mpich", 2, "-m", "plait", *flags, folder / "new", "--expert-parallel")
    (output,) = outputs_of(process)
    assert "Sample:" in output
    assert main([*map(str, flags), str(folder / "new-alone")]) == 0
    weights, expected = (load_file(folder / out / WEIGHTS_FILE) for out in ("new", "new-alone"))
    for key, weight in expected.items():
        # Adam makes a whole step, of 5e-3, out of a gradient that is all rounding.
        assert np.quantile(abs(weights[key] - weight), 0.99) < 2e-5, key


def test_one_process_cannot_share_its_experts(capsys):
    assert main(["train", "--expert-parallel"]) == 2
    assert "mpiexec -n 2" in capsys.readouterr().err


def test_nothing_is_saved_once_the_weights_of_one_rank_have_changed(folder):
    for rank in 0, 1:
        shutil.copytree(folder / "granitemoe", folder / f"copy-{rank}")
    cutting = f"""
import os, sys
from plait.lm.training.trainer import Trainer
rank, step = os.environ["PMI_RANK"], Trainer.step
sys.argv[1] = sys.argv[1].replace("RANK", rank)
if rank == "1":
    path = {str(folder / "copy-1" / WEIGHTS_FILE)!r}
    Trainer.step = lambda *arguments: (os.truncate(path, 0), step(*arguments))[1]
"""
    flags = "--model", str(folder / "copy-RANK"), "--checkpoint-every", "1"
    commands = json.dumps([command(folder, "lora", "cut", *flags)])
    process = launch("mpich", 2, "-c", cutting + PROGRAM, commands)
    assert process.returncode != 0
    assert f"copy-1/{WEIGHTS_FILE} was changed" in process.stderr
    assert list(folder.glob("cut/checkpoint-*")) == []
