"""What the first release stored must open, and resume, in every later one.

Never change or regenerate tests/data/training_1. A new version of a format gets a folder beside it.
It has a saved model, an adapter for that model, and two runs over it that were stopped at step 5 of
12. expected.json has what that release computed: the losses of each run when it was not stopped,
and some logits of each result.

Nor change tests/data/training_1_kinds, which has that release's other kinds of run, each stopped at
step 3 of 6 or finished. Its expected.json has some logits of each, the losses of three more steps,
and the logits after them. Today's defaults would quantize these models and tokenize these chats
differently. The model that was trained from scratch was given smaller sizes, to keep it small.

Nor tests/data/training_1_bfloat16. It has three adapters' runs over a bfloat16 model with biases,
stopped at step 3 of 6, and pickles of decoders and tokenizers. The `trained_logits` are those of
the model in memory after step 6, with the biases that the release trained and did not publish.
"""

import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lm_checkpoints import reference_logits, write_tokenizer
from lm_families import FAMILIES, all_targets, write_family
from safetensors.numpy import load_file
from training_runs import plait

import plait.core as mx
from plait import lm
from plait.lm.files.saved_run import SavedRun
from plait.utils import tree_flatten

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
BFLOAT16 = SAMPLES.with_name("training_1_bfloat16")
RECORDED = json.loads((BFLOAT16 / "expected.json").read_text())
# Enough rows for bfloat16 products.
MANY_TOKENS = [list(range(2, 42))]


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


@pytest.fixture
def copy_of_bfloat16(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(BFLOAT16, tmp_path / "bfloat16"))
    monkeypatch.setattr(mx, "_has_fast_bfloat16_products", lambda: True)


def on_the_float32_microkernel(test):
    """The samples' logits are from that one. An integer one rounds x, as it did in the release.

    A process chooses its microkernel once, so the test runs in a new one.
    """

    @functools.wraps(test)
    def run(**arguments):
        if os.environ.get("PLAIT_MICROKERNEL") == "float32":
            return test(**arguments)
        name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)").partition("::")[2]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"{__file__}::{name}"],
            env=os.environ | {"PLAIT_MICROKERNEL": "float32"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
        return None

    return run


def assert_last_logits(model, expected, atol=1e-4):
    np.testing.assert_allclose(model(mx.array(MANY_TOKENS))[0, -1, :8], expected, rtol=0, atol=atol)


@pytest.mark.parametrize("stop", [None, 4])
@pytest.mark.parametrize("name", RECORDED["runs"])
@on_the_float32_microkernel
def test_a_run_keeps_its_trained_biases_and_float32_products(
    name, stop, copy_of_bfloat16, monkeypatch
):
    expected = RECORDED["runs"][name]
    losses = plait(f"train --resume --out {name}", stop_at=stop).losses if stop else []
    losses += plait(f"train --resume --out {name}").losses
    assert losses == pytest.approx(expected["losses"], abs=1e-4)
    monkeypatch.setattr(mx, "_has_fast_bfloat16_products", lambda: False)
    assert_last_logits(lm.load(adapter=name)[0], expected["trained_logits"])


def test_trained_biases_are_exported(copy_of_bfloat16):
    plait("train --resume --out biases-float32")
    plait("export --adapter biases-float32 --out exported")
    assert_last_logits(lm.load("exported")[0], RECORDED["runs"]["biases-float32"]["trained_logits"])


def test_trained_biases_are_saved_again_and_trained_further(copy_of_bfloat16):
    plait("train --resume --out biases-float32")
    model, _ = lm.load(adapter="biases-float32")
    base = json.loads(Path("biases-float32/adapter_config.json").read_text())
    lm.save_adapter(model, "again", base=base["base_model_name_or_path"])
    before, again = (
        load_file(f"{x}/adapter_model.safetensors") for x in ("biases-float32", "again")
    )
    assert again.keys() == before.keys()
    assert all(np.array_equal(again[key], before[key]) for key in before)

    Path("more.txt").write_text("Some more text to learn. " * 20)
    flags = "--init-adapter biases-float32 --data more.txt --sequence-length 16 --steps 4"
    plait(f"train {flags} --out whole")
    plait(f"train {flags} --out parts", stop_at=2)
    plait("train --resume --out parts")
    whole, parts = (load_file(f"{x}/adapter_model.safetensors") for x in ("whole", "parts"))
    assert whole.keys() == before.keys()
    for key in before:
        assert np.array_equal(whole[key], parts[key]) and not np.array_equal(
            whole[key], before[key]
        )


@pytest.mark.parametrize("name", ["weights.norm.weight", "optimizer.norm.weight.m"])
def test_a_stored_array_that_the_run_would_not_use_is_refused(name, copy_of_bfloat16):
    folder = Path("plain-bfloat16/checkpoint-3")
    saved, state = SavedRun.read(folder), str(folder / "state-1.safetensors")
    mx.save_safetensors(state, mx.load(state) | {name: mx.ones(32)})
    (folder / "checkpoint.json").unlink()
    saved.write(folder)
    assert f"{name} has no place" in plait("train --resume --out plain-bfloat16", 1).errors


@pytest.mark.parametrize("name", RECORDED["decoders"])
@on_the_float32_microkernel
def test_a_pickled_decoder_opens_as_one_of_today(name, copy_of_bfloat16):
    model, expected = pickle.loads(Path("decoders.pickle").read_bytes())[name], RECORDED["decoders"]
    again = pickle.dumps(model)
    assert b"_old_pickles" not in again
    for each in model, pickle.loads(again):
        assert type(each) is lm.Decoder
        assert_last_logits(each, expected[name]["logits"])
        assert len(tree_flatten(each.trainable_parameters())) == expected[name]["trainable"]


@pytest.mark.parametrize("name", ["unused", "used"])
def test_a_pickled_tokenizer_opens_as_one_of_today(name, copy_of_bfloat16):
    tokenizer = pickle.loads(Path("tokenizers.pickle").read_bytes())[name]
    expected = RECORDED["tokenizer"]
    if name == "used":
        shutil.rmtree("llama")
    assert type(tokenizer) is lm.Tokenizer
    assert tokenizer.encode(expected["text"]) == expected["ids"]
    assert tokenizer.apply_chat_template(expected["messages"]) == expected["chat_ids"]
    assert list(tokenizer.eos_token_ids) == expected["eos_token_ids"]
    assert pickle.loads(pickle.dumps(tokenizer)).encode(expected["text"]) == expected["ids"]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_decoder_of_today_can_be_pickled(name, tmp_path):
    model, _ = lm.load(write_family(tmp_path, name), quantize=8)
    lm.add_lora(model, all_targets(model.config))
    tokens = mx.array([TOKENS])
    assert mx.array_equal(pickle.loads(pickle.dumps(model))(tokens), model(tokens))


@pytest.mark.parametrize("split", [False, True])
def test_a_used_tokenizer_of_today_can_be_pickled(split, tmp_path):
    write_tokenizer(tmp_path, split_special_tokens=split)
    tokenizer, messages = lm.Tokenizer(tmp_path), [{"role": "user", "content": "Hi"}]
    ids = tokenizer.apply_chat_template(messages)
    assert pickle.loads(pickle.dumps(tokenizer)).apply_chat_template(messages) == ids
