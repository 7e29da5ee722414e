"""Unique."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT32, INT64, STRING, UINT8
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.axes import in_sorted_order
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.native import native
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import lowering, to_tf


@to_tf("Unique", when=lambda node: not node.attrs["sorted"])
def unique(t: TfBuilder, x: Value, *, axis: int | None = None) -> list[TfTensor]:
    data = t.Reshape(x, [-1]) if axis is None else x
    values, inverse, counts = t.many("UniqueWithCountsV2", data, [axis or 0], out_idx=INT64)
    first = t.UnsortedSegmentMin(t.Range(0, t.Size(inverse, out_type=INT64), 1), inverse, t.Size(counts))
    return [values, first, inverse, counts]


def _bytes_of(b: Builder, words: Value) -> Value:
    """TensorFlow cannot compare strings, so they are spelt along a new last axis, padded with zeros."""
    width = b.Max(b.ReduceMax(native(b, "StringLength", [words], INT32, words.shape), keepdims=0), 1)
    return native(b, "DecodePaddedRaw", [words, width], UINT8, [*words.shape, None], out_type=UINT8)


@lowering("Unique")
def sorted_unique(b: Builder, x: Value, *, axis: int | None = None, node: Node) -> list[Value]:
    values, *others = b.many("Unique", x, axis=axis, sorted=0, outputs=4)
    keys = _bytes_of(b, values) if x.dtype == STRING else b.cast(values, INT64) if x.dtype == BOOL else values
    return in_sorted_order(b, keys, [values, *others], axis)[: len(node.outputs)]
