"""Inputs and outputs of a narrow dtype: giving a graph such ones, and reading their scales from any graph."""

from collections.abc import Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType, is_float, is_integer
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.passes.rewriter import recount_users
from graphferry.ir.precision.grids import ByteGrid
from graphferry.ir.precision.layers import redirect, set_input
from graphferry.ir.registry import definition, has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value


def retype_ports(graph: Graph, dtype: DType, grids: Sequence[ByteGrid | None] = ()) -> None:
    """In place, for those that are floats. Integers need `grids`: for the inputs, then for the outputs."""
    recount_users(graph)
    b, remaining = Builder(graph), iter(grids)
    for at, old in enumerate(graph.inputs):
        grid = next(remaining, None)
        if _is_changed(old, dtype, grid):
            new = graph.inputs[at] = Value(TensorType(dtype, old.maybe_shape), graph, name=old.name)
            for user in [x for x in old.users if _is_conversion(x, x.output, dtype, grid)]:
                redirect(list(user.output.users), user.output, new)
            redirect(list(old.users), old, grid.dequantized(b, new) if grid else b.cast(new, old.dtype))
    for at, (output, result) in enumerate(zip(graph.outputs, graph.results, strict=True)):
        grid = next(remaining, None)
        if _is_changed(result, dtype, grid):
            node = result.producer
            if node is not None and node.inputs and _is_conversion(node, node.input(0), dtype, grid):
                set_input(graph.sink, at, node.input(0))
            else:
                set_input(graph.sink, at, grid.quantized(b, result, dtype) if grid else b.cast(result, dtype))
            output.type = TensorType(dtype, output.maybe_shape)


def _is_changed(x: Value, dtype: DType, grid: ByteGrid | None) -> bool:
    is_other_float = isinstance(x.type, TensorType) and is_float(x.dtype) and x.dtype != dtype
    return is_other_float and (grid is not None or is_float(dtype))


def _is_conversion(node: Node, narrow: Value, dtype: DType, grid: ByteGrid | None) -> bool:
    """Whether `node` is already the step between the port's old form and its new one."""
    if grid is None:
        return node.op == "Cast" and narrow.dtype == dtype
    return node.op in ("QuantizeLinear", "DequantizeLinear") and narrow.dtype == dtype and ByteGrid.of(node) == grid


def scale_of_port(x: Value) -> tuple[float, int] | None:
    """The scale and the zero point of an integer input or result, as the ops that read or give it tell them."""
    if not isinstance(x.type, TensorType) or not is_integer(x.dtype):
        return None
    while x.producer is not None and has_trait(x.producer.op, Trait.REARRANGES | Trait.ORDERS):
        x = x.producer.input(0)
    if x.producer is not None:
        return _parameters(x.producer, "y")
    reached = [x]
    for each in reached:
        for user in (node for node in each.users if node.inputs[0] is each):
            if has_trait(user.op, Trait.MOVES_DATA | Trait.ORDERS):
                reached += user.outputs
            elif found := _parameters(user, "x") or _parameters(user, "a"):
                return found
    return None


def _parameters(node: Node, operand: str) -> tuple[float, int] | None:
    """ONNX's quantised ops name them after the operand that they belong to."""
    schema = None if node is node.graph.sink else definition(node.op).schema
    given = {formal.name: x for formal, x in zip(schema.inputs, node.inputs, strict=False)} if schema else {}
    scale = scalar_of(given.get(f"{operand}_scale"))
    return None if scale is None else (scale, int(scalar_of(given.get(f"{operand}_zero_point")) or 0))
