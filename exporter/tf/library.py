"""Names the nodes and functions that emitters made, and turns them into the records that are written."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphferry.exporter.tf.names import NodeNames
from graphferry.formats.tf.attributes import FunctionRef
from graphferry.formats.tf.records import ARGUMENT, Function, NodeDef, Ref
from graphferry.ir.dtypes import STRING
from graphferry.ir.tensors import Tensor
from graphferry.mappings.to_tf.program import PARAMETER, TfFunction, TfNode, TfTensor


class Library:
    """Collects the functions that nodes call, callees first."""

    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}

    def records(
        self, nodes: Iterable[TfNode], names: NodeNames, named: Mapping[TfNode, str], arguments: Mapping[TfTensor, Ref]
    ) -> tuple[list[NodeDef], dict[TfNode, str]]:
        """A record and a name for each node. Those in `named` have their names already."""
        given, records = dict(named), []
        for node in nodes:
            if node.op == PARAMETER:
                continue
            name = given[node] = named.get(node) or names.take(node.name)
            inputs = [arguments.get(tensor) or (given[tensor.node], tensor.position) for tensor in node.inputs]
            attrs = {key: self.add(x) if isinstance(x, TfFunction) else x for key, x in node.attrs.items()}
            records.append(NodeDef(name, node.op, inputs, attrs))
        return records, given

    def add(self, function: TfFunction) -> FunctionRef:
        tensors = [*function.parameters, *function.captures]
        arguments = {tensor: (f"argument_{index}", 0) for index, tensor in enumerate(tensors)}
        nodes = [
            NodeDef(name, ARGUMENT, (), {"T": x.dtype, "shape": function.shapes.get(x)} | _handle(x))
            for x, (name, _) in arguments.items()
        ]
        names = NodeNames(
            *(node.name for node in nodes), *(f"result_{index}" for index in range(len(function.results)))
        )
        body, given = self.records(function.nodes(), names, {}, arguments)
        results = [arguments.get(tensor) or (given[tensor.node], tensor.position) for tensor in function.results]
        # Equal bodies keep apart by their number, since a gradient rewrites each for the op that calls it.
        name = f"{function.name}_{len(self.functions)}_{_digest([*nodes, *body], results)}"
        by_name = {node.name: node for node in (*nodes, *body)}
        self.functions[name] = Function(name, by_name, [node.name for node in nodes], results)
        return FunctionRef(name)


def _handle(tensor: TfTensor) -> dict[str, Any]:
    return tensor.node.attrs if tensor.node.op == PARAMETER else {}


def _digest(nodes: Iterable[NodeDef], results: list[Ref]) -> str:
    """TensorFlow keeps one function of each name in a process, so two models may share a name only for equal bodies."""
    digest = hashlib.sha256(repr(results).encode())
    for node in nodes:
        digest.update(ascii((node.name, node.op, node.inputs)).encode())
        for attr in node.attrs.values():
            if isinstance(attr, Tensor):
                content = attr.numpy()
                attr = (attr.shape, content.tolist() if attr.dtype == STRING else content.tobytes())
            digest.update(ascii(attr).encode() if not isinstance(attr, np.dtype) else attr.char.encode())
    return digest.hexdigest()[:16]
