"""Writes a model with one tensor in memory at a time."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import google_crc32c
import numpy as np
import onnx

from graphferry.formats import wire
from graphferry.formats.onnx.tensors import stored_bytes, stored_size, tensor_header, tensor_proto
from graphferry.ir.dtypes import STRING
from graphferry.ir.errors import Unsupported
from graphferry.ir.progress import tracked
from graphferry.ir.tensors import Tensor

LARGEST_MESSAGE = 2**31 - 2**20  # protobuf's limit, less room for the fields around the graph
_ALIGNMENT = 1 << 16  # lets runtimes map a tensor into memory, on Windows too
_ALIGNED_FROM = 1 << 20  # bytes
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers


def is_streamed(tensor: Tensor) -> bool:
    return tensor.dtype != STRING and tensor.nbytes >= wire.LARGE


def is_data_file_of(model_name: str, name: str) -> bool:
    return re.fullmatch(rf"{re.escape(model_name)}\.[0-9a-f]{{8}}\.data", name) is not None


def write_model(path: Path, model: onnx.ModelProto, initializers: Mapping[str, Tensor]) -> None:
    """Write `model` with `initializers` added to its graph; those go to a file beside it if they must."""
    streamed = {name: tensor for name, tensor in initializers.items() if is_streamed(tensor)}
    model.graph.initializer.extend(tensor_proto(x, name) for name, x in initializers.items() if name not in streamed)
    graph = model.graph.SerializeToString(deterministic=True)
    if len(graph) > LARGEST_MESSAGE:
        raise Unsupported("the graph and its strings take more than 2 GB, which an ONNX file cannot hold")
    _check(model, streamed)
    prefixes = [_prefix(name, tensor) for name, tensor in streamed.items()]
    size = len(graph) + sum(map(len, prefixes)) + sum(map(_size, streamed.values()))
    if size > LARGEST_MESSAGE:
        graph += onnx.GraphProto(initializer=_write_external(path, streamed)).SerializeToString()
        size, prefixes = len(graph), []
    model.ClearField("graph")
    fields = model.ListFields()
    head = onnx.ModelProto(**{field.name: content for field, content in fields if field.number < _GRAPH})
    tail = onnx.ModelProto(**{field.name: content for field, content in fields if field.number > _GRAPH})
    with path.open("wb") as stream:
        stream.writelines([head.SerializeToString(), _key(_GRAPH, size), graph])
        for tensor, prefix in zip(_in_turn(streamed), prefixes, strict=False):
            stream.write(prefix)
            stream.write(_content(tensor))
        stream.write(tail.SerializeToString())


def _check(model: onnx.ModelProto, streamed: Mapping[str, Tensor]) -> None:
    """ONNX's own checker, without the weights: as inputs they are defined all the same."""
    scalar = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    weights = onnx.GraphProto(input=[onnx.ValueInfoProto(name=name, type=scalar) for name in streamed])
    try:
        onnx.checker.check_model(model.SerializeToString() + onnx.ModelProto(graph=weights).SerializeToString())
    except (onnx.checker.ValidationError, ValueError) as fault:
        cause = f"the ONNX file would be invalid: {' '.join(str(fault).split())[:500]}"
        raise Unsupported(cause, remedy="Please report it. --no-optimize, or another --opset, may avoid it.") from None


def _write_external(model_path: Path, tensors: Mapping[str, Tensor]) -> list[onnx.TensorProto]:
    """The file's name holds a checksum, so that publishing it cannot harm the model that it replaces."""
    draft, checksum, offsets = model_path.with_name(f"{model_path.name}.data"), 0, []
    with draft.open("wb") as stream:
        for tensor in _in_turn(tensors):
            stream.write(bytes(-stream.tell() % (_ALIGNMENT if tensor.nbytes >= _ALIGNED_FROM else 64)))
            offsets.append(stream.tell())
            content = _content(tensor)
            stream.write(content)
            checksum = google_crc32c.extend(checksum, np.frombuffer(content, np.uint8))
            del content  # before the next one is read
    location = draft.rename(model_path.with_name(f"{model_path.name}.{checksum:08x}.data")).name
    protos = [tensor_header(tensor, name) for name, tensor in tensors.items()]
    for proto, tensor, offset in zip(protos, tensors.values(), offsets, strict=True):
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, entry in {"location": location, "offset": offset, "length": _size(tensor)}.items():
            proto.external_data.add(key=key, value=str(entry))
    return protos


def _in_turn(tensors: Mapping[str, Tensor]) -> Iterable[Tensor]:
    return tracked("Writing weights", tensors.values(), _size)


def _size(tensor: Tensor) -> int:
    return stored_size(tensor.dtype, tensor.size)


def _content(tensor: Tensor) -> memoryview:
    content = stored_bytes(tensor.numpy())
    assert content.nbytes == _size(tensor), f"{tensor} holds {content.nbytes} bytes"
    return content


def _prefix(name: str, tensor: Tensor) -> bytes:
    """An initializer's field, up to where its elements start."""
    header = tensor_header(tensor, name).SerializeToString() + _key(_RAW_DATA, _size(tensor))
    return _key(_INITIALIZER, len(header) + _size(tensor)) + header


def _key(number: int, size: int) -> bytes:
    return wire.varint(number << 3 | wire.DELIMITED) + wire.varint(size)
