"""Gradients of the ops that arrange elements."""

from graphferry.ir.builder import Builder
from graphferry.ir.ops.gradients.parts import sum_to, through_positions
from graphferry.ir.registry import Gradients, gradient
from graphferry.ir.types import Ints
from graphferry.ir.value import Value

gradient("Identity")(lambda b, dy, y, x: dy)
gradient("Flatten", "Reshape", "Squeeze", "Unsqueeze")(lambda b, dy, y, x, *_: b.reshape(dy, b.Shape(x)))
gradient("Expand")(lambda b, dy, y, x, shape: sum_to(b, dy, x))


@gradient("Transpose")
def transpose(b: Builder, dy: Value, y: Value, x: Value, *, perm: Ints | None = None) -> Gradients:
    return b.Transpose(dy, perm=perm and sorted(range(len(perm)), key=perm.__getitem__))


@gradient("Concat")
def concat(b: Builder, dy: Value, y: Value, *inputs: Value, axis: int) -> Gradients:
    return b.many("Split", dy, [b.dim(x, axis) for x in inputs], axis=axis, outputs=len(inputs))


@gradient("Tile")
def tile(b: Builder, dy: Value, y: Value, x: Value, repeats: Value) -> Gradients:
    if x.maybe_shape is None:
        return through_positions(b, dy, x, lambda positions: b.Tile(positions, repeats))
    for axis, size in enumerate(b.dims(x)):
        count, sizes = b.Gather(repeats, axis), b.dims(dy)
        if count.ints() != [1]:
            dy = b.ReduceSum(b.reshape(dy, [*sizes[:axis], count, size, *sizes[axis + 1 :]]), [axis], keepdims=0)
    return dy


@gradient("Range")
def arange(b: Builder, dy: Value, y: Value, start: Value, limit: Value, delta: Value) -> Gradients:
    steps = b.cast(b.arange(b.Size(y)), dy.dtype)
    return [sum_to(b, dy, start), 0, sum_to(b, dy * steps, delta)]
