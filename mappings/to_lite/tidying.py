"""Rules that make the written file faster, once every op has its kernel."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import scalar_of, sole_producer
from graphferry.ir.passes.rewriter import ANY_OP, Replacement, Rules
from graphferry.ir.passes.simplify import (
    drop_needless_cast,
    drop_neutral_operand,
    drop_op_that_keeps_shape,
    drop_whole_slice,
    merge_reshapes,
)
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BUILTIN_OP, name_of
from graphferry.mappings.to_lite.nn.activations import bounds_of
from graphferry.mappings.to_lite.quantized.scalings import activations_of
from graphferry.mappings.to_lite.quantized.weights import stored

PRECOMPUTING, FOR_SPEED = Rules("compute constants beforehand"), Rules("suit the kernels")
FOR_XNNPACK = Rules("keep XNNPACK's parts whole")
_MOST_GROWTH = 1 << 20  # bytes that a file may grow by, so that a run need not compute a constant
FOR_SPEED.rule(Trait.RESHAPES)(drop_op_that_keeps_shape)
FOR_SPEED.rule(Trait.RESHAPES)(merge_reshapes)
FOR_SPEED.rule("Slice")(drop_whole_slice)
FOR_SPEED.rule("Cast")(drop_needless_cast)
FOR_SPEED.rule("Add", "Sub", "Mul", "Div")(drop_neutral_operand)


@PRECOMPUTING.rule(ANY_OP)
def precompute(b: Builder, node: Node) -> Replacement:
    """LiteRT folds nothing, and XNNPACK takes a layer only if its weights are stored."""
    inputs = [x for x in node.inputs if x is not None]
    if node.subgraphs or any(x.tensor is None for x in inputs):
        return None
    results = node.outputs if node.output.tensor is not None else b.repeat(node, node.inputs)
    if any(y.tensor is None for y in results):
        return None
    given, made = (sum(x.tensor.nbytes for x in side if x.tensor) for side in (inputs, results))
    name = next((x.name for x in inputs if x.name), None)
    return [stored(b, y, name) for y in results] if made <= given + _MOST_GROWTH else None


@FOR_SPEED.rule("Cast")
def compute_sizes_in_int32(b: Builder, node: Node) -> Replacement:
    """Kernels work out a shape before the run only from int32, and that keeps what follows static."""
    x = node.input(0)
    inner = x.producer
    if (x.dtype, node.output.dtype) != (INT64, INT32) or inner is None or x.symbolic is None:
        return None
    if inner.op == "Cast":
        return inner.input(0) if inner.input(0).dtype == INT32 else None
    if (
        not has_trait(inner.op, Trait.MOVES_DATA | Trait.MODULAR)
        or len(inner.outputs) > 1
        or inner.op in ("Shape", "Size", "Pad")
    ):
        return None
    count = len(inner.inputs) if inner.op == "Concat" or has_trait(inner.op, Trait.ELEMENTWISE) else 1
    return b.repeat(
        inner, [b.cast(y, INT32) if y and at < count and y.dtype == INT64 else y for at, y in enumerate(inner.inputs)]
    )


def _is_never_negative(x: Value) -> bool:
    while node := x.produced_by("Transpose", "Unsqueeze", "Reshape"):
        x = node.input(0)
    if found := activations_of(x):
        return found.scaling.zero_point == (-128,)
    clamp = x.produced_by("Relu", "Clip")
    bounds = clamp and bounds_of(clamp)
    return bounds is not None and bounds[0] is not None and min(bound for bound in bounds if bound is not None) >= 0


@FOR_SPEED.rule("Pad")
def pad_pool_with_zeros(b: Builder, node: Node) -> Replacement:
    """XNNPACK pads with nothing else."""
    is_pooled = all(name_of(user) == "MAX_POOL_2D" for user in node.output.users)
    if is_pooled and scalar_of(node.optional_input(2)) == -np.inf and _is_never_negative(node.input(0)):
        return b.Pad(node.input(0), node.input(1), None, node.optional_input(3))
    return None


@FOR_SPEED.rule("Clip", "Relu")
def clamp_before_reshaping(b: Builder, node: Node) -> Replacement:
    """So that the layer before it does it, as for a convolution along one axis."""
    reshape = sole_producer(node.input(0), Trait.RESHAPES)
    if reshape is None or not sole_producer(reshape.input(0), BUILTIN_OP) or bounds_of(node) is None:
        return None
    return b.repeat(reshape, [*b.repeat(node, [reshape.input(0), *node.inputs[1:]]), *reshape.inputs[1:]])


@FOR_XNNPACK.rule(BUILTIN_OP)
def repeat_by_joining(b: Builder, node: Node) -> Replacement:
    """XNNPACK has no nearest resize. Doubling is the usual case, and is two concatenations."""
    x = node.input(0) if name_of(node) == "RESIZE_NEAREST_NEIGHBOR" else None
    if x is None or x.static_shape is None or activations_of(x):
        return None
    batch, height, width, channels = x.static_shape
    if node.output.shape != (batch, 2 * height, 2 * width, channels):
        return None
    rows = b.reshape(b.Concat(x, x, axis=3), [batch, height, 1, 2 * width * channels])
    return b.reshape(b.Concat(rows, rows, axis=3), [batch, 2 * height, 2 * width, channels])
