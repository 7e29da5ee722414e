"""Tables, sparse embeddings, and the hashing of features and text."""

import itertools
import math

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64, STRING, UINT8
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.registry import Operands, as_tf, from_lite
from graphferry.mappings.from_tf.arrays.shapes import strides_of, zero
from graphferry.mappings.from_tf.math.segments import segment_sum
from graphferry.mappings.from_tf.nn.windows import fixed_size
from graphferry.mappings.from_tf.state import tables
from graphferry.mappings.from_tf.state.resources import LookupTable

_MOST_SKIP_PATTERNS = 10_000


@from_lite("HASHTABLE_IMPORT")
def fill(b: Builder, table: LookupTable, keys: Value, values: Value) -> None:
    """Only the first import counts, and of entries with one key the first."""
    if table.content is None:
        if b.is_conditional:
            raise Unsupported("a table cannot be filled inside a branch or a loop")
        tables.fill(b, table, *(b.flip(b.reshape(x, [-1]), [0]) for x in (keys, values)))


@from_lite("HASHTABLE_FIND")
def find(b: Builder, table: LookupTable, keys: Value, default: Value) -> Value:
    return tables.find(b, table, keys, b.Gather(b.reshape(default, [-1]), 0))


@from_lite("HASHTABLE_SIZE")
def size(b: Builder, table: LookupTable) -> Value:
    return b.vector([0 if table.content is None else tables.size(b, table)])


@from_lite("HASHTABLE_LOOKUP", takes=Operands.LEVELS)
def look_up_rows(b: Builder, wanted: Value, keys: Value, rows: Value) -> list[Value]:
    count, table = b.dim(keys, 0), LookupTable("rows", keys.dtype, INT64, ())
    tables.fill(b, table, keys, b.arange(count))
    found = tables.find(b, table, wanted, count)
    blank = b.Expand(zero(b, rows.dtype), [1, b.Shape(rows, start=1)])
    return [b.Gather(b.Concat(rows, blank, axis=0), found), b.cast(found < count, UINT8)]


@from_lite("EMBEDDING_LOOKUP_SPARSE")
def combine_embeddings(
    b: Builder, ids: Value, indices: Value, shape: Value, weights: Value, table: Value, *, combiner: str = "SUM"
) -> Value:
    """The last of the sparse tensor's axes is combined."""
    outer = b.narrow(b.cast(shape, INT64), 0, 0, -1)
    buckets = b.ReduceSum(b.narrow(b.cast(indices, INT64), 1, 0, -1) * strides_of(b, outer), [1], keepdims=0)
    weights = b.reshape(weights, [-1] + [1] * (table.rank - 1))

    def total(x: Value) -> Value:
        return segment_sum(b, x, buckets, b.ReduceProd(outer, keepdims=0))

    sums = total(b.Gather(table, ids) * weights)
    if combiner != "SUM":
        divisors = total(weights) if combiner == "MEAN" else b.Sqrt(total(weights * weights))
        sums = sums / b.Where(total(b.full_like(weights, 1)) > 0, divisors, 1)
    return b.reshape(sums, [outer, b.Shape(table, start=1)])


@from_lite("LSH_PROJECTION", takes=Operands.LEVELS, limits="no strings")
def project_by_hashing(b: Builder, seeds: Value, x: Value, weights: Value | None = None, *, type: str) -> Value:
    """A bit is the sign of the weighted sum of the hashes of its seed followed by each row."""
    if x.dtype == STRING or type not in ("SPARSE", "DENSE"):
        raise Unsupported("only a sparse or dense projection of numbers is supported")
    functions, bits = (fixed_size(seeds, axis, "the shape of the seeds") for axis in (0, 1))
    rows = b.dim(x, 0)
    parts = b.reshape(as_tf(b, "Bitcast", seeds, type=UINT8), [-1, 1, 4]), as_tf(b, "Bitcast", x, type=UINT8)
    heads, tails = (b.Expand(y, [functions * bits, rows, 1]) for y in (parts[0], b.reshape(parts[1], [1, rows, -1])))
    keys = b.reshape(b.Concat(heads, tails, axis=2), [functions * bits * rows, -1])
    hashes = as_tf(b, "Bitcast", as_tf(b, "Fingerprint", keys, b.constant("farmhash64")), type=INT64)
    terms = b.reshape(b.cast(hashes, np.float64), [functions, bits, rows])
    terms = terms if weights is None else terms * b.cast(weights, np.float64)
    signs = b.cast(b.ReduceSum(terms, [2], keepdims=0) > 0, INT64)
    if type == "DENSE":
        return b.cast(b.reshape(signs, [-1]), INT32)
    codes = b.ReduceSum(signs * (1 << np.arange(bits)[::-1]), [1], keepdims=0)
    return b.cast(codes + (np.arange(functions) << bits), INT32)


@from_lite("SKIP_GRAM")
def skip_grams(b: Builder, text: Value, *, ngram_size: int, max_skip_size: int, include_all_ngrams: bool) -> Value:
    """They come by their first word, then by the words that follow, a shorter one after those that extend it."""
    if not 0 < ngram_size <= 64 or not 0 < (max_skip_size + 1) ** (ngram_size - 1) <= _MOST_SKIP_PATTERNS:
        raise InvalidModel(f"n-grams of {ngram_size} words cannot skip up to {max_skip_size}")
    lengths = range(1 if include_all_ngrams else ngram_size, ngram_size + 1)
    gaps = (each for length in lengths for each in itertools.product(range(1, max_skip_size + 2), repeat=length - 1))
    patterns = sorted(([0, *itertools.accumulate(each)] for each in gaps), key=lambda places: [*places, math.inf])
    first = b.narrow(b.reshape(text, [-1]), 0, 0, 1)
    words = as_tf(b, "StringSplit", first, b.constant(" \t\n\v\f\r"), skip_empty=True)[1]
    # LiteRT loses a word that follows one leading space.
    words = b.narrow(words, 0, b.cast(b.RegexFullMatch(first, pattern=r"(?s)[\s\v][^\s\v]+[\s\v].*"), INT64))
    count, reach = b.dim(words, 0), np.array([pattern[-1] for pattern in patterns])
    places = b.NonZero((b.Unsqueeze(b.arange(count), [1]) + reach < count) & (count >= ngram_size))
    starts, kinds = b.Gather(places, 0), b.Gather(places, 1)
    grams = b.Gather(words, starts)
    spaced = b.Concat(b.StringConcat(" ", words), b.constant([""]), axis=0)
    for place in range(1, ngram_size):
        offsets = b.Gather(np.array([(*pattern[place:], -1)[0] for pattern in patterns]), kinds)
        grams = b.StringConcat(grams, b.Gather(spaced, b.Where(offsets < 0, count, starts + offsets)))
    return grams
