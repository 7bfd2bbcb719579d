"""Checkpoints load, compute what a NumPy reference does, generate, and save again."""

import json
from itertools import islice

import numpy as np
import pytest
from lm_checkpoints import FAMILIES, make_config, random_tensors, reference_logits, write_model
from safetensors.numpy import load_file, save_file

import plait.core as mx
from plait import lm
from plait.lm.files.checkpoint import open_checkpoint
from plait.lm.generation.decoding import DecodeSession

TOKENS = [5, 77, 3, 259, 0, 41, 41, 18, 200]
CONFIGS = {
    **{family: make_config(family) for family in FAMILIES},
    "window": make_config(sliding_window=3),
    "biases and wide heads": make_config("llama", attention_bias=True, head_dim=10),
}
NORM = "model.layers.1.input_layernorm.weight"


def logits_of(folder, **options):
    model, _ = lm.load(folder, **options)
    return np.array(model(mx.array([TOKENS])))[0]


def assert_close(actual, expected):
    np.testing.assert_allclose(np.array(actual), expected, atol=2e-4)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_match_the_reference(tmp_path, name):
    config = CONFIGS[name]
    expected = reference_logits(config, random_tensors(config), TOKENS)
    assert_close(logits_of(write_model(tmp_path, config)), expected)


def test_half_precision_weights_stay_small_and_are_computed_with_in_float32(tmp_path):
    config = make_config("granitemoe", torch_dtype="float16")
    rounded = {name: value.astype(np.float16) for name, value in random_tensors(config).items()}
    model, _ = lm.load(write_model(tmp_path, config))
    assert model.layers[0].mlp.up_proj.weight.dtype == mx.float16
    assert_close(model(mx.array([TOKENS]))[0], reference_logits(config, rounded, TOKENS))
    assert lm.load(tmp_path, mx.bfloat16)[0].norm.weight.dtype == mx.bfloat16


@pytest.mark.parametrize("family", FAMILIES)
def test_saving_gives_back_the_published_tensors(tmp_path, family):
    config = make_config(family)
    (tmp_path / "copy").mkdir()
    open_checkpoint(write_model(tmp_path / "model", config), None).save(tmp_path / "copy")
    np.testing.assert_equal(load_file(tmp_path / "copy/model.safetensors"), random_tensors(config))
    assert lm.load(tmp_path / "copy")[1].chat_template is not None


