"""Cuts arrays that hold many samples into single ones."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from graphferry.ir.graph import Graph
from graphferry.ir.value import Value

_PARTS = 64  # that a batch is cut into at least, if it has that many items
_PART_ELEMENTS = 1 << 14  # up to which small items stay together


def unstacked(arrays: Mapping[str, Any], graph: Graph, *, parts_batches: bool) -> Iterator[Mapping[str, Any]]:
    """With `parts_batches`, a batch of dynamic size is cut too, though the graph could take it whole."""
    inputs = {key: x for x in graph.inputs for key in (str(x.name).removesuffix(":0"), x.name) if key in arrays}
    shapes = {name: tuple(getattr(array, "shape", ())) for name, array in arrays.items()}
    step = None
    if parts_batches and all(map(_has_batch, (*graph.inputs, *graph.outputs))) and all(shapes.values()) and shapes:
        count, item = min(x[0] for x in shapes.values()), sum(math.prod(x[1:]) for x in shapes.values())
        step = max(min(count // _PARTS, _PART_ELEMENTS // max(item, 1)), 1)
    cuts = {name: _cuts(shape, inputs[name], step) if name in inputs else [] for name, shape in shapes.items()}
    counts = {len(each) for each in cuts.values()}
    if len(counts) != 1 or counts == {0}:
        yield arrays
        return
    for index in range(counts.pop()):
        yield {name: array[cuts[name][index]] for name, array in arrays.items()}


def _has_batch(x: Value) -> bool:
    return bool(x.maybe_shape) and not isinstance(x.shape[0], int)


def _cuts(shape: tuple[int, ...], x: Value, step: int | None) -> list[int] | list[slice]:
    """None of them, if the array is no stack."""
    if x.maybe_shape is None or not shape or not _ends_alike(shape, x):
        return []
    if len(shape) == x.rank + 1:
        return list(range(shape[0]))
    if isinstance(batch := x.shape[0], int):
        step = batch if batch and not shape[0] % batch and x.rank > 1 else None
    return [slice(start, start + step) for start in range(0, shape[0], step)] if step else []


def _ends_alike(shape: tuple[int, ...], x: Value) -> bool:
    if len(shape) not in (x.rank, x.rank + 1):
        return False
    return all(dim == size for dim, size in zip(x.shape[::-1], shape[:0:-1], strict=False) if isinstance(dim, int))
