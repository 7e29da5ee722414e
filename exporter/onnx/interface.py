"""The inputs and outputs of the main graph."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from graphferry.exporter.onnx.names import DimNames, writable
from graphferry.exporter.onnx.targets import Profile
from graphferry.formats.onnx.tensors import tensor_proto
from graphferry.formats.onnx.types import ANY_RANK, type_proto
from graphferry.formats.onnx.writing import is_streamed
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.rewriter import recount_users
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import SequenceType, TensorType, Type, symbols_in
from graphferry.ir.value import Value


def is_unranked(type: Type) -> bool:
    return isinstance(type, TensorType) and type.shape is None


def fit_ports(graph: Graph, profile: Profile) -> None:
    """Give the inputs and outputs dtypes that the runtime can exchange."""
    for value in (*graph.inputs, *graph.outputs):
        if profile.has_only_tensors and not isinstance(value.type, TensorType):
            cause = f"{profile.title} takes and gives only tensors, but {value.name!r} is {value.type}"
            raise Unsupported(cause, remedy="Cut the model before it, with --inputs or --outputs.")
        if profile.needs_ranks and is_unranked(value.type) and value in graph.inputs:
            remedy = "Give it a shape: --shape NAME=DIMS, or shapes= in Python."
            raise Unsupported(f"{profile.title} must know the rank of {value.name!r}", remedy=remedy)
    if not (changes := retyped_ports(graph, profile)):
        return
    for name, (old, new) in changes.items():
        graph.notes.append(f"{name!r} is {new} in the file, as {profile.title} cannot take or give {old}.")
    recount_users(graph)
    with Builder(graph) as b:
        for value in (x for x in graph.inputs if x.name in changes):
            (old, new), users = changes[str(value.name)], list(value.users)
            value.type = TensorType(new, value.maybe_shape)
            _hand_over(users, value, b.cast(value, old))
        for at, output in enumerate(graph.outputs):
            if output.name in changes:
                output.type = TensorType(changes[str(output.name)][1], output.maybe_shape)
                graph.sink.inputs[at] = b.cast(graph.results[at], output.dtype)


def retyped_ports(graph: Graph, profile: Profile) -> dict[str, tuple[DType, DType]]:
    tensors = (x for x in (*graph.inputs, *graph.outputs) if isinstance(x.type, TensorType))
    return {str(x.name): (x.dtype, profile.ports[x.dtype]) for x in tensors if x.dtype in profile.ports}


def _hand_over(users: Iterable[Node], old: Value, new: Value) -> None:
    for user in users:
        user.detach()
        user.inputs = [new if x is old else x for x in user.inputs]
        user.attach()


def unknown_ranks(graph: Graph) -> list[str]:
    """A note on the inputs that are declared as scalars, though they are not."""
    if not (names := [str(value.name) for value in graph.inputs if is_unranked(value.type)]):
        return []
    return [
        f"The rank of {', '.join(map(repr, names))} is unknown, which ONNX cannot say: ONNX Runtime takes any shape, "
        f"but other tools read a scalar. Give the rank, as in --shape {names[0]}=batch,?,3."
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
            _hand_over(users, value, _through_sequence(b, value))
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
