"""An ONNX model as plain records, with its tensors still on disk."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto

from graphferry.formats import wire
from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile
from graphferry.formats.onnx.tensors import TensorReader, text
from graphferry.formats.onnx.types import read_type
from graphferry.ir import dtypes
from graphferry.ir.errors import Error, InvalidModel, Unsupported
from graphferry.ir.graph import Origin
from graphferry.ir.tensors import Tensor

DEEPEST_CALL = 48  # functions and subgraphs together
FunctionKey = tuple[str, str, str]  # domain, name, overload
_RAW = "onnx.TensorProto.raw_data"
_SAME_AS_RAW = ("onnx.TensorProto.float_data", "onnx.TensorProto.double_data")  # byte for byte, once packed
_FIELDS: dict[int, str] = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
}


class Attribute(NamedTuple):
    kind: int
    value: Any
    reference: str = ""  # in a function, the attribute of the call that stands here


@dataclass(slots=True, eq=False)
class NodeRecord:
    name: str
    op: str
    domain: str
    overload: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Attribute]
    annotations: dict[str, Any]

    @property
    def origin(self) -> Origin:
        return Origin(self.name or next(filter(None, self.outputs), ""), self.op)

    @property
    def function_key(self) -> FunctionKey:
        return self.domain, self.op, self.overload

    @property
    def subgraphs(self) -> list[GraphRecord]:
        return [attr.value for attr in self.attrs.values() if isinstance(attr.value, GraphRecord)]


@dataclass(slots=True, eq=False)
class GraphRecord:
    inputs: list[str]  # without the initializers that are listed as inputs
    outputs: list[str]
    nodes: list[NodeRecord]
    constants: dict[str, Tensor]
    declared: dict[str, onnx.ValueInfoProto]


class FunctionRecord(NamedTuple):
    graph: GraphRecord
    opsets: dict[str, int]
    defaults: dict[str, Attribute]


class ModelRecord(NamedTuple):
    graph: GraphRecord
    opsets: dict[str, int]
    functions: dict[FunctionKey, FunctionRecord]
    proto: onnx.ModelProto
    external_paths: list[Path]


def read_model(source: Path | onnx.ModelProto) -> ModelRecord:
    file = OpenFile(source) if isinstance(source, Path) else None
    proto = source if file is None else wire.parse_file(file, onnx.ModelProto, _RAW, _SAME_AS_RAW)
    assert isinstance(proto, onnx.ModelProto)
    if not proto.HasField("graph") or not proto.opset_import:
        raise InvalidModel("the model lacks its graph or its opset: it may be truncated", remedy=DOWNLOAD_AGAIN)
    reader = _Reader(file)
    functions = {(_domain(x.domain), text(x.name), text(x.overload)): reader.function(x) for x in proto.functions}
    if len(functions) < len(proto.functions):
        raise InvalidModel("two functions have the same name")
    graph = reader.graph(proto.graph)
    return ModelRecord(graph, _opsets(proto.opset_import), functions, proto, list(reader.external_paths.values()))


def check_depth(depth: int) -> None:
    if depth > DEEPEST_CALL:
        raise Unsupported(f"functions and subgraphs are nested more than {DEEPEST_CALL} deep")


def annotations_of(proto: Any) -> dict[str, Any]:
    """The doc string and the properties of a message, as keywords for another message's constructor."""
    found: dict[str, Any] = {}
    if proto.doc_string:
        found["doc_string"] = text(proto.doc_string)
    if proto.metadata_props:
        properties = {text(entry.key): text(entry.value) for entry in proto.metadata_props}
        found["metadata_props"] = [{"key": key, "value": value} for key, value in properties.items()]
    return found


def _domain(field: str) -> str:
    return "" if field == "ai.onnx" else text(field)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _names(fields: Iterable[str]) -> list[str]:
    names = list(map(text, fields))
    while names and not names[-1]:
        names.pop()
    return names


class _Reader(TensorReader):
    _depth = 0

    def graph(self, proto: onnx.GraphProto) -> GraphRecord:
        constants = {text(x.name): self.dense(x) for x in proto.initializer}
        constants |= {text(x.values.name): self.sparse(x) for x in proto.sparse_initializer}
        if len(constants) < len(proto.initializer) + len(proto.sparse_initializer):
            names = sorted(text(x.name) for x in (*proto.initializer, *(x.values for x in proto.sparse_initializer)))
            name = next(name for name, following in itertools.pairwise(names) if name == following)
            raise InvalidModel(f"duplicate name: two initializers are called {name!r}")
        declared = {text(x.name): x for x in (*proto.value_info, *proto.output, *proto.input)}
        inputs = [name for x in proto.input if (name := text(x.name)) not in constants]
        outputs = [text(x.name) for x in proto.output]
        check_depth(self._depth)
        self._depth += 1
        nodes = list(map(self.node, proto.node))
        self._depth -= 1
        return GraphRecord(inputs, outputs, nodes, constants, declared)

    def function(self, proto: onnx.FunctionProto) -> FunctionRecord:
        graph = GraphRecord(_names(proto.input), _names(proto.output), list(map(self.node, proto.node)), {}, {})
        defaults = {text(x.name): self.attribute(x) for x in proto.attribute_proto}
        return FunctionRecord(graph, _opsets(proto.opset_import), defaults)

    def node(self, proto: onnx.NodeProto) -> NodeRecord:
        names = text(proto.name), text(proto.op_type), _domain(proto.domain), text(proto.overload)
        node = NodeRecord(*names, _names(proto.input), _names(proto.output), {}, annotations_of(proto))
        try:
            node.attrs = {text(x.name): self.attribute(x) for x in proto.attribute}
            if len(node.attrs) < len(proto.attribute):
                raise InvalidModel("two attributes have the same name")
        except Error as error:
            error.locate(node=str(node.origin))
            raise
        return node

    def attribute(self, proto: AttributeProto) -> Attribute:
        if proto.ref_attr_name:
            return Attribute(proto.type, None, text(proto.ref_attr_name))
        filled = {field.name for field, _ in proto.ListFields()}
        kinds = [kind for kind, field in _FIELDS.items() if field in filled]
        kind = proto.type or next(iter(kinds), 0)  # the oldest exporters leave the type out
        if kinds and kinds != [kind]:
            raise InvalidModel(f"the attribute {proto.name!r} holds another type than the one that it declares")
        # Only custom ops have attributes of other types, and the model may be cut short of them.
        return Attribute(kind, self._content(getattr(proto, _FIELDS[kind])) if kind in _FIELDS else None)

    def _content(self, field: Any) -> Any:
        match field:
            case int() | float():
                return field
            case bytes():
                return dtypes.decode(field)
            case onnx.TensorProto():
                return self.dense(field)
            case onnx.SparseTensorProto():
                return self.sparse(field)
            case onnx.GraphProto():
                return self.graph(field)
            case onnx.TypeProto():
                return read_type(field)
        return tuple(map(dtypes.decode, field)) if field and isinstance(field[0], bytes) else tuple(field)
