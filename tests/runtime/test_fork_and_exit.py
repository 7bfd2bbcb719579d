"""A process can fork, and can exit, whatever its other threads are doing."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback

import numpy as np
import pytest
from background_work import endless, in_new_process, press_ctrl_c_when_gil_is_released, start_daemon

import plait.core as mx
from plait import nn, optimizers


def check_in_child(check):
    child = os.fork()
    if child == 0:
        signal.alarm(120)
        try:
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def parallel_work(value):
    return mx.compile(lambda x: mx.tanh(x * 0) + x)(mx.full((1024, 1024), value)).mean().item()


@in_new_process
def test_workers_that_are_forked_after_work_can_work():
    assert parallel_work(1.0) == 1
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(parallel_work, [2.0, 4.0, 8.0]) == [2, 4, 8]
    assert parallel_work(1.0) == 1


@in_new_process
def test_each_child_draws_other_numbers_which_follow_from_the_seed():
    def drawn_in_child():
        receiver, sender = multiprocessing.Pipe(duplex=False)
        check_in_child(lambda: sender.send(mx.random.uniform().item()))
        return receiver.recv()

    def run():
        mx.random.seed(0)
        return [drawn_in_child(), drawn_in_child(), mx.random.uniform().item()]

    numbers = run()
    assert len(set(numbers)) == 3
    assert run() == numbers


@in_new_process
def test_the_child_can_finish_or_interrupt_what_another_thread_was_evaluating():
    shared = mx.ones((512, 512)) + 1
    loop = endless(shared)
    start_daemon(lambda: mx.eval(loop))

    def check():
        assert (shared.mean().item(), parallel_work(4.0)) == (2, 4)
        press_ctrl_c_when_gil_is_released()
        with pytest.raises(KeyboardInterrupt):
            mx.eval(loop)

    # The thread that forks becomes the child's main thread.
    forker = threading.Thread(target=check_in_child, args=[check])
    forker.start()
    forker.join()


@in_new_process
def test_the_child_never_sees_half_of_an_update_in_place():
    state = [mx.zeros(1 << 20) for _ in range(4)]

    @mx.compile
    def step(state):
        state[:] = [part + 1 for part in state]

    steps = [0]

    def train():
        while True:
            step(state)
            steps[0] += 1
            mx.eval(state)

    def check():
        assert all((np.array(part) == steps[0]).all() for part in state)

    start_daemon(train)
    for _ in range(10):
        time.sleep(0.002)
        check_in_child(check)


@pytest.mark.parametrize("is_past_imports", [False, True])
@in_new_process
def test_the_child_can_compile_though_another_thread_was_tracing(is_past_imports):
    is_tracing = threading.Event()

    @mx.compile
    def stalls(x):
        is_tracing.set()
        threading.Event().wait()

    start_daemon(lambda: stalls(mx.array(1)))
    if is_past_imports:
        is_tracing.wait()

    def check():
        assert parallel_work(2.0) == 2

    check_in_child(check)


PENDING_WORK = """
    import numpy as np
    import plait.core as mx
    from plait import nn

    deep = mx.asarray(np.ones(3, np.float32))
    for _ in range(20_000):
        deep = deep + 1
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5))
    step = mx.compile(mx.grad(lambda x: model(x).sum()))
    pending = step(deep)
"""


def test_exit_with_work_pending_leaks_nothing(run_python):
    assert run_python(PENDING_WORK, "-X", "dev").stderr == ""


def test_exit_is_silent_with_a_pending_graph_that_holds_python_functions(run_python):
    custom = """
    twice = mx.custom_function(lambda x: 2 * x)
    twice.vjp(lambda x, cotangent, y: 2 * cotangent)
    pending = mx.value_and_grad(lambda x: twice(x).sum())(deep)
    """
    assert run_python(PENDING_WORK + custom).stderr == ""


def train_forever(transform):
    model, optimizer, x = nn.Linear(256, 256), optimizers.Adam(1e-3), mx.ones((512, 256))

    @transform
    def step():
        optimizer.update(model, nn.value_and_grad(model, lambda: model(x).mean())()[1])

    while True:
        step()
        mx.eval(model.parameters())


def nap_forever(_):
    while True:
        time.sleep(0.001)


def decompose_forever():
    while True:
        mx.eval(mx.linalg.qr(mx.random.normal((300, 300)), stream=mx.cpu))


DAEMONS = {
    "endless loop": lambda: mx.eval(endless(mx.array(1.0))),
    "plain training": lambda: train_forever(lambda step: step),
    "compiled training": lambda: train_forever(mx.compile),
    "inside a transform": lambda: mx.compile(mx.grad(nap_forever))(mx.array(1.0)),
    "inside LAPACK": decompose_forever,
}


class EvaluatesWhenFreed:
    """Kept in `sys`, it is freed after Python has stopped the daemon threads."""

    def __init__(self):
        self.negate, self.one, self.sleep = mx.compile(mx.negative), mx.array(1), time.sleep

    def __del__(self):
        self.sleep(0.05)  # So that they try to take the GIL.
        assert self.negate(self.one).item() == -1


@pytest.mark.parametrize("work", DAEMONS)
@in_new_process
def test_exit_is_silent_while_daemon_threads_work(work):
    sys.evaluates_last = EvaluatesWhenFreed()
    for _ in range(2):
        threading.Thread(target=DAEMONS[work], daemon=True).start()
    time.sleep(0.2)


def test_any_exit_handler_can_wait_for_a_thread_that_evaluates(run_python):
    program = """
        import atexit, threading

        asked = threading.Event()
        atexit.register(lambda: (asked.set(), worker.join()))
        import plait.core as mx

        worker = threading.Thread(
            target=lambda: asked.wait() and print(mx.ones(3).sum().item()), daemon=True
        )
        worker.start()
    """
    assert run_python(program).stdout == "3.0\n"


@in_new_process
def test_threads_still_evaluate_once_the_exit_handlers_are_cleared():
    atexit._clear()  # As multiprocessing does in a child.
    totals = []
    worker = threading.Thread(target=lambda: totals.append(mx.ones(3).sum().item()), daemon=True)
    worker.start()
    worker.join(120)
    assert totals == [3]
