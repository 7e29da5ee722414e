"""The content of constant tensors: plain, packed, strings and sparse."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from graphferry.formats.files import OpenFile
from graphferry.formats.lite.flatbuffer import ByteRange, damaged
from graphferry.formats.lite.records import DTYPES, PACKED_BITS
from graphferry.formats.lite.schema import FlatTable
from graphferry.ir.dtypes import STRING, Array, decode
from graphferry.ir.errors import Unsupported
from graphferry.ir.tensors import Tensor

_LARGEST_SPARSE = 1 << 31  # bytes, once dense


def stored_tensor(file: OpenFile, data: ByteRange, name: str, type: str, shape: Sequence[int]) -> Tensor:
    if type == "STRING":
        return Tensor.of(_strings(file.read(*data), name, math.prod(shape)).reshape(shape))
    size = -(-math.prod(shape) * PACKED_BITS.get(type, 8 * DTYPES[type].itemsize) // 8)
    if data.size < size:
        raise damaged(f"the tensor {name!r} has {data.size} bytes, but {type.lower()}{list(shape)} takes {size}")
    return Tensor(DTYPES[type], shape, partial(_elements, file, ByteRange(data.offset, size), type, shape))


def _elements(file: OpenFile, data: ByteRange, type: str, shape: Sequence[int]) -> Array:
    raw = file.read_array(*data)
    if bits := PACKED_BITS.get(type):
        raw = (raw[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).ravel()[: math.prod(shape)]
    return (raw != 0 if type == "BOOL" else raw.view(DTYPES[type])).reshape(shape)


def _strings(data: bytes, name: str, count: int) -> Array:
    """They are stored as their number, where each begins, where the last ends, and their bytes."""
    header = np.frombuffer(data, "<i4", count + 2).tolist() if len(data) >= 4 * (count + 2) else [-1]
    bounds = header[1:]
    if header[0] != count or bounds != sorted(bounds) or bounds[0] < 0 or bounds[-1] > len(data):
        raise damaged(f"the tensor {name!r} does not hold {count} strings")
    return np.array([decode(data[bounds[index] : bounds[index + 1]]) for index in range(count)], STRING)


def sparse_tensor(
    file: OpenFile, data: ByteRange, name: str, type: str, shape: Sequence[int], sparsity: FlatTable
) -> Tensor:
    """Its elements are stored by levels, one for each axis and each axis of a block. A level is dense or compressed."""
    order, block_map, levels = (sparsity.fields[key] for key in ("traversal_order", "block_map", "dim_metadata"))
    rank, fault = len(shape), damaged(f"the indices of the sparse tensor {name!r} do not fit its shape")
    if math.prod(shape) * DTYPES[type].itemsize > _LARGEST_SPARSE or type == "STRING":
        raise Unsupported(f"the sparse tensor {name!r} holds strings, or would take more than 2 GiB once dense")
    if sorted(order) != list(range(rank + len(block_map))) or len(levels) != len(order):
        raise fault
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for index, axis in enumerate(block_map):
        block = levels[order.index(rank + index)].fields["dense_size"]
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            raise fault
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.fields["format"] == "DENSE":
            if len(places) * sizes[axis] > max(math.prod(shape), 1):
                raise fault
            places = (places[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        segments, indices = (_indices(file, level.fields[key]) for key in ("array_segments", "array_indices"))
        counts = np.diff(segments)
        if len(segments) != len(places) + 1 or (counts < 0).any() or counts.sum() != len(indices):
            raise fault
        if ((indices < 0) | (indices >= sizes[axis])).any():
            raise fault
        places = np.repeat(places, counts) + indices * strides[axis]
    values = stored_tensor(file, data, name, type, places.shape)

    def load() -> Array:
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[places] = values.numpy()
        return dense.reshape(shape)

    return Tensor(values.dtype, shape, load)


def _indices(file: OpenFile, vector: FlatTable | None) -> Array:
    values = vector.fields["values"] if vector else ()
    return np.array(file.read_array(*values) if isinstance(values, ByteRange) else values, np.int64)
