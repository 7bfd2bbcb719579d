"""What keeping files safe asks of the system: flushing, replacing and checksums."""

import errno
import fcntl
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BLOCK_BYTES = 2**20
_DRAFTS = ".plait-*.tmp"
# What file systems answer that cannot lock a file, or flush a folder.
UNSUPPORTED = (
    errno.EINVAL,
    errno.ENOLCK,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.ENOTTY,
    errno.EOPNOTSUPP,
)


def flush(*paths: Path) -> None:
    """Makes the contents of files, or the names in folders, survive a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            with _where_supported():
                _flush_descriptor(descriptor)
        finally:
            os.close(descriptor)


def _flush_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":
        # There, fsync leaves the data in the drive's own cache. Some file systems offer no more.
        with _where_supported():
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


@contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """A free name from which a rename reaches `target`. What is left under it is removed."""
    draft = target.with_name(_DRAFTS.replace("*", secrets.token_hex(8)))
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Removes the temporary files of a killed process. No other may be writing in `folder`."""
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError):
            draft.unlink()


def inherit_permissions(path: Path, replaced: Path) -> None:
    """Gives `path` the mode and owner of the file that it will replace, where that is allowed."""
    with suppress(OSError):
        shutil.copymode(replaced, path)
        status = replaced.stat()
        os.chown(path, -1, status.st_gid)
        os.chown(path, status.st_uid, -1)


def replace_file(path: Path, content: bytes) -> None:
    """A failure leaves the old file whole. A symbolic link stays, and its target is replaced."""
    target = Path(os.path.realpath(path))
    with draft_beside(target) as draft:
        with draft.open("xb") as file:
            inherit_permissions(draft, target)
            file.write(content)
        flush(draft)
        draft.replace(target)


def checksum(paths: Iterable[Path]) -> int:
    """The CRC-32 of the files, one after the other."""
    total = 0
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                total = zlib.crc32(block, total)
    return total


@contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
