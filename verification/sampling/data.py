"""The inputs that a user gives: as NumPy files, folders of them, golden records, or feeds in memory."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphferry.executor.feeds import arrange_feeds
from graphferry.formats.npz import opened_arrays
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph
from graphferry.verification.golden.record import MANIFEST, recorded_feeds, sample_files
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.stacks import unstacked
from graphferry.verification.settings import Data, Sample

_SAVE_IT = "Save one array for each input with numpy.savez(path, NAME=array, ...); strings need dtype=str."
_SUFFIXES = (".npy", ".npz")


def read_samples(data: Data, graph: Graph) -> list[Feeds]:
    """A golden record stands for all its samples."""
    return [feeds for sample in entries(data) for feeds in samples_in(sample, graph)]


def read_sample(sample: Sample, graph: Graph) -> Feeds:
    """Feeds for `graph` from a dict, an .npz file, or an .npy file if there is one input."""
    with _opened(sample, graph) as arrays:
        return _arranged(arrays, graph)


def entries(data: Data) -> Iterator[Sample]:
    """The files and the feeds in `data`."""
    for given in _iterated([data] if _is_one(data) else data):
        if isinstance(given, str | os.PathLike) and os.path.isdir(given):
            yield from _files_in(Path(given))
        else:
            yield given


def samples_in(sample: Sample, graph: Graph, *, parts_batches: bool = False) -> Iterator[Feeds]:
    """One; or several, if its arrays are stacks of what the inputs take."""
    with _opened(sample, graph) as arrays:
        for each in unstacked(arrays, graph, parts_batches=parts_batches):
            yield _arranged(each, graph)


def repeatable(data: Data, stack: ExitStack) -> Data:
    """What can be gone through only once is set aside on disk, for as long as `stack` lasts."""
    if _is_one(data) or isinstance(data, Sequence):
        return data
    return _Spool(_iterated(data), stack)


class _Spool:
    def __init__(self, samples: Iterable[Sample], stack: ExitStack) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile(prefix="graphferry-"))  # noqa: SIM115
        self._offsets = []
        for sample in samples:
            self._offsets.append(self._file.tell())
            pickle.dump(dict(sample) if isinstance(sample, Mapping) else sample, self._file)

    def __iter__(self) -> Iterator[Sample]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)


def _is_one(data: object) -> bool:
    return isinstance(data, str | os.PathLike | Mapping | np.ndarray)


def _iterated(data: Any) -> Iterator[Any]:
    """A function stands for what it yields, as TensorFlow's representative datasets do."""
    try:
        return iter(data() if isinstance(data, Callable) and not isinstance(data, Iterable) else data)  # type: ignore[arg-type]
    except TypeError:
        remedy = "Give a path, a dict of arrays by input name, or an iterable of those."
        raise BadArgument(f"a {type(data).__name__} holds no samples", remedy=remedy) from None


def _files_in(folder: Path) -> list[Path]:
    if (folder / MANIFEST).is_file():
        return [folder / name for name in sample_files(folder)]
    files = sorted(x for x in folder.iterdir() if x.suffix.lower() in _SUFFIXES and not x.name.startswith("."))
    if not files:
        cause = f"this folder holds no .npz or .npy file, and is no golden record: it has no {MANIFEST}"
        raise BadArgument(cause, remedy=_SAVE_IT, file=folder)
    return files


@contextmanager
def _opened(sample: Sample, graph: Graph) -> Iterator[Mapping[str, Any]]:
    """The arrays by input name. Errors name the file."""
    names = [str(value.name) for value in graph.inputs]
    if isinstance(sample, Mapping):
        yield sample
    elif isinstance(sample, list | tuple) and len(sample) == len(names):
        yield dict(zip(names, sample, strict=True))
    elif not isinstance(sample, str | os.PathLike):
        yield _named({"arr_0": sample}, names)
    else:
        try:
            if (feeds := recorded_feeds(Path(sample))) is not None:
                yield feeds
            else:
                with opened_arrays(Path(sample), remedy=_SAVE_IT) as arrays:
                    yield _named(arrays, names)
        except Error as error:
            error.locate(file=sample)
            raise


def _named(arrays: Mapping[str, Any], names: list[str]) -> Mapping[str, Any]:
    if any(key.startswith("in:") for key in arrays):  # a record of inputs with their outputs
        return {key.removeprefix("in:"): x for key, x in arrays.items() if not key.startswith(("out:", "slack:"))}
    if list(arrays) != ["arr_0"] or names == ["arr_0"]:
        return arrays
    if len(names) != 1:
        raise BadArgument(f"this holds one array, but the inputs are {', '.join(map(repr, names))}", remedy=_SAVE_IT)
    return {names[0]: arrays["arr_0"]}


def _arranged(arrays: Mapping[str, Any], graph: Graph) -> Feeds:
    return dict(zip((str(value.name) for value in graph.inputs), arrange_feeds(graph, arrays), strict=True))
