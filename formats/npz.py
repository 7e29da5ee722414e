"""Arrays in NumPy's files."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from graphferry.formats.files import OpenFile, refuse_lfs_pointer
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.errors import BadArgument

_LARGEST_READ_WHOLE = 1 << 22  # bytes


class StoredArray:
    """An array that stays in its file, from which parts of its first axis can be read."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: DType) -> None:
        self._file, self._start, self.shape, self.dtype = file, file.tell(), shape, dtype

    def __getitem__(self, part: int | slice) -> Array:
        if isinstance(part, int):
            return np.asarray(self[part : part + 1][0])
        start, stop, _ = part.indices(self.shape[0])
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self._file.seek(self._start + start * math.prod(self.shape[1:]) * self.dtype.itemsize)
        if self._file.readinto(rows.reshape(-1).view(np.uint8)) < rows.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        return rows

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


def read_arrays(path: Path, *, remedy: str) -> dict[str, Array]:
    with opened_arrays(path, remedy=remedy) as arrays:
        return {name: np.asarray(array) for name, array in arrays.items()}


@contextmanager
def opened_arrays(path: Path, *, remedy: str) -> Iterator[dict[str, Array | StoredArray]]:
    """Large arrays are read only as they are used, within the block."""
    try:
        with path.open("rb") as file, ExitStack() as stack:
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            members: dict[str, IO[bytes]] = {"arr_0": file}
            if is_archive:
                archive = stack.enter_context(zipfile.ZipFile(file))
                members = {x.removesuffix(".npy"): stack.enter_context(archive.open(x)) for x in archive.namelist()}
            yield {name: _array_in(member) for name, member in members.items()}
    except OSError as error:
        raise BadArgument(f"cannot be read: {error.strerror or error}", file=path) from None
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error):
        refuse_lfs_pointer(OpenFile(path))
        raise BadArgument("this is not a whole .npz or .npy file of plain arrays", remedy=remedy, file=path) from None


def _array_in(file: IO[bytes]) -> Array | StoredArray:
    if npy.read_magic(file) == (1, 0):
        shape, is_by_column, dtype = npy.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize > _LARGEST_READ_WHOLE and shape and not (is_by_column or dtype.hasobject):
            return StoredArray(file, shape, dtype)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """An .npz without pickles. Unlike numpy.savez, this takes any name."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(array), allow_pickle=False)


def _storable(array: Array) -> Array:
    """NumPy's format has no bfloat16 or narrower types, and no objects."""
    if array.dtype == dtypes.STRING:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":  # `isbuiltin` is lost on the way from a runtime's process
        return array
    return array.astype(dtypes.FLOAT32 if dtypes.is_float(array.dtype) else dtypes.INT8)
