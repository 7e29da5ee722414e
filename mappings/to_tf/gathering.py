"""Reading and writing elements at positions that a tensor holds."""

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, INT64, is_integer
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.scattering import positions_along
from graphferry.ir.registry import producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.kernels import INDICES
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import lowering, to_tf

_MOST_COORDINATES = 7
_SCATTERS = {"none": "Update", "add": "Add", "max": "Max", "min": "Min"}
_FURTHEST_LOOK = 16


def is_natural(x: Value) -> bool:
    """True only where it is evident that no element is negative."""
    pending = [x]
    for _ in range(_FURTHEST_LOOK):
        value = pending.pop()
        if (content := value.constant()) is not None:
            if (content < 0).any():
                return False
        elif node := producer_with(value, Trait.REARRANGES):
            pending.append(node.input(0))
        elif node := value.produced_by("Concat"):
            pending += [part for part in node.inputs if part is not None]
        elif node := value.produced_by("Range"):
            pending += node.input(0), node.input(2)
        elif not value.produced_by("ArgMax", "ArgMin", "NonZero", "Shape") and not _holds_sizes(value):
            return False
        if not pending:
            return True
    return False


def _holds_sizes(x: Value) -> bool:
    return x.symbolic is not None and all(map(dims.is_nonnegative, x.symbolic.flat))


def from_front(t: TfBuilder, indices: Value, sizes: TfTensor) -> TfTensor:
    """ONNX counts a negative position from the end; TensorFlow refuses it."""
    positions = t.index(indices) if indices.dtype in INDICES else t.cast(indices, INT64)
    if is_natural(indices):
        return positions
    return t.AddV2(positions, t.Mul(t.cast(t.Less(positions, 0), positions.dtype), sizes))


@to_tf("Gather")
def gather(t: TfBuilder, x: Value, indices: Value, *, axis: int) -> TfTensor:
    if indices.maybe_shape == () and axis >= 0 and (known := indices.ints()) and len(x.maybe_shape or ()) <= 5:
        whole = (1 << axis) - 1
        masks = {"begin_mask": whole, "end_mask": whole, "shrink_axis_mask": 1 << axis}
        return t.StridedSlice(x, [*[0] * axis, known[0]], [*[0] * axis, known[0] + 1], [1] * (axis + 1), **masks)
    return t.GatherV2(x, from_front(t, indices, t.dim(x, axis)), axis if x.maybe_shape is None else axis % x.rank)


def _depth(indices: Value) -> int | None:
    depth = indices.shape[-1] if indices.maybe_shape else None
    return depth if isinstance(depth, int) else None


def _coordinates(t: TfBuilder, x: Value, indices: Value) -> TfTensor:
    depth = _depth(indices)
    count = t.ExpandDims(t.dim(indices, -1), 0) if depth is None else [depth]
    return from_front(t, indices, t.Slice(t.shape(x), [0], count))


def _has_few_coordinates(node: Node) -> bool:
    depth = _depth(node.input(1))
    return depth is None or 0 < depth <= _MOST_COORDINATES


def _rows(b: Builder, x: Value, indices: Value) -> tuple[Value, Value]:
    """`x` with the indexed axes merged into one, and the positions along that."""
    sizes, depth = b.dims(x), _depth(indices) or 0
    positions, count = b.full(b.dims(indices)[:-1], 0, INT64), b.constant(1)
    for axis, size in enumerate(sizes[:depth]):
        coordinate = b.cast(b.Gather(indices, axis, axis=-1), INT64)
        positions, count = positions * size + b.Where(coordinate < 0, coordinate + size, coordinate), count * size
    return b.reshape(x, [count, *sizes[depth:]]), positions


def _has_gather_op(node: Node) -> bool:
    """TensorFlow's op fails on slices that are empty."""
    shape, depth = node.input(0).maybe_shape, _depth(node.input(1))
    are_filled = shape is None or depth is None or all(dims.is_nonnegative(size - 1) for size in shape[depth:])
    return are_filled and not node.attrs["batch_dims"] and _has_few_coordinates(node)


@to_tf("GatherND", when=_has_gather_op)
def gather_nd(t: TfBuilder, x: Value, indices: Value) -> TfTensor:
    return t.GatherNd(x, _coordinates(t, x, indices))


@lowering("GatherND")
def gather_nd_plainly(b: Builder, x: Value, indices: Value, *, batch_dims: int) -> Value:
    if not batch_dims:
        return b.Gather(*_rows(b, x, indices))
    column = b.vector([*b.dims(indices)[:-1], 1])
    batches = [b.Expand(positions_along(b, indices, axis), column) for axis in range(batch_dims)]
    return b.GatherND(x, b.Concat(*batches, b.cast(indices, INT64), axis=-1))


def _has_scatter_op(node: Node) -> bool:
    is_one_tuple = node.input(1).maybe_shape is not None and node.input(1).rank == 1
    return node.attrs["reduction"] != "mean" and _has_few_coordinates(node) and not is_one_tuple


@to_tf("ScatterND", when=_has_scatter_op)
def scatter_nd(t: TfBuilder, x: Value, indices: Value, updates: Value, *, reduction: str) -> TfTensor:
    coordinates = t.cast(_coordinates(t, x, indices), INT64)
    if reduction in _SCATTERS:
        return t.many(f"TensorScatter{_SCATTERS[reduction]}", x, coordinates, updates)[0]
    indexed = t.Slice(t.shape(x), [0], t.ExpandDims(t.dim(indices, -1), 0))
    segments = t.Sum(t.Mul(coordinates, t.Cumprod(indexed, 0, exclusive=True, reverse=True)), [-1])
    return t.Mul(x, t.Reshape(t.UnsortedSegmentProd(updates, segments, t.Prod(indexed, [0])), t.shape(x)))


@lowering("ScatterND")
def scatter_nd_plainly(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    if reduction == "mean":
        return _scatter_mean(b, x, indices, updates)
    rows, positions = _rows(b, x, indices)
    written = b.ScatterND(rows, b.Unsqueeze(positions, [0, -1]), b.Unsqueeze(updates, [0]), reduction=reduction)
    return b.reshape(written, b.Shape(x))


def _scatter_mean(b: Builder, x: Value, indices: Value, updates: Value) -> Value:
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
