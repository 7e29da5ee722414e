"""Inputs and outputs as NumPy files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphferry.executor.feeds import arrange_feeds
from graphferry.formats.npz import read_arrays
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph
from graphferry.verification.golden.record import recorded_feeds, sample_files
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.settings import Data, Sample

_SAVE_IT = "Save one array for each input with numpy.savez(path, NAME=array, ...); strings need dtype=str."


def read_samples(data: Data, graph: Graph) -> list[Feeds]:
    """A golden record stands for all its samples."""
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


def _read_file(path: Path, names: list[str]) -> dict[str, Any]:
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
