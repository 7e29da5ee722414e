"""Arrays in NumPy's files."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphferry.formats.files import OpenFile, refuse_lfs_pointer
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import BadArgument


def read_arrays(path: Path, *, remedy: str) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise BadArgument(f"cannot be read: {error.strerror or error}", file=path) from None
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error):
        refuse_lfs_pointer(OpenFile(path))
        raise BadArgument("this is not a whole .npz or .npy file of plain arrays", remedy=remedy, file=path) from None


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
