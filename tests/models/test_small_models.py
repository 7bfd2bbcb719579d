"""Small random models give the logits and gradients of Transformers, and share PEFT's adapters."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import plait.core as mx
from plait import lm, nn
from plait.cli import main
from plait.lm.files.checkpoint import open_checkpoint
from plait.lm.files.peft_saving import save_adapter
from plait.lm.models.lora import add_lora
from plait.utils import tree_map

TOKENS = np.random.default_rng(0).integers(61, size=(2, 37))
SIZES = {
    "vocab_size": 61,
    "hidden_size": 48,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
SCALED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", **SCALED}
ROPES = {
    "linear": {"rope_type": "linear", "rope_theta": 500.0, "factor": 3.0},
    "llama3": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED},
    "yarn": YARN,
    "yarn, tuned": {**YARN, "beta_fast": 8.0, "beta_slow": 2.0, "truncate": False},
    "yarn, mscale": {**YARN, "mscale": 1.0, "mscale_all_dim": 0.5},
    "yarn, attention_factor": {**YARN, "attention_factor": 0.8},
}
MODELS = {
    "mixtral": ("mixtral", EXPERTS),
    "window": ("mixtral", {**EXPERTS, "sliding_window": 5, "head_dim": 8}),
    "granitemoe": (
        "granitemoe",
        {
            **EXPERTS,
            "attention_multiplier": 0.2,
            "embedding_multiplier": 5.0,
            "residual_multiplier": 0.3,
            "logits_scaling": 2.5,
            "attention_bias": True,
            "tie_word_embeddings": True,
        },
    ),
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 20}),
    **{name: ("llama", {"rope_parameters": rope}) for name, rope in ROPES.items()},
}


def make_reference(name, folder, **save_options):
    model_type, options = MODELS[name]
    config = transformers.AutoConfig.for_model(
        model_type, **SIZES, **json.loads(json.dumps(options))
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for path, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, float("norm" in path), 0.2)
    model.save_pretrained(folder, **save_options)
    return model


def assert_same_logits(ours, theirs, tokens=TOKENS):
    with torch.no_grad():
        expected = theirs(torch.tensor(tokens)).logits.numpy()
    assert_close(np.array(ours(mx.array(tokens))), expected)


def assert_close(actual, expected, name=""):
    assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max(), name


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients_match(tmp_path, name):
    reference = make_reference(name, tmp_path / "model")
    checkpoint = open_checkpoint(tmp_path / "model", mx.float32)
    model = checkpoint.model
    assert_same_logits(model, reference)

    def loss(tokens):
        return nn.losses.cross_entropy(model(tokens)[:, :-1], tokens[:, 1:], reduction="mean")

    value, gradients = mx.compile(nn.value_and_grad(model, loss))(mx.array(TOKENS))
    expected = reference(torch.tensor(TOKENS), labels=torch.tensor(TOKENS)).loss
    assert value.item() == pytest.approx(expected.item(), rel=1e-5)

    # Saving each side's gradients as if they were its weights gives them the same names.
    expected.backward()
    for parameter in reference.parameters():
        parameter.data = parameter.grad
    reference.save_pretrained(tmp_path / "theirs")
    model.update(gradients)
    checkpoint.save(tmp_path)
    ours, theirs = (
        load_file(path / "model.safetensors") for path in (tmp_path, tmp_path / "theirs")
    )
    assert ours.keys() == theirs.keys()
    for key, gradient in theirs.items():
        assert_close(ours[key], gradient, key)


@pytest.mark.parametrize("name", ["mixtral", "granitemoe"])
@pytest.mark.parametrize("options", [{"save_original_format": False}, {"max_shard_size": "20KB"}])
def test_every_way_of_saving_loads(tmp_path, name, options):
    reference = make_reference(name, tmp_path, **options)
    assert_same_logits(lm.load(tmp_path)[0], reference)


def test_transformers_loads_a_model_trained_from_scratch(tmp_path):
    flags = ["--steps", "5", "--sequence-length", "16", "--out", str(tmp_path / "out")]
    assert main(["train", *flags]) == 0
    model, tokenizer = lm.load(tmp_path / "out")
    text = 'The "assert" statement is a convenient way to insert debugging assertions: naïve 語'
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(text).input_ids
    assert ids == tokenizer.encode(text)
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert_same_logits(model, reference, np.array([ids]))


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("llama", ["attention", "mlp"]),
        ("mixtral", ["attention"]),
        ("mixtral", ["attention", "experts", "router"]),
        ("mixtral", ["experts"]),
        ("granitemoe", ["attention", "experts", "router"]),
        ("granitemoe", ["router"]),
    ],
)
def test_peft_loads_our_adapters(tmp_path, name, targets):
    reference = make_reference(name, tmp_path / "base")
    model, _ = lm.load(tmp_path / "base")
    add_lora(model, targets, rank=3, alpha=5)
    mx.random.seed(0)
    model.update(tree_map(lambda x: 0.2 * mx.random.normal(x.shape), model.trainable_parameters()))
    save_adapter(model, tmp_path, "base")
    assert_same_logits(model, peft.PeftModel.from_pretrained(reference, tmp_path))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"target_modules": "all-linear", "use_rslora": True}),
        ("llama", {"target_modules": ["v_proj"], "layers_to_transform": [1]}),
        ("llama", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 1}}),
        ("mixtral", {"target_parameters": ["gate.weight", "gate_up_proj", "experts.down_proj"]}),
        ("mixtral", {"target_parameters": ["experts.gate_up_proj"]}),
        ("granitemoe", {"target_parameters": ["router.weight", "experts.down_proj"]}),
        ("granitemoe", {"target_parameters": ["router.weight"], "alpha_pattern": {"router": 1}}),
        ("mixtral", {"target_parameters": ["gate.weight"], "rank_pattern": {"gate.weight": 2}}),
        ("llama", {"target_modules": ["q_proj", "lm_head"]}),
    ],
)
def test_we_load_the_adapters_of_peft(tmp_path, name, options):
    options = {"target_modules": ["q_proj", "v_proj"], **options}
    config = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **options)
    reference = peft.get_peft_model(make_reference(name, tmp_path / "base"), config).eval()
    reference.save_pretrained(tmp_path / "adapter")
    assert_same_logits(lm.load(tmp_path / "base", adapter=tmp_path / "adapter")[0], reference)
