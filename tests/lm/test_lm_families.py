"""Every family trains as one plan, keeps packed examples apart, and has a cache for each row."""

from dataclasses import replace

import numpy as np
import pytest
from lm_families import (
    FAMILIES,
    MIXTURES,
    all_targets,
    family_config,
    parse,
    random_batch,
    write_family,
)

import plait.core as mx
from plait import lm
from plait.lm.models.cache import CacheView
from plait.lm.models.families import MODEL_TYPES
from plait.lm.models.lora import add_lora
from plait.lm.models.sizes import parameter_shapes
from plait.lm.training.trainer import Trainer
from plait.utils import tree_flatten

pytestmark = pytest.mark.filterwarnings("error::plait.core.CompileWarning")
# Between them they have every kind of mixer.
MIXERS = ["qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_next"]
TOKENS = np.random.default_rng(0).integers(260, size=700)


def load(folder, name, *options, **changes):
    return lm.load(write_family(folder, name, **changes), *options)[0]


def logits_of(model, tokens):
    return np.array(model(mx.array(tokens)[None]))[0]


def assert_close(actual, expected):
    np.testing.assert_allclose(np.array(actual), np.array(expected), atol=1e-4)


def test_every_family_has_a_row_of_tests():
    assert {*FAMILIES, "qwen3_5_moe"} == set(MODEL_TYPES)


@pytest.mark.parametrize("name", MIXTURES)
def test_a_layout_renames_only_parameters_that_the_mixture_has(name):
    config = parse(family_config(name))
    own = {path.partition(".mlp.")[2] for path in parameter_shapes(config)}
    assert {key for layout in config.layouts for key in layout.mixture} <= own


def test_an_unknown_architecture_is_told_the_known_ones_and_another_way():
    with pytest.raises(lm.InputError, match=r"gpt_oss.*qwen3_moe.*plait\.compat -m mlx_lm"):
        parse(family_config("llama", model_type="mamba"))


@pytest.mark.parametrize("method", ["full", "lora", "lora over 4 bits"])
@pytest.mark.parametrize("name", FAMILIES)
def test_training_is_one_plan_that_moves_every_parameter(tmp_path, name, method):
    model = load(tmp_path, name, None, 4 if "4" in method else None)
    if method != "full":
        add_lora(model, all_targets(model.config), rank=2, alpha=4)
    before = dict(tree_flatten(model.trainable_parameters()))
    trainer = Trainer(model, 0.01)
    losses = [trainer.step([random_batch(2, 12)]).loss for _ in range(4)]
    assert losses[-1] < losses[0] - 0.1
    assert mx.explain(trainer.update).traces == 1
    after = tree_flatten(model.trainable_parameters())
    assert [path for path, value in after if mx.array_equal(value, before[path])] == []


@pytest.mark.parametrize("name", MIXERS)
def test_examples_in_one_row_are_read_as_if_each_had_its_own(tmp_path, name):
    model, lengths = load(tmp_path, name), [1, 63, 2, 80, 400, 54]
    segments = mx.array(np.repeat([0, 1, 0, 5, 2, 3], lengths))[None]
    packed = model.logits(model.hidden_states(mx.array(TOKENS[:600])[None], segments=segments))
    alone = [logits_of(model, part) for part in np.split(TOKENS[:600], np.cumsum(lengths)[:-1])]
    assert_close(packed[0], np.concatenate(alone))


@pytest.mark.parametrize("name", MIXERS)
def test_a_packed_step_equals_one_with_a_row_for_each_example(tmp_path, name):
    rows = random_batch(3, 9)
    fields = ("inputs", "targets", "attention_mask", "loss_mask")
    joined = {field: [np.ravel(getattr(rows, field)).tolist()] for field in fields}
    packed = replace(rows, **joined, segments=[np.repeat([0, 1, 2], 9).tolist()])
    write_family(tmp_path, name)
    ours, expected = (Trainer(lm.load(tmp_path)[0], 0.01).step([x]) for x in (packed, rows))
    assert ours.loss == pytest.approx(expected.loss, rel=1e-5)
    assert ours.gradient_norm == pytest.approx(expected.gradient_norm, rel=1e-4)
    assert ours.expert_counts == expected.expert_counts


@pytest.mark.parametrize("bits", [None, 8])
@pytest.mark.parametrize("name", MIXERS)
def test_each_row_of_a_cache_has_its_own_length(tmp_path, name, bits):
    model = load(tmp_path, name, None, bits)
    rows, cache, lengths = TOKENS[:120].reshape(3, 40), model.new_cache(3), np.zeros(3, int)
    expected = [logits_of(model, row) for row in rows]
    for counts in [2, 11, 7], [1, 1, 1], [9, 3, 1], [1, 1, 1]:
        tokens = [
            row[start : start + max(counts)] for row, start in zip(rows, lengths, strict=True)
        ]
        view = CacheView(cache.layers, mx.array(lengths, mx.int32), mx.array(counts))
        logits = model.logits(model.hidden_states(mx.array(np.stack(tokens)), view, only_last=True))
        lengths += counts
        assert_close(logits[:, 0], [x[end - 1] for x, end in zip(expected, lengths, strict=True)])


@pytest.mark.parametrize(
    ("name", "changes"),
    [*((name, {}) for name in MIXERS), ("mistral", {"sliding_window": 300})],
)
def test_a_cache_that_grows_gives_the_logits_of_a_whole_pass(tmp_path, name, changes):
    model = load(tmp_path, name, **changes)
    cache, expected, start = model.new_cache(), logits_of(model, TOKENS), 0
    for end in 3, 250, 251, 299, 300, 301, 302, 690, 691, 700:
        cache.reserve(end)
        view = CacheView(cache.layers, start if end - start > 1 else mx.array(start))
        logits = model.logits(model.hidden_states(mx.array(TOKENS[start:end])[None], view))
        assert_close(logits[0], expected[start:end])
        start = end


def test_caches_of_windows_and_states_are_bounded_and_latent_ones_are_small(tmp_path):
    def numbers(name):
        cache = load(tmp_path / name, name).new_cache()
        cache.reserve(1024)
        return [sum(stored.size for stored in slot) for slot in cache.layers]

    assert numbers("gpt_oss") == [5 * 2 * 32, 1024 * 2 * 32]
    assert numbers("qwen3_next") == [3 * 80 + 4 * 12 * 8, 1024 * 2 * 32]
    assert numbers("deepseek_v3") == [1024 * (32 + 4)] * 2


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_window_needs_no_square_mask(tmp_path, is_packed):
    model, tokens = load(tmp_path, "mistral"), mx.zeros((1, 8192), mx.int32)
    run = mx.compile(lambda x: model.hidden_states(x, segments=x if is_packed else None))
    mx.eval(run(tokens))
    assert mx.explain(run).peak_bytes < tokens.size**2 / 4
