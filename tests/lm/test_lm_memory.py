"""Training saves memory without changing its results, and a job that cannot fit is refused."""

import json
import re

import numpy as np
import pytest
from lm_families import FAMILIES, all_targets, random_batch, write_family
from training_runs import TRAIN, enter_workspace, plait

import plait.core as mx
from plait import lm, nn
from plait.lm.files.memory import MemoryEstimator, Workload
from plait.lm.files.quantization import Quantization
from plait.lm.models import sizes
from plait.lm.models.lora import add_lora
from plait.lm.training import loss
from plait.lm.training.trainer import Trainer
from plait.utils import tree_flatten

pytestmark = pytest.mark.filterwarnings("error::plait.core.CompileWarning")


def take_step(folder, batch, is_lora=False):
    """The trainer, after one step. Adam's first moments are a tenth of the clipped gradients."""
    mx.random.seed(0)
    model, _ = lm.load(folder)
    if is_lora:
        add_lora(model, all_targets(model.config), rank=2, alpha=4)
    trainer = Trainer(model, 0.01)
    trainer.step([batch])
    return trainer


def assert_same_tree(actual, expected):
    for (path, ours), (_, theirs) in zip(tree_flatten(actual), tree_flatten(expected), strict=True):
        np.testing.assert_allclose(np.array(ours), np.array(theirs), 1e-4, 1e-7, err_msg=path)


def peak_of(trainer):
    return mx.explain(trainer.update).peak_bytes


@pytest.mark.parametrize("name", FAMILIES)
def test_recomputing_gives_the_same_step_even_with_dropout(tmp_path, monkeypatch, name):
    write_family(tmp_path, name, attention_dropout=0.2)
    batch, is_lora = random_batch(2, 70), len(name) % 2 == 1
    kept = take_step(tmp_path, batch, is_lora)
    monkeypatch.setenv("PLAIT_MEMORY_GIB", "1")
    monkeypatch.setattr(Trainer, "recomputes", lambda self, tokens: True)
    assert_same_tree(take_step(tmp_path, batch, is_lora).optimizer.state, kept.optimizer.state)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_next"])
def test_layers_are_recomputed_when_memory_is_short(tmp_path, monkeypatch, name):
    write_family(tmp_path, name, num_hidden_layers=12)
    batch = random_batch(4, 256)
    kept = take_step(tmp_path, batch, is_lora=True)
    monkeypatch.setenv("PLAIT_MEMORY_GIB", str(peak_of(kept) / 2**30))
    recomputed = take_step(tmp_path, batch, is_lora=True)
    assert peak_of(recomputed) < peak_of(kept) / 2
    for trainer, recompute in (kept, False), (recomputed, True):
        estimated = sizes.activation_bytes(
            kept.model.config, 1024, training=True, recompute=recompute
        )
        assert 0.6 < peak_of(trainer) / estimated < 1.4


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_loss_in_chunks_has_the_value_and_gradient_of_the_whole(tmp_path, monkeypatch, is_tied):
    model, _ = lm.load(write_family(tmp_path, "granitemoe-1", tie_word_embeddings=is_tied))
    monkeypatch.setattr(loss, "LOGITS_AT_ONCE", 260 * 5)
    inputs, targets = mx.random.randint(0, 260, (2, 3, 11))
    weights = mx.random.bernoulli(0.7, (3, 11)) / 20

    def in_chunks():
        return loss.differentiable_loss(model, model.hidden_states(inputs), targets, weights)[::-1]

    def whole():
        return (weights * nn.losses.cross_entropy(model(inputs), targets)).sum()

    (_, value), gradients = nn.value_and_grad(model, in_chunks)()
    measured = loss.summed_loss(model, model.hidden_states(inputs), targets, weights)
    expected, expected_gradients = nn.value_and_grad(model, whole)()
    assert_same_tree([value, measured, gradients], [expected, expected, expected_gradients])


@pytest.mark.parametrize("is_lora", [False, True])
def test_all_the_logits_never_exist_at_once(tmp_path, monkeypatch, is_lora):
    monkeypatch.setattr(loss, "LOGITS_AT_ONCE", 2**20)
    batch = random_batch(2, 512)
    trainer = take_step(write_family(tmp_path, "llama", vocab_size=2**14), batch, is_lora)
    trainer.evaluate([batch])
    all_logits = 1024 * 2**14 * 4
    assert peak_of(trainer) < all_logits / 2
    assert mx.explain(trainer.eval_step).peak_bytes < all_logits / 4


@pytest.fixture
def large_model(tmp_path, monkeypatch):
    """Qwen3-30B-A3B with no weights, on a machine of 24 GiB."""
    enter_workspace(tmp_path, monkeypatch)
    (tmp_path / "model/model.safetensors").unlink()
    sizes = {"vocab_size": 151936, "num_hidden_layers": 48, "hidden_size": 2048, "head_dim": 128}
    experts = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    config = {"model_type": "qwen3_moe", "dtype": "bfloat16", **sizes, **experts}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 4}
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    monkeypatch.setenv("PLAIT_MEMORY_GIB", "24")


@pytest.mark.parametrize(
    ("command", "needed", "advice"),
    [
        ("generate --model model --prompt Hi", 2, "--quantize 4 (16."),
        (TRAIN, 2, "--quantize 4 (17."),
        (f"{TRAIN} --full", 16, "no --full, and --quantize 4 (17."),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_the_way_out(large_model, command, needed, advice):
    error = plait(command, 1).errors
    estimated = float(
        re.search(r"needs about (\S+) GiB of memory, and there is 24.0 GiB", error)[1]
    )
    assert estimated == pytest.approx(needed * 30.5e9 / 2**30, rel=0.01)
    assert advice in error


def test_a_job_that_fits_goes_on_to_its_weights(large_model):
    assert "model.safetensors is missing" in plait(f"{TRAIN} --quantize 4", 1).errors


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("bits", [None, 4])
def test_the_weights_take_what_was_estimated(tmp_path, name, bits):
    model, _ = lm.load(write_family(tmp_path, name, hidden_size=128), mx.bfloat16, bits)
    estimated = MemoryEstimator(model.config).peak_bytes(
        Workload(mx.bfloat16, bits and Quantization(bits))
    )
    taken = sum(weight.nbytes for _, weight in tree_flatten(model.parameters()))
    assert estimated == pytest.approx(taken, rel=0.1)
