"""Ops that read shapes, or arrange elements without computing on them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import FLOAT32, INT64, Array
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.ops.gradient_parts import sum_to, through_positions
from graphferry.ir.registry import Gradients, declare, decomposition, definition, gradient, infer, kernel, symbolic
from graphferry.ir.traits import Trait
from graphferry.ir.types import Ints, TensorType, Type, axis_in, broadcast_shapes, tensor_type
from graphferry.ir.value import Value

declare(Trait.RESHAPES, "Flatten", "Reshape", "Squeeze", "Unsqueeze")
declare(Trait.REARRANGES, "Expand", "Identity", "Tile", "Transpose")
declare(Trait.MOVES_DATA, "Concat")
declare(Trait.MODULAR, "Shape", "Size")
declare(Trait.BOUND_TO_DTYPE, "ConstantOfShape")
declare(Trait.IGNORES_ELEMENTS, "ConstantOfShape", "Shape", "Size")


def moves_elements(name: str, data_inputs: int | None = 1) -> None:
    """Let the op's kernel move symbolic elements of its first inputs (None: of all), if the others are constant."""

    def follow(*inputs: Value | None, **attrs: Any) -> Array | None:
        count = len(inputs) if data_inputs is None else data_inputs
        arrays = [x and (x.elements() if index < count else x.constant()) for index, x in enumerate(inputs)]
        if any(array is None and x is not None for array, x in zip(arrays, inputs, strict=True)):
            return None
        rule = definition(name).kernel
        assert rule is not None
        return np.asarray(rule.function(*arrays, **rule.select(attrs)), object)

    symbolic(name)(follow)


for _name in ("Expand", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"):
    moves_elements(_name)
moves_elements("Concat", None)


def axes_in(axes: Ints, rank: int) -> list[int]:
    """Distinct axes, counted from the front."""
    positive = [axis_in(axis, rank) for axis in axes]
    if len(set(positive)) < len(positive):
        raise ShapeMismatch(f"the axes {list(axes)} repeat")
    return positive


def count_of(vector: Value) -> int | None:
    shape = vector.static_shape
    return None if shape is None else math.prod(shape)


def _valid_sizes(sizes: Sequence[Dim | None]) -> Sequence[Dim | None]:
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeMismatch(f"{list(sizes)} holds a negative size")
    return sizes


@infer("Identity")
def identity_type(x: Value) -> Type:
    return x.type


@kernel("Identity")
def identity(x: Any) -> Any:
    return x


@infer("Shape")
def shape_type(x: Value, *, start: int, end: int | None = None) -> TensorType:
    return tensor_type(INT64, [None if x.maybe_shape is None else len(x.shape[start:end])])


@kernel("Shape", folds=False)  # the symbolic rule answers without reading a weight
def shape_of(x: Array, *, start: int, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], INT64)


@symbolic("Shape")
def shape_elements(x: Value, *, start: int, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], object)


@infer("Size")
def size_type(x: Value) -> TensorType:
    return TensorType(INT64, ())


@kernel("Size", folds=False)
def size_of(x: Array) -> int:
    return x.size


@symbolic("Size")
def size_elements(x: Value) -> Array:
    return np.array(dims.product(x.shape), object)


@infer("Reshape")
def reshape_type(x: Value, shape: Value, *, allowzero: int) -> TensorType:
    sizes, source = shape.sizes(), x.maybe_shape
    if sizes is None:
        return x.typed(None)
    if not allowzero:
        if source is not None and 0 in sizes[len(source) :]:
            raise ShapeMismatch(f"cannot reshape {x.type} to {sizes}")
        sizes = [size if size != 0 else None if source is None else source[axis] for axis, size in enumerate(sizes)]
    open_axes = [axis for axis, size in enumerate(sizes) if size is None or size == -1]
    if sizes.count(-1) > 1:
        raise ShapeMismatch(f"only one size of {sizes} may be -1")
    rest = dims.product(size for size in _valid_sizes([size for size in sizes if size != -1]) if size is not None)
    missing: Dim | None = None
    if source is not None:
        total = dims.product(source)
        # Where the rest turns out 0, any size fits that is not -1: an empty stack gets its shape back that way.
        if len(open_axes) == 1 and rest != 0 and (None not in sizes or isinstance(rest, int)):
            missing = total // rest
        if len(open_axes) <= 1 and isinstance(total, int) and isinstance(rest, int):
            has_room = total % rest == 0 if open_axes and rest else total == rest
            if not has_room:
                raise ShapeMismatch(f"cannot reshape {x.type} to {sizes}")
    return x.typed(missing if axis in open_axes else size for axis, size in enumerate(sizes))


