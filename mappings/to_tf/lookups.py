"""Ops that look elements up among constants. They use no hash table, which a GraphDef could not initialise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.dtypes import FLOAT32, INT64, STRING, Array, is_float
from graphferry.ir.ops.ml.categories import label_column, label_outcomes
from graphferry.ir.ops.text.strings import pooled_grams
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import Operand, TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf


def position_among(t: TfBuilder, keys: Array, x: Operand) -> TfTensor:
    """Where each element of `x` stands among the distinct `keys`, or their count if it is none of them."""
    listed = t.ConcatV2([t.constant(keys, keys.dtype), t.Reshape(x, [-1])], 0)
    positions = t.Slice(t.many("Unique", listed, out_idx=INT64)[1], [len(keys)], [-1])
    return t.Reshape(t.Minimum(positions, len(keys)), t.shape(x))


def _columns_of_grams(t: TfBuilder, words: Sequence[TfTensor], columns: dict[Any, int], base: int) -> TfTensor:
    """The column of each n-gram, or -1. `words` are numbered below `base`; grams are matched prefix by prefix."""
    found: TfTensor | None = None
    prefixes: dict[tuple[int, ...], int] = {(): 0}
    for length, word in enumerate(words, 1):
        longer = list(dict.fromkeys(gram[:length] for gram in columns))
        keys = np.array([prefixes[prefix[:-1]] * base + prefix[-1] for prefix in longer], INT64)
        found = position_among(t, keys, word if found is None else t.AddV2(t.Mul(found, base), word))
        prefixes = {prefix: index for index, prefix in enumerate(longer)}
    return t.GatherV2(t.constant([*map(columns.get, prefixes), -1], INT64), found, 0)


@to_tf("TfIdfVectorizer")
def frequencies(
    t: TfBuilder,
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
) -> TfTensor:
    pool: Sequence[Any] = pool_strings or pool_int64s
    numbers = {word: index for index, word in enumerate(dict.fromkeys(pool))}
    grams = dict(zip(pooled_grams([numbers[word] for word in pool], ngram_counts), ngram_indexes, strict=False))
    vocabulary = np.array(list(numbers), STRING if x.dtype == STRING else INT64)
    rows = position_among(t, vocabulary, t.cast(x if x.rank == 2 else t.ExpandDims(x, 0), vocabulary.dtype))
    width, batch = max(ngram_indexes) + 1, t.dim(rows, 0)
    found = [t.Fill(t.Pack([batch, 1]), t.constant(-1, INT64))]
    for length in range(min_gram_length, max_gram_length + 1):
        columns = {gram: column for gram, column in grams.items() if len(gram) == length}
        for stride in range(1, 2 if length == 1 else max_skip_count + 2) if columns else ():
            words = [_columns_from(t, rows, at * stride, (length - 1 - at) * stride) for at in range(length)]
            found.append(_columns_of_grams(t, words, columns, len(numbers) + 1))
    listed = t.ConcatV2(found, 1)
    cells = t.SelectV2(t.Less(listed, 0), listed, t.AddV2(listed, t.ExpandDims(t.Mul(t.Range(0, batch, 1), width), 1)))
    counts = t.UnsortedSegmentSum(t.cast(t.OnesLike(cells), FLOAT32), cells, t.Mul(batch, width))
    counts = t.Reshape(counts, [-1, width] if x.rank == 2 else [width])
    counts = t.Minimum(counts, 1) if mode == "IDF" else counts
    if mode == "TF" or not weights:
        return counts
    by_column = dict(zip(ngram_indexes, weights, strict=True))
    return t.Mul(counts, [by_column.get(column, 0) for column in range(width)])


def _columns_from(t: TfBuilder, rows: TfTensor, start: int, left_out: int) -> TfTensor:
    return t.StridedSlice(rows, [0, start], [0, -left_out], [1, 1], end_mask=1 if left_out else 3)


@to_tf("LabelEncoder", when=lambda node: not is_float(node.input(0).dtype))
def encode_labels(t: TfBuilder, x: Value, **attrs: Any) -> TfTensor:
    rows = {key: row for row, key in enumerate(label_column(attrs, "keys").tolist(), 1)}
    outcomes = label_outcomes(attrs)[[*rows.values(), 0]]
    return t.GatherV2(t.constant(outcomes, outcomes.dtype), position_among(t, np.array(list(rows), x.dtype), x), 0)
