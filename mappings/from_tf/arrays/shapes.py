"""Ops that read shapes, make tensors of a shape, or arrange elements without computing on them."""

import math

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING, DType, is_float
from graphferry.ir.errors import ShapeMismatch, Unsupported
from graphferry.ir.types import Ints, axis_in
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import constant_axis, scalar
from graphferry.mappings.from_tf.math.elementwise import conjugate
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.sparse.packed_ragged import Packed


def zero(b: Builder, dtype: DType) -> Value:
    return b.constant("" if dtype == STRING else 0, dtype)


def strides_of(b: Builder, shape: Value) -> Value:
    """How many elements one step along each axis skips."""
    (count,) = shape.static_shape or (None,)
    if count is None:
        return b.CumProd(shape, 0, exclusive=1, reverse=1)
    return b.vector([b.ReduceProd(b.narrow(shape, 0, axis)) for axis in range(1, count)] + [1][:count])


@from_tf("Shape", "Size")
def shape_or_size(b: Builder, x: Value | Packed, *, op: str, out_type: DType) -> Value:
    if isinstance(x, Packed):
        return b.cast(x.shape(b) if op == "Shape" else b.ReduceProd(x.shape(b), keepdims=0), out_type)
    return b.cast(b.emit(op, [x])[0], out_type)


@from_tf("ShapeN")
def shapes(b: Builder, inputs: list[Value], *, out_type: DType) -> list[Value]:
    return [b.cast(b.Shape(x), out_type) for x in inputs]


@from_tf("Rank")
def rank(b: Builder, x: Value) -> Value:
    return b.cast(b.rank(x), INT32)


@from_tf("BroadcastArgs")
def broadcast_shape(b: Builder, first: Value, second: Value) -> Value:
    length = b.Max(b.Size(first), b.Size(second))
    x, y = (b.vector([b.Expand(1, [length - b.Size(shape)]), shape]) for shape in (first, second))
    return b.cast(b.Where(b.Equal(x, 1), y, x), first.dtype)


@from_tf("Reshape", limits="a -1 beside a 0 fails in a run, unless the size that it stands for is known beforehand")
def reshape(b: Builder, x: Value, shape: Value) -> Value:
    sizes = shape.ints()
    if sizes is None:
        return _reshape_by_computed(b, x, b.vector([shape]))
    if not (0 in sizes and -1 in sizes):
        return b.reshape(x, shape)
    # TensorFlow finds the open size of an empty tensor by leaving the zeros out on both sides.
    missing = b.ReduceProd(b.Max(b.Shape(x), 1)) / math.prod(size for size in sizes if size > 0)
    return b.reshape(x, [missing if size == -1 else size for size in sizes])


def _reshape_by_computed(b: Builder, x: Value, shape: Value) -> Value:
    """An empty batch leaves ONNX no way to work out a -1, so it is spelt out where it is fixed or a dim of `x`."""
    result, sizes = b.reshape(x, shape), shape.sizes() or []
    if -1 not in sizes or x.maybe_shape is None or result.maybe_shape is None:
        return result
    at = sizes.index(-1)
    dim = result.shape[at]
    if not isinstance(dim, int) and dim not in x.shape:
        return result
    size = dim if isinstance(dim, int) else b.dim(x, x.shape.index(dim))
    return b.reshape(x, [size if axis == at else b.Gather(shape, axis) for axis in range(len(sizes))])


@from_tf("ExpandDims")
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.Unsqueeze(x, b.vector([axis]))


@from_tf("Squeeze")
def squeeze(b: Builder, x: Value, *, squeeze_dims: Ints) -> Value:
    if x.maybe_shape is None:
        return b.Squeeze(x, sorted(set(squeeze_dims)) or None)
    if not squeeze_dims and x.static_shape is None:  # which dynamic dims are 1 shows only in a run
        return b.Squeeze(x)
    axes = {axis_in(axis, x.rank) for axis in squeeze_dims} or {axis for axis, n in enumerate(x.shape) if n == 1}
    return b.Squeeze(x, sorted(axes)) if axes else x


@from_tf("Pack")
def pack(b: Builder, inputs: list[Value], *, axis: int) -> Value:
    return b.stack(inputs, axis) if len(inputs) > 1 else b.Unsqueeze(inputs[0], [axis])


@from_tf("Unpack")
def unpack(b: Builder, x: Value, *, num: int, axis: int) -> list[Value]:
    size = num if x.maybe_shape is None else x.shape[axis_in(axis, x.rank)]
    if isinstance(size, int) and size != num:
        raise ShapeMismatch(f"axis {axis} of {x.type} does not have {num} elements")
    return [b.Gather(x, index, axis=axis) for index in range(num)]


