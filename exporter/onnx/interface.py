"""The inputs and outputs of the main graph."""

from typing import Any

import onnx

from graphferry.exporter.onnx.names import DimNames, writable
from graphferry.formats.onnx.types import type_proto
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Sym
from graphferry.ir.graph import Graph
from graphferry.ir.passes.rewriter import recount_users
from graphferry.ir.types import SequenceType, TensorType, Type, symbols_in

# The checker demands a shape, and ONNX Runtime takes any feed for an input that is declared as a scalar.
ANY_RANK = "ANY_RANK"


def is_unranked(type: Type) -> bool:
    return isinstance(type, TensorType) and type.shape is None


def hide_ranks(graph: Graph) -> None:
    """Keep shape inference from believing that an input of unknown rank is the scalar that it is declared as."""
    unranked = [value for value in graph.inputs if is_unranked(value.type)]
    if unranked:
        recount_users(graph)
    for value in unranked:
        users = list(value.users)
        with Builder(graph) as b:
            # Inference gives up on a sequence whose elements differ in rank.
            pair = b.add_node(
                "SequenceConstruct", [value, b.constant([], value.dtype)], {}, [SequenceType(value.dtype)]
            )
            (hidden,) = b.add_node("SequenceAt", [*pair, b.constant(0)], {}, [value.type])
        for user in users:
            user.detach()
            user.inputs = [hidden if x is value else x for x in user.inputs]
            user.attach()


def declare_interface(proto: onnx.GraphProto, graph: Graph) -> None:
    kept: dict[str, Any] = graph.metadata.get("onnx", {})
    dim_names = DimNames(name for value in graph.inputs for name in symbols_in(value.type))
    for side, values, typed in (
        (proto.input, graph.inputs, graph.inputs),
        (proto.output, graph.outputs, graph.results),
    ):
        for value, source in zip(values, typed, strict=True):
            name = str(value.name)
            declared = dict(enumerate(kept.get("dims", {}).get(name) or ()))

            def name_dim(axis: int, dim: Sym, name: str = name, declared: dict[int, object] = declared) -> str:
                return dim_names.name(dim, name, axis, declared.get(axis))

            type = value.type if is_unranked(source.type) and source.dtype == value.dtype else source.type
            info = side.add(
                name=writable(name), type=type_proto(type, name_dim), **kept.get("values", {}).get(name, {})
            )
            if is_unranked(type):
                info.type.tensor_type.shape.SetInParent()
                info.type.denotation = ANY_RANK
