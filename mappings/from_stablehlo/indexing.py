"""Gather and scatter, with any dimension numbers."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT32, INT64
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import along, arranged
from graphferry.mappings.from_stablehlo.reductions import combiner
from graphferry.mappings.from_stablehlo.registry import HloRegion, Result, from_stablehlo
from graphferry.mappings.from_stablehlo.shapes import reshaped
from graphferry.mappings.from_stablehlo.slices import clamped, window

_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


class _Starts:
    """Where each window begins. Its batch axes are those of the indices; an operand's axis goes by its number."""

    def __init__(
        self, b: Builder, indices: Value, vector_axis: int, targets: Ints, batching: Mapping[int, int]
    ) -> None:
        self.b = b
        if vector_axis == indices.rank:
            indices = b.Unsqueeze(indices, [vector_axis])
        self.shape = [size for axis, size in enumerate(b.dims(indices)) if axis != vector_axis]
        self.labels = [f"batch{axis}" for axis in range(len(self.shape))]
        if len(targets) == 1:
            parts = [reshaped(b, indices, b.vector(self.shape))]
        else:
            parts = [b.Gather(indices, at, axis=vector_axis) for at in range(len(targets))]
        self.given = {axis: _signed(b, x) for axis, x in zip(targets, parts, strict=True)}
        self.batching = {axis: at - (at > vector_axis) for axis, at in batching.items()}

    def counted(self) -> dict[int, Value]:
        """Along a batching axis, a window begins at its own position in the batch."""
        b = self.b
        return {axis: along(b, b.arange(self.shape[at]), at, len(self.shape)) for axis, at in self.batching.items()}


def _signed(b: Builder, indices: Value) -> Value:
    return b.cast(b.Min(indices, 2**62) if indices.dtype == dtypes.UINT64 else indices, INT64)


def _coordinates(b: Builder, starts: Mapping[int, Value], lengths: Mapping[int, Value]) -> list[Value]:
    """Of each element of each window: after the batch axes, they vary along one axis for each of `lengths`."""
    added = list(range(-len(lengths), 0))
    steps = {axis: along(b, b.arange(size), at, len(lengths)) for at, (axis, size) in enumerate(lengths.items())}
    widened = {axis: b.Unsqueeze(start, added) if added else start for axis, start in starts.items()}
    return [start + steps[axis] if axis in steps else start for axis, start in widened.items()]


@from_stablehlo("gather", "dynamic_gather")
def gather(
    b: Builder,
    x: Value,
    indices: Value,
    sizes: Value | None = None,
    *,
    dimension_numbers: Mapping[str, Any],
    slice_sizes: Ints = (),
) -> Value:
    numbers, sizes = dimension_numbers, b.vector([sizes] if sizes else slice_sizes)
    batching = dict(zip(numbers["operand_batching_dims"], numbers["start_indices_batching_dims"], strict=True))
    starts = _Starts(b, indices, numbers["index_vector_dim"], numbers["start_index_map"], batching)
    offsets = [axis for axis in range(x.rank) if axis not in (*numbers["collapsed_slice_dims"], *batching)]
    lengths = [b.Gather(sizes, axis) for axis in range(x.rank)]
    if not starts.shape:
        first = clamped(b, x, b.vector([starts.given.get(axis, 0) for axis in range(x.rank)]), sizes)
        return reshaped(b, window(b, x, first, sizes), b.vector([lengths[axis] for axis in offsets]))
    found = {
        axis: b.Clip(start, 0, b.dim(x, axis) - lengths[axis])
        for axis, start in sorted(starts.given.items())
        if axis not in offsets or lengths[axis].sizes() != [x.shape[axis]]
    } | starts.counted()
    whole = [b.dim(x, axis) if axis in found else lengths[axis] for axis in range(x.rank)]
    x = window(b, x, b.vector([0] * x.rank), b.vector(whole))
    y, labels = _taken(b, x, starts, found, {axis: lengths[axis] for axis in found if axis in offsets})
    if dropped := [at for at, label in enumerate(labels) if label not in (*offsets, *starts.labels)]:
        y, labels = b.Squeeze(y, dropped), [label for at, label in enumerate(labels) if at not in dropped]
    order: list[object] = list(starts.labels)
    for at, axis in zip(numbers["offset_dims"], offsets, strict=True):
        order.insert(at, axis)
    return arranged(b, y, labels, order)


def _taken(
    b: Builder, x: Value, starts: _Starts, found: Mapping[int, Value], lengths: Mapping[int, Value]
) -> tuple[Value, list[object]]:
    """The windows, and a label for each of their axes."""
    axes, rest = list(found), [axis for axis in range(x.rank) if axis not in found]
    labels: list[object] = [*starts.labels, *lengths]
    if not found:
        return b.Expand(x, [*starts.shape, *[1] * x.rank]), [*labels, *rest]
    is_aligned = len(starts.shape) == x.rank and all(axis == at for axis, at in starts.batching.items())
    if is_aligned and not rest and not lengths and len(starts.batching) == x.rank - 1:
        return b.GatherElements(x, found[axes[0]], axis=axes[0]), labels
    shape = b.vector([*starts.shape, *lengths.values()])
    coordinates = [
        each if [*each.shape] == shape.sizes() else b.Expand(each, shape) for each in _coordinates(b, found, lengths)
    ]
    if len(axes) == 1:
        return b.Gather(x, coordinates[0], axis=axes[0]), [*rest[: axes[0]], *labels, *rest[axes[0] :]]
    return b.GatherND(arranged(b, x, range(x.rank), axes + rest), b.stack(coordinates, -1)), [*labels, *rest]