def write_shards(folder):
    tensors = load_file(write_model(folder) / "model.safetensors")
    (folder / "model.safetensors").unlink()
    weight_map = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for file in set(weight_map.values()):
        save_file(
            {name: tensors[name] for name in tensors if weight_map[name] == file}, folder / file
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def test_shards_load_without_a_tokenizer(tmp_path):
    write_shards(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    config = make_config()
    assert_close(logits_of(tmp_path), reference_logits(config, random_tensors(config), TOKENS))


def test_a_missing_shard_is_named(tmp_path):
    write_shards(tmp_path)
    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(lm.InputError, match=r"part-1\.safetensors is missing"):
        lm.load(tmp_path)


@pytest.mark.parametrize("path", ["../other/model.safetensors", "{}/other/model.safetensors", 3])
def test_an_index_cannot_leave_its_folder(tmp_path, path):
    write_model(tmp_path / "other")
    write_shards(tmp_path / "model")
    index = {"weight_map": {NORM: path.format(tmp_path) if isinstance(path, str) else path}}
    (tmp_path / "model/model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(lm.InputError, match="file in this folder"):
        lm.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({NORM: None}, f"{NORM} is missing"),
        ({"model.extra": np.ones(2, np.float32)}, "model.extra has no place"),
        ({NORM: np.ones(3, np.float32)}, rf"{NORM} has shape \(3,\).*\(16,\)"),
        ({NORM: np.ones(16, np.int8)}, f"{NORM} is .*int8"),
        ({"lm_head.weight": np.ones((7, 16), np.float32)}, "lm_head.weight has shape"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, changes, message):
    config = make_config("granitemoe")
    tensors = (random_tensors(config) | changes).items()
    write_model(tmp_path, config, {name: value for name, value in tensors if value is not None})
    with pytest.raises(lm.InputError, match=message):
        lm.load(tmp_path)


def test_redundant_tensors_are_accepted(tmp_path):
    config = make_config("granitemoe")
    tensors = random_tensors(config)
    redundant = {
        "lm_head.weight": tensors["model.embed_tokens.weight"].copy(),
        "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(2, np.float32),
    }
    write_model(tmp_path, config, tensors | redundant)
    assert_close(logits_of(tmp_path), reference_logits(config, tensors, TOKENS))


def test_bad_arguments_and_files_are_explained(tmp_path):
    def refusal(*arguments, **options):
        with pytest.raises(lm.InputError) as caught:
            lm.load(*arguments, **options)
        return str(caught.value)

    assert "has no config.json" in refusal(tmp_path)
    assert "there is no folder" in refusal(tmp_path / "absent")
    write_model(tmp_path)
    assert "is a file" in refusal(tmp_path / "config.json")
    assert "must be 4, 8 or None, not 5" in refusal(tmp_path, quantize=5)
    assert "multiple of 32 inputs" in refusal(tmp_path, quantize=4)
    assert "floating-point type" in refusal(tmp_path, dtype=mx.int8)
    assert "not an adapter" in refusal(tmp_path, adapter=tmp_path)
    with pytest.raises(ValueError, match=r"shape \(batch, length\)"):
        lm.load(tmp_path)[0](mx.array(TOKENS))
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "model.safetensors" in refusal(tmp_path)
    (tmp_path / "plait.json").write_text('{"format_version": 2}')
    assert "format version 2 is newer" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["granitemoe", "window"])
@pytest.mark.parametrize("prompt_length", [1, 250, 600])
def test_the_cache_gives_the_logits_of_a_whole_pass(tmp_path, name, prompt_length):
    model, _ = lm.load(write_model(tmp_path, CONFIGS[name]))
    tokens = np.random.default_rng(0).integers(260, size=prompt_length + 12).tolist()
    session = DecodeSession(model)
    session.start(TOKENS)
    logits = [
        session.start(tokens[:prompt_length]),
        *map(session.decode, tokens[prompt_length:]),
    ]
    assert_close(mx.stack(logits), np.array(model(mx.array([tokens])))[0, prompt_length - 1 :])


def test_decoding_is_traced_once_for_each_size_of_cache(tmp_path):
    session = DecodeSession(lm.load(write_model(tmp_path))[0])
    tokens = session.greedy_tokens(TOKENS)
    assert len(list(islice(tokens, 200))) == 200
    assert mx.explain(session.batch.step).traces == 1
    assert len(list(islice(tokens, 200))) == 200
    assert mx.explain(session.batch.step).traces == 2


def test_generation_is_greedy_and_stops_at_any_end_token(tmp_path):
    config = make_config()
    model, tokenizer = lm.load(write_model(tmp_path, config))
    ids = tokenizer.encode("<|user|>Hi<|end|><|assistant|>")
    for _ in range(6):
        ids.append(int(reference_logits(config, random_tensors(config), ids)[-1].argmax()))
    answer = ids[-6:]
    assert "".join(lm.generate(model, tokenizer, "Hi", max_tokens=6)) == tokenizer.decode(answer)

    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, answer[3]]}))
    stopped = "".join(lm.generate(*lm.load(tmp_path), "Hi"))
    assert stopped == tokenizer.decode(answer[: answer.index(answer[3])])


def test_sampling_follows_the_seed_and_the_temperature(tmp_path):
    loaded = lm.load(write_model(tmp_path))

    def sample(temperature, seed):
        return list(lm.generate(*loaded, "Hi", max_tokens=12, temperature=temperature, seed=seed))

    assert sample(1.0, 1) == sample(1.0, 1) != sample(1.0, 2)
    assert sample(1e-40, 1) == sample(0, 2) != sample(1.0, 1)


def test_the_context_length_is_respected(tmp_path):
    model, _ = lm.load(write_model(tmp_path, make_config(max_position_embeddings=12)))
    assert len(list(DecodeSession(model).greedy_tokens(TOKENS))) == 4
    with pytest.raises(lm.InputError, match="18 tokens; the model's limit is 12"):
        DecodeSession(model).start(TOKENS * 2)


@pytest.mark.parametrize("option", ["attention_dropout", "router_jitter_noise"])
def test_training_noise_applies_only_in_training(tmp_path, option):
    config = make_config(sliding_window=4)
    expected = reference_logits(config, random_tensors(config), TOKENS)
    faint, _ = lm.load(write_model(tmp_path / "faint", config | {option: 1e-7}))
    assert_close(faint.train()(mx.array([TOKENS]))[0], expected)
    strong, _ = lm.load(write_model(tmp_path / "strong", config | {option: 0.5}))
    assert_close(strong(mx.array([TOKENS]))[0], expected)
    assert np.abs(np.array(strong.train()(mx.array([TOKENS])))[0] - expected).max() > 0.1


def test_generate_refuses_messages_as_a_prompt_and_a_negative_seed(tmp_path):
    model, tokenizer = lm.load(write_model(tmp_path))
    with pytest.raises(TypeError, match="prompt must be a str, not list"):
        lm.generate(model, tokenizer, [{"role": "user", "content": "Hi"}])
    with pytest.raises(lm.InputError, match="seed must be"):
        lm.generate(model, tokenizer, "Hi", seed=-1)
