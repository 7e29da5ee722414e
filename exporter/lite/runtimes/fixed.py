"""What the runtimes share that plan all memory beforehand, and have few dtypes."""

import math
from collections.abc import Mapping

from graphferry.exporter.lite.interface import hand_over, retype_input
from graphferry.formats.lite.records import OMITTED, LiteModel, LiteOperator, LiteSubgraph
from graphferry.formats.lite.schema import FlatTable
from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, INT64, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.rewriter import Replacement, Rules, recount_users
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, spelt
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.indices import depth_of, gather_nd_plainly, is_natural
from graphferry.mappings.to_lite.arrays.gathering import from_front
from graphferry.mappings.to_lite.calls import BUILTIN_OP, builtin, name_of
from graphferry.mappings.to_lite.kernels import KERNELS, BuiltinKernel, KernelSet
from graphferry.mappings.to_lite.quantized.operators import DYNAMIC_RANGE
from graphferry.mappings.to_lite.quantized.weights import stored

SIMPLER = Rules("do without the rarer kernels")
_MOST_COMPARISONS = 1 << 24


def kernels_for(ops: Mapping[str, str]) -> dict[str, BuiltinKernel]:
    """`ops` has, for each list of dtypes, the ops that take those."""
    return {
        op: KERNELS[op]._replace(versions={x: n for x, n in KERNELS[op].versions.items() if x in kinds.split()})
        for kinds, names in ops.items()
        for op in names.split()
    }


def retyped_ports(graph: Graph, kernels: KernelSet) -> dict[str, tuple[DType, DType]]:
    def written(dtype: DType) -> DType:
        is_kept = dtype.name in kernels.ports or not (dtypes.is_float(dtype) or dtypes.is_integer(dtype))
        return dtype if is_kept else FLOAT32 if dtypes.is_float(dtype) or dtype.itemsize < 4 else INT32

    ports = [x for x in (*graph.inputs, *graph.outputs) if isinstance(x.type, TensorType) and kernels.ports]
    return {str(x.name): (x.dtype, written(x.dtype)) for x in ports if written(x.dtype) != x.dtype}


def with_fitting_ports(source: Graph, kernels: KernelSet) -> Graph:
    for x in source.inputs:
        if isinstance(x.type, TensorType) and x.static_shape is None:
            cause = f"{kernels.name} needs every size beforehand, but the input {x.name!r} is {spelt(x.type)}"
            raise Unsupported(cause, remedy="Fix it with --shape NAME=DIMS, or shapes= in Python.", file=source.source)
        if 0 in (x.static_shape or ()):
            raise Unsupported(
                f"{kernels.name} holds no empty tensors, but the input {x.name!r} is {x.type}", file=source.source
            )
    graph, changes = source.copy(), retyped_ports(source, kernels)
    graph.metadata.pop(DYNAMIC_RANGE, None)
    recount_users(graph)
    with Builder(graph) as b:
        for name, (old, new) in changes.items():
            b.note(f"{name!r} is {new} in the file, as {kernels.name} cannot take or give {old}.")
        for index, x in enumerate(graph.inputs):
            if x.name in changes:
                before, after = retype_input(graph, index, TensorType(changes[str(x.name)][1], x.maybe_shape))
                hand_over(before, b.cast(after, before.dtype))
        for index, output in enumerate(graph.outputs):
            if output.name in changes:
                output.type = TensorType(changes[str(output.name)][1], output.maybe_shape)
                graph.sink.inputs[index] = b.cast(graph.results[index], output.dtype)
    return graph


def finish_operators(model: LiteModel, kernels: KernelSet) -> None:
    """Assembling adds a few of its own, such as where one tensor is read with two scales."""
    for graph in model.subgraphs:
        for operator in graph.operators:
            if operator.op == "RESHAPE" and not graph.tensors[operator.outputs[0]].shape:
                # An empty constant passes for a tensor that is computed.
                operator.inputs, operator.options = operator.inputs[:1], FlatTable("ReshapeOptions", {"new_shape": [0]})
            if fault := _fault_of(graph, operator, kernels):
                cause = f"{kernels.name} cannot compute the tensor {graph.tensors[operator.outputs[0]].name!r}: {fault}"
                raise Unsupported(cause, remedy="Cut the model so that it is left out, with --inputs or --outputs.")


def _fault_of(graph: LiteSubgraph, operator: LiteOperator, kernels: KernelSet) -> str | None:
    inputs, outputs = (
        [graph.tensors[at] for at in side if at != OMITTED] for side in (operator.inputs, operator.outputs)
    )
    if operator.op not in kernels.kernels:
        return f"it has no {operator.op}"
    if any(0 in x.shape for x in (*inputs, *outputs)):
        return "it holds no empty tensors"
    is_constant = operator.op != "DEQUANTIZE" and all(x.content is not None for x in inputs)
    return "it depends on no input" if is_constant and not kernels.copies_constants else None


@SIMPLER.rule(Trait.RESHAPES, BUILTIN_OP)
def reshape_once(b: Builder, node: Node) -> Replacement:
    """A shape of too many axes may have been spelt as a builtin op already."""
    inner, shape = node.inputs and node.input(0).producer, node.output.static_shape
    if not inner or shape is None or not all(map(_reshapes, (node, inner))):
        return None
    return b.reshape(inner.input(0), shape)


def _reshapes(node: Node) -> bool:
    return name_of(node) == "RESHAPE" or has_trait(node.op, Trait.RESHAPES)


