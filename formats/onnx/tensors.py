"""TensorProto to lazy tensors, and arrays to the bytes that ONNX stores."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from graphferry.formats import wire
from graphferry.formats.files import OpenFile, refuse_lfs_pointer
from graphferry.formats.paths import file_inside
from graphferry.ir import dtypes
from graphferry.ir.dtypes import STRING, Array, DType
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.evaluation import LARGEST_FOLDED_BYTES
from graphferry.ir.tensors import Tensor, row_major_bytes

_HIGHEST_RANK = 64  # NumPy's
_MOST_OPEN_FILES = 64  # PyTorch writes a file for each tensor, more than a process may hold open
_BITS_BY_NAME = {
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "int2": 2,
    "uint2": 2,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}
_BITS = {dtype: _BITS_BY_NAME[dtype.name] for dtype in dtypes.ALL if dtype.name in _BITS_BY_NAME}


def stored_size(dtype: DType, count: int) -> int:
    """The bytes that `count` elements take in `raw_data`, where narrow types are packed."""
    return -(-count * _BITS.get(dtype, 8 * dtype.itemsize) // 8)


def stored_bytes(array: Array) -> memoryview:
    if array.dtype in _BITS:
        return memoryview(onnx.numpy_helper.from_array(array).raw_data)
    return row_major_bytes(array).data


def tensor_proto(tensor: Tensor, name: str | None = None) -> onnx.TensorProto:
    proto = tensor_header(tensor, name)
    if tensor.dtype == STRING:
        proto.string_data.extend(map(dtypes.encode, tensor.numpy().flat))
    else:
        proto.raw_data = bytes(stored_bytes(tensor.numpy()))
    return proto


def tensor_header(tensor: Tensor, name: str | None) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, dims=tensor.shape, data_type=dtypes.to_onnx(tensor.dtype))


class TensorReader:
    """Reads the tensors of one model. `file` is None for a model in memory."""

    def __init__(self, file: OpenFile | None) -> None:
        self._file = file
        self._held: dict[str, OpenFile] = {}
        self.external_paths: dict[str, Path] = {}

    def dense(self, proto: onnx.TensorProto) -> Tensor:
        dtype, shape = dtypes.from_onnx(proto.data_type), _shape(proto.dims, proto.name)
        if proto.HasField("segment"):
            raise Unsupported(f"the tensor {proto.name!r} is stored in segments")
        is_external = proto.data_location == onnx.TensorProto.EXTERNAL
        if dtype == STRING or not (is_external or proto.HasField("raw_data")):
            return Tensor.of(_from_fields(proto, dtype, shape))
        size = stored_size(dtype, math.prod(shape))
        data = self._external(proto, size) if is_external else wire.payload(proto.raw_data, self._file)
        if data.size != size:
            what = f"the tensor {proto.name!r} is {dtype}{list(shape)}"
            raise InvalidModel(f"{what}, which takes {size} bytes, but it holds {data.size}")
        tensor = Tensor(dtype, shape, lambda: _from_bytes(data.read(), dtype, shape))
        return tensor if size >= wire.LARGE else Tensor.of(tensor.numpy())

    def sparse(self, proto: onnx.SparseTensorProto) -> Tensor:
        name, shape = proto.values.name, _shape(proto.dims, proto.values.name)
        values, indices = self.dense(proto.values).numpy(), self.dense(proto.indices).numpy()
        if math.prod(shape) * values.itemsize > LARGEST_FOLDED_BYTES:
            raise Unsupported(f"the sparse tensor {name!r} of shape {list(shape)} is too large to hold densely")
        bounds = math.prod(shape) if indices.ndim == 1 else np.array(shape, np.int64)
        fits = values.ndim == 1 and indices.shape in (values.shape, (*values.shape, len(shape)))
        if not fits or indices.dtype.kind != "i" or ((indices < 0) | (indices >= bounds)).any():
            raise InvalidModel(f"the indices of the sparse tensor {name!r} do not fit its values or its shape")

        def load() -> Array:
            dense = np.full(shape, "" if values.dtype == STRING else 0, values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
            return dense

        return Tensor(values.dtype, shape, load)

    def _external(self, proto: onnx.TensorProto, size: int) -> wire.Payload:
        if self._file is None:
            remedy = "Give the path of the model, or load it with its external data."
            raise InvalidModel(f"the tensor {proto.name!r} is in an external file", remedy=remedy)
        entries = {text(entry.key): text(entry.value) for entry in proto.external_data}
        location = entries.get("location", "")
        file = self._held.get(location) or self._open(self._file.path.parent, location)
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or size
        except ValueError:
            raise InvalidModel(f"the offset or length of the tensor {proto.name!r} is not a number") from None
        file.require(offset, length)
        if location in self._held:
            return wire.Payload(length, partial(file.read_array, offset, length))
        path = file.path.absolute()
        return wire.Payload(length, lambda: OpenFile(path).read_array(offset, length))

    def _open(self, folder: Path, location: str) -> OpenFile:
        file = OpenFile(file_inside(folder, location, what="external data file"))
        refuse_lfs_pointer(file)
        self.external_paths[location] = file.path
        if len(self._held) < _MOST_OPEN_FILES:
            self._held[location] = file
        return file


def text(field: str | bytes) -> str:
    """protobuf gives bytes for a string field that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def _shape(sizes: Sequence[int], name: str) -> tuple[int, ...]:
    if len(sizes) > _HIGHEST_RANK or min(sizes, default=0) < 0 or math.prod(filter(None, sizes)) >= 2**59:
        raise InvalidModel(f"the tensor {name!r} has an impossible shape, {sizes[:_HIGHEST_RANK]}")
    return tuple(sizes)


def _from_bytes(data: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    if dtype in _BITS:
        return onnx.numpy_helper.to_array(
            onnx.TensorProto(dims=shape, data_type=dtypes.to_onnx(dtype), raw_data=data.tobytes())
        )
    return data.view(dtype).reshape(shape)


def _from_fields(proto: onnx.TensorProto, dtype: DType, shape: tuple[int, ...]) -> Array:
    try:
        if dtype == STRING:
            return np.array([dtypes.decode(word) for word in proto.string_data], STRING).reshape(shape)
        return onnx.numpy_helper.to_array(proto)
    except ValueError:
        what = f"the tensor {proto.name!r} is {dtypes.name_of(dtype)}{list(shape)}"
        raise InvalidModel(f"{what}, but it holds another number of elements") from None
