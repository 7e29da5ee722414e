"""Values on a pipe, in a form that depends on no version of Python or NumPy, and that any language can read.

A message is a line of JSON, {"value": VALUE, "sizes": [...]}, and then as many buffers, of those sizes in bytes.
A VALUE is null, a boolean, a number, a string, a list of VALUEs, or one of these:

    {"array": "float32", "shape": [2, 3], "buffer": 0}    in C order; int4 and the like take a byte each
    {"strings": ["a", "b"], "shape": [2]}                 bytes that are not UTF-8 are escaped as U+DC80 to U+DCFF
    {"bytes": 0}    {"path": "model.onnx"}    {"pairs": [[KEY, VALUE], ...]}
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


def dtype_named(name: str) -> np.dtype[Any]:
    """Where ml_dtypes is not loaded, bfloat16 and the narrower types are records of one field, which has that name."""
    try:
        return np.dtype(name)
    except TypeError:
        return np.dtype([(name, "u2" if name == "bfloat16" else "u1")])


def name_of(dtype: np.dtype[Any]) -> str:
    return dtype.names[0] if dtype.names else dtype.name


def strings(words: Iterable[str | bytes], shape: Iterable[int]) -> NDArray[Any]:
    text = [word.decode(errors="surrogateescape") if isinstance(word, bytes) else word for word in words]
    return np.array(text, object).reshape(tuple(shape))


def encoded(array: NDArray[Any]) -> NDArray[Any]:
    """An array of strings as one of bytes."""
    words = [word.encode(errors="surrogateescape") if isinstance(word, str) else word for word in array.flat]
    return np.array(words, object).reshape(array.shape)


def within(budget: int, named: Iterable[tuple[str, object]]) -> dict[str, NDArray[Any]]:
    """The arrays among `named` that fit in `budget` bytes, the earlier ones first."""
    kept = {}
    for name, array in named:
        if isinstance(array, np.ndarray) and array.nbytes <= budget:
            kept[name] = array
            budget -= array.nbytes
    return kept


def send(pipe: IO[bytes], value: object) -> None:
    buffers: list[memoryview] = []
    header = {"value": _packed(value, buffers), "sizes": [len(buffer) for buffer in buffers]}
    pipe.write(json.dumps(header).encode() + b"\n")
    pipe.writelines(buffers)
    pipe.flush()


def receive(pipe: Any) -> Any:
    line = pipe.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header = json.loads(line)
    buffers = [np.empty(size, np.uint8) for size in header["sizes"]]
    if any(pipe.readinto(buffer) != buffer.size for buffer in buffers):
        raise EOFError
    return _unpacked(header["value"], buffers)


def _packed(value: object, buffers: list[memoryview]) -> object:
    if isinstance(value, bytes):
        buffers.append(memoryview(value))
        return {"bytes": len(buffers) - 1}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        return {"strings": strings(value.ravel().tolist(), [-1]).tolist(), "shape": value.shape}
    if isinstance(value, np.ndarray):
        buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return {"array": name_of(value.dtype), "shape": value.shape, "buffer": len(buffers) - 1}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return {"path": str(Path(value).absolute())}
    if isinstance(value, Mapping):
        return {"pairs": [[_packed(key, buffers), _packed(item, buffers)] for key, item in value.items()]}
    return [_packed(item, buffers) for item in value] if isinstance(value, (list, tuple)) else value


def _unpacked(value: Any, buffers: list[NDArray[np.uint8]]) -> Any:
    if not isinstance(value, dict):
        return [_unpacked(item, buffers) for item in value] if isinstance(value, list) else value
    if "array" in value:
        return buffers[value["buffer"]].view(dtype_named(value["array"])).reshape(value["shape"])
    if "strings" in value:
        return strings(value["strings"], value["shape"])
    if "pairs" in value:
        return {_unpacked(key, buffers): _unpacked(item, buffers) for key, item in value["pairs"]}
    return Path(value["path"]) if "path" in value else buffers[value["bytes"]].tobytes()
