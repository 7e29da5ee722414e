"""Windows of a tensor, read and written."""

from graphferry.ir.builder import Builder
from graphferry.ir.passes.matching import either_order
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.registry import from_stablehlo
from graphferry.mappings.from_stablehlo.shapes import reshaped
from graphferry.mappings.from_stablehlo.turns import RowWrite, Turn, are_within
from graphferry.mappings.from_tf.nn.xla import update_dynamic_slice


@from_stablehlo("slice")
def static_slice(b: Builder, x: Value, *, start_indices: Ints, limit_indices: Ints, strides: Ints) -> Value:
    return real_dynamic_slice(b, x, *map(b.vector, (start_indices, limit_indices, strides)))


@from_stablehlo("real_dynamic_slice")
def real_dynamic_slice(b: Builder, x: Value, starts: Value, limits: Value, strides: Value) -> Value:
    total = limits.produced_by("Add")
    sizes = next((size for start, size in either_order(total) if start is starts), None) if total else None
    is_dense = set(strides.ints() or [0]) == {1}
    if sizes is not None and is_dense:
        return window(b, x, b.vector([starts]), b.vector([sizes]))
    vectors = [b.vector([each]) for each in (starts, limits, strides)]
    bounds = zip(*(each.sizes() or () for each in vectors), strict=True)
    axes = [axis for axis, bound in enumerate(bounds) if bound != (0, x.shape[axis], 1)]
    starts, limits, strides = (b.Gather(each, b.vector(axes)) for each in vectors)
    return b.Slice(x, starts, limits, axes, None if is_dense else strides) if axes else x


@from_stablehlo("dynamic_slice")
def dynamic_slice(b: Builder, x: Value, *starts: Value, slice_sizes: Ints) -> Value:
    sizes = b.vector(slice_sizes)
    return window(b, x, clamped(b, x, b.vector(starts), sizes), sizes)


def clamped(b: Builder, x: Value, starts: Value, sizes: Value) -> Value:
    """A window that would stick out of `x` moves back inside."""
    last = b.Shape(x) - sizes
    return starts if are_within(b, starts, b.constant(0), last) else b.Max(b.Min(starts, last), 0)


def window(b: Builder, x: Value, starts: Value, sizes: Value) -> Value:
    """It must lie inside `x`."""
    turn, cut = Turn.of(b), []
    for axis, (start, size) in enumerate(zip(starts.sizes() or (), sizes.sizes() or (), strict=True)):
        if size == 1 and turn is not None and start == turn.symbol:
            x = b.Unsqueeze(b.Gather(x, turn.value, axis=axis), [axis])
        elif size == 1 and turn is not None and start == turn.backwards and axis == 0 and x in turn.flipped:
            x = b.Unsqueeze(b.Gather(turn.flipped[x], turn.value), [0])
        elif isinstance(size, int) and size > 0 and start is not None and start + size == x.shape[axis] != size:
            x = b.narrow(x, axis, -size) if size > 1 else b.Unsqueeze(b.Gather(x, -1, axis=axis), [axis])
        elif size != x.shape[axis]:
            cut.append(axis)
    if not cut:
        return x if list(x.shape) == sizes.sizes() else b.reshape(x, sizes)
    first = b.Gather(starts, cut)
    return reshaped(b, b.Slice(x, first, first + b.Gather(sizes, cut), cut), sizes)


@from_stablehlo("dynamic_update_slice")
def update_slice(b: Builder, x: Value, update: Value, *starts: Value) -> Value:
    if x.shape == update.shape:
        return update
    y, turn = update_dynamic_slice(b, x, update, b.vector(starts)), Turn.of(b)
    if turn is not None and x.shape[0] == turn.count and update.shape == (1, *x.shape[1:]):
        (start,) = starts[0].sizes() or [None]
        if start in (turn.symbol, turn.backwards):
            turn.writes[y] = RowWrite(x, reshaped(b, update, b.Shape(x, start=1)), start != turn.symbol)
    return y
