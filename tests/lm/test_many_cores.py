"""By the planner's estimate, Qwen3-30B-A3B has work for 64 threads. Nothing runs."""

import pytest
from lm_families import parse

import plait.core as mx
from plait import lm, nn
from plait.lm.generation.decoding import last_logits
from plait.lm.models.cache import CacheView
from plait.lm.training.loss import differentiable_loss

SIZES = {"vocab_size": 151936, "hidden_size": 2048, "head_dim": 128}
SIZES |= {"num_attention_heads": 32, "num_key_value_heads": 4, "moe_intermediate_size": 768}
SIZES |= {"num_experts": 128, "num_experts_per_tok": 8}
# Handing out less work than this costs about as much as doing it.
BRIEF_SECONDS = 40e-6


def qwen(bits, layers):
    model = lm.Decoder(parse({"model_type": "qwen3_moe", "num_hidden_layers": layers, **SIZES}))
    model.set_dtype(mx.bfloat16)
    if bits:
        nn.quantize(model, 64, bits)
    return model


def estimated_speed_up(steps):
    in_parallel = sum(one.seconds / min(one.pieces, 64) for one in steps)
    return sum(one.seconds for one in steps) / in_parallel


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
    step = work(qwen(bits, layers=1))
    few, many = (mx.explain(step, threads=count).steps for count in (2, 64))
    narrow = [one for one in many if one.pieces < 64 and one.seconds / one.pieces > BRIEF_SECONDS]
    assert [(one.name, one.operands, one.pieces, one.seconds) for one in narrow] == []
    assert estimated_speed_up(many) > 48
    for before, after in zip(few, many, strict=True):
        assert after.packed_bytes <= 1.1 * before.packed_bytes, after.operands


@pytest.mark.parametrize(("bits", "speed_up"), [(None, 47), (4, 31)])
def test_the_brief_kernels_of_all_48_layers_leave_the_documented_speed_up(bits, speed_up):
    """With one layer, most of a token's work is the output head, which hides them."""
    steps = mx.explain(decoded_token(qwen(bits, layers=48)), threads=64).steps
    assert estimated_speed_up(steps) > speed_up


def test_a_window_shares_its_keys_among_threads_however_many_it_hides():
    def pieces(keys):
        attend = mx.compile(
            lambda q, k: mx.fast.scaled_dot_product_attention(q, k, k, scale=1, window_size=1024)
        )
        attend(mx.ones((1, 32, 1, 128)), mx.ones((1, 4, keys, 128)))
        (step,) = mx.explain(attend, threads=64).steps
        return step.pieces

    assert pieces(32768) == pieces(1024) >= 32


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


@pytest.mark.parametrize("rows", [128, 256, 2048])
def test_a_shallow_product_has_a_piece_for_most_of_many_threads(rows):
    product = mx.compile(lambda x, weights: x @ weights.T)
    product(mx.ones((rows, 128)), mx.ones((2047, 128)))
    (few,), (many,) = (mx.explain(product, threads=count).steps for count in (2, 64))
    assert many.pieces > 48
    assert many.packed_bytes <= 1.1 * few.packed_bytes


@pytest.mark.parametrize("columns", [12288, 14336, 16383])
def test_two_threads_take_whole_rows_of_an_adapters_second_product(columns):
    def pieces(width):
        product = mx.compile(lambda x, weights: x @ weights.T)
        product(mx.ones((96, 16)), mx.ones((width, 16)))
        (step,) = mx.explain(product, threads=2).steps
        return step.pieces

    assert pieces(columns) == pieces(8192)
