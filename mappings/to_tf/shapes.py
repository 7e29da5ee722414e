"""Ops that read shapes, or arrange elements without computing on them."""

from graphferry.ir import dims
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT32, INT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import LARGEST_INT32, Operand, TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

_MOST_TILED_AXES = 7


@to_tf("Shape")
def shape_of(t: TfBuilder, x: Value, *, start: int, end: int | None = None) -> TfTensor:
    if start == 0 and end is None:
        return t.shape(x)
    return t.StridedSlice(t.shape(x), [start], [LARGEST_INT32 if end is None else end], [1])


@to_tf("Size")
def size_of(t: TfBuilder, x: Value) -> TfTensor:
    return t.Size(x, out_type=INT64)


def _is_positive(size: Dim | None) -> bool:
    return size is not None and dims.is_nonnegative(size - 1)


@to_tf("Reshape")
def reshape(t: TfBuilder, x: Value, shape: Value, *, allowzero: int, node: Node) -> TfTensor:
    if node.output.static_shape is not None and shape.tensor is not None:
        return t.Reshape(x, list(node.output.static_shape))
    sizes, source = shape.sizes(), x.maybe_shape
    never_copies = (
        sizes is not None
        and source is not None
        and all(size in (-1, own) or _is_positive(size) for size, own in zip(sizes, source, strict=False))
    )
    if allowzero or never_copies or 0 not in (shape.ints() or [0]):
        return t.Reshape(x, t.flat(shape))
    if (constant := shape.ints()) is not None:
        return t.Reshape(x, t.Pack([size or t.dim(x, axis, INT32) for axis, size in enumerate(constant)]))
    target = t.cast(t.flat(shape), INT64)
    count = t.Size(target) if sizes is None else len(sizes)
    own = t.Slice(t.ConcatV2([t.shape(x), target], 0), [0], t.ExpandDims(count, 0))
    return t.Reshape(x, t.SelectV2(t.Equal(target, 0), own, target))


def _unlisted(t: TfBuilder, axes: Value, rank: TfTensor) -> TfTensor:
    """The axes that `axes` leaves out, in order."""
    listed = t.FloorMod(t.cast(t.flat(axes), INT64), t.Maximum(rank, 1))
    return t.ListDiff(t.Range(0, rank, 1), listed, out_idx=INT32)


@to_tf("Squeeze")
def squeeze(t: TfBuilder, x: Value, axes: Value | None = None) -> TfTensor:
    chosen = [] if axes is None or count_of(axes) == 0 else axes.ints()
    if chosen is not None:
        return t.Squeeze(x, squeeze_dims=chosen)
    assert axes is not None
    return t.Reshape(x, t.GatherV2(t.shape(x), _unlisted(t, axes, t.rank(x)), 0))


@to_tf("Unsqueeze")
def unsqueeze(t: TfBuilder, x: Value, axes: Value) -> Operand:
    chosen = axes.ints()
    if chosen is not None and x.maybe_shape is not None:
        chosen = [axis % (x.rank + len(chosen)) for axis in chosen]
    if chosen is not None and len({axis < 0 for axis in chosen}) < 2:
        y: Operand = x
        for axis in sorted(chosen, key=abs):
            y = t.ExpandDims(y, axis)
        return y
    rank = t.AddV2(t.rank(x), t.Size(axes, out_type=INT64))
    ones = t.Fill(t.ExpandDims(rank, 0), t.constant(1, INT64))
    return t.Reshape(x, t.TensorScatterUpdate(ones, t.ExpandDims(_unlisted(t, axes, rank), 1), t.shape(x)))


@to_tf("Transpose")
def transpose(t: TfBuilder, x: Value, *, perm: Ints | None = None) -> TfTensor:
    if perm is None and x.maybe_shape is None:
        return t.Transpose(x, t.Range(t.Sub(t.Rank(x), 1), -1, -1))
    return t.Transpose(x, list(reversed(range(x.rank)) if perm is None else perm))


@to_tf("Concat")
def concat(t: TfBuilder, *inputs: Value, axis: int) -> Operand:
    return t.ConcatV2(inputs, axis) if len(inputs) > 1 else inputs[0]


@to_tf("Split")
def split(t: TfBuilder, x: Value, sizes: Value | None = None, *, axis: int, node: Node) -> list[TfTensor]:
    count = len(node.outputs)
    parts = [None if y.maybe_shape is None else y.shape[axis] for y in node.outputs]
    if all(isinstance(part, int) for part in parts) and (sizes is None or sizes.tensor is not None):
        if len(set(parts)) == 1:
            return t.many("Split", axis, x, num_split=count)
        return t.many("SplitV", x, parts, axis, num_split=count)
    if sizes is not None:
        return t.many("SplitV", x, t.flat(sizes), axis, num_split=count)
    part = t.FloorDiv(t.AddV2(t.dim(x, axis), count - 1), count)
    last = t.Sub(t.dim(x, axis), t.Mul(part, count - 1))
    return t.many("SplitV", x, t.Pack([*[part] * (count - 1), last]), axis, num_split=count)


@to_tf("Tile")
def tile(t: TfBuilder, x: Value, repeats: Value) -> TfTensor:
    if x.maybe_shape is None or x.rank <= _MOST_TILED_AXES:
        return t.Tile(x, t.flat(repeats))
    y = t.tensor(x)
    for axis in range(x.rank):
        positions = t.Tile(t.Range(0, t.dim(x, axis), 1), t.Slice(t.flat(repeats), [axis], [1]))
        y = t.GatherV2(y, positions, axis)
    return y


@to_tf("Range")
def arange(t: TfBuilder, start: Value, limit: Value, delta: Value) -> TfTensor:
    """TensorFlow refuses a limit that lies behind the start, where ONNX gives nothing."""
    first, last, step = map(t.scalar, (start, limit, delta))
    known, bounds = delta.constant(), [(x.sizes() or [None])[0] for x in (start, limit)]
    if known is None:
        last = t.SelectV2(t.Greater(step, 0), t.Maximum(first, last), t.Minimum(first, last))
    elif known < 0:
        last = t.Minimum(first, last)
    elif bounds[0] is None or bounds[1] is None or not dims.is_nonnegative(bounds[1] - bounds[0]):
        last = t.Maximum(first, last)
    return t.Range(first, last, step)
