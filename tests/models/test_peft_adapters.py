"""Adapters that PEFT saved give its logits, and those that Plait saves again still do."""

import json

import peft
import pytest
import torch
from lm_families import FAMILIES, MIXTURES
from safetensors.torch import load_file, save_file
from transformers_models import assert_close, load_reference, logits_of, save_reference

from plait import lm
from plait.lm.files.adapter import Adapter
from plait.lm.files.peft_saving import save_adapter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TIED = {"tie_word_embeddings": True}
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
BOTH = ["embed_tokens", "lm_head"]
OPTIONS = {
    "dora": {"use_dora": True, "target_modules": "all-linear"},
    "dora on the embedding and head": {"use_dora": True, "target_modules": BOTH},
    "embedding": {"target_modules": ["embed_tokens", "v_proj"]},
    "head": {"target_modules": ["lm_head"]},
    "tied embedding": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "copy of the embedding": {"modules_to_save": ["embed_tokens"]},
    "copy of the head": {"modules_to_save": ["lm_head"]},
    "copies of both": {"modules_to_save": BOTH},
    "tied copy": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "copies of norms and a projection": {"modules_to_save": ["norm", "o_proj"]},
    "biases": {"bias": "all"},
}


def tune(model, folder, saving=None, **options):
    config = peft.LoraConfig(**{"r": 3, "lora_alpha": 5, "target_modules": ["v_proj"]} | options)
    tuned = peft.get_peft_model(model, config)
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn(parameter.shape)
    tuned.save_pretrained(folder, **saving or {})
    return logits_of(tuned)


@pytest.mark.parametrize("changes", [{}, TIED], ids=["own head", "tied"])
@pytest.mark.parametrize("name", OPTIONS)
def test_an_adapter_gives_the_logits_of_peft_loaded_or_exported(tmp_path, name, changes):
    model = save_reference(tmp_path / "base", "qwen2", **changes)
    expected = tune(model, tmp_path / "adapter", **OPTIONS[name])
    assert_close(logits_of(lm.load(tmp_path / "base", adapter=tmp_path / "adapter")[0]), expected)
    lm.export(model=tmp_path / "base", adapter=tmp_path / "adapter", out=tmp_path / "merged")
    assert_close(logits_of(load_reference(tmp_path / "merged")), expected)


@pytest.mark.parametrize("changes", [{}, TIED], ids=["own head", "tied"])
@pytest.mark.parametrize("options", [{}, {"modules_to_save": BOTH}, {"target_modules": BOTH}])
def test_saved_embeddings_bring_their_new_tokens(tmp_path, options, changes):
    model = save_reference(tmp_path / "base", "llama", **changes)
    model.resize_token_embeddings(264, mean_resizing=False)
    model.get_input_embeddings().weight.data += 0.1 * torch.randn(264, 32)
    expected = tune(model, tmp_path / "adapter", {"save_embedding_layers": True}, **options)
    assert_close(logits_of(lm.load(tmp_path / "base", adapter=tmp_path / "adapter")[0]), expected)
    lm.export(model=tmp_path / "base", adapter=tmp_path / "adapter", out=tmp_path / "merged")
    assert_close(logits_of(load_reference(tmp_path / "merged")), expected)


