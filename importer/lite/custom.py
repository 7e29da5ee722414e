"""Operators without a mapper of their own. A Flex op is TensorFlow's, as is a custom op with the name of one."""

from collections.abc import Iterable, Sequence
from typing import Any

from graphferry.formats.lite.custom_options import flex_node, option_map
from graphferry.formats.lite.records import LiteOperator, LiteSubgraph
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.op_defs import op_def
from graphferry.formats.tf.records import Attrs, NodeDef
from graphferry.formats.tf.schemas import message_class, parse
from graphferry.importer.lite.tensors import declared_shape, dtype_of
from graphferry.importer.tf.program import Program
from graphferry.importer.tf.translator import TfTranslator
from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.ops.custom import keep
from graphferry.ir.types import tensor_type
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import MAPPERS
from graphferry.mappings.from_tf.state.resources import Resource

_FLEX = "Flex"


def is_tensorflow_op(operator: LiteOperator) -> bool:
    return operator.is_custom and MAPPERS.get(operator.op.removeprefix(_FLEX)) is not None


class _NoStore:
    """The file holds none of what TensorFlow's own variables and tables are restored from."""

    def adopt(self, node: NodeDef, fresh: Resource) -> Resource:
        raise Unsupported("TensorFlow's own variables and tables are not supported in a TensorFlow Lite file")

    def asset(self, name: Value) -> bytes:
        raise Unsupported("it reads a file that is not part of the model")

    def resources(self) -> Iterable[Resource]:
        return ()


def map_foreign(
    b: Builder, graph: LiteSubgraph, operator: LiteOperator, inputs: list[Any], keep_unknown: str | None
) -> list[Any]:
    if not is_tensorflow_op(operator):
        if keep_unknown is None:
            raise Unsupported(f"the op {operator.op} is not supported")
        return _kept(b, graph, operator, inputs, keep_unknown)
    proto = message_class("GraphDef")()
    if operator.op.startswith(_FLEX):
        proto.node.append(parse("NodeDef", flex_node(operator.custom_options)))
        proto.node[0].name, proto.node[0].input[:] = "node", ["input"] * len(inputs)
    holder = GraphDef(proto, None)
    node = holder.nodes.get("node") or NodeDef("node", operator.op, (), _attrs(graph, operator))
    if any(node.functions()):
        raise Unsupported(f"{node.op} calls a TensorFlow function, which the file does not hold")
    return list(TfTranslator(b, Program(holder), _NoStore()).map(node, inputs))


def _attrs(graph: LiteSubgraph, operator: LiteOperator) -> Attrs:
    """The converter writes a node's attributes as the options, but with its own numbers for the dtypes."""
    given, definition = option_map(operator.custom_options), op_def(operator.op)
    if definition is None:
        return given
    attrs = definition.defaults | {k: x for k, x in given.items() if "type" not in definition.attr_types.get(k, "type")}
    for arguments, tensors in ((definition.inputs, operator.inputs), (definition.outputs, operator.outputs)):
        if not any(argument.is_list for argument in arguments):
            if len(tensors) != len(arguments):
                raise InvalidModel(f"{operator.op} has {len(tensors)} tensors where TensorFlow's has {len(arguments)}")
            pairs = zip(arguments, tensors, strict=True)
            attrs |= {x.type_attr: dtype_of(graph.tensors[index]) for x, index in pairs if x.type_attr}
    if missing := definition.attr_types.keys() - attrs.keys():
        raise Unsupported(f"it lacks the attribute {min(missing)!r} of TensorFlow's {operator.op}")
    return attrs


def _kept(b: Builder, graph: LiteSubgraph, operator: LiteOperator, inputs: Sequence[Any], domain: str) -> list[Value]:
    if not all(x is None or isinstance(x, Value) for x in inputs):
        raise Unsupported(f"{operator.op} cannot be kept: it takes a handle or a list, which ONNX has not")
    try:
        attrs = option_map(operator.custom_options) if operator.is_custom else {}
    except InvalidModel:  # they may be in any format
        attrs = {"custom_options": tuple(operator.custom_options)}
    attrs |= {name: x for name, x in (operator.options.fields if operator.options else {}).items() if x is not None}
    outputs = [graph.tensors[index] for index in operator.outputs]
    types = [tensor_type(dtype_of(x), declared_shape(x) or None) for x in outputs]
    return keep(
        b, domain, operator.op, inputs, {k: int(x) if isinstance(x, bool) else x for k, x in attrs.items()}, types
    )