@SIMPLER.rule("Cast")
def skip_other_dtypes(b: Builder, node: Node) -> Replacement:
    """No tensor can hold those, so what is cast to one and back stays as it is."""
    inner = node.input(0).produced_by("Cast")
    if inner is not None and inner.input(0).dtype == FLOAT32 and dtypes.is_float(inner.output.dtype):
        b.note("Floats of other widths are computed in float32.")
        return b.cast(inner.input(0), node.output.dtype)
    if inner is None or not dtypes.is_integer(narrow := inner.output.dtype) or narrow.itemsize > 2:
        return None
    x = inner.input(0)
    source = x.producer.input(0) if x.producer is not None and x.producer.op == "Cast" else x
    if source.producer is None and source.dtype == FLOAT32:  # an input that stands for such integers
        return b.cast(source, node.output.dtype)
    low, count = int(dtypes.lowest(narrow)), int(dtypes.highest(narrow) - dtypes.lowest(narrow)) + 1
    return b.cast(b.Mod(b.cast(x, INT32) - low, count) + low, node.output.dtype)


@SIMPLER.rule("Gather")
def gather_by_vector(b: Builder, node: Node) -> Replacement:
    x, indices, axis = node.input(0), node.input(1), node.attrs["axis"] % node.input(0).rank
    if indices.rank != 1 and node.output.static_shape is not None:
        return b.reshape(b.Gather(x, b.Reshape(indices, [-1]), axis=axis), node.output.static_shape)
    if x.dtype != FLOAT32 and (known := indices.ints()) is not None and len(known) == 1:
        return b.narrow(x, axis, known[0], known[0] + 1 or b.dim(x, axis))
    if is_natural(indices) or indices.tensor is not None:
        return None
    positions = from_front(b, indices, b.dim(x, axis))
    data = x if x.dtype == FLOAT32 or x.dtype.kind not in "biu" else _as_floats(b, x)
    return b.cast(builtin(b, "GATHER", [data, positions], data.dtype, node.output.shape, axis=axis), x.dtype)


@SIMPLER.rule("GatherND")
def gather_rows(b: Builder, node: Node) -> Replacement:
    return gather_nd_plainly(b, node.input(0), node.input(1), **node.attrs) if depth_of(node.input(1)) else None


@SIMPLER.rule("TopK")
def top_k_by_ranking(b: Builder, node: Node) -> Replacement:
    """An element's place is the number of those that come before it."""
    x, shape = node.input(0), node.output.static_shape
    if shape is None or x.static_shape is None:
        return None
    moved = b.move_axis(x, node.attrs["axis"], -1)
    *outer, length = moved.static_shape or ()
    rows, count = b.cast(b.Reshape(moved, [-1, 1, length]), FLOAT32), shape[node.attrs["axis"]]
    if x.dtype != FLOAT32 or math.prod(outer) * length * length > _MOST_COMPARISONS:
        return None
    own, positions = b.Reshape(rows, [-1, length, 1]), b.cast(b.arange(length), FLOAT32)
    is_earlier = positions < b.Unsqueeze(positions, [1])
    comes_first = (rows > own if node.attrs["largest"] else rows < own) | (b.Equal(rows, own) & is_earlier)
    places = b.Reshape(b.ReduceSum(b.cast(comes_first, FLOAT32), [2]), [-1, 1, length])
    is_there = b.Equal(places, b.Unsqueeze(b.cast(b.arange(count), FLOAT32), [1]))
    indices = b.cast(b.ReduceSum(b.cast(is_there, FLOAT32) * positions, [2], keepdims=0), INT64)
    values = b.Gather(b.Reshape(rows, [-1]), indices + b.Unsqueeze(b.arange(math.prod(outer)) * length, [1]))
    return [b.move_axis(b.reshape(y, [*outer, count]), -1, node.attrs["axis"]) for y in (values, indices)]


def _data_of(node: Node) -> list[int]:
    """The places of the operands whose elements it moves or combines."""
    if node.op == "Where":
        return [1, 2]
    if node.op == "Concat" or has_trait(node.op, Trait.ELEMENTWISE):
        return list(range(len(node.inputs)))
    return [0, 2] if node.op == "Pad" else [0]


def _as_floats(b: Builder, x: Value) -> Value:
    known = x.constant()
    if x.dtype.itemsize > 2 and (known is None or (known.astype(FLOAT32).astype(x.dtype) != known).any()):
        b.note("Some integers pass through float32 for want of a kernel, which is exact up to 16,777,216.")
    return b.cast(x, FLOAT32)


def in_floats(b: Builder, node: Node) -> Replacement:
    """For an op whose kernel takes no integers or booleans. Where its inputs are constants, it needs none."""
    if all(y.tensor is not None for y in node.outputs):
        return [stored(b, y) for y in node.outputs]
    is_plain = has_trait(node.op, Trait.MOVES_DATA | Trait.REDUCES) or node.op in (
        "ArgMax",
        "ArgMin",
        "CumSum",
        "Mod",
        "Where",
    )
    places = _data_of(node) if is_plain and node.inputs else []
    dtype = node.input(places[0]).dtype if places else FLOAT32
    if dtype.kind not in "biu" or node.output.static_shape is None or node.op == "ReduceMean":
        return None
    results = b.repeat(node, [_as_floats(b, x) if x and at in places else x for at, x in enumerate(node.inputs)])
    return [b.cast(y, given.dtype) for y, given in zip(results, node.outputs, strict=True)]
