"""Looks inside a model that TensorFlow has loaded, without the importer. This runs in the runtime's process."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from graphferry.executor.sessions import TensorFlowSession, import_tensorflow
from graphferry.ir.dtypes import Array

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_STORED = ("ReadVariableOp", "Variable", "VariableV2")


class _Inlined:
    """TensorFlow cannot fetch from inside a function, so each call gets a copy of its body beside it."""

    def __init__(self, session: TensorFlowSession) -> None:
        graph = session.session.graph
        self.ops = {op.name: op for op in graph.get_operations()}  # named CALL/NODE, as the importer names them
        self.bodies: dict[Any, Any] = {}  # for each output of a call, the same tensor in the copy
        self._functions = {f.signature.name: f for f in graph.as_graph_def().library.function}
        self._graph = graph

    def tensor(self, name: str) -> Any:
        node, _, index = name.rpartition(":")
        for end in [at for at, char in enumerate(node) if char == "/"]:
            call = self.ops.get(node[:end])
            if call is not None and call.type in _CALLS and call.outputs and call.outputs[0] not in self.bodies:
                self._inline(node[:end], call)
        op = self.ops.get(node)
        is_there = op is not None and index.isdecimal() and int(index) < len(op.outputs)
        return op.outputs[int(index)] if op is not None and is_there and self._graph.is_fetchable(op) else None

    def _inline(self, name: str, call: Any) -> None:
        from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def

        function = self._functions[call.get_attr("f").name]
        with self._graph.as_default():
            body, flat_names = function_def_to_graph_def(function, include_library_functions=False)
            body.ClearField("library")
            given = {f"{arg.name}:0": x for arg, x in zip(function.signature.input_arg, call.inputs, strict=True)}
            nodes = [node.name for node in body.node]
            ops = dict(zip(nodes, import_tensorflow().import_graph_def(body, given, nodes, "inlined"), strict=True))
        self.ops.update({f"{name}/{node}": op for node, op in ops.items() if f"{node}:0" not in given})
        for output, arg in zip(call.outputs, function.signature.output_arg, strict=True):
            result = flat_names[function.ret[arg.name]]
            node, _, index = result.rpartition(":")
            self.bodies[output] = given[result] if result in given else ops[node].outputs[int(index)]


_inlined = functools.cache(_Inlined)


def tensors(session: TensorFlowSession, feeds: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    found = {name: _inlined(session).tensor(name) for name in names}
    present = {name: x for name, x in found.items() if x is not None and x.dtype.is_numpy_compatible}
    with session.session.graph.as_default():  # TensorFlow fuses the Sigmoid of a swish away even if it is fetched
        copies = [import_tensorflow().identity(x) if x.op.type == "Sigmoid" else x for x in present.values()]
    return dict(zip(present, session.fetch(feeds, copies), strict=True))


def attributes(session: TensorFlowSession, tensor: str) -> dict[str, str]:
    """Those of the node that makes `tensor`."""
    found = _inlined(session).tensor(tensor)
    names = [] if found is None else sorted(name for name in found.op.node_def.attr if not name.startswith("_"))
    return {name: _spelt(found.op.get_attr(name)) for name in names}


def excerpt(
    session: TensorFlowSession, feeds: Mapping[str, Any], inputs: Mapping[str, Array], output: str, _: Array
) -> bytes:
    """The nodes from `inputs` to `output`, as a frozen GraphDef."""
    tf, inlined = import_tensorflow().compat.v1, _inlined(session)
    last = inlined.tensor(output)
    names = {op: name for name, op in inlined.ops.items()}
    with tf.Graph().as_default() as part:
        fed = {}
        for name, array in inputs.items():
            tensor = inlined.tensor(name)
            fed[tensor] = tf.placeholder(tensor.dtype, array.shape, placeholder_name(name)).name
    graph = part.as_graph_def()
    graph.library.CopyFrom(session.session.graph.as_graph_def().library)
    copied, pending = {last.op}, [last.op]
    while pending:
        op = pending.pop()
        node = graph.node.add(name=names[op], op=op.type)
        if op.type in _STORED:
            content = tf.make_tensor_proto(session.fetch(feeds, op.outputs)[0], op.outputs[0].dtype.base_dtype)
            node.op, node.attr["dtype"].type = "Const", content.dtype
            node.attr["value"].tensor.CopyFrom(content)
            continue
        for key, attr in op.node_def.attr.items():
            if not key.startswith("_"):
                node.attr[key].CopyFrom(attr)
        for tensor in op.inputs:
            while tensor not in fed and tensor in inlined.bodies:
                tensor = inlined.bodies[tensor]
            node.input.append(fed.get(tensor) or f"{names[tensor.op]}:{tensor.value_index}")
            if tensor not in fed and tensor.op not in copied:
                copied.add(tensor.op)
                pending.append(tensor.op)
    if not any(attr.HasField("func") or attr.list.func for node in graph.node for attr in node.attr.values()):
        graph.ClearField("library")
    return bytes(graph.SerializeToString())


def placeholder_name(tensor: str) -> str:
    """Of the node that stands for `tensor` in an excerpt."""
    return tensor.removesuffix(":0").replace(":", "_")


def _spelt(attribute: Any) -> str:
    if isinstance(attribute, list):
        return f"[{', '.join(map(_spelt, attribute))}]"
    if isinstance(attribute, bytes):
        return attribute.decode(errors="replace")
    return " ".join(str(getattr(attribute, "name", attribute)).split())
