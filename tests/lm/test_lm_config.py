"""config.json is read as each release of Transformers writes it, or refused by name."""

import json
import math

import pytest
from lm_checkpoints import make_config

from plait.lm import InputError
from plait.lm.models.families import read_config
from plait.lm.storage.settings import Settings

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def read(model_type="mixtral", **changes):
    return read_config(Settings(make_config(model_type, **changes), "config.json"))


@pytest.mark.parametrize(
    "scaling", [{}, {"type": "linear", "factor": 2}, LLAMA3, {"rope_type": "yarn", "factor": 4}]
)
def test_both_releases_of_transformers_give_the_same_config(scaling):
    old = read(rope_theta=500.0, rope_scaling=scaling or None, torch_dtype="bfloat16")
    new = read(rope_theta=None, rope_parameters={**scaling, "rope_theta": 500.0}, dtype="bfloat16")
    assert old == new
    assert old.dtype == "bfloat16"


def test_absent_keys_take_the_defaults_of_their_family():
    def read_without_constants(model_type):
        values = make_config(model_type, rope_theta=None, rms_norm_eps=None)
        values.pop("attention_multiplier", None)
        return read_config(Settings(values, "config.json"))

    llama, mixtral, granite = map(read_without_constants, ("llama", "mixtral", "granitemoe"))
    assert (llama.rms_norm_eps, mixtral.rms_norm_eps) == (1e-6, 1e-5)
    assert (llama.rope.periods, mixtral.rope.periods) == ((1, 100), (1, 1000))
    assert (llama.layers[0].mixer.scale, granite.layers[0].mixer.scale) == (None, 1.0)


def test_linear_scaling_stretches_periods_and_context():
    rope = read(rope_scaling={"type": "linear", "factor": 4}).rope
    assert (rope.periods, rope.context_length) == ((4, 40), 4 * 2048)


def test_llama3_scaling_slows_only_the_slow_pairs():
    fast, slow = read(rope_theta=1e4, rope_scaling=LLAMA3).rope.periods
    assert (fast, slow) == pytest.approx((1, 800))


def test_yarn_lengthens_queries_and_keys():
    rope = read(rope_scaling={"rope_type": "yarn", "factor": math.e}).rope
    assert rope.attention_factor == pytest.approx(1.1)


def test_notes_that_tools_leave_are_accepted():
    notes = {
        "unsloth_version": "1",
        "_attn_implementation_autoset": True,
        "_flash_attn_2_enabled": True,
        "output_router_logits": True,
        "rope_interleaved": False,
        "quantization_config": None,
        "layer_types": ["full_attention"] * 2,
    }
    assert read(**notes) == read()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, 'model_type "gpt2" is not supported'),
        ({"model_type": None}, "model_type is missing"),
        ({"architectures": ["MixtralForSequenceClassification"]}, "ForSequenceClassification"),
        ({"hidden_act": "gelu"}, 'hidden_act "gelu"'),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, '"dynamic" is not supported'),
        ({"rope_scaling": {"type": "longrope"}}, '"longrope" is not supported'),
        ({"rope_scaling": {"factor": 2}}, "option factor"),
        ({"rope_scaling": {"type": "linear"}}, "factor is missing"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "skew": 1}}, "option skew"),
        ({"rope_scaling": LLAMA3, "rope_parameters": {"rope_type": "default"}}, "disagree"),
        ({"rope_parameters": {"rope_theta": 7.0}}, "rope_theta differs"),
        ({"rope_scaling": LLAMA3, "original_max_position_embeddings": 8}, "embeddings differs"),
        ({"model_type": "granitemoe", "attention_multiplier": None}, "multiplier = null"),
        ({"is_encoder_decoder": True}, "is_encoder_decoder"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"text_config": {"hidden_size": 8}}, "text_config"),
        ({"pad_token_id": "<pad>"}, "pad_token_id"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "auto_map"),
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ({"logits_scaling": 2.0}, "logits_scaling"),
        ({"layer_types": ["sliding_attention"]}, "layer_types"),
        ({"is_causal": False}, "is_causal"),
        ({"Sliding_Window": 4}, "Sliding_Window"),
        ({"torch_dtype": "int8"}, '"int8"'),
        ({"hidden_size": "16"}, "hidden_size must be a whole number"),
        ({"vocab_size": None}, "vocab_size is missing"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be"),
        ({"num_experts_per_tok": 5}, "num_experts_per_tok must be a whole number from 1 to 4"),
        ({"num_key_value_heads": 3}, "not a multiple of num_key_value_heads"),
        ({"head_dim": 3}, "even head_dim"),
        ({"rms_norm_eps": math.nan}, "rms_norm_eps must be a number"),
        ({"tie_word_embeddings": "false"}, "must be true or false"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=f"^config.json.*{message}"):
        read_config(Settings(make_config() | changes, "config.json"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_files_saved_by_windows_editors_are_read(tmp_path, encoding):
    path = tmp_path / "config.json"
    path.write_bytes(json.dumps(make_config(), indent=1).replace("\n", "\r\n").encode(encoding))
    assert read_config(Settings.read(path)) == read()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{\n"a": 1\n"b": 2}', "line 3"),
        ("[1]", "expected a JSON object"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        pytest.param("[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_malformed_json_is_explained(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Settings.read(tmp_path / "config.json")
