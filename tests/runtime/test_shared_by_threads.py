"""Threads share lazy arrays and compiled functions, and run while kernels do."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from background_work import endless, in_new_process, start_daemon, when_gil_is_released

import plait.core as mx
from plait import nn, optimizers

# Large enough that an evaluation releases the GIL.
SHAPE = (512, 512)


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def together(*tasks):
    barrier = threading.Barrier(len(tasks), timeout=120)

    def run(task):
        barrier.wait()
        return task()

    with ThreadPoolExecutor(len(tasks)) as pool:
        return list(pool.map(run, tasks))


def counted_up(count):
    """A pending array, whose evaluation may overwrite the memory that it starts from."""
    array = mx.array(np.zeros(SHAPE, np.float32))
    for _ in range(count):
        array = array + 1
    return array


def only_value(array):
    (value,) = np.unique(np.array(array))
    return value


@in_new_process
def test_other_threads_run_while_kernels_do():
    x = mx.array(np.ones((1024, 1024), np.float32))
    for multiply in (mx.matmul, mx.compile(mx.matmul)):
        mx.eval(multiply(x, x))
        has_run = threading.Event()
        when_gil_is_released(has_run.set)
        for _ in range(1000):
            if not has_run.is_set():
                mx.eval(multiply(x, x))
        assert has_run.is_set()


@in_new_process
def test_building_and_reading_do_not_wait_for_the_evaluation_of_another_thread():
    x, model = mx.array([1.0, 2.0]), nn.Linear(2, 3)
    compiled = mx.compile(model)
    mx.eval(compiled(x))
    start_daemon(endless(x).tolist)
    mx.eval(x, model.parameters())
    assert x.tolist() == [1, 2]
    assert compiled(x).shape == (3,)
    assert mx.vmap(mx.grad(lambda x: model(x).sum()))(mx.stack([x, x])).shape == (2, 2)


@pytest.mark.parametrize("attempt", range(5))
def test_threads_evaluate_extend_and_transform_one_pending_array(attempt):
    shared, one = counted_up(10), mx.ones(SHAPE)
    results = together(
        lambda: only_value(shared),
        lambda: only_value(shared * 2),
        lambda: only_value(mx.grad(lambda x: (x * shared).sum())(one)),
        lambda: only_value(mx.compile(lambda x: x + shared)(one)),
        lambda: only_value(mx.vmap(lambda x: x - shared)(one[None])),
    )
    assert results == [10, 20, 10, 11, -9]


@in_new_process
def test_a_trace_does_not_capture_memory_that_another_thread_is_overwriting():
    made, may_start, has_started = [], threading.Lock(), threading.Lock()
    may_start.acquire(), has_started.acquire()
    start_daemon(lambda: may_start.acquire() and (has_started.release(), mx.eval(made)))

    @mx.compile
    def shifted(x):
        constant = counted_up(20)
        made.append(constant)
        may_start.release()
        has_started.acquire()
        return x + constant

    assert [only_value(shifted(mx.array(x))) for x in (0.0, 1.0)] == [20, 21]


@in_new_process
def test_rope_does_not_share_tables_that_another_thread_is_overwriting():
    x = mx.array(np.ones((1, 8192, 128), np.float32))

    def rotated():
        return mx.fast.rope(x, 128, traditional=False, base=1e4, scale=1.0, offset=0)

    first, second = rotated(), rotated()
    mx.eval(first)
    # Only `second` still holds the tables, and each of these halves would fit into one.
    halves = [half + 1 for half in second.split(2, axis=-1)]
    slow = mx.ones((2048, 2048)) @ mx.ones((2048, 2048))
    start_daemon(lambda: mx.eval(halves, slow))
    np.testing.assert_array_equal(np.array(rotated()), np.array(first))


def test_an_array_can_be_assigned_into_while_another_thread_indexes_it():
    table, ids = mx.zeros((4, 4)), mx.array(np.zeros(1 << 18, np.int32))

    def write():
        for count in range(100):
            table[1] = count
            mx.eval(table)

    def read():
        return {mx.take(table, ids, axis=0)[:2].sum().item() for _ in range(30)}

    assert together(write, read)[1] == {0}


@pytest.mark.filterwarnings("error")
def test_threads_that_share_a_step_from_its_first_call_lose_no_update():
    def train(threads, steps):
        mx.random.seed(0)
        model, optimizer, x = nn.Linear(256, 256), optimizers.Adam(1e-3), mx.ones((256, 256))
        mx.eval(model.parameters())

        @mx.compile
        def step(x):
            loss, gradients = nn.value_and_grad(model, lambda: model(x).square().mean())()
            optimizer.update(model, gradients)
            return loss

        def run():
            losses = []
            for _ in range(steps):
                loss = step(x)
                mx.eval(model.weight, model.bias)
                losses.append(loss.item())
            return losses

        losses = sorted(loss for losses in together(*[run] * threads) for loss in losses)
        return losses, model.weight.tolist(), optimizer.step.item(), mx.explain(step).traces

    assert train(threads=4, steps=10) == train(threads=1, steps=40)


def test_state_that_another_thread_traced_can_be_given_to_eval_but_not_read():
    state, seen = {"count": mx.array(0)}, []

    def step():
        state["count"] = state["count"] + 1
        seen.append(state["count"])  # As a thread that looked at this moment would.

    together(mx.compile(step, inputs=state, outputs=state))
    mx.eval(seen)
    with pytest.raises(mx.TraceError, match="on another thread"):
        seen[0].item()
    assert state["count"].item() == 1
