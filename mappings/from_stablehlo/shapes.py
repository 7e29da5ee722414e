"""Constants, and ops that arrange elements."""

from collections.abc import Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.tensors import Repeated, Tensor
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import Broadcast, Operand, along, arranged, compact, deferred, spread
from graphferry.mappings.from_stablehlo.registry import Result, Takes, from_stablehlo

_SMALLEST_WEIGHT = 2  # elements


def _shape(b: Builder, given: Operand | None, result: Result) -> Value:
    return b.vector(result.shape if given is None or None not in result.shape else [spread(b, given)])


@from_stablehlo("constant")
def constant(b: Builder, *, value: Tensor) -> Operand:
    if isinstance(value, Repeated):
        return Broadcast(b.constant(value.element), b.vector(value.shape))
    is_weight = b.origin is not None and value.size >= _SMALLEST_WEIGHT and value.dtype.kind not in "biu"
    return b.constant(value, name=b.origin.name if b.origin and is_weight else None)


@from_stablehlo("iota", "dynamic_iota")
def iota(b: Builder, shape: Value | None = None, *, iota_dimension: int, result: Result) -> Operand:
    shape = _shape(b, shape, result)
    steps = b.cast(b.arange(b.Gather(shape, iota_dimension)), result.dtype)
    return deferred(along(b, steps, iota_dimension, len(result.shape)), shape)


@from_stablehlo("broadcast_in_dim", "dynamic_broadcast_in_dim", takes=Takes.BROADCASTS)
def broadcast_in_dim(
    b: Builder, x: Operand, shape: Operand | None = None, *, broadcast_dimensions: Ints, result: Result
) -> Operand:
    y, rank = compact(x), len(result.shape)
    places = list(broadcast_dimensions[x.rank - y.rank :])
    y = arranged(b, y, places, sorted(places))
    first = min(places, default=rank)
    if gaps := [axis - first for axis in range(first, rank) if axis not in places]:
        y = b.Unsqueeze(y, gaps)
    return deferred(y, _shape(b, shape, result))


@from_stablehlo("broadcast", takes=Takes.BROADCASTS)
def broadcast(b: Builder, x: Operand, *, broadcast_sizes: Ints) -> Operand:
    return deferred(compact(x), b.vector([*broadcast_sizes, x.shape if isinstance(x, Broadcast) else b.Shape(x)]))


@from_stablehlo("reshape", "dynamic_reshape", takes=Takes.BROADCASTS)
def reshape(b: Builder, x: Operand, shape: Operand | None = None, *, result: Result) -> Operand:
    target = _shape(b, shape, result)
    if isinstance(x, Broadcast) and x.compact.rank == 0:
        return deferred(x.compact, target)
    return reshaped(b, spread(b, x), target)


def reshaped(b: Builder, x: Value, target: Value) -> Value:
    """Adding or dropping axes of size 1 is spelt as such, which passes can follow."""
    sizes = target.sizes()
    if sizes is not None and (added := _ones_added(x.shape, sizes)) is not None:
        return b.Unsqueeze(x, added) if added else x
    if sizes is not None and (dropped := _ones_added(sizes, x.shape)):
        row = x.produced_by("Unsqueeze")
        is_undone = row is not None and row.input(1).ints() == dropped and x.graph is b.graph
        return row.input(0) if row and is_undone else b.Squeeze(x, dropped)
    return b.reshape(x, target)


def _ones_added(short: Sequence[object], long: Sequence[object]) -> list[int] | None:
    added: list[int] = []
    for axis, size in enumerate(long):
        if size is None or [size] != list(short[axis - len(added) :][:1]):
            added.append(axis)
    return added if len(long) - len(added) == len(short) and all(long[axis] == 1 for axis in added) else None


@from_stablehlo("transpose")
def transpose(b: Builder, x: Value, *, permutation: Ints) -> Value:
    return arranged(b, x, range(x.rank), permutation)


@from_stablehlo("reverse")
def reverse(b: Builder, x: Value, *, dimensions: Ints) -> Value:
    return b.flip(x, dimensions)


@from_stablehlo("concatenate")
def concatenate(b: Builder, *parts: Value, dimension: int) -> Value:
    return b.Concat(*parts, axis=dimension)


@from_stablehlo("get_dimension_size", takes=Takes.BROADCASTS)
def dimension_size(b: Builder, x: Operand, *, dimension: int) -> Value:
    return b.cast(b.Gather(x.shape, dimension) if isinstance(x, Broadcast) else b.dim(x, dimension), INT32)


@from_stablehlo("set_dimension_size")
def set_size(b: Builder, x: Value, size: Value, *, dimension: int) -> Value:
    return b.narrow(x, dimension, 0, size)


@from_stablehlo("pad")
def pad(
    b: Builder, x: Value, fill: Value, *, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints
) -> Value:
    return padded(b, x, fill, *map(b.vector, (edge_padding_low, edge_padding_high, interior_padding)))


@from_stablehlo("dynamic_pad")
def padded(b: Builder, x: Value, fill: Value, low: Value, high: Value, interior: Value | None = None) -> Value:
    """A negative amount crops, and may crop what the other end adds."""
    for axis, gap in enumerate((interior and interior.sizes()) or ()):
        if gap != 0 and interior is not None:
            x = _dilated(b, x, axis, b.Gather(b.vector([interior]), axis), fill)
    amounts = b.vector([low, high])
    known = amounts.ints()
    if known is not None and min(known, default=0) >= 0:
        return b.Pad(x, amounts, None if repr(scalar_of(fill)) in ("0", "0.0") else fill) if any(known) else x
    sizes = b.Shape(x) + b.vector([low]) + b.vector([high])
    starts = b.Max(-b.vector([low]), 0)
    return b.reshape(b.Slice(b.Pad(x, b.Max(amounts, 0), fill), starts, starts + sizes), sizes)


def _dilated(b: Builder, x: Value, axis: int, gap: Value, fill: Value) -> Value:
    sizes = b.dims(x)
    spaced = b.Pad(b.Unsqueeze(x, [axis + 1]), [0, gap], fill, [axis + 1])
    whole = sizes[axis] * (gap + 1)
    return b.narrow(b.reshape(spaced, [*sizes[:axis], whole, *sizes[axis + 1 :]]), axis, 0, b.Max(whole - gap, 0))
