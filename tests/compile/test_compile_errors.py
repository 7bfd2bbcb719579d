"""When a compiled function cannot do as the plain one does, it says why, and nothing is lost."""

import warnings

import numpy as np
import pytest
from tracing import assert_close, assert_same_tree, line_of, plain_losses, token_batch, training

import plait.core as mx
import plait.nn as nn

pytestmark = pytest.mark.filterwarnings("error")

BAD_BATCH = mx.array(np.array([1, 2, 3, 11, 4, 5, 6, 7, 8]))

READS = {
    "item": lambda x: x * x.sum().item(),
    "if": lambda x: x if x.sum() > 0 else -x,
    "numpy": lambda x: mx.array(np.array(x) * 2),
    "tolist": lambda x: x * x.tolist()[0],
    "mask": lambda x: x[x > 0].sum() * x,
    "nonzero": lambda x: x * mx.nonzero(x > 0)[0].size,
    "under grad": lambda x: mx.grad(lambda y: (y * y).sum() * y[0].item())(x),
}


def caught_by(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
    assert all(warning.category is mx.CompileWarning for warning in caught)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("how", READS)
def test_read_falls_back_with_one_warning(how):
    runs, read = [], READS[how]
    compiled = mx.compile(lambda x: runs.append(1) or read(x))
    inputs = [mx.array([1.0, -3.0]), mx.array([2.0, 5.0])] + [mx.ones(n) for n in range(3, 40)]
    messages = caught_by(lambda: [assert_close(compiled(x), read(x)) for x in inputs])
    assert len(messages) == 1 and line_of(read, "lambda") in messages[0]
    assert len(runs) == len(inputs) and len(mx.explain(compiled).fallbacks) == 1


@pytest.mark.parametrize("how", READS)
def test_read_is_an_error_when_strict_or_where_there_is_no_value(how):
    read = READS[how]
    for transformed in (
        mx.compile(read, strict=True),
        lambda x: mx.vmap(read)(x[None]),
        lambda x: mx.vmap(mx.compile(read))(x[None]),
        lambda x: mx.eval_shape(read, x),
        lambda x: mx.cond(mx.array(True), read, read, x),
    ):
        with pytest.raises(mx.TraceError, match=line_of(read, "lambda")):
            transformed(mx.array([1.0, -3.0]))


def test_read_in_an_inner_function_is_one_warning():
    inner = mx.compile(READS["item"])
    outer, results = mx.compile(lambda x: inner(x) + inner(2 * x)), []
    assert len(caught_by(lambda: results.extend(outer(mx.array(n)).item() for n in range(3)))) == 1
    assert results == [0, 5, 20]


def test_strict_function_is_strict_inside_another():
    inner = mx.compile(READS["item"], strict=True)
    with pytest.raises(mx.TraceError):
        mx.compile(lambda x: inner(x))(mx.ones(2))


def test_read_of_state_names_its_path():
    _, optimizer, _ = training()
    with pytest.raises(mx.TraceError, match=r"optimizer\.state\['step'\]"):
        mx.compile(lambda: optimizer.step.item(), strict=True)()


def test_only_the_calls_that_read_run_uncompiled():
    compiled = mx.compile(lambda x, verbose: (x + 1, x.item() if verbose else None))
    assert len(caught_by(lambda: compiled(mx.array(1), True))) == 1
    assert compiled(mx.array(2), True)[1] == 2
    assert compiled(mx.array(2), False)[0].item() == 3 and mx.explain(compiled).kernels == 1


def test_fallback_trains_as_the_plain_step():
    expected = plain_losses(range(5))
    _, _, step = training()
    compiled, losses = mx.compile(lambda tokens: step(tokens).item()), []
    assert len(caught_by(lambda: losses.extend(compiled(token_batch(s)) for s in range(5)))) == 1
    assert_close(losses, expected)


def test_eval_inside_is_only_a_hint():
    def function(x):
        y = x + 1
        mx.eval(y, [x, {"y": y}])
        return y * 2

    assert mx.compile(function, strict=True)(mx.array(1)).item() == 4
    assert mx.vmap(function)(mx.arange(2)).tolist() == [2, 4]


@pytest.mark.parametrize("use", [lambda a: a + 1, mx.eval, repr, np.array, mx.compile(mx.exp)])
def test_escaped_array_names_its_line_its_function_and_the_fix(use):
    kept = []

    def leaky(x):
        kept.append(mx.tanh(x))
        return x

    mx.compile(leaky)(mx.ones(2))
    with pytest.raises(mx.TraceError) as error:
        use(kept[0])
    parts = (line_of(leaky, "tanh"), "leaky", "outputs=")
    assert all(part in str(error.value) for part in parts)


def test_array_escaped_from_vmap_is_an_error_and_from_grad_is_not():
    kept = []
    mx.vmap(lambda x: kept.append(x * 2) or x)(mx.ones(3))
    mx.grad(lambda x: kept.append(x * 2) or x)(mx.array(4.0))
    with pytest.raises(mx.TraceError, match="vmap"):
        kept[0].item()
    assert kept[1].item() == 8


def test_closed_over_array_of_another_type_is_reported_once_and_the_last_fit_is_kept():
    bias, tables = mx.array(1.0), {"scales": [mx.array([2.0])]}
    compiled = mx.compile(lambda x: x * tables["scales"][0] + bias)
    strict = mx.compile(lambda x: x + bias, strict=True)

    def call(expected):
        assert compiled(mx.array(1.0)).item() == expected

    assert caught_by(lambda: call(3)) == [] and strict(mx.array(1.0)).item() == 2
    tables["scales"][0][0] = 9
    assert caught_by(lambda: call(10)) == []
    tables["scales"][0] = mx.ones(3)
    (message,) = caught_by(lambda: [call(10) for _ in range(3)])
    assert "tables['scales'][0]" in message and line_of(call, "compiled(") in message
    bias = mx.array(5)
    (message,) = caught_by(lambda: [call(10) for _ in range(3)])
    assert "bias" in message and "inputs=" in message
    for _ in range(2):
        with pytest.raises(mx.TraceError, match="bias"):
            strict(mx.array(1.0))
    bias = mx.array(5.0)
    call(14)


def test_assignment_into_a_closed_over_array_is_written_back():
    totals = mx.zeros(2)

    def add(x):
        totals[0] = totals[0] + x

    compiled = mx.compile(add, strict=True)
    for _ in range(3):
        compiled(mx.array(2.0))
    assert totals.tolist() == [6, 0] and mx.explain(compiled).traces == 1
    totals = mx.zeros(3)
    compiled(mx.array(2.0))
    assert totals.tolist() == [2, 0, 0]


def test_constant_retracing_is_reported_once_with_the_argument():
    compiled = mx.compile(lambda x, step: x * step)
    (message,) = caught_by(lambda: [compiled(mx.ones(2), step) for step in range(100)])
    assert "argument step changed from 14 to 15" in message
    strict = mx.compile(lambda batch: batch["tokens"] + 1, strict=True)
    with pytest.raises(mx.TraceError, match=r"argument batch\['tokens'\] changed from float32"):
        [strict({"tokens": mx.ones(length)}) for length in range(100)]


def test_buckets_and_shapeless_are_no_cause_for_a_warning():
    bucketed = mx.compile(lambda x: x + 1, strict=True)
    shapeless = mx.compile(lambda x: x[1:].mean(), shapeless=True, strict=True)
    for length in range(2, 100):
        assert bucketed(mx.ones(length % 12)).size == length % 12
        assert_close(shapeless(mx.arange(length)), length / 2)


@pytest.mark.parametrize("falls_back", [False, True])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_exception_restores_arrays_attributes_and_the_key(error, falls_back):
    layer, state = nn.Linear(2, 2), {"list": [mx.ones(1)]}

    def function(x):
        weight = layer.weight
        weight += mx.random.normal()
        layer.eval()
        layer.extra, x[0] = x * 2, 5
        state["list"].append(x)
        del layer.bias
        if not falls_back or x.sum().item():
            raise error

    compiled = mx.compile(function, inputs=state, outputs=state)
    before, bias, key = np.array(layer.weight), layer.bias, mx.random.state[0].tolist()
    for _ in range(2):
        x = mx.ones(2)
        with pytest.raises(error):
            compiled(x)
        assert_close(layer.weight, before)
        assert layer.training and layer.bias is bias and list(layer) == ["weight", "bias"]
        assert len(state["list"]) == 1 and state["list"][0].item() == 1 and x.tolist() == [1, 1]
        assert mx.random.state[0].tolist() == key


@pytest.mark.parametrize("good_steps_before", [0, 1, 3])
@pytest.mark.parametrize("evaluate", ["loss", "state"])
@pytest.mark.parametrize("reads", [False, True])
def test_bad_batch_leaves_training_as_it_was(good_steps_before, evaluate, reads):
    expected = plain_losses(range(5))
    model, optimizer, step = training()
    compiled = mx.compile((lambda tokens: mx.array(step(tokens).item())) if reads else step)
    losses = []

    def train():
        losses.extend(compiled(token_batch(seed)).item() for seed in range(good_steps_before))
        with pytest.raises(IndexError, match="11"):
            loss = compiled(BAD_BATCH)
            mx.eval(loss if evaluate == "loss" else [model.state, optimizer.state])
        assert optimizer.step.item() == good_steps_before
        losses.extend(compiled(token_batch(seed)).item() for seed in range(good_steps_before, 5))

    assert len(caught_by(train)) == reads
    assert_close(losses, expected)


def test_bad_batch_among_lazy_steps_costs_only_itself():
    expected = plain_losses(range(5))
    _, _, step = training()
    compiled = mx.compile(step)
    batches = [token_batch(seed) for seed in range(5)]
    losses = [compiled(batch) for batch in (*batches[:3], BAD_BATCH, *batches[3:])]
    with pytest.raises(IndexError):
        mx.eval(losses)
    failed = losses.pop(3)
    assert_close(mx.stack(losses), expected)
    for _ in range(2):
        with pytest.raises(IndexError):
            failed.item()


def test_bad_index_in_a_lazy_argument_costs_no_state():
    state = [mx.zeros(2)]
    add = mx.compile(lambda x: state.__setitem__(0, state[0] + x), state, state)
    lookup = mx.compile(lambda index: mx.arange(4.0)[2 * index])
    add(mx.ones(2))
    add(lookup(mx.array([1, 4])) * 2)
    with pytest.raises(IndexError):
        mx.eval(state)
    assert state[0].tolist() == [1, 1]


def test_late_check_comes_before_an_early_update_in_place():
    state = {"count": mx.zeros(4), "table": mx.zeros(4)}

    def function(index):
        state["count"] = state["count"] + 1
        state["table"] = state["table"].at[mx.cumsum(index)].add(1)

    compiled = mx.compile(function, inputs=state, outputs=state)
    compiled(mx.array([1, 1]))
    mx.eval(state)
    compiled(mx.array([3, 3]))
    with pytest.raises(IndexError):
        mx.eval(state)
    assert_same_tree(state, {"count": mx.ones(4), "table": mx.array([0.0, 1, 1, 0])})


def test_impossible_allocation_leaves_the_state():
    state = [mx.ones(2)]

    def function():
        state[0] = state[0] + mx.sort(mx.broadcast_to(state[0], (2**44, 2)), axis=1)[5]

    mx.compile(function, inputs=state, outputs=state)()
    with pytest.raises(MemoryError):
        mx.eval(state)
    assert state[0].tolist() == [1, 1]


def test_interrupt_stops_an_endless_loop_and_keeps_the_state(run_python):
    run_python("""
        import os, signal, threading
        import plait.core as mx

        # A process started in the background inherits an order to ignore this signal.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        state = [mx.array(1.0)]

        def spin(limit):
            state[0] = mx.while_loop(lambda x: x < limit, lambda x: x * 1, state[0]) + 1

        compiled = mx.compile(spin, inputs=state, outputs=state)
        compiled(mx.array(0.0))
        mx.eval(state)  # Or the signal could come while a GPU's shaders compile, before the loop.
        compiled(mx.array(0.0))
        compiled(mx.array(9.0))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            mx.eval(state)
            raise SystemExit("the loop ended")
        except KeyboardInterrupt:
            assert state[0].item() == 3
    """)


def test_state_that_contains_itself():
    state = {"x": mx.array(1)}
    state["self"] = state
    compiled = mx.compile(lambda: state["self"].update(x=state["x"] + 1), state, state)
    compiled(), compiled()
    assert state["x"].item() == 3
    with pytest.raises(RecursionError):
        mx.eval(state)


def test_bare_array_is_refused_as_state():
    with pytest.raises(ValueError, match="not a bare array"):
        mx.compile(lambda: None, inputs=mx.ones(1))


def test_bad_batch_costs_nothing_when_only_the_gradient_is_compiled():
    expected = plain_losses(range(3))
    model, optimizer, _ = training()
    gradient = mx.compile(
        nn.value_and_grad(model, lambda t: nn.losses.cross_entropy(model(t[:-1]), t[1:]).mean())
    )

    def step(tokens):
        loss, gradients = gradient(tokens)
        optimizer.update(model, gradients)
        return loss.item()

    losses = [step(token_batch(0))]
    with pytest.raises(IndexError):
        step(BAD_BATCH)
    assert_close([*losses, step(token_batch(1)), step(token_batch(2))], expected)
