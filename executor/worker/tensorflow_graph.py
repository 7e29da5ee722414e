"""A TensorFlow graph in a session, set up as TensorFlow Serving would."""

from __future__ import annotations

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
_NO_GPU = b"\x0a\x07\x0a\x03GPU\x10\x00"
_AS_WRITTEN = b"\x52\x12" + b"\x1a\x0b\x18" + b"\xff" * 9 + b"\x01" + b"\x52\x03\x98\x01\x01"  # level L0, no Grappler


class Feed(NamedTuple):
    tensor: str
    dtype: int = 0  # TensorFlow's code, if the graph says it
    shape: Sequence[int] | None = None  # with -1 for any size


class SetupStep(NamedTuple):
    ops: Sequence[str]
    paths: Mapping[str, Path]  # by the tensor that is fed each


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
        plugins: Sequence[str] = (),
        optimizes: bool = False,
        needs_python: bool = False,
        lacks_cudnn: bool = False,
    ) -> None:
        """Unless it `optimizes`, each op runs as it is written: optimising costs more than a few runs save."""
        config = _SOFT_PLACEMENT + _AS_WRITTEN * (not optimizes)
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
        fed = {self._feeds.get(name, Feed(name)).tensor: array for name, array in feeds.items()}
        codes = {feed.tensor: feed.dtype for feed in self._feeds.values()}
        tensors = [self._fetches.get(name, name) for name in outputs]
        computed = [tensor for tensor in dict.fromkeys(tensors) if tensor not in fed]
        known = {**fed, **dict(zip(computed, self._engine.run(fed, codes, computed, []) if computed else ()))}
        return [known[tensor] for tensor in tensors]

    def tensors(self, feeds: Mapping[str, Any], names: Sequence[str], budget: int) -> dict[str, NDArray[Any]]:
        return wire.within(budget, zip(names, self.run_part(feeds, names)))


def _check_shape(name: str, array: NDArray[Any], shape: Sequence[int] | None) -> None:
    """The C API leaves that to its caller."""
    if shape is not None and (
        len(shape) != array.ndim or any(size not in (-1, given) for size, given in zip(shape, array.shape))
    ):
        raise ValueError(f"Cannot feed a value of shape {list(array.shape)} to {name!r}, whose shape is {list(shape)}")
