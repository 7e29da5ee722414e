"""Ops on strings."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphferry.ir.dtypes import INT32, INT64, STRING, Array
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.broadcasting import aligned
from graphferry.mappings.to_tf.builder import Operand, TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

_CASE_CHANGES = {"LOWER": str.lower, "UPPER": str.upper}
_PAST_CASED_LETTERS = 0x1F000


@to_tf("StringConcat")
def concat(t: TfBuilder, x: Value, y: Value) -> TfTensor:
    return t.Add(*aligned(t, x, y))


@to_tf("RegexFullMatch")
def full_match(t: TfBuilder, x: Value, *, pattern: str = "") -> TfTensor:
    return t.StaticRegexFullMatch(x, pattern=pattern)


@to_tf("StringSplit")
def split(t: TfBuilder, x: Value, *, delimiter: str = "", maxsplit: int = -1) -> list[TfTensor]:
    texts = t.Reshape(x if delimiter else t.StringStrip(x), [-1])
    if maxsplit == 0:  # TensorFlow reads that as no limit
        pieces, counts = t.ExpandDims(texts, 1), t.OnesLike(t.StringLength(texts))
    else:
        places, words, shape = t.many("StringSplitV2", texts, delimiter, maxsplit=maxsplit)
        pieces = t.SparseToDense(places, shape, words, "")
        rows = t.GatherV2(places, 0, 1)
        # Splitting at white space, TensorFlow adds an empty piece when the last word reaches the limit.
        counted = t.OnesLike(rows) if delimiter else t.cast(t.NotEqual(words, ""), INT64)
        counts = t.UnsortedSegmentSum(counted, rows, t.Size(texts))
    counts = t.SelectV2(t.Equal(texts, ""), 0, t.cast(counts, INT64))
    width = t.Maximum(t.Max(counts, [0], keep_dims=True), 0)
    pieces = t.Slice(pieces, [0, 0], t.ConcatV2([[-1], width], 0))
    return [t.Reshape(pieces, t.ConcatV2([t.shape(x), width], 0)), t.Reshape(counts, t.shape(x))]


@functools.cache
def _letter_pairs(change: Callable[[str], str]) -> Array:
    """The code points that `change` maps to one other, in order, above what they become."""
    pairs = [(code, change(chr(code))) for code in range(_PAST_CASED_LETTERS)]
    return np.array([(code, ord(new)) for code, new in pairs if len(new) == 1 and ord(new) != code], INT32).T


def _recased(t: TfBuilder, words: Operand, change: Callable[[str], str]) -> TfTensor:
    """Letter for letter, as a locale does it. TensorFlow's own ops would turn a sharp s into two letters."""
    old, new = _letter_pairs(change)
    splits, codes = t.many("UnicodeDecode", words, input_encoding="UTF-8")
    at = t.Minimum(t.Squeeze(t.LowerBound(old[None], t.ExpandDims(codes, 0)), squeeze_dims=[0]), len(old) - 1)
    changed = t.SelectV2(t.Equal(t.GatherV2(old, at, 0), codes), t.GatherV2(new, at, 0), codes)
    return t.UnicodeEncode(changed, splits, output_encoding="UTF-8")


@to_tf("StringNormalizer")
def normalize(
    t: TfBuilder, x: Value, *, case_change_action: str, is_case_sensitive: int, stopwords: Sequence[str] = ()
) -> TfTensor:
    words = t.Reshape(x, [-1])
    if stopwords:
        pair = [words, t.constant(stopwords, STRING)]
        keys, dropped = pair if is_case_sensitive else (_recased(t, each, str.lower) for each in pair)
        words = t.GatherV2(words, t.many("ListDiff", keys, dropped)[1], 0)
    if case_change_action in _CASE_CHANGES:
        words = _recased(t, words, _CASE_CHANGES[case_change_action])
    blank = t.Fill(t.ExpandDims(t.cast(t.Equal(t.Size(words), 0), INT32), 0), "")
    return t.Reshape(t.ConcatV2([words, blank], 0), [*[1] * (x.rank - 1), -1])
