"""A .tflite file to records. Every index is checked here, and weights stay on disk."""

import mmap
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphferry.formats.files import OpenFile
from graphferry.formats.lite.flatbuffer import ByteRange, FlatbufferReader, damaged
from graphferry.formats.lite.records import (
    DTYPES,
    OMITTED,
    LiteModel,
    LiteOperator,
    LiteQuantization,
    LiteSignature,
    LiteSubgraph,
    LiteTensor,
)
from graphferry.formats.lite.schema import ENUMS, IDENTIFIER, LITERT_VERSION, NAMES, FlatTable
from graphferry.formats.lite.tensors import sparse_tensor, stored_tensor
from graphferry.ir.errors import Error, Unsupported

_MAX_RANK = 64
_MOST_APPENDED = 1 << 28  # bytes of appended files, once unpacked


def read_lite_model(path: Path) -> LiteModel:
    file = OpenFile(path)
    try:
        if file.peek(4, 4) != IDENTIFIER:
            raise damaged("it does not begin as a TensorFlow Lite model")
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            model = FlatbufferReader(data).root("Model")
        return _ModelReader(file, model.fields).model()
    except Error as error:
        error.locate(file=path)
        raise


def _checked(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise damaged(f"it refers to {what} {index} of {count}")
    return index


class _ModelReader:
    def __init__(self, file: OpenFile, model: dict[str, Any]) -> None:
        self._file = file
        self._model = model
        # Before this flag, an empty shape was a scalar's.
        self._marks_ranks = any(x.fields["has_rank"] for each in model["subgraphs"] for x in each.fields["tensors"])
        self._unread = 4 * file.size  # of what is copied into memory, which many tables could share

    def model(self) -> LiteModel:
        if self._model["version"] != 3:
            raise damaged(f"its schema's version is {self._model['version']}, and LiteRT reads only version 3")
        subgraphs = [self._subgraph(table.fields) for table in self._model["subgraphs"]]
        _checked(0, len(subgraphs), "subgraph")
        signatures = [_signature(table.fields, subgraphs) for table in self._model["signature_defs"]]
        entries = (table.fields for table in self._model["metadata"])
        metadata = {entry["name"]: self._bytes(self._buffer(entry["buffer"])) for entry in entries}
        return LiteModel(subgraphs, signatures, self._model["description"], metadata, _appended(self._file.path))

    def _buffer(self, index: int) -> ByteRange:
        buffers = self._model["buffers"]
        if index == 0 and not buffers:
            return ByteRange(0, 0)
        fields = buffers[_checked(index, len(buffers), "buffer")].fields
        return self._inside_or_after(fields["data"], fields["offset"], fields["size"])

    def _inside_or_after(self, inside: ByteRange, offset: int, size: int) -> ByteRange:
        """A flatbuffer ends at 2 GB, so a large model keeps its bytes after it. An offset of 1 is a placeholder."""
        if offset <= 1:
            return inside
        self._file.require(offset, size)
        return ByteRange(offset, size)

    def _bytes(self, data: ByteRange) -> bytes:
        self._unread -= data.size
        if self._unread < 0:
            raise damaged("its metadata and custom options stand for more than 4 times its size")
        return self._file.read(*data) if data.size else b""

    def _subgraph(self, fields: dict[str, Any]) -> LiteSubgraph:
        tensors = [self._tensor(table.fields) for table in fields["tensors"]]
        operators = [self._operator(table.fields, len(tensors)) for table in fields["operators"]]
        inputs, outputs = ([_checked(i, len(tensors), "tensor") for i in fields[key]] for key in ("inputs", "outputs"))
        return LiteSubgraph(fields["name"], tensors, operators, inputs, outputs)

    def _tensor(self, fields: dict[str, Any]) -> LiteTensor:
        name, type, shape, signature = (fields[key] for key in ("name", "type", "shape", "shape_signature"))
        if type not in ENUMS["TensorType"]:
            raise Unsupported(f"the tensor {name!r} has the type {type}, which LiteRT {LITERT_VERSION} does not know")
        if fields["external_buffer"]:
            cause = f"the content of the tensor {name!r} is in another file"
            raise Unsupported(cause, remedy="Export the model with its weights inside.")
        if max(len(shape), len(signature)) > _MAX_RANK or min((*shape, *signature), default=0) < -1:
            raise damaged(f"the tensor {name!r} has a negative dim, or more than {_MAX_RANK} dims")
        if -1 in shape:  # as some other converters write a dynamic dim
            shape, signature = tuple(map(abs, shape)), signature or shape
        has_rank = fields["has_rank"] or bool(shape) or not self._marks_ranks
        tensor = LiteTensor(name, type, shape, signature or None, has_rank)
        tensor.is_variable = fields["is_variable"]
        tensor.quantization = _quantization(fields["quantization"], name, shape)
        data = self._buffer(fields["buffer"])
        if type in DTYPES and fields["sparsity"]:
            tensor.content = sparse_tensor(self._file, data, name, type, shape, fields["sparsity"])
        elif type in DTYPES and data.size:
            tensor.content = stored_tensor(self._file, data, name, type, shape)
        return tensor

    def _operator(self, fields: dict[str, Any], tensors: int) -> LiteOperator:
        codes = self._model["operator_codes"]
        code = codes[_checked(fields["opcode_index"], len(codes), "operator code")].fields
        # Old files have only the first of these fields, which ends at 127.
        number = max(
            code["deprecated_builtin_code"], ENUMS["BuiltinOperator"].get(code["builtin_code"], code["builtin_code"])
        )
        op = NAMES["BuiltinOperator"].get(number, f"BUILTIN_{number}")
        inputs, outputs, intermediates = (
            [index if index == OMITTED else _checked(index, tensors, "tensor") for index in fields[key]]
            for key in ("inputs", "outputs", "intermediates")
        )
        large = fields["large_custom_options_offset"], fields["large_custom_options_size"]
        return LiteOperator(
            code["custom_code"] if op == "CUSTOM" else op,
            inputs,
            outputs,
            self._options(fields["builtin_options"] or fields["builtin_options2"]),
            code["version"],
            op == "CUSTOM",
            self._bytes(self._inside_or_after(fields["custom_options"], *large)),
            intermediates,
        )

    def _options(self, table: FlatTable | None) -> FlatTable | None:
        for name, value in table.fields.items() if table else ():
            if table and isinstance(value, ByteRange):
                table.fields[name] = self._bytes(value)
        return table


def _quantization(table: FlatTable | None, name: str, shape: Sequence[int]) -> LiteQuantization | None:
    if table is None or not (table.fields["scale"] or table.fields["details"]):
        return None
    scale, zero_point = np.array(table.fields["scale"], np.float32), np.array(table.fields["zero_point"], np.int64)
    axis = table.fields["quantized_dimension"]
    if len(shape) == 1:  # old converters gave a depthwise convolution's bias the axis of its filter
        axis = 0
    if len(zero_point) == 1:
        zero_point = zero_point.repeat(len(scale))
    fits = len(scale) == 1 or (0 <= axis < len(shape) and shape[axis] == len(scale))
    if not table.fields["details"] and (len(zero_point) != len(scale) or not fits):
        raise damaged(f"the scales and zero points of the tensor {name!r} do not fit its shape")
    return LiteQuantization(scale, zero_point, axis, table.fields["details"])


def _signature(fields: dict[str, Any], subgraphs: Sequence[LiteSubgraph]) -> LiteSignature:
    index = _checked(fields["subgraph_index"], len(subgraphs), "subgraph")
    count = len(subgraphs[index].tensors)
    inputs, outputs = (
        {entry.fields["name"]: _checked(entry.fields["tensor_index"], count, "tensor") for entry in fields[key]}
        for key in ("inputs", "outputs")
    )
    return LiteSignature(fields["signature_key"], index, inputs, outputs)


def _appended(path: Path) -> dict[str, bytes]:
    """LiteRT does not look at them, so weights that happen to end like an archive are no fault."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_APPENDED:
                raise Unsupported(f"the files that are appended to it take more than {_MOST_APPENDED >> 20} MiB")
            return {entry.filename: archive.read(entry) for entry in archive.infolist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        return {}
