"""Uncompiled decoding, whose graph is cut around each layer's KV cache."""

import numpy as np
import pytest

import plait.core as mx

HEADS, FEATURES, CAPACITY = 2, 16, 512
WIDTH = HEADS * FEATURES


def numpy_attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / 4
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


class Decoder:
    """The same layers in Plait and in NumPy. A cache is updated in place, or grows."""

    def __init__(self, xp, layers, grows):
        rng = np.random.default_rng(0)
        self.xp, self.grows, self.length = xp, grows, 1
        shape = 1, HEADS, 1 if grows else CAPACITY, FEATURES
        self.weights = [
            [xp.array(rng.normal(0, 0.2, (WIDTH, WIDTH)).astype(np.float32)) for _ in "qkvo"]
            for _ in range(layers)
        ]
        self.caches = [[xp.array(np.ones(shape, np.float32)) for _ in "kv"] for _ in range(layers)]

    def extend(self, caches, index, new):
        if self.grows:
            caches[index] = self.xp.concatenate([caches[index], new], axis=2)
            return caches[index]
        caches[index][:, :, self.length : self.length + 1] = new
        return caches[index][:, :, : self.length + 1]

    def __call__(self, x):
        for (*projections, output), caches in zip(self.weights, self.caches, strict=True):
            q, k, v = ((x @ w).reshape(1, HEADS, 1, FEATURES) for w in projections)
            k, v = self.extend(caches, 0, k), self.extend(caches, 1, v)
            if self.xp is np:
                mixed = numpy_attention(q, k, v)
            else:
                mixed = mx.fast.scaled_dot_product_attention(q, k, v, scale=0.25)
            x = self.xp.tanh(x + mixed.reshape(1, WIDTH) @ output)
        self.length += 1
        return x


def start(xp):
    return xp.array(np.linspace(-1, 1, WIDTH, dtype=np.float32)[None])


def decode_events(model, tokens):
    x = start(mx)
    with mx.profile() as profile:
        for _ in range(tokens):
            x = model(x)
            mx.eval(x)
    return profile.events


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize("evaluate", [mx.eval, mx.async_eval, lambda x: None])
def test_tokens_and_caches_match_numpy(grows, evaluate):
    ours, theirs = Decoder(mx, 3, grows), Decoder(np, 3, grows)
    x, want = start(mx), start(np)
    for _ in range(5):
        x, want = ours(x), theirs(want)
        evaluate(x)
    np.testing.assert_allclose(x, want, atol=1e-5)
    np.testing.assert_allclose(np.array(ours.caches), theirs.caches, atol=1e-5)


@pytest.mark.parametrize("grows", [False, True])
def test_more_layers_need_no_more_plans(grows):
    decode_events(Decoder(mx, 2, grows), 3)
    names = [event.name for event in decode_events(Decoder(mx, 7, grows), 3)]
    assert names.count("attention") == 21
    assert "planning" not in names


def test_the_caches_are_not_copied():
    model = Decoder(mx, 3, grows=False)
    largest = max(event.bytes for event in decode_events(model, 2))
    assert largest < model.caches[0][0].nbytes / 4


def test_a_cache_that_is_held_keeps_its_values():
    model = Decoder(mx, 2, grows=False)
    held = mx.array(model.caches[1][0])
    mx.eval(model(start(mx)))
    assert (np.array(held) == 1).all()
    assert (np.array(model.caches[1][0])[:, :, 1] != 1).all()


def test_earlier_readers_of_a_cache_do_not_make_it_be_copied():
    model, x, totals = Decoder(mx, 2, grows=False), start(mx), []
    with mx.profile() as profile:
        for _ in range(4):
            totals += [keys[:, :, :8].sum() for keys, _ in model.caches]
            x = model(x)
        mx.eval(x, totals)
    assert max(event.bytes for event in profile.events) < model.caches[0][0].nbytes / 4
    assert totals[0].item() == 8 * WIDTH != totals[2].item()


@pytest.mark.parametrize("records_output", [False, True])
@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda x: x[mx.array([0]) + 1], IndexError),
        (lambda x: x * mx.linalg.cholesky(-mx.ones((1, 1))), RuntimeError),
    ],
)
def test_an_error_before_attention_leaves_compiled_state_as_it_was(spoil, error, records_output):
    state = {"total": mx.ones((1, WIDTH))}

    @mx.compile
    def record(x):
        state["total"] = state["total"] + x
        return x * 2

    spoiled = spoil(start(mx))
    output = Decoder(mx, 2, grows=False)(spoiled)
    doubled = record(output if records_output else spoiled)
    with pytest.raises(error):
        mx.eval(output, doubled, state)
    assert state["total"].sum().item() == WIDTH