@kernel("Reshape")
def reshape(x: Array, shape: Array, *, allowzero: int) -> Array:
    sizes = shape.ravel().tolist()
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)])


@infer("Flatten")
def flatten_type(x: Value, *, axis: int) -> TensorType:
    if x.maybe_shape is None:
        return x.typed([None, None])
    if abs(axis) > x.rank:
        raise ShapeMismatch(f"axis {axis} is out of range for rank {x.rank}")
    return x.typed([dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@kernel("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@decomposition("Flatten")
def flatten_by_reshape(b: Builder, x: Value, *, axis: int) -> Value:
    shape = b.Shape(x)
    return b.reshape(x, [b.ReduceProd(b.narrow(shape, 0, 0, axis)), b.ReduceProd(b.narrow(shape, 0, axis))])


@infer("Squeeze")
def squeeze_type(x: Value, axes: Value | None = None) -> TensorType:
    if axes is None or count_of(axes) == 0:
        shape = x.static_shape
        return x.typed(None if shape is None else [size for size in shape if size != 1])
    chosen, count = axes.ints(), count_of(axes)
    if chosen is None:
        return x.typed(None if count is None else [None] * (x.rank - count))
    removed = {axis_in(axis, x.rank) for axis in chosen}
    for axis in removed:
        if dims.differ(x.shape[axis], 1):
            raise ShapeMismatch(f"cannot squeeze axis {axis} of {x.type}: its size is not 1")
    return x.typed(size for axis, size in enumerate(x.shape) if axis not in removed)


@kernel("Squeeze")
def squeeze(x: Array, axes: Array | None = None) -> Array:
    if axes is None or not axes.size:  # ONNX Runtime takes an empty list for none
        return np.squeeze(x)
    return np.squeeze(x, tuple({axis_in(axis, x.ndim) for axis in axes.ravel().tolist()}))


@infer("Unsqueeze")
def unsqueeze_type(x: Value, axes: Value) -> TensorType:
    chosen, count = axes.ints(), count_of(axes)
    if chosen is None:
        return x.typed(None if count is None else [None] * (x.rank + count))
    shape = list(x.shape)
    for axis in sorted(axes_in(chosen, x.rank + len(chosen))):
        shape.insert(axis, 1)
    return x.typed(shape)


@kernel("Unsqueeze")
def unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, tuple(axes.ravel().tolist()))


@infer("Transpose")
def transpose_type(x: Value, *, perm: Ints | None = None) -> TensorType:
    if perm is None:
        return x.typed(x.shape[::-1])
    if sorted(perm) != list(range(len(perm) if x.maybe_shape is None else x.rank)):
        raise ShapeMismatch(f"{list(perm)} is no order of the axes of {x.type}")
    return x.typed(None if x.maybe_shape is None else x.shape[axis] for axis in perm)


@kernel("Transpose")
def transpose(x: Array, *, perm: Ints | None = None) -> Array:
    return np.transpose(x, perm)


@infer("Expand")
def expand_type(x: Value, shape: Value) -> TensorType:
    sizes = shape.sizes()
    if sizes is None:
        return x.typed(None)
    return x.typed(broadcast_shapes(x.shape, x.typed(_valid_sizes(sizes)).shape or ()))


@kernel("Expand")
def expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.ravel().tolist())))


@infer("ConstantOfShape")
def filled_type(shape: Value, *, value: Array | None = None) -> TensorType:
    sizes = shape.sizes()
    return tensor_type(FLOAT32 if value is None else value.dtype, None if sizes is None else _valid_sizes(sizes))


@kernel("ConstantOfShape")
def filled(shape: Array, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape.ravel().tolist())


@decomposition("ConstantOfShape")
def filled_by_expand(b: Builder, shape: Value, *, value: Array | None = None) -> Value:
    return b.Expand(np.float32(0) if value is None else value.reshape(()), shape)


