"""Slicing, splitting, reversing and rolling."""

import itertools
from typing import Any, NamedTuple

from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import InvalidModel, ShapeMismatch, Unsupported
from graphferry.ir.types import axis_in
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import constant_axis, scalar
from graphferry.mappings.from_tf.arrays.scatters import scatter_rows
from graphferry.mappings.from_tf.arrays.shapes import zero
from graphferry.mappings.from_tf.registry import from_tf


class Span(NamedTuple):
    """One axis of a slice, as ONNX takes it."""

    start: Value | int
    stop: Value | int
    axis: int
    step: Value | int


def length_of(*vectors: Value, what: str) -> int:
    """The length that the vectors share."""
    for vector in vectors:
        if vector.static_shape:
            return vector.static_shape[0]
    raise Unsupported(f"the length of {what} must be known", remedy="Give the model's inputs their shapes.")


def element(b: Builder, vector: Value, index: int) -> Value | int:
    """One element of an integer vector: an int if it is known, else an int64 scalar."""
    picked = b.cast(b.Gather(vector, index), INT64)
    known = picked.ints()
    return picked if known is None else known[0]


def _slice(b: Builder, x: Value, spans: list[Span]) -> Value:
    spans = [span for span in spans if (span.start, span.stop, span.step) != (0, END, 1)]
    if not spans:
        return x
    starts, stops, axes, steps = (list(column) for column in zip(*spans, strict=True))
    return b.Slice(x, starts, stops, axes, None if set(steps) == {1} else steps)


