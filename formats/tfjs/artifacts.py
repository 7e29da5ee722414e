"""What `model.json` holds, and its weights."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile, refuse_lfs_pointer
from graphferry.formats.paths import file_inside
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.evaluation import FAULTS

_STORED = ("bool", "complex64", "float32", "int32")
_QUANTIZED = ("float16", "uint8", "uint16")


@contextmanager
def as_invalid_json(path: Path) -> Iterator[None]:
    """For code that takes the JSON's structure on trust."""
    try:
        yield
    except (*FAULTS, RecursionError) as fault:
        what = f"it lacks {fault}" if isinstance(fault, KeyError) else str(fault)[:300]
        raise InvalidModel(f"this is no valid TensorFlow.js model: {what}", remedy=DOWNLOAD_AGAIN, file=path) from None


@dataclass(frozen=True)
class Artifacts:
    path: Path
    content: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Artifacts":
        with as_invalid_json(path):
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict) or not isinstance(content.get("modelTopology"), dict):
                remedy = "Give the model.json that has a modelTopology."
                raise InvalidModel("this TensorFlow.js file has no graph and no layers", remedy=remedy, file=path)
        return cls(path, content)

    @property
    def is_graph(self) -> bool:
        """Else it is a layers model. Older files do not state their format."""
        return "node" in self.content["modelTopology"]

    @property
    def producer(self) -> str:
        kind = "graph model" if self.is_graph else "layers model"
        return ", ".join(map(str, filter(None, [kind, *map(self.content.get, ("generatedBy", "convertedBy"))])))[:200]

    def shards(self) -> list[list[Path]]:
        """The files of each group of weights."""
        with as_invalid_json(self.path):
            groups = self.content.get("weightsManifest") or ()
            names = [[*group["paths"]] for group in groups]
            if len({name for group in names for name in group}) < sum(map(len, names)):
                raise ValueError("it names a shard twice")
            return [[file_inside(self.path.parent, name, what="shard") for name in group] for group in names]

    def weights(self) -> dict[str, Array]:
        """Without the state of an optimiser."""
        found = {}
        with as_invalid_json(self.path):
            for group, paths in zip(self.content.get("weightsManifest") or (), self.shards(), strict=True):
                reader = _ShardReader(paths)
                arrays = [(spec, reader.weight(spec)) for spec in group["weights"]]
                found.update({spec["name"]: array for spec, array in arrays if spec.get("group") != "optimizer"})
        return found


class _ShardReader:
    """A group's shards are one run of bytes, cut anywhere."""

    def __init__(self, paths: list[Path]) -> None:
        files = [OpenFile(path) for path in paths]
        for file in files:
            refuse_lfs_pointer(file)
        self._rest = memoryview(b"".join(file.read(0, file.size) for file in files))

    def weight(self, spec: Mapping[str, Any]) -> Array:
        name, shape, dtype, quantization = spec["name"], spec["shape"], spec["dtype"], spec.get("quantization")
        if not all(isinstance(size, int) and size >= 0 for size in shape):
            raise ValueError(f"the weight {name!r} has the shape {shape}")
        if dtype == "string":
            lengths = (int(self._take(name, "uint32", 1)[0]) for _ in range(math.prod(shape)))
            words = [dtypes.decode(self._take(name, "uint8", length).tobytes()) for length in lengths]
            return np.array(words, dtypes.STRING).reshape(shape)
        stored = quantization["dtype"] if quantization else dtype
        if dtype not in _STORED or (quantization and stored not in _QUANTIZED):
            raise ValueError(f"the weight {name!r} has the dtype {stored if dtype in _STORED else dtype!r}")
        array = self._take(name, "uint8" if stored == "bool" else stored, math.prod(shape)).reshape(shape)
        if quantization and stored != "float16":
            array = array * float(quantization["scale"]) + float(quantization["min"])
            array = np.floor(array + 0.5) if dtype == "int32" else array
        return np.asarray(array).astype(dtype, copy=False)

    def _take(self, name: str, dtype: str, count: int) -> Array:
        size = count * np.dtype(dtype).itemsize
        if size > len(self._rest):
            raise InvalidModel(f"its shards end inside the weight {name!r}", remedy=DOWNLOAD_AGAIN)
        taken, self._rest = self._rest[:size], self._rest[size:]
        return np.frombuffer(taken, dtype)
