"""Between a vector of strings and rows of their bytes or characters, on which all else can be computed.

ONNX has no op that looks inside a string. But Unique sorts strings by their bytes, so those can be searched for.
"""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, STRING, Array
from graphferry.ir.ops.arrays.rows import (
    ascending,
    chosen,
    kept,
    kept_splits,
    lengths_of,
    longest,
    places,
    splits_of,
    spread,
    starts_of,
    tally,
)
from graphferry.ir.registry import decomposition, infer, kernel
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value

SINGLE_BYTES = np.array([dtypes.decode(bytes([byte])) for byte in range(256)], STRING)
_SEARCH_NOTE = (
    "ONNX has no op that reads the bytes of a string, so the file finds them by sorting: exact, but slow for long "
    "words, and it needs a runtime that lets strings hold any bytes, as ONNX Runtime does."
)


def strings_of(words: Iterable[bytes]) -> Array:
    return np.array([*map(dtypes.decode, words)], STRING)


def each_string(function: Callable[[bytes], bytes], x: Array) -> Array:
    return strings_of(function(dtypes.encode(word)) for word in x.flat).reshape(x.shape)


def on_vector(b: Builder, x: Value, function: Callable[[Value], Value]) -> Value:
    """Apply to a tensor of any rank what is written for a vector."""
    if x.maybe_shape is not None and x.rank == 1:
        return function(x)
    return b.reshape(function(b.reshape(x, [-1])), b.Shape(x))


def pieces(b: Builder, x: Value, delimiter: str, maxsplit: int | None = None) -> tuple[Value, Value]:
    """The rows of what lies between delimiters, and their splits. An empty string is one empty piece."""
    padded, counts = b.many("StringSplit", b.Concat(x, [""], axis=0), delimiter=delimiter, maxsplit=maxsplit, outputs=2)
    counts = b.narrow(counts, 0, 0, -1)
    at = spread(b, b.Max(counts, 1))
    flat = b.Concat(b.reshape(padded, [-1]), [""], axis=0)  # there are no columns if every string is empty
    return b.Gather(flat, at.rows * b.dim(padded, 1) + at.columns), at.splits


def pieces_between_any(b: Builder, x: Value, delimiters: Iterable[str]) -> tuple[Value, Value]:
    """Spaces go last: they make the most pieces, and each split pads all pieces to one count."""
    splits = b.arange(b.Size(x) + 1)
    for delimiter in sorted(set(delimiters), key=lambda delimiter: (delimiter == " ", delimiter)):
        x, finer = pieces(b, x, delimiter)
        splits = b.Gather(finer, splits)
    return x, splits


def to_bytes(b: Builder, x: Value) -> tuple[Value, Value]:
    """The bytes of all strings, as int64, and their splits."""
    data, splits = b.many("StringBytes", b.reshape(x, [-1]), outputs=2)
    return data, splits


def from_bytes(b: Builder, data: Value, splits: Value) -> Value:
    return b.JoinRows(b.Gather(SINGLE_BYTES, data), splits, separator="")


def starts_character(b: Builder, data: Value) -> Value:
    return (data < 0x80) | (data >= 0xC0)


def characters(b: Builder, x: Value) -> tuple[Value, Value]:
    """The rows of UTF-8 characters, each a string, and their splits."""
    data, splits = to_bytes(b, x)
    is_start = starts_character(b, data)
    return from_bytes(b, data, b.vector([chosen(b, is_start), b.Size(data)])), kept_splits(b, splits, is_start)


@infer("JoinRows")
def joined_type(x: Value, splits: Value) -> TensorType:
    return x.typed([splits.shape[0] - 1])


@kernel("JoinRows")
def join_rows(x: Array, splits: Array, *, separator: str) -> Array:
    words = x.tolist()
    return strings_of(dtypes.encode(separator.join(words[i:j])) for i, j in itertools.pairwise(splits.tolist()))


