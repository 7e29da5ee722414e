"""TensorProto and TensorShapeProto."""

import math
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError

from graphferry.formats import wire
from graphferry.formats.files import OpenFile
from graphferry.formats.tf.dtypes import RESOURCE, VARIANT, from_tf
from graphferry.formats.tf.schemas import Message
from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.tensors import Repeated, Tensor

Shape = tuple[int | None, ...]

MAX_RANK = 64  # NumPy's
MOST_REPEATED_BYTES = 1 << 31  # of a constant that lists fewer values than it has
_MAX_BYTES = 2**63 - 1
# dtype: (the field that lists its values, the type of the numbers there)
_FIELDS: dict[DType, tuple[str, DType]] = {
    dtypes.FLOAT32: ("float_val", dtypes.FLOAT32),
    dtypes.FLOAT64: ("double_val", dtypes.FLOAT64),
    dtypes.INT64: ("int64_val", dtypes.INT64),
    dtypes.UINT32: ("uint32_val", dtypes.UINT32),
    dtypes.UINT64: ("uint64_val", dtypes.UINT64),
    dtypes.BOOL: ("bool_val", dtypes.BOOL),
    dtypes.COMPLEX64: ("scomplex_val", dtypes.FLOAT32),
    dtypes.COMPLEX128: ("dcomplex_val", dtypes.FLOAT64),
}


def read_shape(proto: Message) -> Shape | None:
    """None stands for an unknown rank, and for an unknown dim."""
    if proto.unknown_rank:
        return None
    if len(proto.dim) > MAX_RANK:
        raise Unsupported(f"a shape has {len(proto.dim)} dims; the limit is {MAX_RANK}")
    return tuple([None if dim.size < 0 else dim.size for dim in proto.dim])


def read_type(code: int, shape_proto: Message) -> tuple[DType, tuple[int, ...]]:
    """The dtype and shape of a stored tensor."""
    dtype, declared = from_tf(code), read_shape(shape_proto)
    if dtype in (RESOURCE, VARIANT):
        raise Unsupported("a stored tensor of type resource or variant cannot be read")
    shape = tuple([size for size in declared or () if size is not None])
    if shape != declared:
        raise InvalidModel("a stored tensor has an incomplete shape")
    if math.prod([size or 1 for size in shape]) * dtype.itemsize > _MAX_BYTES:
        raise InvalidModel(f"a stored tensor has the impossible shape {list(shape)}")
    return dtype, shape


def check_size(stored: int, dtype: DType, shape: Sequence[int]) -> None:
    if stored != (expected := math.prod(shape) * dtype.itemsize):
        described = f"{dtypes.name_of(dtype)}{list(shape)}"
        raise InvalidModel(f"tensor bytes disagree with the shape: {described} takes {expected} bytes, not {stored}")


def from_bytes(data: Array, dtype: DType, shape: Sequence[int]) -> Array:
    flat = data != 0 if dtype == dtypes.BOOL else data.view(dtype)
    return flat.reshape(shape)


def read_lengths(data: bytes, count: int) -> tuple[list[int], int]:
    """The lengths that open a block of `count` strings, and the position after them."""
    lengths, position = [], 0
    try:
        for _ in range(count):
            length, position = wire.read_varint(data, position)
            lengths.append(length)
    except DecodeError:
        raise InvalidModel(f"tensor bytes disagree with the shape: they hold fewer than {count} strings") from None
    return lengths, position


def split_strings(data: bytes, position: int, lengths: Sequence[int]) -> Array:
    if position + sum(lengths) != len(data):
        raise InvalidModel("tensor bytes disagree with the lengths of its strings")
    words = [dtypes.decode(data[position : (position := position + length)]) for length in lengths]
    return np.array(words, dtypes.STRING)


def read_tensor(proto: Message, file: OpenFile | None) -> Tensor:
    """`file` is where the message was parsed from, if anywhere."""
    dtype, shape = read_type(proto.dtype, proto.tensor_shape)
    count = math.prod(shape)
    if count == 0:
        return Tensor.of(np.empty(shape, dtype))
    content = wire.payload(proto.tensor_content, file)
    if not content.size:
        return _repeating_last(_listed_values(proto, dtype), shape)
    if dtype == dtypes.STRING:
        data = content.read().tobytes()
        lengths, position = read_lengths(data, count)
        return Tensor.of(split_strings(data, position, lengths).reshape(shape))
    check_size(content.size, dtype, shape)
    return Tensor(dtype, shape, lambda: from_bytes(content.read(), dtype, shape))


def _listed_values(proto: Message, dtype: DType) -> Array:
    if dtype == dtypes.STRING:
        return np.array([dtypes.decode(word) for word in proto.string_val] or [""], dtype)
    if dtype in _FIELDS:
        field, stored = _FIELDS[dtype]
        values = np.array(getattr(proto, field), stored)
        if values.nbytes % dtype.itemsize:
            raise InvalidModel("a complex tensor lists an odd number of parts")
        return values.view(dtype)
    if dtypes.is_integer(dtype):
        return np.array(proto.int_val, np.int32).astype(dtype)
    if dtype.itemsize == 2:
        return np.array(proto.half_val, np.int32).astype(np.uint16).view(dtype)
    return np.frombuffer(proto.float8_val, dtype)


def _repeating_last(values: Array, shape: tuple[int, ...]) -> Tensor:
    count = math.prod(shape)
    if values.size > count:
        raise InvalidModel(f"tensor values disagree with the shape: {list(shape)} cannot hold {values.size}")
    if values.size == count:
        return Tensor.of(values.reshape(shape))
    if count * values.itemsize > MOST_REPEATED_BYTES:
        cause = f"a constant declares {count:,} elements but lists {values.size:,}"
        raise Unsupported(f"{cause}; the limit for such a constant is {MOST_REPEATED_BYTES >> 30} GiB")
    if values.size <= 1:
        return Repeated(values.reshape(()) if values.size else np.zeros((), values.dtype), shape)
    return Tensor(values.dtype, shape, lambda: np.pad(values, (0, count - values.size), "edge").reshape(shape))