@from_tf("Slice")
def slice_by_sizes(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 takes the rest."""
    if x.maybe_shape is None and begin.static_shape is None:
        starts, sizes = b.vector([begin]), b.vector([size])
        return b.Slice(x, starts, b.Where(sizes < 0, END, starts + sizes))
    spans = []
    for axis in range(length_of(begin, what="begin") if x.maybe_shape is None else x.rank):
        start, count = element(b, begin, axis), element(b, size, axis)
        if isinstance(count, int):
            spans.append(Span(start, END if count == -1 else start + count, axis, 1))
        else:
            spans.append(Span(start, b.Where(count < 0, END, start + count), axis, 1))
    result = _slice(b, x, spans)
    if result is not x and (counts := size.ints()) is not None:  # TensorFlow fails rather than give fewer
        result.refine([None if count < 0 else count for count in counts])
    return result


@from_tf("StridedSlice")
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    """Entries after the ellipsis count their axes from the back, so the rank need not be known."""
    entries = range(length_of(strides, begin, end, what="the slice's strides"))
    ellipsis, *others = [at for at in entries if ellipsis_mask >> at & 1] or [len(entries)]
    if others:
        raise InvalidModel("a slice can have only one ellipsis")
    added = [at for at in entries if new_axis_mask >> at & 1 and at != ellipsis]
    read = [at for at in entries if at != ellipsis and at not in added]
    shrunk = [at for at in read if shrink_axis_mask >> at & 1]
    kept = sorted({*added, *read} - {*shrunk})

    def axis_of(entry: int, among: list[int]) -> int:
        return among.index(entry) - (len(among) if entry > ellipsis else 0)

    spans = []
    for at in (at for at in read if at not in shrunk):
        start = None if begin_mask >> at & 1 else element(b, begin, at)
        stop = None if end_mask >> at & 1 else element(b, end, at)
        spans.append(_span(b, x, start, stop, axis_of(at, read), element(b, strides, at)))
    x = _slice(b, x, spans)
    for at in shrunk:
        x = b.Gather(x, element(b, begin, at), axis=axis_of(at, read))
        read.remove(at)
    return b.Unsqueeze(x, [axis_of(at, kept) for at in added]) if added else x


def _span(b: Builder, x: Value, start: Value | int | None, stop: Value | int | None, axis: int, step: Any) -> Span:
    if isinstance(step, int) and step > 0:
        return Span(start or 0, END if stop is None else stop, axis, step)
    is_backward = b.Less(step, 0)
    stop = b.Where(is_backward, -END, END) if stop is None else stop
    if start is None:
        return Span(b.Where(is_backward, -1, 0), stop, axis, step)
    if isinstance(start, Value) or start < -1:
        # Going backward from before the first element gives nothing, where ONNX would start at that element.
        stop = b.Where(is_backward & b.Less(start, -b.dim(x, axis)), 0, stop)
    return Span(start, stop, axis, step)


@from_tf("TensorStridedSliceUpdate")
def update_slice(b: Builder, x: Value, begin: Value, end: Value, strides: Value, new: Value, **attrs: Any) -> Value:
    masks = {name: mask for name, mask in attrs.items() if name.endswith("_mask")}
    offsets = strided_slice(b, b.reshape(b.arange(b.Size(x)), b.Shape(x)), begin, end, strides, **masks)
    updated = scatter_rows(b, b.reshape(x, [-1]), offsets, b.Expand(new, b.Shape(offsets)))
    return b.reshape(updated, b.Shape(x))


@from_tf("StridedSliceGrad")
def spread_slice(b: Builder, shape: Value, *inputs: Value, **attrs: Any) -> Value:
    return update_slice(b, b.Expand(zero(b, inputs[-1].dtype), b.vector([shape])), *inputs, **attrs)


@from_tf("Split")
def split(b: Builder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    size = b.Gather(b.Shape(x), scalar(b, axis))
    if (known := size.ints()) and known[0] % num_split and not b.is_conditional:
        raise ShapeMismatch(f"{known[0]} elements do not split into {num_split} equal parts")
    return _split(b, x, b.Expand(size / num_split, [num_split]), axis, num_split)


@from_tf("SplitV")
def split_by_sizes(b: Builder, x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    """A size of -1 takes what the others leave."""
    sizes = b.vector([sizes])
    if not all(size is not None and size != -1 for size in sizes.sizes() or [None]):
        rest = b.Gather(b.Shape(x), scalar(b, axis)) - (b.ReduceSum(sizes) + 1)
        sizes = b.Where(sizes < 0, rest, sizes)
    return _split(b, x, sizes, axis, num_split)


def _split(b: Builder, x: Value, sizes: Value, axis: Value, count: int) -> list[Value]:
    if count == 1:
        return [x]
    if x.symbolic is not None and x.rank == 1 and (lengths := sizes.ints()) and sum(lengths) == x.shape[0]:
        ends = itertools.accumulate(lengths)  # slices of a shape keep their symbols
        return [b.narrow(x, 0, end - length, end) for length, end in zip(lengths, ends, strict=True)]
    if axis.constant() is not None:
        return b.many("Split", x, sizes, axis=constant_axis(axis), outputs=count)
    starts, stops = b.CumSum(sizes, 0, exclusive=1), b.CumSum(sizes, 0)
    return [b.Slice(x, b.Gather(starts, [at]), b.Gather(stops, [at]), b.vector([axis])) for at in range(count)]


@from_tf("ReverseV2")
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    chosen = axes.ints()
    if x.maybe_shape == () or axes.static_shape == (0,):
        return x
    if chosen is not None:
        return b.flip(x, chosen)
    rows = b.Unsqueeze(x, [0])  # ONNX Runtime cannot slice a scalar, which an unknown rank may turn out to be
    axes = b.Mod(b.vector([axes]), b.Max(b.rank(x), 1)) + 1
    backward = b.full_like(axes, -1)
    return b.reshape(b.Slice(rows, backward, backward * END, axes, backward), b.Shape(x))


@from_tf("Reverse")
def reverse_by_mask(b: Builder, x: Value, mask: Value) -> Value:
    return reverse(b, x, b.Gather(b.NonZero(mask), 0))


@from_tf("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    leading = [axis_in(batch_dim, x.rank), axis_in(seq_dim, x.rank)]
    lengths = b.cast(lengths, INT64)
    if sorted(leading) == [0, 1]:
        return b.ReverseSequence(x, lengths, batch_axis=leading[0], time_axis=leading[1])
    perm = leading + [axis for axis in range(x.rank) if axis not in leading]
    flipped = b.ReverseSequence(b.Transpose(x, perm=perm), lengths, batch_axis=0, time_axis=1)
    return b.Transpose(flipped, perm=[perm.index(axis) for axis in range(x.rank)])


@from_tf("Roll")
def roll(b: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    """Shifts along one axis add up."""
    shifts, axes = b.vector([shifts]), b.Mod(b.vector([axes]), x.rank)
    named, shape = axes.ints(), b.Shape(x)
    for axis in range(x.rank) if named is None else sorted(set(named)):
        shift = b.ReduceSum(b.Where(b.Equal(axes, axis), shifts, 0))
        cut = b.Mod(-shift, b.Max(b.Gather(shape, axis), 1))
        x = b.Concat(b.narrow(x, axis, cut), b.narrow(x, axis, 0, cut), axis=axis)
    return x if x.static_shape is not None else b.reshape(x, shape)  # which restores the names of its dims
