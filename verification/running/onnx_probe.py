"""Looks inside an ONNX model by editing its proto, without the importer. This runs in the runtime's process."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from graphferry.executor.sessions import OnnxRuntimeSession
from graphferry.ir.dtypes import Array, DType


def open_cut(model: Path | bytes, inputs: Mapping[str, DType], outputs: Sequence[str]) -> OnnxRuntimeSession:
    """A session that takes `inputs`, of any shape, and gives `outputs`."""
    proto = _load(model)
    _cut(proto.graph, {name: _info(name, dtype) for name, dtype in inputs.items()}, outputs)
    return OnnxRuntimeSession(proto.SerializeToString(), folder=model.parent if isinstance(model, Path) else None)


def tensors(session: OnnxRuntimeSession, feeds: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    proto = _load(session.model)
    computed = {name for node in proto.graph.node for name in node.output}
    present = [name for name in names if name in computed]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in present if name not in session.outputs)
    exposed = OnnxRuntimeSession(proto.SerializeToString(), session.device, session.folder)
    return dict(zip(present, exposed.run(feeds, present), strict=False))


def attributes(session: OnnxRuntimeSession, tensor: str) -> dict[str, str]:
    """Those of the node that makes `tensor`."""
    nodes = [node for node in _load(session.model).graph.node if tensor in node.output]
    printed = [onnx.helper.printable_attribute(attribute) for node in nodes for attribute in node.attribute]
    return {name: value for name, _, value in (str(text).partition(" = ") for text in printed)}


def excerpt(session: OnnxRuntimeSession, _: object, inputs: Mapping[str, Array], output: str, result: Array) -> bytes:
    """The nodes from `inputs` to `output`, as a model of its own."""
    proto = _load(session.model)
    _cut(proto.graph, {name: _info(name, x.dtype, x.shape) for name, x in inputs.items()}, [output])
    proto.graph.output[0].CopyFrom(_info(output, result.dtype, result.shape))
    if session.folder is not None:
        onnx.load_external_data_for_model(proto, str(session.folder))
    return proto.SerializeToString()


def _load(model: Path | bytes) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(model.read_bytes() if isinstance(model, Path) else model)


def _info(name: str, dtype: DType, shape: Sequence[int] | None = None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def _cut(graph: onnx.GraphProto, inputs: Mapping[str, onnx.ValueInfoProto], outputs: Sequence[str]) -> None:
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needed, kept, pending = set(outputs), set(), list(outputs)
    while pending:
        name = pending.pop()
        if name not in inputs and name in producers and producers[name] not in kept:
            kept.add(producers[name])
            fresh = set(_reads(graph.node[producers[name]])) - needed
            needed |= fresh
            pending += fresh
    for node in graph.node:  # a node that is kept for one output must not also define another that is now fed
        node.output[:] = [f"{name}/replaced" if name in inputs else name for name in node.output]
    _keep(graph.node, kept)
    needed -= inputs.keys()
    _keep(graph.initializer, {index for index, item in enumerate(graph.initializer) if item.name in needed})
    _keep(graph.input, {index for index, item in enumerate(graph.input) if item.name in needed})
    graph.input.extend(inputs.values())
    del graph.value_info[:], graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


def _keep(field: Any, indices: Collection[int]) -> None:
    for index in reversed(range(len(field))):
        if index not in indices:
            del field[index]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)