@from_tf("ConcatV2", limits="the axis must be a constant")
def concat(b: Builder, inputs: list[Value], axis: Value) -> Value:
    return b.Concat(*inputs, axis=constant_axis(axis))


@from_tf("Concat", limits="the axis must be a constant")
def concat_with_axis_first(b: Builder, axis: Value, inputs: list[Value]) -> Value:
    return concat(b, inputs, axis)


@from_tf("ParallelConcat", ignores=["shape"])
def parallel_concat(b: Builder, inputs: list[Value]) -> Value:
    return b.Concat(*inputs, axis=0)


@from_tf("ConcatOffset")
def concat_offsets(b: Builder, axis: Value, shapes: list[Value]) -> list[Value]:
    length = b.Size(shapes[0])
    is_axis = b.cast(b.Equal(b.arange(length), b.Mod(scalar(b, axis), length)), shapes[0].dtype)
    offsets = [is_axis * 0]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * is_axis)
    return offsets


@from_tf("Transpose", "ConjugateTranspose")
def transpose(b: Builder, x: Value, perm: Value, *, op: str) -> Value:
    x = x if op == "Transpose" else conjugate(b, x)
    order = perm.ints()
    if order is None:
        return _transpose_by_gathering(b, x, b.cast(perm, INT64))
    order = [axis_in(axis, len(order)) for axis in order]
    return x if order == sorted(order) else b.Transpose(x, perm=order)


def _transpose_by_gathering(b: Builder, x: Value, perm: Value) -> Value:
    sizes, strides = b.Gather(b.Shape(x), perm), b.Gather(strides_of(b, b.Shape(x)), perm)
    offsets = b.constant(0)
    for axis in range(x.rank):
        offsets = b.Unsqueeze(offsets, [axis]) + b.arange(b.Gather(sizes, axis)) * b.Gather(strides, axis)
    return b.Gather(b.reshape(x, [-1]), offsets)


@from_tf("Tile")
def tile(b: Builder, x: Value, multiples: Value) -> Value:
    return x if x.maybe_shape == () else b.Tile(x, b.vector([multiples]))


@from_tf("BroadcastTo")
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.Expand(x, b.vector([shape]))


@from_tf("Fill")
def fill(b: Builder, shape: Value, value: Value) -> Value:
    return b.Expand(value if value.maybe_shape == () else b.reshape(value, []), b.vector([shape]))


@from_tf("ZerosLike", limits="not of a list, which the gradient of a loop may need")
def zeros_like(b: Builder, x: object) -> Value:
    if not isinstance(x, Value):
        raise Unsupported("the gradient of a list of tensors is not supported", remedy="Export the forward pass alone.")
    return b.Expand(zero(b, x.dtype), b.Shape(x))


@from_tf("OnesLike")
def ones_like(b: Builder, x: Value) -> Value:
    return b.full_like(x, 1)


@from_tf("Empty", ignores=["init"])
def empty(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return fill(b, shape, zero(b, dtype))


@from_tf("Range")
def arange(b: Builder, *bounds: Value) -> Value:
    start, limit, delta = (x if x.maybe_shape == () else b.reshape(x, []) for x in bounds)
    if not is_float(start.dtype):
        return b.Range(start, limit, delta)
    # TensorFlow counts in the dtype itself, and multiplies where ONNX Runtime would add up its rounding errors.
    count = b.Ceil(b.Abs((limit - start) / delta))
    return start + b.cast(b.arange(count), start.dtype) * delta


@from_tf("LinSpace")
def linear_space(b: Builder, start: Value, stop: Value, count: Value) -> Value:
    dtype = FLOAT64 if start.dtype == FLOAT64 else FLOAT32
    first, last, steps = b.cast(start, dtype), b.cast(stop, dtype), b.cast(b.Max(scalar(b, count) - 1, 1), dtype)
    positions = b.cast(b.arange(scalar(b, count)), dtype)
    return b.cast(b.Where(positions < steps, first + (last - first) / steps * positions, last), start.dtype)


@from_tf("DataFormatDimMap")
def map_axes(b: Builder, axes: Value, *, src_format: str, dst_format: str) -> Value:
    return b.Gather(b.constant([dst_format.index(letter) for letter in src_format], axes.dtype), axes)


@from_tf("DataFormatVecPermute")
def permute_sizes(b: Builder, x: Value, *, src_format: str, dst_format: str) -> Value:
    """A shorter input holds the spatial axes alone."""
    full = [src_format.index(letter) for letter in dst_format]
    spatial = [src_format.replace("N", "").replace("C", "").index(at) for at in dst_format if at not in "NC"]
    is_full = b.Equal(b.dim(x, 0), len(full))
    return b.Gather(x, b.if_(is_full, lambda: [b.constant(full)], lambda: [b.constant(spatial)])[0])
