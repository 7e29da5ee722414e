"""Tensors, sequences and maps as a description in JSON and plain arrays. docs/golden-format.md specifies this."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array

DTYPES = {dtypes.name_of(dtype): dtype for dtype in dtypes.ALL}
_LONGEST_KEY = 100


def pack(value: Any, label: str, arrays: dict[str, Array]) -> dict[str, Any] | None:
    """The description of `value`. Its elements are added to `arrays`, under keys that resemble `label`."""
    if value is None:
        return None
    if isinstance(value, list):
        return {"kind": "sequence", "items": [pack(x, f"{label}.{index}", arrays) for index, x in enumerate(value)]}
    if isinstance(value, dict):
        sides = {"keys": list(value), "values": list(value.values())}
        return {"kind": "map"} | {side: pack(_column(x), f"{label}.{side}", arrays) for side, x in sides.items()}
    array = np.asarray(value)
    described = {"kind": "tensor", "dtype": dtypes.name_of(array.dtype), "shape": list(array.shape)}
    if array.dtype != dtypes.STRING:
        return described | {"array": _add(array, label, arrays)}
    words = [dtypes.encode(word) for word in array.flat]  # NumPy's own strings lose trailing NULs
    content = _add(np.frombuffer(b"".join(words), dtypes.UINT8), f"{label}.bytes", arrays)
    lengths = _add(np.array([len(word) for word in words], dtypes.INT64), f"{label}.lengths", arrays)
    return described | {"bytes": content, "lengths": lengths}


def unpack(described: Any, arrays: Mapping[str, Array]) -> Any:
    """Raises KeyError, TypeError or ValueError if the two do not fit."""
    if described is None:
        return None
    kind = described["kind"]
    if kind == "sequence":
        return [unpack(item, arrays) for item in described["items"]]
    if kind == "map":
        return dict(zip(*(unpack(described[side], arrays).tolist() for side in ("keys", "values")), strict=True))
    if kind != "tensor":
        raise ValueError(f"{kind!r} is no kind of value")
    dtype, shape = DTYPES[described["dtype"]], tuple(described["shape"])
    if dtype == dtypes.STRING:
        return _strings(arrays[described["bytes"]].tobytes(), arrays[described["lengths"]]).reshape(shape)
    array = arrays[described["array"]]
    if array.shape != shape:
        raise ValueError(f"the array {described['array']!r} has the shape {list(array.shape)}, not {list(shape)}")
    return array.astype(dtype, copy=False)


def _column(items: list[Any]) -> Array:
    return np.array(items, dtypes.STRING if any(isinstance(item, str) for item in items) else None)


def _add(array: Array, label: str, arrays: dict[str, Array]) -> str:
    """A key is the name of a file in a zip archive, which a model's text must not steer."""
    key = re.sub(r"[^\w:.-]", "_", label[:_LONGEST_KEY], flags=re.ASCII)
    while key in arrays or key.endswith(".npy"):  # numpy.load confuses KEY and KEY.npy
        key += f"_{len(arrays)}"
    arrays[key] = array
    return key


def _strings(content: bytes, lengths: Array) -> Array:
    if lengths.min(initial=0) < 0 or lengths.sum() != len(content):
        raise ValueError("the lengths of its strings do not add up")
    spans = zip(np.cumsum(lengths).tolist(), lengths.tolist(), strict=True)
    return np.array([dtypes.decode(content[end - length : end]) for end, length in spans], dtypes.STRING)
