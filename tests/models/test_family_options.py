"""Each family, with each of its options, computes what Transformers does, and shares its files."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from lm_families import DELTA, SIZES, VARIANTS, family_config, parse
from published_configs import PUBLISHED
from safetensors.numpy import load_file

import plait.core as mx
from plait import nn
from plait.lm.files.checkpoint import open_checkpoint
from plait.lm.generation.decoding import DecodeSession
from plait.lm.models.layouts import locate, memory_layout
from plait.lm.models.sizes import parameter_shapes

# More than one chunk of the delta rule.
TOKENS = np.random.default_rng(0).integers(260, size=(2, 70))
TOKENS[:, 3] = 7, 1


def randomized(model):
    """Norms start at one and biases at zero, which would hide a loader that skips them."""
    for key, value in model.state_dict().items():
        # A recurrent state would be forgotten within a few tokens.
        value.add_(0.15 * torch.randn_like(value) - 4 * key.endswith("A_log"))
    return model.eval()


def make_reference(name, folder, **save_options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**family_config(name, eos_token_id=None))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    randomized(model).save_pretrained(folder, **save_options)
    return model


def assert_close(actual, expected, name=""):
    assert np.abs(np.array(actual) - expected).max() <= 1e-4 * np.abs(expected).max() + 1e-8, name


@torch.no_grad()
def logits_of(reference, tokens=TOKENS):
    return reference(torch.tensor(tokens)).logits.numpy()


@pytest.mark.parametrize("name", VARIANTS)
def test_logits_greedy_decoding_and_gradients_match(tmp_path, name):
    reference = make_reference(name, tmp_path / "model")
    checkpoint = open_checkpoint(tmp_path / "model", mx.float32)
    model = checkpoint.model
    assert_close(model(mx.array(TOKENS)), logits_of(reference))

    sequence, session = TOKENS[0, :3].tolist(), DecodeSession(model)
    steps = [session.start(sequence)]
    for _ in range(9):
        sequence.append(int(mx.argmax(steps[-1])))
        steps.append(session.decode(sequence[-1]))
    expected = logits_of(reference, [sequence])[0, 2:]
    assert sequence[3:] == expected.argmax(-1)[:-1].tolist()
    assert_close(mx.stack(steps), expected)

    def loss(tokens):
        return nn.losses.cross_entropy(model(tokens)[:, :-1], tokens[:, 1:], reduction="mean")

    _, gradients = mx.compile(nn.value_and_grad(model, loss))(mx.array(TOKENS))
    # Saving each side's gradients as if they were its weights gives them the same names.
    reference(torch.tensor(TOKENS), labels=torch.tensor(TOKENS)).loss.backward()
    for parameter in reference.parameters():
        parameter.data = parameter.grad
    reference.save_pretrained(tmp_path / "theirs")
    model.update(gradients)
    checkpoint.save(tmp_path)
    ours, theirs = (load_file(x / "model.safetensors") for x in (tmp_path, tmp_path / "theirs"))
    assert ours.keys() == theirs.keys()
    for key, gradient in theirs.items():
        assert_close(ours[key], gradient, key)


@pytest.mark.parametrize("is_original", [True, False])
def test_the_language_model_of_a_multimodal_checkpoint_loads(tmp_path, is_original):
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.Qwen3_5MoeConfig(text_config=SIZES | DELTA, vision_config=vision)
    reference = randomized(transformers.Qwen3_5MoeForConditionalGeneration(config))
    reference.save_pretrained(tmp_path / "model", save_original_format=is_original)
    checkpoint = open_checkpoint(tmp_path / "model", None)
    assert_close(checkpoint.model(mx.array(TOKENS)), logits_of(reference))

    checkpoint.save(tmp_path)
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_close(logits_of(saved), logits_of(reference))


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_configs_give_the_tensors_that_transformers_has(tmp_path, name):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED[name]))
    theirs = transformers.AutoConfig.from_pretrained(tmp_path, trust_remote_code=False)
    with torch.device("meta"):
        reference = transformers.AutoModelForCausalLM.from_config(theirs, trust_remote_code=False)
    config, ours = parse(PUBLISHED[name]), {}
    for path, shape in parameter_shapes(config).items():
        location = locate(path, config, memory_layout(config))
        ours[location.names[0]] = location.stored_shape(shape)
    assert ours == {key: tuple(value.shape) for key, value in reference.state_dict().items()}

    rotary = type(reference.model.rotary_emb)(reference.config)
    assert 1 / np.array(config.rope.periods) == pytest.approx(rotary.inv_freq.numpy(), rel=1e-5)
    assert math.isclose(config.rope.attention_factor, rotary.attention_scaling)
