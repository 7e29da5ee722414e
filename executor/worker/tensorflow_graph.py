"""A TensorFlow graph in a session, set up as TensorFlow Serving would."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from graphferry.executor.devices import is_cpu
from graphferry.executor.worker import tensorflow_c, wire
from graphferry.executor.worker.folders import inside
from graphferry.executor.worker.tensorflow_cudnn import without_cudnn
from graphferry.executor.worker.tensorflow_python import PythonEngine, import_op_packages, import_tensorflow

# Fields of a ConfigProto.
_SOFT_PLACEMENT = b"\x38\x01"
_NO_SPINNING = b"\x82\x01\x02\x48\x01"  # idle threads would take the cores from the other side
_NO_GPU = b"\x0a\x07\x0a\x03GPU\x10\x00"
_AS_WRITTEN = b"\x52\x12" + b"\x1a\x0b\x18" + b"\xff" * 9 + b"\x01" + b"\x52\x03\x98\x01\x01"  # level L0, no Grappler


class Feed(NamedTuple):
    tensor: str
    dtype: int = 0  # TensorFlow's code, if the graph says it
    shape: Sequence[int] | None = None  # with -1 for any size


class SetupStep(NamedTuple):
    ops: Sequence[str]
    paths: Mapping[str, Path]  # by the tensor that is fed each


class Carried(NamedTuple):
    """A variable, or a table's keys and values, that is given as `inputs` and returned as each INPUT_next."""

    inputs: Sequence[str]
    fed: Sequence[str]
    write: str
    read: Sequence[str]


def preload() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    if tensorflow_c.library() is None:
        import_tensorflow()


class GraphSession:
    """A name is one of `feeds` or `fetches`, or else a tensor's own."""

    def __init__(
        self,
        graph: bytes,
        feeds: Mapping[str, Feed],
        fetches: Mapping[str, str],
        setup: Sequence[SetupStep],
        device: str | None,
        carried: Sequence[Carried] = (),
        plugins: Sequence[str] = (),
        optimizes: bool = False,
        needs_python: bool = False,
        lacks_cudnn: bool = False,
    ) -> None:
        """Unless it `optimizes`, each op runs as it is written: optimising costs more than a few runs save."""
        config = _SOFT_PLACEMENT + _NO_SPINNING + _AS_WRITTEN * (not optimizes)
        library = None if needs_python or not (device is None or is_cpu(device)) else tensorflow_c.library()
        if needs_python:
            import_op_packages(plugins)
        self._engine: tensorflow_c.CEngine | PythonEngine = (
            tensorflow_c.CEngine(library, config + _NO_GPU * bool(device)) if library else PythonEngine(config, device)
        )
        self.runtime, self.inputs, self.outputs = self._engine.runtime, list(feeds), list(fetches)
        self._feeds, self._fetches = {name: Feed(*feed) for name, feed in feeds.items()}, fetches
        self._lacks_cudnn = lacks_cudnn
        self.extend(graph)
        for ops, paths in setup:
            self._set_up(ops, paths)
        self._carried = [Carried(*each) for each in carried]
        self._saved: dict[str, Any] = {}
        for each in self._carried:
            self.inputs += each.inputs
            self.outputs += [f"{name}_next" for name in each.inputs]
            with contextlib.suppress(Exception):  # a GraphDef's variable starts without a value
                self._saved.update(self._read(each))

    def saved_state(self) -> dict[str, Any]:
        return self._saved

    def _read(self, carried: Carried) -> dict[str, Any]:
        parts: list[Any] = self._engine.run({}, {}, carried.read, [])
        return dict(zip(carried.inputs, [part[parts[0].argsort()] for part in parts] if parts[1:] else parts))

    def _write(self, carried: Carried, feeds: Mapping[str, Any]) -> None:
        parts = [feeds[name] for name in carried.inputs]
        if parts[1:] and len(set(parts[0].tolist())) < parts[0].size:
            raise ValueError(f"{carried.inputs[0]!r} holds a key twice")
        self._engine.run(dict(zip(carried.fed, parts)), {}, [], [carried.write])

    def _set_up(self, ops: Sequence[str], paths: Mapping[str, Path]) -> None:
        """TensorFlow takes a checkpoint's path for a pattern, so it is given from within a folder like "run [1]"."""
        folder = next((path.parent for path in paths.values() if glob.has_magic(str(path.parent))), None)
        near = {name: f"./{path.name}" if path.parent == folder else str(path) for name, path in paths.items()}
        with inside(folder if folder and folder.is_dir() else None):
            self._engine.run({name: wire.strings([path], []) for name, path in near.items()}, {}, [], ops)

    def extend(self, graph: bytes) -> None:
        self._engine.extend(without_cudnn(graph) if self._lacks_cudnn else graph)

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        for name, array in feeds.items():
            _check_shape(name, array, self._feeds.get(name, Feed(name)).shape)
        return self.run_part(feeds, outputs)

    def run_part(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        state = {name for each in self._carried for name in each.inputs}
        for each in self._carried:
            if feeds.keys() >= {*each.inputs}:
                self._write(each, feeds)
        fed = {self._feeds.get(name, Feed(name)).tensor: x for name, x in feeds.items() if name not in state}
        codes = {feed.tensor: feed.dtype for feed in self._feeds.values()}
        tensors = [self._fetches.get(name, name) for name in outputs]
        later = {f"{name}_next" for name in state}.intersection(outputs)  # what is left when the whole call has run
        needed = dict.fromkeys([*tensors, *(self._fetches.values() if later else ())])
        computed = [tensor for tensor in needed if tensor not in fed and tensor not in later]
        known = {**fed, **dict(zip(computed, self._engine.run(fed, codes, computed, []) if computed else ()))}
        for each in self._carried if later else ():
            known.update({f"{name}_next": array for name, array in self._read(each).items()})
        return [known[tensor] for tensor in tensors]

    def tensors(self, feeds: Mapping[str, Any], names: Sequence[str], budget: int) -> dict[str, NDArray[Any]]:
        return wire.within(budget, zip(names, self.run_part(feeds, names)))


def _check_shape(name: str, array: NDArray[Any], shape: Sequence[int] | None) -> None:
    """The C API leaves that to its caller."""
    if shape is not None and (
        len(shape) != array.ndim or any(size not in (-1, given) for size, given in zip(shape, array.shape))
    ):
        raise ValueError(f"Cannot feed a value of shape {list(array.shape)} to {name!r}, whose shape is {list(shape)}")
