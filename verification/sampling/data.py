"""Inputs and outputs as NumPy files."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from graphferry.executor.feeds import arrange_feeds
from graphferry.formats.files import OpenFile, refuse_lfs_pointer
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph
from graphferry.verification.sampling.samples import Feeds

Sample: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
Data: TypeAlias = Sample | Sequence[Sample]
_SAVE_IT = "Save one array for each input with numpy.savez(path, NAME=array, ...); strings need dtype=str."


def read_samples(data: Data, graph: Graph) -> list[Feeds]:
    """A golden record stands for all its samples."""
    from graphferry.verification.golden.record import sample_files

    samples: list[Sample] = []
    for given in [data] if isinstance(data, str | os.PathLike | Mapping) else data:
        if isinstance(given, Mapping) or not os.path.isdir(given):
            samples.append(given)
        else:
            samples += [Path(given, name) for name in sample_files(Path(given))]
    return [read_sample(sample, graph) for sample in samples]


def read_sample(sample: Sample, graph: Graph) -> Feeds:
    """Feeds for `graph` from a dict, an .npz file, or an .npy file if there is one input."""
    names = [str(value.name) for value in graph.inputs]
    try:
        arrays = sample if isinstance(sample, Mapping) else _read_file(Path(sample), names)
        return dict(zip(names, arrange_feeds(graph, arrays), strict=True))
    except Error as error:
        error.locate(file=None if isinstance(sample, Mapping) else sample)
        raise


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


def _read_file(path: Path, names: list[str]) -> dict[str, Any]:
    from graphferry.verification.golden.record import recorded_feeds

    if (feeds := recorded_feeds(path)) is not None:
        return feeds
    arrays = read_arrays(path, remedy=_SAVE_IT)
    if any(key.startswith("in:") for key in arrays):  # a record of inputs with their outputs
        return {key.removeprefix("in:"): array for key, array in arrays.items() if not key.startswith("out:")}
    if list(arrays) != ["arr_0"] or names == ["arr_0"]:
        return arrays
    if len(names) != 1:
        raise BadArgument(f"this holds one array, but the inputs are {', '.join(map(repr, names))}", remedy=_SAVE_IT)
    return {names[0]: arrays["arr_0"]}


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
