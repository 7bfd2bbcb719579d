"""On the CPU, `async_eval` returns before the work is done, and gives what `eval` would."""

import io
import os

import numpy as np
import pytest
from background_work import endless, in_new_process, press_ctrl_c_when_gil_is_released

import plait.core as mx
from plait import nn


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("PLAIT_NUM_THREADS", "2")


def start_endless_work():
    result = endless(mx.ones(4))
    mx.async_eval(result)
    return result


def stop_waiting_for(result):
    press_ctrl_c_when_gil_is_released()
    with pytest.raises(KeyboardInterrupt):
        mx.eval(result)


@in_new_process
def test_earlier_results_are_read_and_graphs_built_while_it_runs_and_python_can_exit():
    activation = mx.compile(nn.silu)
    first = activation(mx.zeros(4)) + 3
    mx.async_eval(first)
    second = start_endless_work()
    assert first.tolist() == [3] * 4
    assert activation(second * first).shape == (4,)


@in_new_process
def test_ctrl_c_in_a_wait_stops_the_work():
    stop_waiting_for(start_endless_work())
    for value in range(3):
        x = mx.full(4, value) * 2
        mx.async_eval(x)
        assert x.tolist() == [2 * value] * 4


@in_new_process
def test_ctrl_c_in_a_wait_undoes_the_step():
    state = [mx.array([3.0])]

    @mx.compile
    def step():
        state[0] = endless(state[0] + 1)

    step()
    mx.async_eval(state)
    stop_waiting_for(state)
    assert state[0].item() == 3


@in_new_process
def test_the_child_of_a_fork_has_a_background_of_its_own():
    start_endless_work()
    if (child := os.fork()) == 0:
        x = mx.arange(3) + 1
        mx.async_eval(x)
        start_endless_work()
        os._exit(x.tolist() != [1, 2, 3])
    assert os.waitpid(child, 0)[1] == 0


@in_new_process
def test_layers_that_are_built_meanwhile_share_their_rope_tables():
    running = start_endless_work()
    x = mx.ones((1, 2, 1, 8))
    for _ in range(5):
        x = mx.fast.rope(x, 8, traditional=False, base=1e4, scale=1.0, offset=3)
    stop_waiting_for(running)
    mx.export_to_dot(drawing := io.StringIO(), x)
    assert drawing.getvalue().count('label="cos') == 1


@in_new_process
def test_a_pipelined_decoder_gives_the_bits_of_eval_and_updates_its_cache_in_place():
    mx.random.seed(0)
    table, weights = mx.random.normal((50, 256)), mx.random.normal((3, 256, 256)) / 16
    activation = mx.compile(lambda x: x * mx.sigmoid(x))

    def decode(evaluate):
        caches = [mx.zeros((1, 4, 1024, 64)) + layer for layer in range(3)]
        mx.eval(caches, table, weights)
        mx.reset_peak_memory()
        start, token, rows = mx.get_active_memory(), mx.array([1]), []
        for position in range(30):
            x = table[token]
            for layer, cache in enumerate(caches):
                heads = (x @ weights[layer]).reshape(1, 4, 1, 64)
                heads = mx.fast.rope(heads, 64, traditional=False, base=9, scale=1, offset=position)
                cache[:, :, position : position + 1] = heads
                seen = cache[:, :, : position + 1]
                y = mx.fast.scaled_dot_product_attention(heads, seen, seen, scale=0.1)
                x = x + activation(y.reshape(1, 256))
                del seen
            token = (-x @ table.T).argmax(-1)
            evaluate(token, x)
            rows.append(x)
        mx.synchronize()
        assert mx.get_peak_memory() - start < caches[0].nbytes / 2
        return np.array(mx.stack(rows))

    np.testing.assert_array_equal(decode(mx.async_eval), decode(mx.eval))


@in_new_process
def test_a_bad_index_raises_from_each_use_and_spoils_no_other_array():
    cache = mx.array(np.zeros(8))
    cache[1] = 7
    bad = cache[mx.array([4]) * 2]
    mx.async_eval(bad)
    assert cache.tolist() == [0, 7, 0, 0, 0, 0, 0, 0]
    for use in mx.async_eval, mx.eval, np.array:
        mx.async_eval(cache * 2)
        with pytest.raises(IndexError, match="index 8 is out of range"):
            use(bad + 1)


@pytest.mark.parametrize("bad_step", [1, 3])
@in_new_process
def test_a_step_that_fails_is_undone_only_with_its_error(bad_step):
    state, errors = [mx.array(0)], 0

    @mx.compile
    def step(position):
        state[0] = state[0] + (10 ** mx.arange(4))[position + 1]

    for position in range(4):
        step(mx.array(99 if position == bad_step else position - 1))
        mx.async_eval(mx.ones(2) * position)  # As a loop that prepares its next batch would.
        for evaluate in (mx.async_eval, mx.eval) if position == 3 else (mx.async_eval,):
            try:
                evaluate(state)
            except IndexError:
                errors += 1
    assert (errors, state[0].item()) == (1, 1111 - 10**bad_step)


@pytest.mark.parametrize("reason", ["shared memory", "custom function", "one thread"])
@in_new_process
def test_it_waits_where_another_thread_may_not_do_the_work(reason):
    if reason == "one thread":
        os.environ["PLAIT_NUM_THREADS"] = "1"
    x = mx.ones(4)
    if reason == "shared memory":
        x = mx.from_dlpack(np.ones(4, np.float32), copy=False)
    elif reason == "custom function":
        doubled = mx.custom_function(lambda x: 2 * x)
        doubled.vjp(lambda x, cotangent, output: 2 * cotangent)
        x = mx.vmap(doubled)(x)
    press_ctrl_c_when_gil_is_released()
    with pytest.raises(KeyboardInterrupt):
        mx.async_eval(endless(x))


@in_new_process
def test_it_returns_early_again_once_shared_memory_is_let_go():
    x = mx.from_dlpack(np.ones(4, np.float32), copy=False) * 2
    mx.async_eval(x)
    start_endless_work()
    assert x.tolist() == [2] * 4
