"""Moving blocks between space and batch. `widths` holds the amounts before each spatial axis, then those after."""

from graphferry.ir.builder import Builder
from graphferry.ir.registry import decomposition
from graphferry.ir.value import Value


@decomposition("SpaceToBatch")
def space_to_batch(b: Builder, x: Value, blocks: Value, widths: Value, *, count: int) -> Value:
    spatial = range(1, count + 1)
    if (amounts := widths.ints()) is None or any(amounts):
        x = b.Pad(x, widths, None, list(spatial))
    batch, *sizes = b.dims(x)
    steps = [b.Gather(blocks, axis) for axis in range(count)]
    tiles = [size / step for size, step in zip(sizes, steps, strict=False)]
    rest = sizes[count:]
    split = b.reshape(x, [batch, *(size for pair in zip(tiles, steps, strict=True) for size in pair), *rest])
    perm = [*(2 * axis for axis in spatial), 0, *(2 * axis - 1 for axis in spatial), *range(2 * count + 1, split.rank)]
    return b.reshape(b.Transpose(split, perm=perm), [batch * b.ReduceProd(blocks), *tiles, *rest])


@decomposition("BatchToSpace")
def batch_to_space(b: Builder, x: Value, blocks: Value, widths: Value, *, count: int) -> Value:
    batch, *sizes = b.dims(x)
    batch = batch / b.ReduceProd(blocks, keepdims=0)
    steps = [b.Gather(blocks, axis) for axis in range(count)]
    split = b.reshape(x, [*steps, batch, *sizes])
    paired = [at for axis in range(count) for at in (count + 1 + axis, axis)]
    merged = b.vector([size * step for size, step in zip(sizes, steps, strict=False)])
    moved = b.Transpose(split, perm=[count, *paired, *range(2 * count + 1, split.rank)])
    whole = b.reshape(moved, [batch, merged, *sizes[count:]])
    if (amounts := widths.ints()) is not None and not any(amounts):
        return whole
    befores, afters = b.narrow(widths, 0, 0, count), b.narrow(widths, 0, count)
    return b.Slice(whole, befores, merged - afters, list(range(1, count + 1)))