@decomposition("JoinRows")
def join_by_halving(b: Builder, x: Value, splits: Value, *, separator: str) -> Value:
    """Each turn joins neighbours. The last of `words` is an empty string, for those that have no neighbour."""
    if separator:
        x = b.StringConcat(b.Gather(["", separator], b.Min(places(b, splits).columns, 1)), x)

    def halve(_turn: Value, _: Value, words: Value, splits: Value) -> list[Value]:
        halves = (lengths_of(b, splits) + 1) / 2
        at = spread(b, halves)
        left = b.Gather(splits, at.rows) + 2 * at.columns
        right = b.Where(left + 1 < b.Gather(splits, at.rows + 1), left + 1, -1)
        joined = b.StringConcat(b.Gather(words, b.vector([left, -1])), b.Gather(words, b.vector([right, -1])))
        return [longest(b, halves) > 1, joined, at.splits]

    lengths = lengths_of(b, splits)
    words, splits = b.loop(None, longest(b, lengths) > 1, [b.Concat(x, [""], axis=0), splits], halve)
    return b.Gather(words, b.Where(lengths > 0, starts_of(b, splits), -1))


@infer("StringBytes")
def bytes_types(x: Value) -> list[TensorType]:
    return [tensor_type(INT64, [None]), tensor_type(INT64, [x.shape[0] + 1])]


@kernel("StringBytes")
def string_bytes(x: Array) -> tuple[Array, Array]:
    words = [*map(dtypes.encode, x.tolist())]
    return np.frombuffer(b"".join(words), np.uint8), np.cumsum([0, *map(len, words)])


@decomposition("StringBytes")
def bytes_by_search(b: Builder, x: Value) -> list[Value]:
    """The search takes a turn for each byte of the longest string, so it runs on distinct words."""
    b.note(_SEARCH_NOTE)
    words, word_splits = pieces(b, x, " ")
    words = b.StringConcat(b.Gather(["", " "], b.Min(places(b, word_splits).columns, 1)), words)
    distinct, _, which = b.many("Unique", words, outputs=3)
    owners, data = _spell(b, distinct)
    lengths = tally(b, owners, b.Size(distinct))
    at = spread(b, b.Gather(lengths, which))
    by_word = b.Gather(data, ascending(b, owners))
    starts = b.Gather(splits_of(b, lengths), which)
    return [b.Gather(by_word, b.Gather(starts, at.rows) + at.columns), b.Gather(at.splits, word_splits)]


def _spell(b: Builder, words: Value) -> tuple[Value, Value]:
    """The first byte of each word, then the second of each, and so on; before them, the word that each belongs to."""

    def next_bytes(_turn: Value, _: Value, left: Value, known: Value, owners: Value, data: Value) -> list[Value]:
        wanted, count = b.Gather(words, left), b.Size(left)

        def next_bit(bit: Value, again: Value, found: Value) -> list[Value]:
            guess = found + b.Gather(128 >> np.arange(8), bit)
            both = b.Concat(b.StringConcat(known, b.Gather(SINGLE_BYTES, guess)), wanted, axis=0)
            ranks = b.many("Unique", both, outputs=3)[2]
            return [again, b.Where(b.narrow(ranks, 0, 0, count) <= b.narrow(ranks, 0, count), guess, found)]

        (found,) = b.loop(8, None, [b.full_like(left, 0)], next_bit)
        longer = b.StringConcat(known, b.Gather(SINGLE_BYTES, found))
        unfinished = kept(b, ~b.Equal(longer, wanted), left, longer)
        return [b.Size(unfinished[0]) > 0, *unfinished, b.vector([owners, left]), b.vector([data, found])]

    left, nothing = chosen(b, ~b.Equal(words, "")), b.vector([])
    state = b.loop(None, b.Size(left) > 0, [left, b.full(b.Shape(left), "", STRING), nothing, nothing], next_bytes)
    return state[2], state[3]
