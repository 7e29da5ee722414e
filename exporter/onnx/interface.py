"""The inputs and outputs of the main graph."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from graphferry.exporter.onnx.names import DimNames, writable
from graphferry.formats.onnx.tensors import tensor_proto
from graphferry.formats.onnx.types import ANY_RANK, type_proto
from graphferry.formats.onnx.writing import is_streamed
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Graph
from graphferry.ir.passes.rewriter import recount_users
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import SequenceType, TensorType, Type, symbols_in
from graphferry.ir.value import Value


def is_unranked(type: Type) -> bool:
    return isinstance(type, TensorType) and type.shape is None


def unknown_ranks(graph: Graph) -> list[str]:
    """A note on the inputs that are declared as scalars, though they are not."""
    if not (names := [str(value.name) for value in graph.inputs if is_unranked(value.type)]):
        return []
    return [
        f"The rank of {', '.join(map(repr, names))} is unknown, which ONNX cannot say: ONNX Runtime takes any shape, but"
        f" other tools read a scalar. Give the rank, as in --shape {names[0]}=batch,?,3."
    ]


def hide_ranks(graph: Graph) -> None:
    """Keep shape inference from believing that a value of unknown rank is the scalar that it is declared as."""
    unranked = [value for value in graph.inputs if is_unranked(value.type)]
    if unranked or any(is_unranked(value.type) for value in graph.results):
        recount_users(graph)
    for value in unranked:
        # An input that is returned under its own name stays so; a copy of it has an Identity in between.
        users = [user for user in value.users if user is not graph.sink]
        with Builder(graph) as b:
            hidden = _through_sequence(b, value)
        for user in users:
            user.detach()
            user.inputs = [hidden if x is value else x for x in user.inputs]
            user.attach()
    for index, result in enumerate(graph.results):
        if is_unranked(result.type) and result.producer is not None and len(result.users) > 1:
            with Builder(graph) as b:  # only the copy is declared, so the other users keep an unknown rank
                graph.sink.inputs[index] = b.Identity(result)


def _through_sequence(b: Builder, x: Value) -> Value:
    """Inference gives up on a sequence whose elements differ in rank."""
    wide = x if x.dtype.isbuiltin == 1 else b.cast(x, FLOAT32)  # sequences hold only NumPy's own dtypes
    pair = b.add_node("SequenceConstruct", [wide, b.constant([], wide.dtype)], {}, [SequenceType(wide.dtype)])
    return b.cast(b.add_node("SequenceAt", [*pair, b.constant(0)], {}, [wide.type])[0], x.dtype)


def declare_interface(proto: onnx.GraphProto, graph: Graph) -> None:
    """A tensor of unknown rank has no shape yet; see `give_shapes`."""
    kept: dict[str, Any] = graph.metadata.get("onnx", {})
    dim_names = DimNames(name for value in graph.inputs for name in symbols_in(value.type))

    def info(name: str, type: Type) -> onnx.ValueInfoProto:
        declared = dict(enumerate(kept.get("dims", {}).get(name) or ()))
        spelt = type_proto(type, lambda axis, dim: dim_names.name(dim, name, axis, declared.get(axis)))
        return onnx.ValueInfoProto(name=writable(name), type=spelt, **kept.get("values", {}).get(name, {}))

    proto.input.extend(info(str(value.name), value.type) for value in graph.inputs)
    for output, result in zip(graph.outputs, graph.results, strict=True):
        is_vaguer = is_unranked(result.type) and result.dtype == output.dtype
        proto.output.append(info(str(output.name), output.type if is_vaguer else result.type))


def give_shapes(model: onnx.ModelProto, initializers: Mapping[str, Tensor]) -> None:
    """The checker demands a shape of every input and output, and that it agrees with ONNX's own inference."""

    def lacks_shape(info: onnx.ValueInfoProto) -> bool:
        return info.type.HasField("tensor_type") and not info.type.tensor_type.HasField("shape")

    def mark(infos: Iterable[onnx.ValueInfoProto]) -> None:
        for info in filter(lacks_shape, infos):
            info.type.tensor_type.shape.SetInParent()
            info.type.denotation = ANY_RANK

    mark(model.graph.input)
    if not any(map(lacks_shape, model.graph.output)):
        return
    probe = copy.deepcopy(model)
    for name, tensor in initializers.items():
        if is_streamed(tensor):
            probe.graph.input.add(name=name, type=type_proto(TensorType(tensor.dtype, tensor.shape)))
        else:
            probe.graph.initializer.append(tensor_proto(tensor, name))
    for info, inferred in zip(model.graph.output, onnx.shape_inference.infer_shapes(probe).graph.output, strict=True):
        if lacks_shape(info) and not lacks_shape(inferred) and inferred.type.tensor_type.shape.dim:
            info.type.CopyFrom(inferred.type)
    mark(model.graph.output)
