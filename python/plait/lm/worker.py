"""Runs the programs that come with a model, its templates and patterns, in a limited process.

Python cannot stop a regular expression or a huge product from within, but the system can stop a
process. One worker serves the whole program. It is a fresh interpreter, so it needs no fork and
never imports the user's script, and it loads only the modules that its jobs name.
"""

import atexit
import io
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from plait.lm.errors import summary

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# This is the worker's processor time, so a busy machine costs none.
MAX_SECONDS = 5.0
# A job may take this much memory, and `_GROWTH` more for each byte that it was sent.
MAX_BYTES = 512 * 2**20
_GROWTH = 32
# Elsewhere, a limit on the address space is refused or ignored, so the parent watches instead.
_SYSTEM_LIMITS_MEMORY = sys.platform == "linux"
_SECONDS_BETWEEN_LOOKS = 0.05
_OVER_MEMORY = "it takes over the limit of memory"

# The worker gets empty stubs for `plait` and `plait.lm`, so that it does not run their `__init__`
# files, which would load the whole library.
_START = """
import sys
folder, *sys.path[:] = sys.argv[1:]
for name, path in ("plait", folder + "/.."), ("plait.lm", folder):
    sys.modules[name] = type(sys)(name)
    sys.modules[name].__path__ = [path]
from plait.lm.worker import serve
serve()
"""


class JobError(Exception):
    """A job raised an error or passed a limit, on the item at `index`."""

    def __init__(self, reason: str, index: int = 0) -> None:
        super().__init__(reason)
        self.index = index


def run_limited(job: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`job` of each item, with `MAX_SECONDS` for each. The job is sent by name, as pickle does."""
    global _worker
    if not items:
        return []
    request = _pickled(job, items)
    with _lock:
        if _worker is None or _worker.poll() is not None:
            _stop()
            _worker = _start()
        try:
            results, failure = _exchange(_worker, request, len(items))
        # Any failure, an interrupt included, can leave half a message in the pipes.
        except BaseException:
            _stop()
            raise
    if failure is not None:
        raise JobError(failure, len(results))
    return results


def restart_clock() -> None:
    """Gives a job that has many parts its full time for the next one."""
    if _seconds is not None:
        signal.setitimer(signal.ITIMER_PROF, _seconds)


def serve() -> None:
    """The worker's side. It ends with its input, and so with its parent."""
    global _seconds
    for number in signal.SIGPROF, signal.SIGPIPE:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            _seconds, allowance, request = pickle.load(requests)
            if allowance is not None:
                _limit_memory(allowance)
            for reply in _replies(request):
                replies.write(reply)
                # If the next item kills the worker, the count of replies tells which it was.
                replies.flush()
            signal.setitimer(signal.ITIMER_PROF, 0)


def _replies(request: bytes) -> Iterator[bytes]:
    """For each item a result and None, until one fails, which gives None and the reason."""
    try:
        restart_clock()
        job, items = pickle.loads(request)
        for item in items:
            restart_clock()
            yield pickle.dumps((job(item), None))
    except MemoryError:
        yield pickle.dumps((None, _OVER_MEMORY))
    except Exception as error:
        yield pickle.dumps((None, summary(error)))


def _limit_memory(allowance: int) -> None:
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    # This fails only where the user's own limit is lower still.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + allowance, hard))


class _Pickler(pickle.Pickler):
    """The worker cannot import the classes of a script, so their objects go as plain data."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict, (list(value.items()),)
        if type(value).__module__ == "__main__" and hasattr(value, "__dict__"):
            return SimpleNamespace, (), vars(value)
        return NotImplemented


def _pickled(job: object, items: Sequence[object]) -> bytes:
    request = io.BytesIO()
    try:
        _Pickler(request).dump((job, items))
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError) as error:
        if len(items) > 1:
            for index, item in enumerate(items):
                try:
                    _pickled(job, [item])
                except JobError as fault:
                    raise JobError(str(fault), index) from None
        raise JobError(f"its input must be plain data ({summary(error)})") from None
    return request.getvalue()


def _start() -> "subprocess.Popen[bytes]":
    # The empty path is the present folder, which may by now be a model's.
    paths = [path for path in sys.path if path and isinstance(path, str)]
    command = [sys.executable, "-S", "-c", _START, str(Path(__file__).parent), *paths]
    # In a session of its own it does not hear the terminal's Ctrl-C, which is for its parent.
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )


def _exchange(
    worker: "subprocess.Popen[bytes]", request: bytes, count: int
) -> tuple[list[Any], str | None]:
    """The results, and why they end early if they do."""
    assert worker.stdin is not None
    assert worker.stdout is not None
    allowance = MAX_BYTES + _GROWTH * len(request)
    results: list[Any] = []
    try:
        with _watching(worker, allowance):
            limit = allowance if _SYSTEM_LIMITS_MEMORY else None
            pickle.dump((MAX_SECONDS, limit, request), worker.stdin)
            worker.stdin.flush()
            while len(results) < count:
                result, failure = pickle.load(worker.stdout)
                if failure is not None:
                    return results, failure
                results.append(result)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        status = worker.wait()
        reasons = {
            -signal.SIGPROF: f"it runs for over the limit of {MAX_SECONDS:g} seconds",
            -signal.SIGKILL: _OVER_MEMORY,
        }
        return results, reasons.get(status, f"the process that ran it ended with status {status}")
    return results, None


@contextmanager
def _watching(worker: "subprocess.Popen[bytes]", allowance: int) -> Iterator[None]:
    """Kills a worker whose resident memory passes `allowance`, where the system would not."""
    is_done = threading.Event()

    def watch() -> None:
        command = ["ps", "-o", "rss=", "-p", str(worker.pid)]
        while not is_done.wait(_SECONDS_BETWEEN_LOOKS):
            kibibytes = subprocess.run(command, capture_output=True, check=False).stdout.strip()
            if int(kibibytes or 0) * 1024 > allowance and not is_done.is_set():
                worker.kill()

    if not _SYSTEM_LIMITS_MEMORY:
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()


def _stop() -> None:
    global _worker
    if _worker is not None:
        worker, _worker = _worker, None
        with suppress(BrokenPipeError), worker:
            worker.kill()


def _disown() -> None:
    """Makes a forked child forget its parent's worker, so that it starts its own."""
    global _worker, _lock
    # Closing the pipes could flush half a request of another thread's, or wait for its lock.
    _inherited.append(_worker)
    _worker, _lock = None, threading.Lock()


_worker: "subprocess.Popen[bytes] | None" = None
_inherited: list[object] = []
_lock = threading.Lock()
# In the worker, the time that the present request allows.
_seconds: float | None = None
atexit.register(_stop)
os.register_at_fork(after_in_child=_disown)
