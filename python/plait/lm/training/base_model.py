"""The model that a run starts from: its checksums, and whether its files still have them."""

import json
import zlib
from contextlib import suppress
from pathlib import Path

import plait.core as mx
from plait.lm.files.checkpoint import ModelFiles
from plait.lm.files.tensors import weight_files
from plait.lm.storage.disk import checksum
from plait.lm.storage.json_files import read_json

# A file's inode, size, mtime and ctime. Writing to it or replacing it changes one of them.
_Stamp = tuple[int, int, int, int]


class BaseModel:
    """The files of the base model. Create it before loading, so that it sees any later change."""

    def __init__(self, files: ModelFiles) -> None:
        self.folder, self.commit = files.folder, files.commit
        paths = (self.folder / name for name in weight_files(self.folder))
        self._stamps = {path: _stamp(path) for path in paths}
        self._weights_checksum: int | None = None

    def fingerprints(self) -> dict[str, int]:
        """Checksums, as docs/reference/formats.md defines them. It reads all of the weights."""
        config = json.dumps(read_json(self.folder / "config.json"), sort_keys=True)
        weights = checksum(self._stamps)
        self.check_unchanged()
        self._weights_checksum = weights
        return {"config": zlib.crc32(config.encode()), "weights": weights}

    def check_unchanged(self) -> None:
        """Raises if a weight file now has other contents.

        A file may be moved away, or replaced by an identical one.
        """
        stamps = {path: _stamp(path) for path in self._stamps}
        touched = [path for path, stamp in stamps.items() if stamp != self._stamps[path]]
        if touched and None not in stamps.values():
            with suppress(FileNotFoundError):
                if checksum(stamps) != self._weights_checksum:
                    raise mx._ChangedFileError(f"{touched[0]} was changed while it was in use")
                self._stamps = stamps


def _stamp(path: Path) -> _Stamp | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
