"""Restates the nodes of a TensorFlow.js graph so that TensorFlow computes what TensorFlow.js does."""

import base64
from collections.abc import Iterator, Mapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from graphferry.formats.tf.dtypes import from_tf, to_tf
from graphferry.formats.tf.graph_writer import graph_message
from graphferry.formats.tf.op_defs import op_def
from graphferry.formats.tf.records import NodeDef
from graphferry.formats.tf.schemas import Message, message_class
from graphferry.ir import dtypes
from graphferry.ir.dtypes import FLOAT32, INT32, Array
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.tensors import Tensor

# TensorFlow.js computes these in 32 bits. It does so with int64 too, but many of TensorFlow's ops demand that type.
# The oldest converters write a type as its number.
_WIDENED: dict[object, str] = dict.fromkeys(["DT_HALF", 19, "DT_DOUBLE", 2], "DT_FLOAT")
_WIDENED |= dict.fromkeys(["DT_INT8", 6, "DT_UINT8", 4], "DT_INT32")
_UNFUSED = {"_FusedConv2D": "Conv2D", "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative", "_FusedMatMul": "MatMul"}
_ACTIVATIONS = ("Elu", "LeakyRelu", "Relu", "Relu6", "Sigmoid")


def normalized(item: Any, key: str = "") -> Any:
    """The JSON of a graph as protobuf reads it."""
    if isinstance(item, dict):
        return {name: normalized(each, name) for name, each in item.items()}
    if isinstance(item, list):
        if key == "s" and item and isinstance(item[0], int):
            return base64.b64encode(bytes(item)).decode()
        return [normalized(each, key) for each in item]
    return _WIDENED.get(item, item) if key in ("type", "dtype") else item


def restate(nodes: MutableSequence[Message], weights: Mapping[str, Array], *, is_function: bool = False) -> set[str]:
    """In place. Gives the names of the nodes that have become an Identity."""
    restated = set()
    for node in list(nodes):
        if node.op == "Const":
            _fill(node, weights)
        elif node.op in _UNFUSED or node.op == "Prelu":
            nodes.extend(_Unfuser(node, is_function).nodes)
            restated.add(node.name)
        elif node.op == "Mod":
            node.op = "FloorMod"
        elif node.op in ("Div", "RealDiv") and dtypes.is_integer(from_tf(node.attr["T"].type or to_tf(FLOAT32))):
            node.op = "FloorDiv"
    for node in nodes:
        node.input[:] = [redirected(text, restated) for text in node.input] if is_function else node.input[:]
        if definition := op_def(node.op):
            for name in node.attr.keys() - definition.attr_types.keys():
                del node.attr[name]
    return restated


def redirected(text: str, restated: set[str]) -> str:
    """In a function, an input names its producer's output."""
    name = text.partition(":")[0]
    return f"{name}:output:0" if name in restated else text


def constant_node(name: str, array: Array) -> Message:
    record = NodeDef(name, "Const", (), {"value": Tensor.of(array), "dtype": array.dtype})
    return graph_message([record], []).node[0]


def _fill(node: Message, weights: Mapping[str, Array]) -> None:
    if node.name not in weights:
        raise InvalidModel(f"the weights manifest has no {node.name!r}")
    array, declared = weights[node.name], node.attr["dtype"].type
    node.attr.clear()
    node.MergeFrom(constant_node(node.name, array.astype(from_tf(declared), copy=False) if declared else array))


class _Unfuser:
    """Makes the plain `nodes` that compute what `node` did, which becomes an Identity of the last."""

    def __init__(self, node: Message, is_function: bool) -> None:
        self.nodes: list[Message] = []
        self._node, self._is_function = node, is_function
        data = [text for text in node.input if text[:1] != "^"]
        result = self._prelu(*data) if node.op == "Prelu" else self._fused(data[:2], iter(data[2:]))
        node.op, node.input[:] = "Identity", [result, *(text for text in node.input if text[:1] == "^")]
        node.attr["T"].type = to_tf(FLOAT32)

    def _fused(self, inputs: Sequence[str], extras: Iterator[str]) -> str:
        y = self._add(_UNFUSED[self._node.op], *inputs)
        for op in (name.decode() for name in self._node.attr["fused_ops"].list.s):
            if op in ("BiasAdd", "Prelu") and (extra := next(extras, None)):
                y = self._prelu(y, extra) if op == "Prelu" else self._add(op, y, extra)
            elif op in _ACTIVATIONS:
                y = self._add(op, y)
            elif op != "NoOp":
                raise Unsupported(f"TensorFlow.js has no fused {op} like this", node=repr(self._node.name))
        return y

    def _prelu(self, x: str, slope: str) -> str:
        zero = constant_node(f"{self._node.name}/unfused/zero", np.zeros((), FLOAT32))
        zero.input.append(f"^{x.partition(':')[0]}")  # which puts it in the frame of a TF1 loop
        self.nodes.append(zero)
        is_negative = self._add("Less", x, self._output(zero))
        return self._add("SelectV2", is_negative, self._add("Mul", x, slope), x)

    def _add(self, op: str, *inputs: str) -> str:
        node = message_class("NodeDef")(name=f"{self._node.name}/unfused/{op}", op=op, input=inputs)
        for name, attr in self._node.attr.items():
            node.attr["alpha" if name == "leakyrelu_alpha" else name].CopyFrom(attr)
        node.attr["T"].type = to_tf(FLOAT32)
        self.nodes.append(node)
        return self._output(node)

    def _output(self, node: Message) -> str:
        definition = op_def(node.op)
        return f"{node.name}:{definition.outputs[0].name}:0" if definition and self._is_function else str(node.name)


def cast_node(name: str, source: str, *, narrows: bool) -> Message:
    """From int64 to int32, or the other way."""
    node = message_class("NodeDef")(name=name, op="Cast", input=[source])
    node.attr["SrcT"].type, node.attr["DstT"].type = map(to_tf, (dtypes.INT64, INT32)[:: 1 if narrows else -1])
    return node
