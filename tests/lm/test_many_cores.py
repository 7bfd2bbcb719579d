"""By the planner's estimate, a layer of Qwen3-30B-A3B has work for 64 threads. Nothing runs."""

import pytest
from lm_families import parse

import plait.core as mx
from plait import lm, nn
from plait.lm.generation.decoding import last_logits
from plait.lm.models.cache import CacheView
from plait.lm.training.loss import differentiable_loss

SIZES = {"vocab_size": 151936, "hidden_size": 2048, "num_hidden_layers": 1, "head_dim": 128}
SIZES |= {"num_attention_heads": 32, "num_key_value_heads": 4, "moe_intermediate_size": 768}
SIZES |= {"num_experts": 128, "num_experts_per_tok": 8}
# Handing out less work than this costs about as much as doing it.
BRIEF_SECONDS = 40e-6


def decoded_token(model):
    cache = model.new_cache()
    cache.reserve(2048)
    step = mx.compile(lambda token, at, layers: last_logits(model, token, CacheView(layers, at)))
    step(mx.array([[1]]), mx.array(5), cache.layers)
    return step


def training_step(model):
    def loss(tokens):
        return differentiable_loss(model, model.hidden_states(tokens), tokens, tokens > 0)[::-1]

    lm.add_lora(model, ["attention", "experts"])
    step = mx.compile(nn.value_and_grad(model, loss))
    step(mx.ones((1, 2048), mx.int32))
    return step


@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize("work", [decoded_token, training_step])
def test_every_kernel_has_enough_pieces_and_packs_no_more(work, bits):
    model = lm.Decoder(parse({"model_type": "qwen3_moe", **SIZES}))
    model.set_dtype(mx.bfloat16)
    if bits:
        nn.quantize(model, 64, bits)
    step = work(model)
    few, many = (mx.explain(step, threads=count).steps for count in (2, 64))
    narrow = [one for one in many if one.pieces < 64 and one.seconds / one.pieces > BRIEF_SECONDS]
    assert [(one.name, one.operands, one.pieces, one.seconds) for one in narrow] == []
    in_parallel = sum(one.seconds / min(one.pieces, 64) for one in many)
    assert sum(one.seconds for one in many) > 48 * in_parallel
    for before, after in zip(few, many, strict=True):
        assert after.packed_bytes <= 1.1 * before.packed_bytes, after.operands


@pytest.mark.parametrize("rows", [40, 131])
def test_few_rows_on_few_threads_need_no_shared_copy_of_the_weights(rows):
    product = mx.compile(lambda x, weights: x @ weights.T)
    weights = mx.ones((1001, 1024))
    product(mx.ones((rows, 1024)), weights)
    assert mx.explain(product, threads=2).peak_bytes < weights.nbytes


@pytest.mark.parametrize("rows", [25, 33, 100])
def test_a_narrow_product_has_a_piece_for_each_of_two_threads(rows):
    product = mx.compile(lambda x, weights: x @ weights.T)
    product(mx.ones((rows, 1027)), mx.ones((70, 1027)))
    (step,) = mx.explain(product, threads=2).steps
    assert step.pieces >= 2


@pytest.mark.parametrize(("rows", "columns"), [(36, 1280), (64, 2048)])
def test_few_rows_on_many_threads_pack_the_weights_once(rows, columns):
    product = mx.compile(lambda x, weights: x @ weights.T)
    product(mx.ones((rows, 1024)), mx.ones((columns, 1024)))
    (few,), (many,) = (mx.explain(product, threads=count).steps for count in (2, 64))
    assert many.packed_bytes <= 1.1 * few.packed_bytes
