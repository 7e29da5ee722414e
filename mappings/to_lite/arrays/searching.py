"""Ops that pick elements by their content, or look them up among constants."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, INT32, INT64, STRING, Array, is_float
from graphferry.ir.graph import Node
from graphferry.ir.ops.ml.categories import label_column, label_outcomes
from graphferry.ir.ops.text.strings import pooled_grams
from graphferry.ir.types import Ints, tensor_type
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.axes import in_sorted_order
from graphferry.mappings.to_lite.arrays.scattering import by_segment
from graphferry.mappings.to_lite.calls import builtin, builtins
from graphferry.mappings.to_lite.registry import restatement

_FEW_KEYS = 32  # that are faster compared with each than searched


@restatement("NonZero")
def non_zero(b: Builder, x: Value, *, node: Node) -> Value:
    mask = ~b.Equal(x, "") if x.dtype == STRING else b.cast(x, BOOL)
    if x.maybe_shape == ():
        return b.full([0, b.cast(mask, INT64)], 0, INT64)
    return b.Transpose(builtin(b, "WHERE", [mask], INT64, node.output.shape[::-1]), perm=[1, 0])


def _keys(b: Builder, x: Value, axis: int | None) -> Value:
    """An integer for each element or slice, the same for those that are equal."""
    flat = b.Reshape(x, [-1])
    if axis is None and x.dtype != STRING:
        return b.BitCast(b.Where(b.Equal(flat, 0), 0, flat), to=INT32) if x.dtype == FLOAT32 else flat
    rows = b.Unsqueeze(flat, [1]) if axis is None else b.Flatten(b.move_axis(x, axis, 0))
    are_equal = b.ReduceMin(b.Equal(b.Unsqueeze(rows, [1]), rows), [2], keepdims=0)
    own = b.arange(b.dim(rows, 0))
    return b.Min(b.ReduceMin(b.Where(are_equal, own, END), [1], keepdims=0), own)


@restatement("Unique")
def unique(b: Builder, x: Value, *, sorted: int, axis: int | None = None, node: Node) -> list[Value] | None:
    if x.dtype == BOOL or (sorted and x.dtype == STRING):
        return None
    keys = _keys(b, x, None if axis is None or x.rank == 1 else axis)
    distinct, inverse = builtins(b, "UNIQUE", [keys], [keys.typed([None]), tensor_type(INT32, keys.shape)])
    count, positions = b.dim(distinct, 0), b.cast(b.arange(b.Size(keys)), INT32)
    first = b.Abs(by_segment(b, "min", positions, inverse, count))
    counts = by_segment(b, "add", b.full_like(positions, 1), inverse, count)
    values = b.Gather(b.Reshape(x, [-1]) if axis is None else x, first, axis=axis or 0)
    results = [values, *(b.cast(each, INT64) for each in (first, inverse, counts))]
    return (in_sorted_order(b, values, results, axis) if sorted else results)[: len(node.outputs)]


def _position_among(b: Builder, keys: Array, x: Value) -> Value:
    """Where each element of `x` stands among the distinct `keys`, or their count if it is none of them."""
    if len(keys) <= _FEW_KEYS:
        matches = b.Equal(b.Unsqueeze(x, [-1]), b.constant(keys, x.dtype))
        numbers = b.Where(matches, b.constant(np.arange(len(keys)), INT32), len(keys))
        return b.cast(b.Min(b.ReduceMin(numbers, [-1], keepdims=0), len(keys)), INT64)
    if x.dtype == STRING:
        return builtin(b, "HASHTABLE_FIND", [x, keys], INT64, x.maybe_shape)
    order, rounds = np.argsort(keys), (len(keys) - 1).bit_length()
    order = np.pad(order, (0, 2**rounds - len(keys)), "edge")
    table, found = b.constant(keys[order]), b.full(b.Shape(x), 0, INT32)
    for step in reversed(range(rounds)):  # a binary search
        further = found + 2**step
        found = b.Where(b.Gather(table, b.Abs(further)) <= x, further, found)
    found = b.Abs(found)
    return b.Where(b.Equal(b.Gather(table, found), x), b.Gather(order, found), len(keys))


@restatement("LabelEncoder")
def encode_labels(b: Builder, x: Value, **attrs: Any) -> Value | None:
    if is_float(x.dtype):
        return None
    rows = {key: row for row, key in enumerate(label_column(attrs, "keys").tolist(), 1)}
    outcomes = label_outcomes(attrs)[[*rows.values(), 0]]
    return b.Gather(outcomes, b.Abs(_position_among(b, np.array(list(rows), x.dtype), x)))


def _columns_of_grams(b: Builder, words: Sequence[Value], columns: dict[Any, int], base: int) -> Value:
    """The column of each n-gram, or -1. `words` are numbered below `base`; grams are matched prefix by prefix."""
    found = b.constant(0)
    prefixes: dict[tuple[int, ...], int] = {(): 0}
    for length, word in enumerate(words, 1):
        longer = list(dict.fromkeys(gram[:length] for gram in columns))
        keys = np.array([prefixes[prefix[:-1]] * base + prefix[-1] for prefix in longer], INT64)
        found = _position_among(b, keys, found * base + word)
        prefixes = {prefix: index for index, prefix in enumerate(longer)}
    return b.Gather(b.constant([*map(columns.get, prefixes), -1], INT64), b.Abs(found))


@restatement("TfIdfVectorizer")
def frequencies(
    b: Builder,
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    pool: Sequence[Any] = pool_strings or pool_int64s
    numbers = {word: index for index, word in enumerate(dict.fromkeys(pool))}
    grams = dict(zip(pooled_grams([numbers[word] for word in pool], ngram_counts), ngram_indexes, strict=False))
    vocabulary = np.array(list(numbers), STRING if x.dtype == STRING else INT64)
    rows = _position_among(b, vocabulary, b.cast(x if x.rank == 2 else b.Unsqueeze(x, [0]), vocabulary.dtype))
    width, batch = max(ngram_indexes) + 1, b.dim(rows, 0)
    found = [b.full([batch, 1], -1, INT64)]
    for length in range(min_gram_length, max_gram_length + 1):
        columns = {gram: column for gram, column in grams.items() if len(gram) == length}
        for stride in range(1, 2 if length == 1 else max_skip_count + 2) if columns else ():
            words = [b.narrow(rows, 1, at * stride, (at + 1 - length) * stride or END) for at in range(length)]
            found.append(_columns_of_grams(b, words, columns, len(numbers) + 1))
    listed = b.Concat(*found, axis=1)
    cells = b.Reshape(b.Where(listed < 0, listed, listed + b.Unsqueeze(b.arange(batch) * width, [1])), [-1])
    counts = by_segment(b, "add", b.full(b.Shape(cells), 1, FLOAT32), cells, batch * width)
    counts = b.Reshape(counts, [-1, width] if x.rank == 2 else [width])
    counts = b.Min(counts, 1) if mode == "IDF" else counts
    if mode == "TF" or not weights:
        return counts
    by_column = dict(zip(ngram_indexes, weights, strict=True))
    return counts * [by_column.get(column, 0.0) for column in range(width)]
