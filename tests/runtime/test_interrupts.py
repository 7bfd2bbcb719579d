"""Ctrl-C ends a long evaluation, and leaves every array and all state as they were."""

import signal
import threading

import numpy as np
import pytest
from background_work import endless, in_new_process, press_ctrl_c_when_gil_is_released, start_daemon

import plait.core as mx
from plait import nn, optimizers


def interrupt(work):
    press_ctrl_c_when_gil_is_released()
    with pytest.raises(KeyboardInterrupt):
        work()


def evaluated(array):
    mx.eval(array)
    return array


@pytest.mark.parametrize("compiled", [False, True])
@in_new_process
def test_a_long_chain_stops_early_though_it_could_overwrite_its_input_at_once(compiled):
    identity = evaluated(mx.eye(1024))

    def chain(x):
        x = first = x + 1
        for _ in range(2000):
            x = x @ identity
        return first, x

    first, last = (mx.compile(chain) if compiled else chain)(
        mx.array(np.ones((1024, 1024), np.float32))
    )
    interrupt(lambda: mx.eval(last))
    with pytest.raises(ValueError, match="no memory yet"):
        mx.get_array_buffer_size(last)
    if not compiled:
        assert (np.array(first) == 2).all()


@in_new_process
def test_a_chain_that_reads_much_and_writes_little_stops_early():
    identity = evaluated(mx.eye(2048))
    x = first = mx.array(np.ones(2048, np.float32)) + 1
    for _ in range(10_000):
        x = identity @ x
    interrupt(lambda: mx.eval(x))
    with pytest.raises(ValueError, match="no memory yet"):
        mx.get_array_buffer_size(x)
    assert (np.array(first) == 2).all()


@in_new_process
def test_a_run_of_short_steps_stops_early_and_loses_none():
    identity = evaluated(mx.eye(256))
    state = {"product": identity, "count": mx.array(0)}

    @mx.compile
    def step(state):
        state.update(product=state["product"] @ identity, count=state["count"] + 1)
        return state["count"] * 2

    def is_evaluated(array):
        try:
            return mx.get_array_buffer_size(array) > 0
        except ValueError:
            return False

    results = [step(state) for _ in range(20_000)]
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)  # Of processor time, so the load does not matter.
    with pytest.raises(KeyboardInterrupt):
        mx.eval(state)
    done = sum(map(is_evaluated, results))
    assert done < len(results)
    assert results[done + 1].item() == 2 * (done + 2)


@in_new_process
def test_loops_with_no_end_in_sight_can_be_stopped_again_and_again():
    start = mx.array([1.0, 2.0]) + 1
    loops = [
        endless(start),
        mx.compile(endless)(start),
        mx.cond(start[0] > 0, endless, lambda x: x, start),
        mx.scan(lambda x, _: (mx.sin(x), None), start, mx.broadcast_to(0, (2**30,)))[0],
    ]
    for loop in loops:
        interrupt(loop.tolist)
        interrupt(loop.tolist)
    assert start.tolist() == [2, 3]


@in_new_process
def test_an_interrupted_step_leaves_the_run_as_if_it_had_not_been_called():
    def train(is_interrupted):
        mx.random.seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
        optimizer = optimizers.Adam(0.1)
        optimizer.init(model.trainable_parameters())

        @mx.compile
        def step(x, stalls):
            loss, gradients = nn.value_and_grad(model, lambda: model(x).square().sum())()
            optimizer.update(model, gradients)
            return mx.while_loop(lambda _: stalls, lambda value: -value, loss)

        losses = []
        for _ in range(3):
            losses.append(step(mx.ones((2, 4)), mx.array(False)).item())
            if is_interrupted:
                interrupt(step(mx.ones((2, 4)), mx.array(True)).item)
        return losses, model.layers[0].weight.tolist(), optimizer.step.item()

    assert train(True) == train(False)


@in_new_process
def test_waiting_for_the_evaluation_of_another_thread_can_be_interrupted():
    stored = mx.array(3.0)
    start_daemon(endless(stored).item)
    interrupt((stored + 1).item)
    interrupt(lambda: mx.compile(mx.exp)(stored))
    assert stored.item() == 3


@in_new_process
def test_waiting_for_the_trace_of_another_thread_can_be_interrupted():
    may_finish = threading.Lock()
    may_finish.acquire()

    @mx.compile
    def slow(x):
        with may_finish:
            return x + 1

    x = mx.array(1.0)
    tracer = start_daemon(lambda: slow(x))
    interrupt(lambda: slow(x))
    may_finish.release()
    tracer.join()
    assert (slow(x).item(), mx.explain(slow).traces) == (2, 1)


def test_an_interrupt_while_a_call_compares_its_arguments_is_not_swallowed():
    class Mode(str):
        def __eq__(self, other):
            raise KeyboardInterrupt

        __hash__ = str.__hash__

    doubled = mx.compile(lambda x, mode: 2 * x)
    doubled(mx.array(1), Mode("fast"))
    with pytest.raises(KeyboardInterrupt):
        doubled(mx.array(1), Mode("fast"))
