"""Slice and Pad."""

from graphferry.ir import dims
from graphferry.ir.builder import END
from graphferry.ir.dtypes import INT64, STRING
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.axes import pad_every_axis
from graphferry.mappings.to_tf.builder import LARGEST_INT32, Operand, TfBuilder
from graphferry.mappings.to_tf.elementwise import single_number
from graphferry.mappings.to_tf.kernels import FLOATS
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import lowering, to_tf

_MOST_SLICED_AXES = 8
_MOST_PADDED_AXES = {"constant": 6, "reflect": 5}


@to_tf("Slice")
def slice_of(
    t: TfBuilder, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Operand:
    count = count_of(starts)
    chosen = axes.ints() if axes is not None else None if count is None else list(range(count))
    if chosen is not None and x.maybe_shape is not None:
        chosen = [axis % x.rank for axis in chosen]
    if chosen == []:
        return x
    first, last, strides = starts.ints(), ends.ints(), [1] * (count or 0) if steps is None else steps.ints()
    is_narrow = x.maybe_shape is None or x.rank <= _MOST_SLICED_AXES
    if is_narrow and chosen and min(chosen) >= 0 and first and last and strides:
        bounds = dict(zip(chosen, zip(first, last, strides, strict=True), strict=True))
        if all(step > 0 or start >= -1 for start, _, step in bounds.values()):
            return _constant_slice(t, x, bounds)
    begin, end, step = _bounds_of_every_axis(t, x, starts, ends, chosen if axes is None or chosen else axes, steps)
    if is_narrow:
        return t.StridedSlice(x, begin, end, step)
    y = t.tensor(x)
    for axis in chosen or range(x.rank):
        along = (t.Slice(bound, [axis], [1]) for bound in (begin, end, step))
        y = t.GatherV2(y, t.StridedSlice(t.Range(0, t.dim(x, axis), 1), *along), axis)
    return y


def _constant_slice(t: TfBuilder, x: Value, bounds: dict[int, tuple[int, int, int]]) -> TfTensor:
    count = max(bounds) + 1 if x.maybe_shape is None else x.rank
    begin, end, steps = (
        [max(-LARGEST_INT32, min(number, LARGEST_INT32)) for number in column]
        for column in zip(*(bounds.get(axis, (0, END, 1)) for axis in range(count)), strict=True)
    )
    is_open = [stop == (LARGEST_INT32 if step > 0 else -LARGEST_INT32) for stop, step in zip(end, steps, strict=True)]
    mask = sum(flag << axis for axis, flag in enumerate(is_open))
    end = [0 if flag else stop for stop, flag in zip(end, is_open, strict=True)]
    return t.StridedSlice(x, begin, end, steps, end_mask=mask)


def _bounds_of_every_axis(
    t: TfBuilder, x: Value, starts: Value, ends: Value, axes: list[int] | Value | None, steps: Value | None
) -> tuple[TfTensor, TfTensor, TfTensor]:
    shape = t.shape(x)

    def spread(given: Value, default: int) -> TfTensor:
        vector = t.cast(t.flat(given), INT64)
        if isinstance(axes, list) and x.maybe_shape is not None:
            if (numbers := given.ints()) is not None:
                known = dict(zip(axes, numbers, strict=True))
                return t.constant([known.get(axis, default) for axis in range(x.rank)], INT64)
            sources = [axes.index(axis) if axis in axes else len(axes) for axis in range(x.rank)]
            return t.GatherV2(t.ConcatV2([vector, [default]], 0), sources, 0)
        listed = t.Range(0, t.Size(vector), 1) if axes is None else axes if isinstance(axes, list) else t.flat(axes)
        positions = t.ExpandDims(t.FloorMod(listed, t.rank(x), T=INT64), 1)
        return t.TensorScatterUpdate(t.Fill(t.Shape(shape), t.constant(default, INT64)), positions, vector)

    begin, end = spread(starts, 0), spread(ends, END)
    if steps is None:
        return begin, end, t.OnesLike(shape) if x.maybe_shape is None else t.constant([1] * x.rank, INT64)
    if all(0 < step <= LARGEST_INT32 for step in steps.ints() or [0]):
        return begin, end, spread(steps, 1)
    # Going backwards, ONNX clamps a start before the first element to it, where TensorFlow gives nothing.
    step = t.Maximum(t.Minimum(spread(steps, 1), LARGEST_INT32), -LARGEST_INT32)
    return t.Maximum(begin, t.Neg(shape)), end, step


def _pairs(t: TfBuilder, pads: Value) -> TfTensor:
    """ONNX lists every start and then every end, where TensorFlow pairs them."""
    known = pads.constant()
    return t.Transpose(t.Reshape(pads, [2, -1]), [1, 0]) if known is None else t.constant(known.reshape(2, -1).T)


def _amounts_of(node: Node) -> list[dims.Dim | None]:
    return node.input(1).sizes() or [None]


def _has_pad_op(node: Node) -> bool:
    x, mode, amounts = node.input(0), node.attrs["mode"], _amounts_of(node)
    if node.optional_input(3) is not None or len(x.maybe_shape or ()) > _MOST_PADDED_AXES.get(mode, -1):
        return False
    if mode == "constant":
        return True
    pairs = zip(amounts, (x.maybe_shape or ()) * 2, strict=False)
    return all(isinstance(amount, int) and amount >= 0 for amount in amounts) and not any(
        isinstance(amount, int) and isinstance(size, int) and amount >= size for amount, size in pairs
    )


@to_tf("Pad", when=_has_pad_op)
def pad(t: TfBuilder, x: Value, pads: Value, fill: Value | None = None, *, mode: str, node: Node) -> TfTensor:
    known = pads.constant()
    pairs = _pairs(t, pads)
    if mode == "reflect":
        return t.MirrorPad(x, pairs, mode="REFLECT")
    crops = not all(amount is not None and dims.is_nonnegative(amount) for amount in _amounts_of(node))
    grown = pairs if not crops else t.Maximum(pairs, 0) if known is None else known.reshape(2, -1).T.clip(0)
    if fill is None or count_of(fill) == 0 or single_number(fill) == 0:
        y = t.PadV2(x, grown, "") if x.dtype == STRING else t.Pad(x, grown)
    else:
        y = t.PadV2(x, grown, t.scalar(fill))
    if not crops:
        return y
    before, after = t.many("Unpack", t.Maximum(t.Neg(pairs), 0), num=2, axis=1)
    return t.Slice(y, before, t.Sub(t.shape(y, before.dtype), t.AddV2(before, after)))


@to_tf("SpaceToBatch", "BatchToSpace", when=lambda node: node.output.dtype in FLOATS and node.attrs["count"] <= 4)
def move_to_batch(t: TfBuilder, x: Value, blocks: Value, widths: Value, *, node: Node) -> TfTensor:
    return t.many(f"{node.op}ND", x, t.index(blocks), _pairs(t, widths))[0]


lowering("Pad")(pad_every_axis)
