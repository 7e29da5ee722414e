"""Ops that read shapes, or arrange elements without computing on them."""

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import INT32, INT64, STRING
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.passes.matching import permutation
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BuiltinCall, builtin, builtin_like, call, int32, ints
from graphferry.mappings.to_lite.registry import restatement, to_lite


@to_lite("Shape")
def shape_of(x: Value, *, start: int, end: int | None = None) -> BuiltinCall | None:
    return call("SHAPE", x, out_type=INT64) if start == 0 and end is None else None


@restatement("Shape")
def part_of_shape(b: Builder, x: Value, *, start: int, end: int | None = None) -> Value | None:
    return None if start == 0 and end is None else b.narrow(b.Shape(x), 0, start, END if end is None else end)


@restatement("Size")
def size_of(b: Builder, x: Value) -> Value:
    return b.ReduceProd(b.Shape(x), keepdims=0)


@to_lite("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
def reshape(x: Value, *_: Value | None, node: Node) -> BuiltinCall | None:
    """To a constant shape, which XNNPACK and the other runtimes need."""
    shape = node.output.maybe_shape
    if shape is None:
        return None
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    is_clear = -1 not in sizes or (sizes.count(-1) == 1 and 0 not in sizes)
    is_read = node.op == "Reshape" and -1 in sizes and None in (node.input(1).sizes() or [None])
    return call("RESHAPE", x, ints(sizes)) if is_clear and not (is_read and len(sizes) > 1) else None


@restatement("Identity")
def copy(b: Builder, x: Value) -> Value:
    """Also of a constant, which no op may be left to fold."""
    return builtin_like(b, "RESHAPE", [x, int32(b, b.Shape(x))], x) if isinstance(x.type, TensorType) else x


@restatement("Reshape")
def reshape_to_computed_shape(b: Builder, x: Value, shape: Value, *, allowzero: int, node: Node) -> Value:
    target, sizes = b.vector([shape]), shape.sizes()
    never_copies = sizes is not None and all(
        size == -1
        or (size is not None and (dims.is_nonnegative(size - 1) or size in (x.maybe_shape or ())[at : at + 1]))
        for at, size in enumerate(sizes)
    )
    if (constant := shape.ints()) is not None and not allowzero:
        target = b.vector([size or b.dim(x, at) for at, size in enumerate(constant)])
    elif not allowzero and not never_copies:
        own = b.narrow(b.vector([b.Shape(x), target]), 0, 0, b.Size(target))
        target = target + own * b.cast(b.Equal(target, 0), INT64)
    return builtin_like(b, "RESHAPE", [x, int32(b, target)], node.output)


@to_lite("Squeeze")
def squeeze(x: Value, axes: Value | None = None) -> BuiltinCall | None:
    chosen = [] if axes is None or count_of(axes) == 0 else axes.ints()
    return None if chosen is None else call("SQUEEZE", x, squeeze_dims=chosen)


@to_lite("Unsqueeze")
def unsqueeze(x: Value, axes: Value) -> BuiltinCall | None:
    chosen = axes.ints()
    return call("EXPAND_DIMS", x, ints(chosen[0])) if chosen and len(chosen) == 1 else None


def _is_listed(b: Builder, axes: Value, rank: Value) -> Value:
    listed = b.Unsqueeze(b.Mod(b.vector([axes]), b.Max(rank, 1)), [1])
    return b.ReduceMax(b.Equal(listed, b.arange(rank)), [0], keepdims=0)


@restatement("Squeeze")
def squeeze_given_axes(b: Builder, x: Value, axes: Value | None = None, *, node: Node) -> Value:
    shape = b.Shape(x)
    is_dropped = b.Equal(shape, 1) if axes is None or count_of(axes) == 0 else _is_listed(b, axes, b.rank(x))
    return builtin_like(b, "RESHAPE", [x, int32(b, b.Compress(shape, ~is_dropped, axis=0))], node.output)


@restatement("Unsqueeze")
def unsqueeze_each_axis(b: Builder, x: Value, axes: Value, *, node: Node) -> Value:
    chosen = axes.ints()
    if chosen is not None and x.maybe_shape is not None:
        chosen = [axis % (x.rank + len(chosen)) for axis in chosen]
    if chosen is not None and len(chosen) != 1 and len({axis < 0 for axis in chosen}) < 2:
        for axis in sorted(chosen, key=abs):
            x = b.Unsqueeze(x, [axis])
        return x
    is_kept = b.cast(~_is_listed(b, axes, b.rank(x) + b.Size(axes)), INT64)
    sizes = b.Gather(b.vector([1, b.Shape(x)]), b.Abs(b.CumSum(is_kept, 0) * is_kept))
    return builtin_like(b, "RESHAPE", [x, int32(b, sizes)], node.output)


@to_lite("Transpose")
def transpose(x: Value, *, node: Node) -> BuiltinCall:
    return call("TRANSPOSE", x, ints(permutation(node)))


@to_lite("Concat")
def concat(*inputs: Value, axis: int, node: Node) -> BuiltinCall | None:
    if len(inputs) == 1 or len({0 in (x.maybe_shape or ()) for x in inputs}) > 1:
        return None
    return call("CONCATENATION", *inputs, axis=axis if node.output.maybe_shape is None else axis % node.output.rank)


@restatement("Concat")
def concat_filled_parts(b: Builder, *inputs: Value, axis: int) -> Value | None:
    filled = [x for x in inputs if 0 not in (x.maybe_shape or ())]
    return inputs[0] if len(inputs) == 1 else b.Concat(*filled, axis=axis) if 0 < len(filled) < len(inputs) else None


def _part_sizes(node: Node) -> list[int] | None:
    sizes = [None if y.maybe_shape is None else y.shape[node.attrs["axis"]] for y in node.outputs]
    known = [size for size in sizes if isinstance(size, int) and size > 0]
    return known if len(known) == len(sizes) else None


@to_lite("Split")
def split_evenly(x: Value, *_: Value | None, axis: int, node: Node) -> BuiltinCall | None:
    sizes = _part_sizes(node)
    return call("SPLIT", ints(axis % x.rank), x, num_splits=len(sizes)) if sizes and len(set(sizes)) == 1 else None


@to_lite("Split")
def split(x: Value, *_: Value | None, axis: int, node: Node) -> BuiltinCall | None:
    sizes = _part_sizes(node)
    return call("SPLIT_V", x, ints(sizes), ints(axis % x.rank), num_splits=len(sizes)) if sizes else None


@restatement("Split")
def split_by_slicing(b: Builder, x: Value, sizes: Value | None = None, *, axis: int, node: Node) -> list[Value]:
    count = len(node.outputs)
    even = (b.dim(x, axis) + (count - 1)) / count
    ends = [b.constant(0)]
    for index in range(count):
        ends.append(ends[-1] + (even if sizes is None else b.Gather(b.vector([sizes]), index)))
    return [b.narrow(x, axis, ends[index], ends[index + 1]) for index in range(count)]


@to_lite("Tile")
def tile(x: Value, repeats: Value) -> BuiltinCall | None:
    known = repeats.ints()
    return None if known == [] else call("TILE", x, repeats if known is None else ints(known))


@restatement("Tile")
def tile_scalar(b: Builder, x: Value, repeats: Value) -> Value | None:
    return x if count_of(repeats) == 0 else None


@to_lite("Expand")
def broadcast(x: Value, shape: Value, *, node: Node) -> BuiltinCall | None:
    static = node.output.static_shape
    return call("BROADCAST_TO", x, ints(static)) if static else None


@restatement("Expand")
def broadcast_to_computed_shape(b: Builder, x: Value, shape: Value, *, node: Node) -> Value | None:
    if x.maybe_shape is not None and x.maybe_shape == node.output.maybe_shape:
        return x
    if x.maybe_shape == () and x.dtype != STRING:
        return builtin_like(b, "FILL", [int32(b, shape), x], node.output)
    if x.dtype == STRING or node.output.static_shape is not None:
        return None
    target = int32(b, shape)
    if node.output.maybe_shape is None or list(node.output.shape) != shape.sizes():
        rank = None if node.output.maybe_shape is None else node.output.rank
        target = builtin(b, "BROADCAST_ARGS", [int32(b, b.Shape(x)), target], INT32, [rank])
    return builtin_like(b, "BROADCAST_TO", [x, target], node.output)


@restatement("Range")
def steps(b: Builder, start: Value, limit: Value, delta: Value, *, node: Node) -> Value:
    """The kernel fails on a limit that lies behind the start, and adds floats up step by step."""
    start, limit, delta = (b.reshape(x, []) for x in (start, limit, delta))
    dtype, length = start.dtype, node.output.shape
    if dtype in (INT32, INT64) and (known := delta.ints()) is not None:
        last = (b.Max if known[0] > 0 else b.Min)(start, limit)
        return builtin(b, "RANGE", [start, last, delta], dtype, length)
    if dtype.kind == "f":
        count = b.cast(b.Ceil((limit - start) / delta), INT32)
    else:
        count = b.cast(b.Where(delta > 0, limit - start - 1, limit - start + 1) / delta + 1, INT32)
        count = b.Where(b.Where(delta > 0, limit > start, limit < start), count, 0)
    bounds = [np.int32(0), b.Max(count, 0), np.int32(1)]
    return start + b.cast(builtin(b, "RANGE", bounds, INT32, length), dtype) * delta
