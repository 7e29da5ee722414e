"""Padding, and moving blocks between space and batch."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.slices import element, length_of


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


@from_tf("SpaceToBatchND")
def space_to_batch(b: Builder, x: Value, block: Value, paddings: Value) -> Value:
    count = length_of(block, paddings, what="block_shape")
    blocks, spatial = b.vector([block]), range(1, count + 1)
    if (amounts := paddings.ints()) is None or any(amounts):
        x = b.Pad(x, b.vector(_sides(b, paddings)), None, list(spatial))
    batch, *sizes = b.dims(x)
    steps = [b.Gather(blocks, axis) for axis in range(count)]
    tiles = [size / step for size, step in zip(sizes, steps, strict=False)]
    rest = sizes[count:]
    split = b.reshape(x, [batch, *(size for pair in zip(tiles, steps, strict=True) for size in pair), *rest])
    perm = [*(2 * axis for axis in spatial), 0, *(2 * axis - 1 for axis in spatial), *range(2 * count + 1, split.rank)]
    return b.reshape(b.Transpose(split, perm=perm), [batch * b.ReduceProd(blocks), *tiles, *rest])


@from_tf("BatchToSpaceND")
def batch_to_space(b: Builder, x: Value, block: Value, crops: Value) -> Value:
    count = length_of(block, crops, what="block_shape")
    blocks = b.vector([block])
    batch, *sizes = b.dims(x)
    batch = batch / b.ReduceProd(blocks, keepdims=0)
    steps = [b.Gather(blocks, axis) for axis in range(count)]
    split = b.reshape(x, [*steps, batch, *sizes])
    paired = [at for axis in range(count) for at in (count + 1 + axis, axis)]
    merged = b.vector([size * step for size, step in zip(sizes, steps, strict=False)])
    moved = b.Transpose(split, perm=[count, *paired, *range(2 * count + 1, split.rank)])
    whole = b.reshape(moved, [batch, merged, *sizes[count:]])
    if (amounts := crops.ints()) is not None and not any(amounts):
        return whole
    befores, afters = _sides(b, crops)
    return b.Slice(whole, befores, merged - afters, list(range(1, count + 1)))


@from_tf("SpaceToBatch", "BatchToSpace")
def square_blocks(b: Builder, x: Value, amounts: Value, *, op: str, block_size: int) -> Value:
    move = space_to_batch if op == "SpaceToBatch" else batch_to_space
    return move(b, x, b.constant([block_size] * 2), amounts)
