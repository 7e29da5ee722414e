"""A lowered graph as ONNX's messages, less the main graph's initializers."""

from collections.abc import Hashable
from typing import Any

import onnx
from onnx import AttributeProto

from graphferry.exporter.onnx.custom import custom_proto, is_custom
from graphferry.exporter.onnx.extensions import extension_proto
from graphferry.exporter.onnx.names import ValueNames, writable
from graphferry.formats.onnx.signatures import signature_of
from graphferry.formats.onnx.tensors import tensor_proto
from graphferry.formats.onnx.types import type_proto
from graphferry.ir import dtypes
from graphferry.ir.graph import Graph, Node
from graphferry.ir.progress import tracked
from graphferry.ir.schemas import Schema
from graphferry.ir.tensors import Tensor
from graphferry.ir.value import MOST_SYMBOLIC_ELEMENTS, Value
from graphferry.mappings.onnx_versions.forms import form_at


class GraphWriter:
    def __init__(self, graph: Graph, opset: int) -> None:
        self.initializers: dict[str, Tensor] = {}
        self.domains: dict[str, int] = {"": opset}
        self.has_custom_nodes = False
        self._main = graph
        self._opset = opset
        self._names: dict[Value, str] = {value: writable(str(value.name)) for value in (*graph.inputs, *graph.outputs)}
        self._value_names = ValueNames(self._names.values())
        self._node_names = ValueNames()
        self._constants: dict[Hashable, str] = {}

    def fill(self, proto: onnx.GraphProto, graph: Graph) -> None:
        """Add the nodes and constants of `graph`. Its interface has names already."""
        names, nodes = self._names, graph.nodes
        names.update((result, names[output]) for result, output in zip(graph.results, graph.outputs, strict=True))
        # First, so that no made-up name takes one of the source's. Of a value and its correction, the later is meant.
        for node in reversed(nodes):
            for value in node.outputs:
                if value.origin and value not in names:
                    names[value] = self._value_names.claim(value.origin)
        for node in tracked("Writing nodes", nodes):
            self._add_node(proto, node)

    def _add_node(self, graph_proto: onnx.GraphProto, node: Node) -> None:
        form, origin = form_at(node, self._opset), node.origin
        stem = origin and origin.name
        is_whole = origin is not None and (origin.op == node.op or any(value.origin for value in node.outputs))
        name = self._node_names.claim(node.op if not stem else stem if is_whole else f"{stem}/{node.op}")
        for value in node.outputs:
            if value not in self._names:
                self._names[value] = self._value_names.claim(f"{name}_output")
        operands = node.inputs if form is None else form.inputs
        inputs = ["" if value is None else self._name(value, graph_proto, node.graph) for value in operands]
        outputs = [self._names[value] for value in node.outputs]
        if form is None and is_custom(node):
            self._add_custom(graph_proto, node, custom_proto(node, name, inputs, outputs))
            return
        if form is None:
            graph_proto.node.append(extension_proto(node, name, inputs, outputs))
            self.domains[graph_proto.node[-1].domain] = 1
            return
        schema = form.schema
        annotations = node.metadata.get("onnx", {}) if node.metadata else {}
        proto = graph_proto.node.add(op_type=node.op, name=name, input=inputs, output=outputs, **annotations)
        if schema.domain:
            proto.domain = schema.domain
            self.domains[schema.domain] = max(self.domains.get(schema.domain, 1), schema.since)
        if node.subgraphs:
            captures = [capture for subgraph in node.subgraphs for capture in subgraph.captures]
            for at, capture in enumerate(captures, len(node.operands)):
                self._names[capture] = self._name(node.input(at), graph_proto, node.graph)
        for key in sorted(form.attrs):
            # repr tells 0.0 from -0.0
            if key not in schema.defaults or repr(form.attrs[key]) != repr(schema.defaults[key]):
                self._add_attribute(proto, schema, key, form.attrs[key])

    def _add_custom(self, graph_proto: onnx.GraphProto, node: Node, proto: onnx.NodeProto) -> None:
        """No schema tells a reader the types of its outputs, so the file does."""
        graph_proto.node.append(proto)
        self.has_custom_nodes = True
        self.domains[proto.domain] = self._main.metadata.get("onnx", {}).get("domains", {}).get(proto.domain, 1)
        for value in node.outputs:
            if value not in node.graph.sink.inputs:
                graph_proto.value_info.add(name=self._names[value], type=type_proto(value.type))

    def _add_attribute(self, node: onnx.NodeProto, schema: Schema, name: str, content: Any) -> None:
        signature = signature_of(node.op_type, schema.domain, schema.since)
        assert signature is not None
        kind: Any = signature.kinds[name]
        if isinstance(content, tuple) and not content and name not in schema.required:
            return
        proto = node.attribute.add(name=name, type=kind)
        match kind:
            case AttributeProto.INT:
                proto.i = content
            case AttributeProto.INTS:
                proto.ints.extend(content)
            case AttributeProto.FLOAT:
                proto.f = content
            case AttributeProto.FLOATS:
                proto.floats.extend(content)
            case AttributeProto.STRING:
                proto.s = dtypes.encode(content)
            case AttributeProto.STRINGS:
                proto.strings.extend(map(dtypes.encode, content))
            case AttributeProto.TENSOR:
                proto.t.CopyFrom(tensor_proto(content if isinstance(content, Tensor) else Tensor.of(content)))
            case AttributeProto.TYPE_PROTO:
                proto.tp.CopyFrom(type_proto(content))
            case AttributeProto.GRAPH:
                self._fill_subgraph(proto.g, content, f"{node.name}/{name}")

    def _fill_subgraph(self, proto: onnx.GraphProto, graph: Graph, name: str) -> None:
        proto.name = name
        for value in graph.inputs:
            self._names[value] = self._value_names.claim(value.origin or f"{name}_input")
            proto.input.add(name=self._names[value], type=type_proto(value.type))
        for value, result in zip(graph.outputs, graph.results, strict=True):
            self._names[value] = self._value_names.claim(result.origin or f"{name}_output")
            proto.output.add(name=self._names[value], type=type_proto(result.type))
        self.fill(proto, graph)

    def _name(self, value: Value, proto: onnx.GraphProto, graph: Graph) -> str:
        if value.graph is not None:
            return self._names[value]
        tensor = value.tensor
        assert tensor is not None
        # Shape inference reads only the constants of a node's own graph, so each graph has its small ones.
        is_small = tensor.size <= MOST_SYMBOLIC_ELEMENTS and not (value.name and tensor.size > 1)
        key = (graph, _content(tensor)) if is_small else tensor
        if key not in self._constants:
            name = self._constants[key] = self._value_names.claim(value.name or value.origin or "const")
            if is_small and graph is not self._main:
                proto.initializer.append(tensor_proto(tensor, name))
            else:
                self.initializers[name] = tensor
        return self._constants[key]


def _content(tensor: Tensor) -> Hashable:
    array = tensor.numpy()
    return tensor.dtype, tensor.shape, tuple(array.flat) if tensor.dtype == dtypes.STRING else array.tobytes()