@infer("Tile")
def tile_type(x: Value, repeats: Value) -> TensorType:
    counts = repeats.sizes()
    if counts is None or x.maybe_shape is None:
        return x.typed([None] * (x.rank if counts is None else len(counts)))
    if len(counts) != x.rank:
        raise ShapeMismatch(f"{x.type} cannot be tiled by {len(counts)} counts")
    pairs = zip(x.shape, _valid_sizes(counts), strict=True)
    return x.typed(None if count is None else size * count for size, count in pairs)


@kernel("Tile")
def tile(x: Array, repeats: Array) -> Array:
    return np.tile(x, repeats.ravel().tolist())


@infer("Range")
def range_type(start: Value, limit: Value, delta: Value) -> TensorType:
    bounds = [x.constant() for x in (start, limit, delta)]
    if all(bound is not None for bound in bounds):
        return start.typed([_range_length(*bounds)])
    first, last, step = ((x.sizes() or [None])[0] for x in (start, limit, delta))
    if first is None or last is None or not isinstance(step, int) or step == 0:
        return start.typed([None])
    span = last - first if step > 0 else first - last
    return start.typed([dims.maximum(dims.ceil_divide(span, abs(step)), 0)])


def _range_length(*bounds: Any) -> int:
    start, limit, delta = (bound.item() for bound in bounds)
    if delta == 0:
        raise ShapeMismatch("a range cannot have a step of 0")
    return max(-((start - limit) // delta) if isinstance(delta, int) else math.ceil((limit - start) / delta), 0)


@kernel("Range", widens=True)
def arange(start: Array, limit: Array, delta: Array) -> Array:
    steps = np.arange(_range_length(start, limit, delta), dtype=INT64 if dtypes.is_integer(start.dtype) else float)
    return start.reshape(()) + steps * delta.reshape(())


@infer("Concat")
def concat_type(*inputs: Value, axis: int) -> TensorType:
    shapes = [x.shape for x in inputs if x.maybe_shape is not None]
    if not shapes:
        return inputs[0].typed(None)
    if len(set(map(len, shapes))) > 1:
        raise ShapeMismatch(f"cannot concatenate {', '.join(str(x.type) for x in inputs)}: their ranks differ")
    axis = axis_in(axis, len(shapes[0]))
    columns = list(zip(*shapes, strict=True))
    total = sum(columns[axis]) if len(shapes) == len(inputs) else None
    return inputs[0].typed(total if at == axis else functools.reduce(dims.agree, x) for at, x in enumerate(columns))


@kernel("Concat")
def concat(*inputs: Array, axis: int) -> Array:
    return np.concatenate(inputs, axis)


gradient("Identity")(lambda b, dy, y, x: dy)


gradient("Flatten", "Reshape", "Squeeze", "Unsqueeze")(lambda b, dy, y, x, *_: b.reshape(dy, b.Shape(x)))


gradient("Expand")(lambda b, dy, y, x, shape: sum_to(b, dy, x))


@gradient("Transpose")
def transpose_gradient(b: Builder, dy: Value, y: Value, x: Value, *, perm: Ints | None = None) -> Gradients:
    return b.Transpose(dy, perm=perm and sorted(range(len(perm)), key=perm.__getitem__))


@gradient("Concat")
def concat_gradient(b: Builder, dy: Value, y: Value, *inputs: Value, axis: int) -> Gradients:
    return b.many("Split", dy, [b.dim(x, axis) for x in inputs], axis=axis, outputs=len(inputs))


@gradient("Tile")
def tile_gradient(b: Builder, dy: Value, y: Value, x: Value, repeats: Value) -> Gradients:
    if x.maybe_shape is None:
        return through_positions(b, dy, x, lambda positions: b.Tile(positions, repeats))
    for axis, size in enumerate(b.dims(x)):
        count, sizes = b.Gather(repeats, axis), b.dims(dy)
        if count.ints() != [1]:
            dy = b.ReduceSum(b.reshape(dy, [*sizes[:axis], count, size, *sizes[axis + 1 :]]), [axis], keepdims=0)
    return dy


@gradient("Range")
def arange_gradient(b: Builder, dy: Value, y: Value, start: Value, limit: Value, delta: Value) -> Gradients:
    steps = b.cast(b.arange(b.Size(y)), dy.dtype)
    return [sum_to(b, dy, start), 0, sum_to(b, dy * steps, delta)]
