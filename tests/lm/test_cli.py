"""The `plait` command, as a user runs it."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from lm_checkpoints import make_config, random_tensors, write_model
from safetensors.numpy import load_file
from training_runs import PAIRS, TRAIN, enter_workspace, plait

COMMAND = [sys.executable, "-m", "plait"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    enter_workspace(tmp_path, monkeypatch)


def output_of(line):
    return plait(line).output


def validation_losses(output):
    return [float(loss) for loss in re.findall(r"validation loss (\d\S*|nan|inf)", output)]


def test_training_from_scratch_learns_and_can_be_repeated():
    outputs = [output_of("train --steps 12 --batch-size 4 --sequence-length 32") for _ in range(2)]
    first, last = validation_losses(outputs[0])
    assert last < first - 0.3
    assert validation_losses(outputs[1]) == [first, last]
    assert re.search(
        r"step 12/12  loss \S+  \S+ tokens/s .* load in layer \d:( +\d+){8} %", outputs[0]
    )
    assert "\x1b" not in outputs[0]
    assert outputs[0].partition("Sample:\n")[2].partition("Saved to")[0].strip()
    suggested = re.search("To use it: plait (.*)", outputs[1])[1]
    assert output_of(f"{suggested} --max-tokens 5").endswith("\n")


def test_an_adapter_teaches_the_model_its_answer():
    output = output_of(
        f"{TRAIN} --out tuned --steps 120 --batch-size 3 --accumulate 2 --learning-rate 0.02 "
        "--lora-targets attention,experts,router --validate-every 50"
    )
    losses = validation_losses(output)
    assert len(losses) == 4
    assert losses[-1] < losses[0] / 2
    assert "plait generate --adapter tuned" in output
    ask = "generate --model model --prompt 7? --max-tokens 12"
    assert output_of(f"{ask} --adapter tuned") == "plait\n" != output_of(ask)


def test_small_updates_to_a_half_precision_model_are_kept():
    config = make_config("llama", torch_dtype="float16")
    before = {name: value.astype(np.float16) for name, value in random_tensors(config).items()}
    write_model(Path("model"), config, before)
    output_of(f"{TRAIN} --full --out tuned --steps 1 --learning-rate 1e-5")
    after = load_file("tuned/model.safetensors")
    change = np.abs(after["model.norm.weight"] - before["model.norm.weight"])
    np.testing.assert_allclose(change, 1e-5, rtol=0.05)
    assert json.loads(Path("tuned/config.json").read_text())["torch_dtype"] == "float32"


def test_fine_tuning_needs_no_data():
    first, last = validation_losses(output_of("train --model model --sequence-length 32"))
    assert last < first


def test_the_default_is_one_pass_over_the_data():
    Path("data.jsonl").write_text(json.dumps(PAIRS * 5))
    Path("other.jsonl").write_text(json.dumps(PAIRS[:3]))
    output = output_of(f"{TRAIN} --batch-size 2 --validation-data other.jsonl")
    assert "for 50 steps, on 100 examples (3 for validation)" in output


def test_bench_prints_only_json():
    result = subprocess.run(
        [*COMMAND, "bench", "--model", "model", "--json"], capture_output=True, check=True
    )
    figures = json.loads(result.stdout)
    assert list(figures) == ["prefill", "decode", "train", "peak_rss_gib"]
    assert min(figures.values()) > 0.01
    assert figures["peak_rss_gib"] < 64


@pytest.mark.parametrize(
    ("line", "exit_code", "message"),
    [
        ("", 2, "COMMAND"),
        ("trian", 2, "'trian'"),
        ("train --step 3", 2, "--step"),
        ("train --steps 0", 2, "--steps: '0'"),
        ("train --batch-size two", 2, "--batch-size: 'two'"),
        ("train --learning-rate nan", 2, "--learning-rate: 'nan'"),
        ("train --learning-rate 1e39", 2, "--learning-rate: '1e39'"),
        ("train --device tpu", 2, "--device: invalid choice: 'tpu'"),
        ("bench --model model --quantize 5", 2, "--quantize: invalid choice"),
        ("train --raw", 2, "--raw needs --data"),
        ("train --lora-rank 4", 2, "--lora-rank needs --model"),
        ("train --revision v1", 2, "--revision needs --model"),
        (f"{TRAIN} --revision v1", 1, "only a model on the Hub has a revision"),
        ("bench --model a/b --revision ''", 1, "must name a branch, a tag or a commit"),
        ("bench --model a/b --revision ../../x", 1, "must name a branch, a tag or a commit"),
        ("train --overwrite", 2, "--overwrite needs --out"),
        (f"{TRAIN} --full --lora-alpha 2", 2, "cannot be used with --full"),
        (f"{TRAIN} --full --dtype bfloat16", 2, "round the updates away"),
        (f"{TRAIN} --lora-targets heads", 2, "'heads'"),
        (f"{TRAIN} --lora-targets mlp", 1, "no mlp to adapt; try experts"),
        (f"{TRAIN} --sequence-length 9999", 1, "limit of 2048"),
        (f"{TRAIN} --sequence-length 2", 1, "data.jsonl, line 1 (and 19 more)"),
        (f"{TRAIN} --validation-examples 20", 1, "leaves none of the 20"),
        (f"{TRAIN} --out model --overwrite", 1, "is the model being trained"),
        (f"{TRAIN} --out data.jsonl", 1, "is not a folder"),
        (f"{TRAIN} --out data.jsonl/out", 1, "cannot write in"),
        (f"{TRAIN} --full --learning-rate 1e38 --weight-decay 10", 1, "nothing was saved"),
        (
            f"{TRAIN} --learning-rate 1e38 --weight-decay 1e38 --steps 1 --validation-examples 0",
            1,
            "is no longer finite; nothing was saved",
        ),
        ("train --data absent.txt", 1, "cannot read absent.txt"),
        ("train --data model", 1, "model/config.json, line 1: the keys are"),
        ("generate --model model", 2, "--prompt"),
        ("generate --model model --prompt a --temperature -1", 2, "--temperature"),
        ("generate --model model --prompt '' --raw", 1, "prompt is empty"),
        ("generate --model absent --prompt a", 1, "there is no folder 'absent'"),
        ("generate --model model --prompt a --adapter model", 1, "not an adapter"),
        ("bench --model .", 1, "has no config.json"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(line, exit_code, message):
    (error,) = plait(line, exit_code).errors.splitlines()
    assert error.startswith("plait: error: ")
    assert message in error
    assert sorted(os.listdir()) == ["data.jsonl", "model"]


def test_a_model_with_no_experts_has_none_to_balance():
    write_model(Path("model"), make_config("llama"))
    assert "model has no experts" in plait(f"{TRAIN} --balance-weight 0.1", 1).errors


def test_a_missing_extra_is_explained():
    program = "import sys, plait.cli; sys.modules['rich'] = None; plait.cli.main(['train'])"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.fullmatch("plait: error: .* lm extra.* pip install rich\n", result.stderr)


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, *TRAIN.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")
    assert not Path("plait-runs").exists()


def test_a_terminal_gets_a_progress_bar_and_the_load_as_bars():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    command = [*COMMAND, *TRAIN.split(), "--steps", "3"]
    screen = b""
    with subprocess.Popen(command, stdout=theirs, env=environment) as process:
        os.close(theirs)
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert process.returncode == 0
    assert "━" in screen.decode()
    assert re.search("layer  1  [ ▁-█]{4}  ", screen.decode())


@pytest.mark.parametrize("held_out", [0, 2])
def test_eval_says_when_it_measures_the_training_examples(held_out):
    for name, first in ("seen", 0), ("unseen", 6):
        rows = [f"{n}?,it is {n}" for n in range(first, first + 6)]
        Path(f"{name}.csv").write_text("\n".join(["question,answer", *rows]))
    plait(f"train --model model --data seen.csv --steps 1 --validation-examples {held_out} --out a")
    assert (
        f"trained on {6 - held_out} of these 6" in plait("eval --adapter a --data seen.csv").errors
    )
    assert "trained on" not in plait("eval --adapter a --data unseen.csv").errors
