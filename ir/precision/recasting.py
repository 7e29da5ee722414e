"""Has chosen nodes compute in another float, with casts only where the dtype changes."""

from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType, is_float
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.rewriter import Replacement, rewrite
from graphferry.ir.precision.layers import like_first
from graphferry.ir.registry import definition, has_trait
from graphferry.ir.tensors import Tensor
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value


def data_dtype(node: Node) -> DType | None:
    """The float that the node takes and gives, if another could stand in."""
    schema, first = definition(node.op).schema, node.optional_input(0)
    if schema is None or first is None or node.subgraphs or has_trait(node.op, Trait.BOUND_TO_DTYPE):
        return None
    variable = schema.input(0).variable
    if not variable or variable != schema.output(0).variable or not isinstance(first.type, TensorType):
        return None
    return first.dtype if is_float(first.dtype) else None


def converted(b: Builder, constant: Value, dtype: DType) -> Value:
    """Stored in `dtype`, and computed only when it is read."""
    tensor = constant.tensor
    assert tensor is not None
    return b.constant(Tensor(dtype, tensor.shape, lambda: tensor.numpy().astype(dtype)), name=constant.name)


def recast(graph: Graph, choose: Callable[[Node], DType | None]) -> None:
    """`choose` is asked once about each node that has a `data_dtype`."""
    chosen = {node: dtype for node in graph.walk() if data_dtype(node) and (dtype := choose(node))}
    forms: dict[tuple[Value, DType], Value] = {}

    def cast(b: Builder, x: Value, dtype: DType) -> Value:
        if (x, dtype) not in forms:
            forms[x, dtype] = converted(b, x, dtype) if x.is_literal else b.cast(x, dtype)
        return forms[x, dtype]

    def retype(b: Builder, node: Node) -> Replacement:
        if (dtype := chosen.pop(node, None)) is None:
            return None
        slots, old = set(like_first(node)), node.input(0).dtype
        inputs = [cast(b, x, dtype) if x and at in slots else x for at, x in enumerate(node.inputs)]
        results = []
        for before, after in zip(node.outputs, b.repeat(node, inputs), strict=True):
            after.origin = after.origin or before.origin
            results.append(b.cast(after, before.dtype))
            if before.dtype == old:
                after.type = TensorType(dtype, before.maybe_shape)
                forms[results[-1], dtype] = after
        return results

    if chosen:
        rewrite(graph, "recast", retype)
