"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop, which a run checks between steps."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

# A wrapper such as `timeout` or `uv run` can deliver one Ctrl-C twice.
_DEBOUNCE_SECONDS = 0.5


class Stopped(BaseException):
    """A signal ended the run. The message says what was saved."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class StopRequest:
    """`signal_number` is 0 until a signal comes. A second Ctrl-C interrupts as usual."""

    def __init__(self, *, is_silent: bool) -> None:
        self.signal_number = 0
        self._is_silent = is_silent
        self._time = 0.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                    # What `nohup` or a shell has set to be ignored stays so.
                    if signal.getsignal(number) not in (signal.SIG_IGN, None):
                        stack.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    def _handle(self, number: int, _: FrameType | None) -> None:
        if not self.signal_number:
            self.signal_number, self._time = number, time.monotonic()
            if not self._is_silent:
                # A handler may have interrupted `print`, so it cannot call it.
                with suppress(OSError):
                    os.write(2, b"\nplait: saving after this step; Ctrl-C again stops at once\n")
        elif number == signal.SIGINT and time.monotonic() - self._time > _DEBOUNCE_SECONDS:
            raise KeyboardInterrupt
