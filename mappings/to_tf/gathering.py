"""Reading and writing elements at positions that a tensor holds."""

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.indices import as_rows, depth_of, gather_nd_plainly, is_natural, scatter_mean
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.kernels import INDICES
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import lowering, to_tf

_MOST_COORDINATES = 7
_SCATTERS = {"none": "Update", "add": "Add", "max": "Max", "min": "Min"}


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


def _coordinates(t: TfBuilder, x: Value, indices: Value) -> TfTensor:
    depth = depth_of(indices)
    count = t.ExpandDims(t.dim(indices, -1), 0) if depth is None else [depth]
    return from_front(t, indices, t.Slice(t.shape(x), [0], count))


def _has_few_coordinates(node: Node) -> bool:
    depth = depth_of(node.input(1))
    return depth is None or 0 < depth <= _MOST_COORDINATES


def _has_gather_op(node: Node) -> bool:
    """TensorFlow's op fails on slices that are empty."""
    shape, depth = node.input(0).maybe_shape, depth_of(node.input(1))
    are_filled = shape is None or depth is None or all(dims.is_nonnegative(size - 1) for size in shape[depth:])
    return are_filled and not node.attrs["batch_dims"] and _has_few_coordinates(node)


@to_tf("GatherND", when=_has_gather_op)
def gather_nd(t: TfBuilder, x: Value, indices: Value) -> TfTensor:
    return t.GatherNd(x, _coordinates(t, x, indices))


lowering("GatherND")(gather_nd_plainly)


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
        return scatter_mean(b, x, indices, updates)
    rows, positions = as_rows(b, x, indices)
    written = b.ScatterND(rows, b.Unsqueeze(positions, [0, -1]), b.Unsqueeze(updates, [0]), reduction=reduction)
    return b.reshape(written, b.Shape(x))
