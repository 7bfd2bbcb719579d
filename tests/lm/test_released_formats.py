"""What the first release stored must open, and resume, in every later one.

Never change or regenerate tests/data/training_1. A new version of a format gets a folder beside it.
It has a saved model, an adapter for that model, and two runs over it that were stopped at step 5 of
12. expected.json has what that release computed: the losses of each run when it was not stopped,
and some logits of each result.

Nor change tests/data/training_1_kinds, which has that release's other kinds of run, each stopped at
step 3 of 6 or finished. Its expected.json has some logits of each, the losses of three more steps,
and the logits after them. Today's defaults would quantize these models and tokenize these chats
differently. The model that was trained from scratch was given smaller sizes, to keep it small.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from lm_checkpoints import reference_logits
from safetensors.numpy import load_file
from training_runs import plait

import plait.core as mx
from plait import lm

SAMPLES = Path(__file__).parent.parent / "data" / "training_1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
KINDS = SAMPLES.with_name("training_1_kinds")
RUNS = json.loads((KINDS / "expected.json").read_text())
# The model under each adapter, and the bits that it was held in.
BASES = {
    "4-bit-stopped": ("granite", 4),
    "4-bit-finished": ("granite", 4),
    "8-bit-stopped": ("granite", 8),
    "lora-finished": ("llama", None),
    "expert-lora-finished": ("mixtral", None),
}
TOKENS = [2, 20, 30, 3]


@pytest.fixture
def copy_of_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))


@pytest.fixture
def copy_of_kinds(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(KINDS, tmp_path / "kinds"))


def logits_of(name):
    is_adapter = name in ("adapter", "lora-run")
    model, _ = lm.load("model", adapter=name) if is_adapter else lm.load(name)
    return np.array(model(mx.array([TOKENS])))[0]


def merged_weights():
    """The model's tensors plus the adapter's products, read as PEFT lays them out."""
    weights = load_file("model/model.safetensors")
    adapter = load_file("adapter/adapter_model.safetensors")
    layer, scale, experts = "model.layers.0", 4 / 2, 4

    def pair(module):
        return (adapter[f"base_model.model.{layer}.{module}.lora_{side}.weight"] for side in "AB")

    for module in [*(f"self_attn.{name}_proj" for name in "qkvo"), "mlp.gate"]:
        a, b = pair(module)
        weights[f"{layer}.{module.replace('mlp', 'block_sparse_moe')}.weight"] += scale * b @ a
    for module, names in ("mlp.experts.base_layer", ["w1", "w3"]), ("mlp.experts", ["w2"]):
        a, b = pair(module)
        for expert in range(experts):
            product = scale * b[:, expert::experts] @ np.split(a, experts)[expert]
            for name, part in zip(names, np.split(product, len(names)), strict=True):
                weights[f"{layer}.block_sparse_moe.experts.{expert}.{name}.weight"] += part
    return weights


@pytest.mark.parametrize("name", ["model", "adapter"])
def test_results_of_version_1_open_in_every_later_release(name, copy_of_samples):
    weights = merged_weights() if name == "adapter" else load_file("model/model.safetensors")
    config = json.loads(Path("model/config.json").read_text())
    np.testing.assert_allclose(
        logits_of(name), reference_logits(config, weights, TOKENS), atol=1e-4
    )
    np.testing.assert_allclose(logits_of(name)[-1, :8], EXPECTED["logits"][name], atol=1e-4)


@pytest.mark.parametrize("name", ["lora-run", "full-run"])
def test_checkpoints_of_version_1_resume_in_every_later_release(name, copy_of_samples):
    assert np.abs(logits_of(name)[-1, :8] - EXPECTED["logits"][name]).max() > 1e-2
    resumed = plait(f"train --resume --out {name}")
    assert all("validation loss rose" in line for line in resumed.errors.splitlines())
    # Another processor rounds differently.
    assert resumed.losses == pytest.approx(EXPECTED["losses"][name][5:], abs=1e-4)
    np.testing.assert_allclose(logits_of(name)[-1, :8], EXPECTED["logits"][name], atol=1e-3)


def load_run(name):
    """In the way that the first release had, which names the model and the bits."""
    if name not in BASES:
        return lm.load(name)
    model, bits = BASES[name]
    return lm.load(model, quantize=bits, adapter=name)


def assert_logits(loaded, expected):
    model, _ = loaded
    np.testing.assert_allclose(model(mx.array([TOKENS]))[0, -1, :8], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_each_kind_of_run_opens_and_exports(name, copy_of_kinds):
    assert_logits(load_run(name), RUNS[name]["logits"])
    plait(f"export {'--adapter' if name in BASES else '--model'} {name} --out exported")
    model, _ = lm.load("exported")
    # Merged weights are rounded to their base's float16.
    logits = model(mx.array([TOKENS]))[0, -1, :8]
    np.testing.assert_allclose(logits, RUNS[name]["logits"], rtol=0, atol=5e-3)


# tests/distributed resumes those whose experts were shared.
@pytest.mark.parametrize("name", [name for name in RUNS if not name.startswith("expert")])
def test_each_kind_of_run_goes_on_as_it_would_have(name, copy_of_kinds):
    more = "--steps 9" if name.endswith("finished") else ""
    resumed = plait(f"train --resume --out {name} {more}")
    assert resumed.losses == pytest.approx(RUNS[name]["losses"], abs=1e-4)
    assert_logits(load_run(name), RUNS[name]["final_logits"])


@pytest.mark.parametrize("name", ["4-bit-stopped", "lora-finished"])
def test_a_run_keeps_its_examples_and_weights_through_a_new_checkpoint(name, copy_of_kinds):
    more, step = ("--steps 9", 7) if name.endswith("finished") else ("", 4)
    first = plait(f"train --resume --out {name} {more}", stop_at=step)
    second = plait(f"train --resume --out {name}")
    assert first.losses + second.losses == pytest.approx(RUNS[name]["losses"], abs=1e-4)


@pytest.mark.parametrize("name", BASES)
def test_an_adapter_finds_its_base_and_starts_a_new_run(name, copy_of_kinds):
    assert_logits(lm.load(adapter=name), RUNS[name]["logits"])
    plait(f"train --init-adapter {name} --data text.txt --steps 1 --learning-rate 1e-12 --out new")
    assert_logits(lm.load(adapter="new"), RUNS[name]["logits"])
