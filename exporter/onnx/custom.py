"""Nodes of other people's domains, which are written as they stand."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from graphferry.exporter.onnx.names import writable
from graphferry.formats.onnx.tensors import tensor_proto
from graphferry.ir import dtypes
from graphferry.ir.graph import Node
from graphferry.ir.ops.custom import KEPT
from graphferry.ir.registry import definition
from graphferry.ir.tensors import Tensor


def is_custom(node: Node) -> bool:
    """A plug-in's op that has a decomposition is written as that, so that the file runs anywhere."""
    return node.op == KEPT or ("." in node.op and definition(node.op).decompose is None)


def custom_proto(node: Node, name: str, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
    attrs: Mapping[str, Any]
    if node.op == KEPT:
        unknown = node.attrs["unknown"]
        domain, op, attrs, kinds = unknown.domain, unknown.op, unknown.attrs, unknown.kinds
    else:
        (domain, _, op), attrs, kinds = node.op.rpartition("."), node.attrs, {}
    proto = onnx.helper.make_node(writable(op), inputs, outputs, name, domain=writable(domain))
    for key in sorted(attrs):
        content = _plain(attrs[key])
        kind: Any = kinds.get(key, onnx.AttributeProto.INTS) if content == [] else None
        proto.attribute.append(onnx.helper.make_attribute(writable(key), content, attr_type=kind))
    return proto


def _plain(content: Any) -> Any:
    if isinstance(content, tuple | list):
        return list(map(_plain, content))
    if isinstance(content, np.ndarray | Tensor):
        return tensor_proto(content if isinstance(content, Tensor) else Tensor.of(content))
    return dtypes.encode(content) if isinstance(content, str) else content