@from_stablehlo("scatter")
def scatter(
    b: Builder,
    *operands: Value,
    scatter_dimension_numbers: Mapping[str, Any],
    regions: Sequence[HloRegion],
    results: Sequence[Result],
) -> list[Value]:
    """The axes that windows move along are flattened into rows. As in XLA, a window that sticks out is skipped."""
    numbers, count = scatter_dimension_numbers, len(results)
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    x, sizes = inputs[0], b.dims(inputs[0])
    batching = dict(zip(numbers["input_batching_dims"], numbers["scatter_indices_batching_dims"], strict=True))
    starts = _Starts(b, indices, numbers["index_vector_dim"], numbers["scattered_dims_to_operand_dims"], batching)
    offsets = [axis for axis in range(x.rank) if axis not in (*numbers["inserted_window_dims"], *batching)]
    extents = {axis: b.dim(updates[0], at) for axis, at in zip(offsets, numbers["update_window_dims"], strict=True)}
    labels: list[object] = list(starts.labels)
    for at, axis in zip(numbers["update_window_dims"], offsets, strict=True):
        labels.insert(at, axis)
    rest = [axis for axis in offsets if axis not in starts.given and extents[axis].sizes() == [x.shape[axis]]]
    given = starts.given | starts.counted()
    found = {axis: given.get(axis) or b.constant(0) for axis in range(x.rank) if axis not in rest}
    lengths = {axis: extents[axis] for axis in found if axis in extents}

    shape = b.vector([*starts.shape, *lengths.values()])
    total = functools.reduce(b.Mul, [*starts.shape, *lengths.values()], b.constant(1))
    row, height = b.constant(0), b.constant(1)
    for at, (axis, coordinate) in enumerate(zip(found, _coordinates(b, found, lengths), strict=True)):
        row, height = row * sizes[axis] + coordinate if at else coordinate, height * sizes[axis]
    fits = [(start >= 0) & (start <= sizes[axis] - extents.get(axis, 1)) for axis, start in starts.given.items()]
    is_inside = functools.reduce(b.And, fits) if fits else b.constant(True)
    is_inside = b.Unsqueeze(is_inside, list(range(-len(lengths), 0))) if lengths else is_inside
    row, is_inside = (b.reshape(b.Expand(each, shape), [total]) for each in (row, is_inside))

    width = [sizes[axis] for axis in rest]
    tables = [
        reshaped(b, arranged(b, each, range(x.rank), [*found, *rest]), b.vector([height, *width])) for each in inputs
    ]
    rows = [
        reshaped(b, arranged(b, each, labels, [*starts.labels, *lengths, *rest]), b.vector([total, *width]))
        for each in updates
    ]
    tables, rows = ([b.cast(y, each.dtype) for y, each in zip(ys, results, strict=True)] for ys in (tables, rows))
    unflattened = b.vector([sizes[axis] for axis in (*found, *rest)])
    return [
        arranged(b, reshaped(b, table, unflattened), [*found, *rest], range(x.rank))
        for table in scattered_rows(b, tables, row, is_inside, rows, regions[0])
    ]


def scattered_rows(
    b: Builder, tables: Sequence[Value], row: Value, is_inside: Value, updates: Sequence[Value], body: HloRegion
) -> list[Value]:
    """Updates that are not inside go to a spare row."""
    known = is_inside.constant()
    if known is not None and known.all():
        return _combined(b, tables, b.Unsqueeze(row, [1]), updates, body)
    height = b.dim(tables[0], 0)
    spare = [b.Pad(table, [0, 1], None, [0]) for table in tables]
    results = _combined(b, spare, b.Unsqueeze(b.Where(is_inside, row, height), [1]), updates, body)
    return [b.narrow(y, 0, 0, height) for y in results]


def _combined(
    b: Builder, tables: Sequence[Value], rows: Value, updates: Sequence[Value], body: HloRegion
) -> list[Value]:
    (table, *_), (update, *_), formulas = tables, updates, body.formulas()
    if formulas == [f"x{len(tables) + at}" for at in range(len(tables))]:
        return [b.ScatterND(each, rows, new) for each, new in zip(tables, updates, strict=True)]
    if formulas == ["subtract(x0,x1)"]:
        return [b.ScatterND(table, rows, 0 - update, reduction="add")]
    if name := combiner(body, table.dtype):
        wide = INT32 if table.dtype == BOOL else table.dtype
        y = b.ScatterND(b.cast(table, wide), rows, b.cast(update, wide), reduction=_REDUCTIONS[name])
        return [b.cast(y, table.dtype)]

    def step(turn: Value, again: Value, *state: Value) -> list[Value]:
        at = b.Gather(rows, [turn])
        old = [b.GatherND(each, at) for each in state]
        new = body.mapped(*old, *(b.Gather(each, [turn]) for each in updates))
        return [
            again,
            *(b.ScatterND(each, at, b.Expand(y, b.Shape(old[0]))) for each, y in zip(state, new, strict=True)),
        ]

    return b.loop(b.dim(rows, 0), None, tables, step)
