"""Keeps a second process out of a folder, on any file system."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from plait.lm.storage.disk import UNSUPPORTED


class LockedError(Exception):
    """Another process has the lock. If it may have died unseen, `marker` is the file to remove."""

    def __init__(self, marker: Path | None = None) -> None:
        self.marker = marker


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a lock file, or raises `LockedError`. The lock of a process ends when it does."""
    while True:
        with path.open("ab") as file:
            has_flock = _try_flock(file.fileno())
            # The last holder may have removed the file since it was opened here.
            if not path.exists() or not os.path.samestat(path.stat(), os.fstat(file.fileno())):
                continue
            with nullcontext() if has_flock else _marked(path.with_name(f"{path.name}-owner")):
                try:
                    yield
                finally:
                    with suppress(OSError):
                        path.unlink()
            return


def _try_flock(descriptor: int) -> bool:
    """False if the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise LockedError from None
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        return False
    return True


@contextmanager
def _marked(marker: Path) -> Iterator[None]:
    """A lock for file systems without flock: a file that only one process can create.

    The file names its owner, so that a stale lock can be recognised.
    """
    with suppress(FileNotFoundError):
        if _has_ended(marker.read_text("utf-8", "replace")):
            marker.unlink()
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        raise LockedError(marker) from None
    try:
        marker.write_text(f"{socket.gethostname()} {os.getpid()}", "utf-8")
        yield
    finally:
        with suppress(OSError):
            marker.unlink()


def _has_ended(owner: str) -> bool:
    """Whether the owner is known to have exited, which it never is if it is on another machine."""
    host, _, process = owner.rpartition(" ")
    if host == socket.gethostname():
        try:
            os.kill(int(process), 0)
        except (OSError, ValueError, OverflowError) as error:
            return isinstance(error, ProcessLookupError)
    return False
