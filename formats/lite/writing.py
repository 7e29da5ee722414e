"""Records to a .tflite file. The tables come first, and the weights stream after them one at a time."""

import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphferry.formats.lite.packing import FlatbufferPacker, Later
from graphferry.formats.lite.records import (
    PACKED_BITS,
    LiteModel,
    LiteOperator,
    LiteQuantization,
    LiteSignature,
    LiteSubgraph,
    LiteTensor,
)
from graphferry.formats.lite.schema import ENUMS, UNIONS, FlatTable
from graphferry.ir.dtypes import UINT8, Array, encode
from graphferry.ir.tensors import Tensor, row_major_bytes

LARGEST_FLATBUFFER = 2**31 - 2**27  # bytes of weights that leave room for the tables below the format's limit
_ALIGNMENT, _WIDE_ALIGNMENT = 16, 64  # what LiteRT asks of a buffer, and a cache line for those that fill several
_LAST_OLD_CODE = ENUMS["BuiltinOperator"]["PLACEHOLDER_FOR_GREATER_OP_CODES"]


def write_lite_model(path: Path, model: LiteModel) -> None:
    tables = _ModelTables()
    root = tables.model(model)
    is_large = sum(size for _, _, size, _ in tables.contents) > LARGEST_FLATBUFFER
    for buffer, _, size, place in tables.contents:
        buffer.fields.update({"offset": place, "size": size} if is_large else {"data": place})
    packer = FlatbufferPacker(root)
    with path.open("wb") as file:
        file.seek(len(packer.data))
        for _, (content, type), size, place in tables.contents:
            file.write(bytes(-(file.tell() + 4) % (_WIDE_ALIGNMENT if size > 256 else _ALIGNMENT)))
            if is_large:
                struct.pack_into("<Q", packer.data, place.at, file.tell() + 4)
            else:
                packer.point(place.at, file.tell())
            file.write(struct.pack("<I", 0 if is_large else size))
            file.write(_stored(content, type).data)
        file.write(bytes(_ALIGNMENT))  # XNNPACK reads a little past the end of a tensor
        file.seek(0)
        file.write(packer.data)
    if model.files:
        with zipfile.ZipFile(path, "a") as archive:
            for name, data in model.files.items():
                archive.writestr(zipfile.ZipInfo(name), data)


def _stored(content: Tensor, type: str) -> Array:
    if type == "STRING":
        words = [encode(word) for word in content.numpy().flat]
        bounds = np.cumsum([4 * (len(words) + 2), *map(len, words)]).tolist()
        return np.frombuffer(struct.pack(f"<{len(words) + 2}i", len(words), *bounds) + b"".join(words), UINT8)
    raw = row_major_bytes(content.numpy())
    if bits := PACKED_BITS.get(type):
        groups = np.pad(raw & (1 << bits) - 1, (0, -raw.size % (8 // bits))).reshape(-1, 8 // bits)
        return np.bitwise_or.reduce(groups << np.arange(0, 8, bits, dtype=UINT8), axis=1)
    return raw


def _stored_size(content: Tensor, type: str) -> int:
    if type == "STRING":
        return _stored(content, type).size
    return -(-content.size * PACKED_BITS.get(type, 8 * content.dtype.itemsize) // 8)


def _table(type: str, /, **fields: Any) -> FlatTable:
    return FlatTable(type, fields)


class _ModelTables:
    def __init__(self) -> None:
        self.contents: list[tuple[FlatTable, tuple[Tensor, str], int, Later]] = []  # of buffers 1, 2 and so on
        self._buffers: dict[Tensor, int] = {}
        self._codes: dict[tuple[str, bool, int], int] = {}

    def model(self, model: LiteModel) -> FlatTable:
        subgraphs = list(map(self._subgraph, model.subgraphs))
        metadata = [
            _table("Metadata", name=name, buffer=self._buffer(Tensor.of(np.frombuffer(data, UINT8)), "UINT8"))
            for name, data in model.metadata.items()
        ]
        return _table(
            "Model",
            version=3,
            operator_codes=[_operator_code(*code) for code in self._codes],
            subgraphs=subgraphs,
            description=model.description,
            buffers=[_table("Buffer"), *(entry[0] for entry in self.contents)],
            metadata=metadata,
            signature_defs=list(map(_signature, model.signatures)),
        )

    def _buffer(self, content: Tensor | None, type: str) -> int:
        if content is None or not (content.size or type == "STRING"):
            return 0
        if content not in self._buffers:
            self.contents.append((_table("Buffer"), (content, type), _stored_size(content, type), Later()))
            self._buffers[content] = len(self.contents)
        return self._buffers[content]

    def _subgraph(self, subgraph: LiteSubgraph) -> FlatTable:
        return _table(
            "SubGraph",
            tensors=list(map(self._tensor, subgraph.tensors)),
            inputs=subgraph.inputs,
            outputs=subgraph.outputs,
            operators=list(map(self._operator, subgraph.operators)),
            name=subgraph.name,
        )

    def _tensor(self, tensor: LiteTensor) -> FlatTable:
        return _table(
            "Tensor",
            shape=tensor.shape,
            type=tensor.type,
            buffer=self._buffer(tensor.content, tensor.type),
            name=tensor.name,
            quantization=tensor.quantization and _quantization(tensor.quantization),
            is_variable=tensor.is_variable,
            shape_signature=tensor.shape_signature,
            has_rank=tensor.has_rank,
        )

    def _operator(self, operator: LiteOperator) -> FlatTable:
        options = operator.options
        union = "builtin_options2" if options and options.type in UNIONS["BuiltinOptions2"] else "builtin_options"
        return _table(
            "Operator",
            opcode_index=self._codes.setdefault((operator.op, operator.is_custom, operator.version), len(self._codes)),
            inputs=operator.inputs,
            outputs=operator.outputs,
            custom_options=operator.custom_options or None,
            intermediates=operator.intermediates or None,
            **{union: options},
        )


def _operator_code(op: str, is_custom: bool, version: int) -> FlatTable:
    number = ENUMS["BuiltinOperator"]["CUSTOM" if is_custom else op]
    return _table(
        "OperatorCode",
        deprecated_builtin_code=min(number, _LAST_OLD_CODE),
        custom_code=op if is_custom else None,
        version=version,
        builtin_code=number,
    )


def _quantization(quantization: LiteQuantization) -> FlatTable:
    return _table(
        "QuantizationParameters",
        scale=quantization.scale.tolist() or None,
        zero_point=quantization.zero_point.tolist() or None,
        details=quantization.details,
        quantized_dimension=quantization.axis,
    )


def _signature(signature: LiteSignature) -> FlatTable:
    def listed(ports: dict[str, int]) -> Sequence[FlatTable]:
        return [_table("TensorMap", name=name, tensor_index=index) for name, index in ports.items()]

    return _table(
        "SignatureDef",
        inputs=listed(signature.inputs),
        outputs=listed(signature.outputs),
        signature_key=signature.key,
        subgraph_index=signature.subgraph,
    )
