"""Read parts of a file long after it was opened."""

import os
import threading
import weakref
from pathlib import Path

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.errors import InvalidModel

DOWNLOAD_AGAIN = "Copy or download the model again."
_LFS_POINTER = b"version https://git-lfs."


class OpenFile:
    """A file held open for as long as a tensor refers to it, so that it may be moved or deleted meanwhile.

    Reads are safe from several threads.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._stream = path.open("rb")
        except OSError as error:
            raise InvalidModel(f"cannot be read: {error.strerror}", file=path) from None
        weakref.finalize(self, self._stream.close)
        self._lock = threading.Lock()
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        with self._lock:
            self._stream.seek(offset)
            return self._stream.read(size)

    def read(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes, as they were when the file was opened."""
        self.require(offset, size)
        data = self.peek(offset, size)
        self._require_unchanged()
        return data

    def read_array(self, offset: int, size: int) -> Array:
        """`read` for weights. NumPy asks for huge pages, which makes it twice as fast."""
        self.require(offset, size)
        data = np.empty(size, np.uint8)
        with self._lock:
            self._stream.seek(offset)
            self._stream.readinto(data.data)
        self._require_unchanged()
        data.flags.writeable = False
        return data

    def require(self, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            cause = f"the file is truncated: it has {self.size} bytes, but {size} are expected at offset {offset}"
            raise InvalidModel(cause, remedy=DOWNLOAD_AGAIN, file=self.path)

    def _require_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise InvalidModel("the file changed after it was opened", remedy="Import it again.", file=self.path)

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._stream.fileno())
        return status.st_size, status.st_mtime_ns


def refuse_lfs_pointer(file: OpenFile) -> None:
    if file.peek(0, len(_LFS_POINTER)) == _LFS_POINTER:
        raise InvalidModel(
            "this is a git-LFS pointer, not the file itself", remedy="Run `git lfs pull`.", file=file.path
        )
