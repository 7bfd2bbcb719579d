"""Unmodified mlx-lm under `plait.compat`: its commands, and its results against MLX's."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from doc_commands import furnish, run_in_shell, shares_of
from published_models import GRANITE, SMOLLM, require
from safetensors import safe_open

MODEL_TYPES = ["mixtral", "qwen3_moe", "deepseek_v3", "olmoe", "mamba"]
HERE = Path(__file__).parent
SHARES = shares_of(__file__)


def on_mlx(*arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "CompileWarning" not in process.stderr
    return process.stdout


def on_plait(*arguments):
    return on_mlx("-m", "plait.compat", *arguments)


def answer(model, *options):
    prompt = ("--prompt", "What is the capital of France?", "--max-tokens", 12)
    return on_plait("-m", "mlx_lm", "generate", "--model", model, *prompt, *options)


@pytest.fixture(scope="module")
def small_models(tmp_path_factory):
    ours, theirs = tmp_path_factory.mktemp("plait"), tmp_path_factory.mktemp("mlx")
    on_plait(HERE / "mlx_lm_small_models.py", ours, *MODEL_TYPES)
    on_mlx(HERE / "mlx_lm_small_models.py", theirs, *MODEL_TYPES)
    return ours, theirs


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_small_models_match_in_logits_and_gradients(small_models, model_type):
    ours, theirs = (np.load(folder / f"{model_type}.npz") for folder in small_models)
    assert ours.files == theirs.files
    for name in theirs.files:
        tolerance = 1e-4 * np.abs(theirs[name]).max()
        np.testing.assert_allclose(ours[name], theirs[name], 0, tolerance, False, err_msg=name)


def test_greedy_tokens_match_in_float32_with_every_cache():
    require(SMOLLM)
    ours, theirs = (
        json.loads(run(HERE / "mlx_lm_decoding.py", SMOLLM)) for run in (on_plait, on_mlx)
    )
    assert (ours.pop("arrays"), theirs.pop("arrays")) == ("plait.core", "mlx.core")
    assert ours == theirs


@pytest.mark.parametrize("model", [SMOLLM, GRANITE])
def test_lora_lowers_the_loss_and_its_adapter_generates(model, tmp_path):
    require(model)
    example = json.dumps({"text": "The weaver keeps nine violet shuttles in a tin."}) + "\n"
    for name in ("train", "valid"):
        (tmp_path / f"{name}.jsonl").write_text(example)
    options = "--iters 4 --batch-size 1 --num-layers 2 --learning-rate 5e-5 --steps-per-report 1"
    paths = ("--data", tmp_path, "--adapter-path", tmp_path / "adapter")
    report = on_plait("-m", "mlx_lm", "lora", "--model", model, "--train", *paths, *options.split())
    losses = [float(loss) for loss in re.findall(r"(\d+\.\d+) [▼▲]", report)]
    assert len(losses) == 4, report
    assert losses[-1] < losses[0]
    assert "Paris" in answer(model, "--adapter-path", tmp_path / "adapter")


@pytest.mark.parametrize(("model", "bits"), [(SMOLLM, 8), (GRANITE, 4)])
def test_a_converted_and_quantized_model_generates(model, bits, tmp_path):
    paths = ("--hf-path", require(model), "--mlx-path", tmp_path / "model")
    on_plait("-m", "mlx_lm", "convert", *paths, "-q", "--q-bits", bits)
    with safe_open(tmp_path / "model/model.safetensors", "numpy") as weights:
        assert weights.get_tensor("model.embed_tokens.weight").dtype == np.uint32
    assert "Paris" in answer(tmp_path / "model")


@pytest.mark.parametrize("place", SHARES)
def test_the_commands_in_the_manual_succeed(place, tmp_path):
    assert "tokens-per-sec" in run_in_shell(SHARES[place], furnish(tmp_path))
