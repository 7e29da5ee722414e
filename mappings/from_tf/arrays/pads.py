"""Padding, and moving blocks between space and batch."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.slices import element, length_of
from graphferry.mappings.from_tf.registry import from_tf


def _sides(b: Builder, paddings: Value) -> tuple[Value, Value]:
    """The amounts before and after each axis, from a matrix of pairs."""
    pairs = b.cast(paddings, INT64)
    return b.Gather(pairs, 0, axis=1), b.Gather(pairs, 1, axis=1)


@from_tf("Pad", "PadV2")
def pad(b: Builder, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    amounts = paddings.ints()
    if x.maybe_shape == () or (amounts is not None and not any(amounts)):
        return x
    return b.Pad(x, b.vector(_sides(b, paddings)), fill)


@from_tf("MirrorPad")
def mirror_pad(b: Builder, x: Value, paddings: Value, *, mode: str) -> Value:
    if x.maybe_shape == ():
        return x
    befores, afters = _sides(b, paddings)
    if mode == "REFLECT":
        return b.Pad(x, b.vector([befores, afters]), mode="reflect")
    for axis in range(length_of(paddings, what="paddings") if x.maybe_shape is None else x.rank):
        before, after, size = element(b, befores, axis), element(b, afters, axis), b.dim(x, axis)
        if (before, after) != (0, 0):
            positions = b.Range(-before, size + after, 1)
            x = b.Gather(x, b.Min(b.Max(positions, -1 - positions), 2 * size - 1 - positions), axis=axis)
    return x


@from_tf("SpaceToBatchND", "BatchToSpaceND")
def move_blocks(b: Builder, x: Value, block: Value, amounts: Value, *, op: str) -> Value:
    count = length_of(block, amounts, what="block_shape")
    return b.emit(op.removesuffix("ND"), [x, b.vector([block]), b.vector(_sides(b, amounts))], {"count": count})[0]


@from_tf("SpaceToBatch", "BatchToSpace")
def square_blocks(b: Builder, x: Value, amounts: Value, *, op: str, block_size: int) -> Value:
    return move_blocks(b, x, b.constant([block_size] * 2), amounts, op=op)
