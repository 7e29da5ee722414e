"""Rewrites that let an older opset hold a node, where they are shorter than the op's decomposition or it has none."""

import functools
from collections.abc import Callable

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.nn.windows import output_sizes, windows_of
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.float_bits import reinterpret

DOWNGRADES = Rules("downgrade")
DOWNGRADES.rule("BitCast")(reinterpret)


@DOWNGRADES.rule("Shape")
def slice_of_shape(b: Builder, node: Node) -> Value:
    return b.narrow(b.Shape(node.input(0)), 0, node.attrs["start"], node.attrs.get("end", END))


@DOWNGRADES.rule("Split")
def uneven_split(b: Builder, node: Node) -> Replacement:
    if node.optional_input(1) is not None:
        return None
    x, axis, count = node.input(0), node.attrs["axis"], len(node.outputs)
    size = b.dim(x, axis)
    each = (size + (count - 1)) / count
    ends = b.Min(each * list(range(count + 1)), size)
    return b.many("Split", x, b.narrow(ends, 0, 1) - b.narrow(ends, 0, 0, -1), axis=axis, outputs=count)


@DOWNGRADES.rule("Reshape")
def reshape_with_zeros(b: Builder, node: Node) -> Value:
    """The old op copies the input's size for a 0, so the input is first given size 0 along those axes."""
    x, shape = node.input(0), node.input(1)
    ones = b.Expand(b.constant(1), b.Shape(shape))
    column = b.Reshape(x, b.Concat(b.narrow(ones, 0, 1), [-1], axis=0))
    return b.Reshape(b.Slice(column, ones * 0, b.Where(b.Equal(shape, 0), 0, ones * END)), shape)


@DOWNGRADES.rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce_with_fed_axes(b: Builder, node: Node) -> Value:
    return reduce_axis_by_axis(b, node, lambda x, axis: b.many(node.op, x, [axis])[0])


def reduce_axis_by_axis(b: Builder, node: Node, reduce: Callable[[Value, int], Value]) -> Value:
    """For axes that only a run can tell. `reduce` keeps its axis."""
    x, given = node.input(0), node.optional_input(1)
    if given is None or given.ints() == []:
        return x
    axes = b.Mod(given, max(x.rank, 1))
    if not node.attrs["noop_with_empty_axes"]:
        axes = b.Concat(axes, b.arange(b.Where(b.Equal(b.Size(axes), 0), x.rank, 0)), axis=0)
    is_mean = node.op == "ReduceMean"
    y = b.ReduceSum(x, axes, noop_with_empty_axes=1) if is_mean else x
    if is_mean:
        y = y / b.cast(b.ReduceProd(b.Gather(b.Shape(x), axes), keepdims=0), x.dtype)
    for axis in range(0 if is_mean else x.rank):
        is_chosen = b.ReduceSum(b.cast(b.Equal(axes, axis), INT64), keepdims=0) > 0
        y = _reduced_if(b, is_chosen, y, functools.partial(reduce, y, axis))
    return y if node.attrs["keepdims"] else b.reshape(y, sizes_except(b, x, axes))


def _reduced_if(b: Builder, is_chosen: Value, x: Value, reduce: Callable[[], Value]) -> Value:
    return b.if_(is_chosen, lambda: [reduce()], lambda: [x])[0]


def sizes_except(b: Builder, x: Value, axes: Value) -> Value:
    is_kept = b.ScatterElements(b.full([b.rank(x)], True, BOOL), axes, b.full(b.Shape(axes), False, BOOL))
    return b.Compress(b.Shape(x), is_kept)


@DOWNGRADES.rule("Pad")
def pad_every_axis(b: Builder, node: Node) -> Replacement:
    x, axes = node.input(0), node.optional_input(3)
    if axes is None:
        return None
    rank, chosen = b.rank(x), b.cast(axes, INT64)
    slots = b.Mod(chosen, rank)
    pads = b.ScatterElements(b.full([2 * rank], 0, INT64), b.Concat(slots, slots + rank, axis=0), node.input(1))
    return b.Pad(x, pads, node.optional_input(2), mode=node.attrs["mode"])


@DOWNGRADES.rule("Mod")
def floored_from_truncated(b: Builder, node: Node) -> Value:
    x, y = node.input(0), node.input(1)
    rest = b.Mod(x, y, fmod=1)
    has_other_sign = ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))
    return b.Where(has_other_sign, rest + y, rest)


@DOWNGRADES.rule("BitShift")
def shift_within_width(b: Builder, node: Node) -> Value:
    """The old op has no signed types, and leaves a shift by the whole width undefined."""
    x, amount, direction = node.input(0), node.input(1), node.attrs["direction"]
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    is_within = b.cast(amount, unsigned) < 8 * x.dtype.itemsize
    # Complementing a negative number before and after fills the vacated bits with ones.
    flips = -b.cast(x < 0, x.dtype) if direction == "RIGHT" and x.dtype != unsigned else None
    bits = b.cast(b.BitwiseXor(x, flips) if flips else x, unsigned)
    shifted = b.cast(
        b.BitShift(bits, b.cast(amount, unsigned), direction=direction) * b.cast(is_within, unsigned), x.dtype
    )
    return b.BitwiseXor(shifted, flips) if flips else shifted


