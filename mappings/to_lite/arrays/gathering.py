"""Reading elements at positions that a tensor holds."""

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, INT32, INT64, STRING
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.registry import definition, has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.indices import depth_of, gather_nd_plainly, is_natural
from graphferry.mappings.to_lite.calls import BuiltinCall, builtin, builtin_like, call, ints
from graphferry.mappings.to_lite.registry import restatement, to_lite

_MOST_COORDINATES = 5


def _run_of(indices: Value) -> tuple[int, int] | None:
    """The bounds of the slice that constant indices pick, if they are neighbours."""
    known = indices.constant() if indices.tensor is not None and len(indices.tensor.shape) < 2 else None
    if known is None or not known.size or (np.diff(known.ravel()) != 1).any() or known.min() < 0 <= known.max():
        return None
    return int(known.min()), int(known.max()) + 1 or END


def _narrowest(indices: Value) -> Value | np.ndarray:
    if indices.tensor is not None:
        return ints(indices.constant())
    cast = indices.produced_by("Cast")
    return cast.input(0) if cast and cast.input(0).dtype == INT32 else indices


def _is_plain(x: Value, indices: Value) -> bool:
    """The kernel reads only lists of strings. XNNPACK has no GATHER, but it has slices."""
    if x.dtype == STRING:
        return x.rank == 1 and indices.rank == 1
    return indices.dtype in (INT32, INT64) and (x.dtype != FLOAT32 or _run_of(indices) is None)


@to_lite("Gather")
def gather(x: Value, indices: Value, *, axis: int) -> BuiltinCall | None:
    if not _is_plain(x, indices) or not is_natural(indices):
        return None
    return call("GATHER", x, _narrowest(indices), axis=axis if x.maybe_shape is None else axis % x.rank)


def from_front(b: Builder, indices: Value, sizes: Value) -> Value:
    """ONNX counts a negative position from the end; the kernels refuse it."""
    indices = indices if indices.dtype in (INT32, INT64) else b.cast(indices, INT64)
    return indices if is_natural(indices) else b.Where(indices < 0, indices + b.cast(sizes, indices.dtype), indices)


@restatement("Gather")
def gather_otherwise(b: Builder, x: Value, indices: Value, *, axis: int, node: Node) -> Value | None:
    if run := _run_of(indices):
        y = b.narrow(x, axis, *run)
        if x.maybe_shape is not None:
            count = indices.require_constant("the indices").size
            y.refine([count if at == axis % x.rank else None for at in range(x.rank)])
        return y if indices.rank else b.Squeeze(y, [axis])
    if not _is_plain(x, indices) or is_natural(indices):
        return None
    positions = from_front(b, indices, b.dim(x, axis))
    if positions.tensor is not None:
        return b.Gather(x, positions, axis=axis) if is_natural(positions) else None
    return builtin_like(b, "GATHER", [x, positions], node.output, axis=axis if x.maybe_shape is None else axis % x.rank)


@restatement("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int, node: Node) -> Value | None:
    """The kernel fails on slices that are empty."""
    depth = depth_of(indices)
    if depth is not None:
        are_filled = all(dims.is_nonnegative(size - 1) for size in x.shape[depth:])
        if batch_dims or not 0 < depth <= _MOST_COORDINATES or not are_filled or x.dtype in (BOOL, STRING):
            return gather_nd_plainly(b, x, indices, batch_dims=batch_dims)
    elif batch_dims:
        return None
    sizes = b.narrow(b.Shape(x), 0, 0, b.dim(indices, -1))
    return builtin_like(b, "GATHER_ND", [x, from_front(b, indices, sizes)], node.output)


def strings_by_position(b: Builder, node: Node) -> Replacement:
    """Few kernels move strings, so the op moves their positions in one list."""
    values = [x for x in node.inputs if x is not None]
    if not all(isinstance(x.type, TensorType) for x in values) or not has_trait(node.op, Trait.MOVES_DATA):
        return None
    words = list(dict.fromkeys(x for x in values if x.dtype == STRING))
    if not words or definition(node.op).decompose or (len(words) > 1 and any(x.tensor is None for x in words)):
        return None
    listed, start, positions = b.Concat(*(b.Reshape(x, [-1]) for x in words), axis=0), b.constant(0), {}
    for x in words:
        positions[x] = b.reshape(b.arange(b.Size(x)) + start, b.Shape(x))
        start = start + b.Size(x)
    listed = b.Reshape(words[0], [-1]) if len(words) == 1 else listed
    moved = b.repeat(node, [x and positions.get(x, x) for x in node.inputs])
    picked = (builtin(b, "GATHER", [listed, b.Reshape(y, [-1])], STRING, [None], axis=0) for y in moved)
    return [b.reshape(flat, b.Shape(y)) for flat, y in zip(picked, moved, strict=True)]
