"""Ways around what only some releases of ONNX Runtime get wrong. Each names the last release that needs it."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.reductions import reduced_axes
from graphferry.ir.passes.rewriter import F, Replacement, Rewrite, Rules
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

_REPAIRS: list[tuple[int, tuple[str | Trait, ...], Rewrite]] = []


def repairs_for(minor: int) -> Rules:
    rules = Rules(f"guard against the faults of ONNX Runtime 1.{minor}")
    for last, ops, repair in _REPAIRS:
        if minor <= last:
            rules.rule(*ops)(repair)
    return rules


def admits(minor: int, node: Node) -> bool:
    """False for a node that the release cannot load, or crashes on, and that is as well decomposed."""
    match node.op:
        case "Softmax" | "LogSoftmax" if minor <= 16:
            return node.input(0).dtype != FLOAT16
        case "Pad" if minor <= 23:  # cannot take away more than there is
            return min(node.input(1).ints() or [0]) >= 0
        case "Einsum" if minor <= 24:
            return not any(_may_be_empty(x) for x in node.inputs if x is not None)
    return True


def _up_to(last: int, *ops: str | Trait) -> Callable[[F], F]:
    def decorate(repair: F) -> F:
        _REPAIRS.append((last, ops, repair))
        return repair

    return decorate


def _may_be_empty(x: Value, axes: Iterable[int] | None = None) -> bool:
    shape = x.maybe_shape
    return shape is None or not all(
        dims.is_nonnegative(shape[axis] - 1) for axis in (range(len(shape)) if axes is None else axes)
    )


def _unless_empty(
    b: Builder, x: Value, usual: Callable[[], list[Value]], empty: Callable[[], list[Value]]
) -> list[Value]:
    return b.if_(b.Size(x) > 0, usual, empty)


@_up_to(16, Trait.REDUCES)
@_up_to(20, "ReduceMax")
def reduction_of_nothing(b: Builder, node: Node) -> Replacement:
    """It fails, so each empty axis that is reduced gets one neutral element."""
    x, given, is_noop = node.input(0), _counted_from_start(b, node), node.attrs["noop_with_empty_axes"]
    axes = None if x.maybe_shape is None else reduced_axes(x, node.optional_input(1), is_noop)
    if not _may_be_empty(x, axes):
        return None

    def neutral() -> list[Value]:
        is_whole = b.Equal(b.Size(chosen := b.vector([given] if given else [])), 0) & (not is_noop)
        shape = b.Where(is_whole, 1, b.ScatterElements(b.Shape(x), chosen, b.full_like(chosen, 1)))
        lowest, highest = dtypes.lowest(x.dtype), dtypes.highest(x.dtype)
        fill = {"ReduceMax": lowest, "ReduceLogSumExp": lowest, "ReduceMin": highest, "ReduceProd": 1}.get(node.op, 0)
        return b.repeat(node, [b.full(shape, fill, x.dtype), given])

    return _unless_empty(b, x, lambda: b.repeat(node, [x, given]), neutral)


@_up_to(26, "ReduceMax", "ReduceMin")
def extreme_of_no_integers(b: Builder, node: Node) -> Replacement:
    """It is 0."""
    return reduction_of_nothing(b, node) if dtypes.is_integer(node.output.dtype) else None


@_up_to(31, Trait.REDUCES)
def negative_axes(b: Builder, node: Node) -> Replacement:
    """They are ignored where the input is empty."""
    if not _may_be_empty(node.input(0)) or (axes := _counted_from_start(b, node)) is node.optional_input(1):
        return None
    return b.repeat(node, [node.input(0), axes])


def _counted_from_start(b: Builder, node: Node) -> Value | None:
    x, given = node.input(0), node.optional_input(1)
    axes = [] if given is None else given.ints()
    if given is None or (axes is not None and min(axes, default=0) >= 0):
        return given
    if axes is None or x.maybe_shape is None:
        return b.Where(given < 0, given + b.rank(x), given)
    return b.constant([axis % x.rank for axis in axes], INT64)


@_up_to(31, "ArgMax", "ArgMin")
def negative_axis(b: Builder, node: Node) -> Replacement:
    x, axis = node.input(0), node.attrs["axis"]
    return b.emit(node.op, [x], node.attrs | {"axis": axis % x.rank}) if axis < 0 and _may_be_empty(x) else None


@_up_to(31, "Add", "Div", "Mul", "Sub")
def empty_constant(b: Builder, node: Node) -> Replacement:
    """It is taken for a neutral element, and the node is dropped."""
    for x, other in ((node.input(0), node.input(1)), (node.input(1), node.input(0))):
        if x.tensor is not None and x.tensor.size == 0:
            return b.Expand(x, b.Shape(other))
    return None


@_up_to(30, "TopK")
def top_of_no_rows(b: Builder, node: Node) -> Replacement:
    """It crashes."""
    x, axis = node.input(0), node.attrs["axis"]
    others = None if x.maybe_shape is None else [at for at in range(x.rank) if at != axis % x.rank]
    if not _may_be_empty(x, others):
        return None

    def nothing() -> list[Value]:
        values = b.Slice(x, [0], node.input(1), [axis])
        return [values, b.cast(values, INT64)][: len(node.outputs)]

    return _unless_empty(b, x, lambda: b.repeat(node, node.inputs), nothing)


@_up_to(27, "ReverseSequence")
def sequence_of_no_steps(b: Builder, node: Node) -> Replacement:
    """It is not copied. Reversing one step changes as little."""
    x = node.input(0)
    return b.repeat(node, [x, b.Max(node.input(1), b.Min(b.dim(x, node.attrs["time_axis"]), 1))])


@_up_to(25, "MatMul")
@_up_to(17, "Gemm")
def unfused_product(b: Builder, node: Node) -> Replacement:
    """In float64, its neighbours are fused with it into an op that has no kernel. A Sum of one keeps them apart."""
    if node.output.dtype != FLOAT64:
        return None
    return b.Sum(b.repeat(node, [x and (b.Sum(x) if x.producer else x) for x in node.inputs])[0])


@_up_to(32, "Relu")
@_up_to(30, "Sigmoid")
def unfused_activation(b: Builder, node: Node) -> Replacement:
    """As for products."""
    partner = "Clip" if node.op == "Relu" else "Mul"
    is_fused = node.output.dtype == FLOAT64 and any(user.op == partner for user in node.output.users)
    return b.Sum(node.output) if is_fused else None


@_up_to(16, "MatMul")
def product_over_nothing(b: Builder, node: Node) -> Replacement:
    """The result is left as the memory was."""
    x, y = node.input(0), node.output
    if not _may_be_empty(x, [-1]) or x.shape[-1] in y.shape:
        return None
    return b.Where(b.dim(x, -1) > 0, y, 0)


@_up_to(26, "Erf")
def error_function_of_nan(b: Builder, node: Node) -> Replacement:
    """It is 1. In a GELU that does no harm, as the argument is a factor too."""
    adding = node.output.only_user
    is_gelu = adding is not None and adding.op == "Add" and all(user.op == "Mul" for user in adding.output.users)
    return None if is_gelu else b.Where(b.Equal(x := node.input(0), x), node.output, x)


@_up_to(20, "Sqrt")
def root_of_infinity(b: Builder, node: Node) -> Replacement:
    """It is NaN."""
    x = node.input(0)
    return b.Where(b.Equal(x, np.inf), x, node.output) if x.dtype in (FLOAT16, FLOAT32) else None


@_up_to(18, "Max", "Min")
def extreme_of_nan(b: Builder, node: Node) -> Replacement:
    """NaN is skipped."""
    if not dtypes.is_float(node.output.dtype):
        return None
    computed = (x for x in node.inputs if x is not None and not x.is_literal)
    return functools.reduce(lambda y, x: b.Where(b.Equal(x, x), y, x), computed, node.output)


@_up_to(16, "Cast")
def rounding_there_and_back(b: Builder, node: Node) -> Replacement:
    """Both casts are dropped, unless something stands between them."""
    y = node.output
    is_rounding = dtypes.is_float(y.dtype) and y.dtype.itemsize == 2 and any(user.op == "Cast" for user in y.users)
    return b.reshape(y, b.Shape(y)) if is_rounding else None