@DOWNGRADES.rule("BitwiseNot")
def complement(b: Builder, node: Node) -> Value:
    return ~np.zeros((), node.output.dtype) - node.input(0)


@DOWNGRADES.rule("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bit_by_bit(b: Builder, node: Node) -> Value:
    dtype = node.output.dtype
    places = np.arange(8 * dtype.itemsize, dtype=UINT64)

    def bits(x: Value) -> Value:
        return b.Mod(b.Unsqueeze(b.cast(x, UINT64), [-1]) / 2**places, 2)

    both = bits(node.input(0)) * bits(node.input(1))
    shared = b.cast(b.Squeeze(both @ 2 ** places[:, None], [-1]), dtype)
    if node.op == "BitwiseAnd":
        return shared
    either = node.input(0) + node.input(1) - shared
    return either if node.op == "BitwiseOr" else either - shared


@DOWNGRADES.rule("CumProd")
def product_by_doubling(b: Builder, node: Node) -> Replacement:
    axis = node.input(1).ints()
    if axis is None:
        return _running_on_any_axis(b, node)
    return _running(b, node.input(0), axis[0], b.Mul, 1, **node.attrs)


def _running_on_any_axis(b: Builder, node: Node) -> Value:
    x = node.input(0)
    shape, axis = b.Shape(x), b.Mod(b.cast(node.input(1), INT64), b.rank(x))
    before, after = (b.ReduceProd(b.narrow(shape, 0, *ends)) for ends in ((0, axis), (axis + 1,)))
    return b.reshape(
        _running(b, b.reshape(x, [before, b.Gather(shape, axis), after]), 1, b.Mul, 1, **node.attrs), shape
    )


@DOWNGRADES.rule("LogCumSumExp")
def running_log_sum(b: Builder, node: Node) -> Value:
    def log_add_exp(x: Value, y: Value) -> Value:
        gap = b.Where(b.Equal(x, y), 0, b.Abs(x - y))  # equal infinities have no difference
        return b.Max(x, y) + b.Log1p(b.Exp(-gap))

    x = node.input(0)
    wide = b.cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    return b.cast(_running(b, wide, node.attrs["axis"], log_add_exp, -np.inf), x.dtype)


def _running(
    b: Builder,
    x: Value,
    axis: int,
    combine: Callable[[Value, Value], Value],
    identity: float,
    *,
    exclusive: int = 0,
    reverse: int = 0,
) -> Value:
    """One slice after another: regrouping a product could overflow where the running product does not."""
    rows = b.move_axis(b.flip(x, [axis] if reverse else []), axis, 0)

    def step(turn: Value, again: Value, before: Value) -> list[Value]:
        after = combine(before, b.Gather(rows, turn))
        return [again, after, before if exclusive else after]

    _, stacked = b.loop(b.dim(rows, 0), None, [b.full(b.dims(rows)[1:], identity, x.dtype)], step)
    return b.flip(b.move_axis(b.reshape(stacked, b.Shape(rows)), 0, axis), [axis] if reverse else [])


@DOWNGRADES.rule("ScatterND", "ScatterElements")
def scatter_mean(b: Builder, node: Node) -> Replacement:
    if node.attrs["reduction"] != "mean" or node.output.dtype in (INT64, UINT64):  # their sum may overflow
        return None
    x, indices, updates = map(node.input, range(3))
    wide, attrs = INT64 if dtypes.is_integer(x.dtype) else FLOAT64, node.attrs | {"reduction": "add"}
    ones = [b.full(b.Shape(value), 1, wide) for value in (x, updates)]
    (counts,) = b.emit(node.op, [ones[0], indices, ones[1]], attrs)
    (sums,) = b.emit(node.op, [b.cast(x, wide), indices, b.cast(updates, wide)], attrs)
    return b.cast(b.floor_divide(sums, counts) if wide == INT64 else sums / counts, x.dtype)


@DOWNGRADES.rule("OptionalHasElement")
def absent_input(b: Builder, node: Node) -> Replacement:
    return b.constant(False) if node.optional_input(0) is None else None


@DOWNGRADES.rule("QuantizeLinear")
def explicit_zero_point(b: Builder, node: Node) -> Replacement:
    if node.optional_input(2) is not None:
        return None
    zero = b.full(b.Shape(node.input(1)), 0, node.output.dtype)
    return b.QuantizeLinear(node.input(0), node.input(1), zero, **node.attrs)


@DOWNGRADES.rule("AveragePool", "LpPool", "MaxPool")
def needless_ceil_mode(b: Builder, node: Node) -> Replacement:
    if not node.attrs["ceil_mode"] or not all(isinstance(size, int) for size in node.input(0).shape[2:]):
        return None
    floored = node.attrs | {"ceil_mode": 0}
    if tuple(output_sizes(node.input(0).shape, windows_of(floored))) != node.output.shape[2:]:
        return None
    return b.emit(node.op, node.inputs, floored, len(node.outputs))