def test_a_copy_of_the_router_is_used(tmp_path):
    model = save_reference(tmp_path / "base", "mixtral")
    expected = tune(model, tmp_path / "adapter", modules_to_save=["gate"])
    assert_close(logits_of(lm.load(tmp_path / "base", adapter=tmp_path / "adapter")[0]), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"target_parameters": EXPERTS}) for name in [*MIXTURES, "gpt_oss-2"]),
        *((name, {}) for name in FAMILIES if name not in MIXTURES),
        ("mixtral", {"target_parameters": EXPERTS[:1], "use_rslora": True}),
        ("llama", {"target_modules": "all-linear", "layers_pattern": None, "use_rslora": True}),
        ("llama", {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [1]}),
        ("llama", {"rank_pattern": {r"0\..*": 2}, "alpha_pattern": {r"1\..*": 1}}),
        ("deepseek_v3", {"target_modules": ["kv_b_proj", "shared_experts.down_proj"]}),
    ],
)
def test_an_adapter_that_is_trained_further_is_saved_as_it_was(tmp_path, name, options):
    options = {"target_modules": ["o_proj"]} | options
    expected = tune(save_reference(tmp_path / "base", name), tmp_path / "adapter", **options)
    model, _ = lm.load(tmp_path / "base")
    Adapter(tmp_path / "adapter").apply(model, to_train=True)
    assert_close(logits_of(model), expected)
    save_adapter(model, tmp_path, "base")
    assert_close(logits_of(lm.load(tmp_path / "base", adapter=tmp_path)[0]), expected)
    again = peft.PeftModel.from_pretrained(load_reference(tmp_path / "base"), tmp_path)
    assert_close(logits_of(again), expected)


@pytest.mark.parametrize("release", ["0.18.1", None])
@pytest.mark.parametrize("targets", [EXPERTS, EXPERTS[:1], EXPERTS[1:]])
@pytest.mark.parametrize(
    ("name", "width"), [("mixtral", 16), ("mixtral", 32), ("gpt_oss", 16), ("gpt_oss", 32)]
)
def test_experts_are_read_as_peft_had_them_before_0_19(tmp_path, name, width, targets, release):
    """At each width one of the two parameters is square, so its shapes tell nothing."""
    model, folder = save_reference(tmp_path, name, intermediate_size=width), tmp_path / "adapter"
    expected = tune(model, folder, target_modules=[], target_parameters=targets)
    tensors = load_file(folder / "adapter_model.safetensors")
    # gpt-oss has its matrices as (inputs, outputs), so its adapters have not changed.
    for key in [key for key in tensors if "lora_A" in key and name != "gpt_oss"]:
        a, b = tensors[key].reshape(4, 3, -1), tensors[key.replace("_A", "_B")].reshape(-1, 3, 4)
        tensors[key] = b.permute(2, 1, 0).flatten(0, 1).contiguous()
        tensors[key.replace("_A", "_B")] = a.permute(2, 1, 0).flatten(1).contiguous()
    save_file(tensors, folder / "adapter_model.safetensors")
    options = json.loads((folder / "adapter_config.json").read_text()) | {"peft_version": release}
    (folder / "adapter_config.json").write_text(json.dumps(options))
    assert_close(logits_of(lm.load(tmp_path, adapter=folder)[0]), expected)


@pytest.mark.parametrize(
    ("name", "message"), [("dora", "is a DoRA"), ("copy of the head", "replaces lm_head.weight")]
)
def test_only_a_plain_lora_is_trained_further_or_saved(tmp_path, name, message):
    tune(save_reference(tmp_path, "llama"), tmp_path / "adapter", **OPTIONS[name])
    with pytest.raises(lm.InputError, match=f"{message}; merge it with plait export"):
        Adapter(tmp_path / "adapter").apply(lm.load(tmp_path)[0], to_train=True)
    model, _ = lm.load(tmp_path, adapter=tmp_path / "adapter")
    with pytest.raises(lm.InputError, match=f"{message}; merge it with plait export"):
        lm.save_adapter(model, tmp_path / "again", base=tmp_path)


def test_a_stored_head_that_differs_from_the_tied_embedding_is_used_and_exported(tmp_path):
    expected = logits_of(save_reference(tmp_path, "llama"))
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | TIED))
    assert_close(logits_of(lm.load(tmp_path)[0]), expected)
    merged = lm.export(model=tmp_path, out=tmp_path / "merged")
    assert json.loads((merged / "config.json").read_text())["tie_word_embeddings"] is False
    assert_close(logits_of(load_reference(merged)), expected)
