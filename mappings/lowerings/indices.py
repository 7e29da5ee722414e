"""Positions that a tensor holds, for kernels that take no negative ones and few coordinates."""

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, INT32, INT64, is_integer
from graphferry.ir.ops.arrays.scattering import positions_along
from graphferry.ir.registry import producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

_FURTHEST_LOOK = 16


def is_natural(x: Value) -> bool:
    """True only where it is evident that no element is negative."""
    pending = [x]
    for _ in range(_FURTHEST_LOOK):
        value = pending.pop()
        if (content := value.constant()) is not None:
            if (content < 0).any():
                return False
        elif (node := producer_with(value, Trait.REARRANGES)) or (
            (node := value.produced_by("Cast")) and (node.input(0).dtype, value.dtype) == (INT32, INT64)
        ):
            pending.append(node.input(0))
        elif node := value.produced_by("Concat"):
            pending += [part for part in node.inputs if part is not None]
        elif node := value.produced_by("Range"):
            pending += node.input(0), node.input(2)
        elif not value.produced_by("Abs", "ArgMax", "ArgMin", "NonZero", "Shape") and not _holds_sizes(value):
            return False
        if not pending:
            return True
    return False


def _holds_sizes(x: Value) -> bool:
    return x.symbolic is not None and all(map(dims.is_nonnegative, x.symbolic.flat))


def depth_of(indices: Value) -> int | None:
    depth = indices.shape[-1] if indices.maybe_shape else None
    return depth if isinstance(depth, int) else None


def as_rows(b: Builder, x: Value, indices: Value) -> tuple[Value, Value]:
    """`x` with the indexed axes merged into one, and the positions along that."""
    sizes, depth = b.dims(x), depth_of(indices) or 0
    positions, count = b.full(b.dims(indices)[:-1], 0, INT64), b.constant(1)
    for axis, size in enumerate(sizes[:depth]):
        coordinate = b.cast(b.Gather(indices, axis, axis=-1), INT64)
        positions, count = positions * size + b.Where(coordinate < 0, coordinate + size, coordinate), count * size
    return b.reshape(x, [count, *sizes[depth:]]), positions


def gather_nd_plainly(b: Builder, x: Value, indices: Value, *, batch_dims: int) -> Value:
    if not batch_dims:
        return b.Gather(*as_rows(b, x, indices))
    column = b.vector([*b.dims(indices)[:-1], 1])
    batches = [b.Expand(positions_along(b, indices, axis), column) for axis in range(batch_dims)]
    return b.GatherND(x, b.Concat(*batches, b.cast(indices, INT64), axis=-1))


def scatter_mean(b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    def total(old: Value, new: Value) -> Value:
        return b.ScatterND(old, indices, new, reduction="add")

    if not is_integer(x.dtype):
        counts = total(b.full(b.Shape(x), 1, FLOAT64), b.full(b.Shape(updates), 1, FLOAT64))
        return b.cast(total(b.cast(x, FLOAT64), b.cast(updates, FLOAT64)) / counts, x.dtype)
    # The sum may overflow where the mean does not, so quotients and remainders are added apart.
    wide = x.dtype if x.dtype.itemsize == 8 else INT64
    old, new = b.cast(x, wide), b.cast(updates, wide)
    counts = total(b.full_like(old, 1), b.full_like(new, 1))
    each = b.GatherND(counts, indices)
    remainders = total(b.Mod(old, counts, fmod=1), b.Mod(new, each, fmod=1))
    return b.cast(total(old / counts, new / each) + b.floor_divide(remainders, counts), x.dtype)
