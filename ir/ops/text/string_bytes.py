"""Between a vector of strings and rows of their bytes or characters, on which all else can be computed.

ONNX has no op that looks inside a string. But a regular expression can test one bit of an ASCII character, and Unique
sorts strings by their bytes, so all others can be searched for.
"""

import functools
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
    runs,
    splits_of,
    spread,
    starts_of,
    tally,
)
from graphferry.ir.registry import decomposition, infer, kernel
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value

SINGLE_BYTES = np.array([dtypes.decode(bytes([byte])) for byte in range(256)], STRING)
_ASCII, _LONGEST_PLAIN = r"[\x00-\x7f]", 127
_COST_NOTE = (
    "ONNX has no op that reads the bytes of a string, so the file deduces them. That is exact, and costs ONNX Runtime "
    "about 1 µs for each byte of each distinct word, or 15 µs if the word is not ASCII. Such words need a runtime "
    "that lets strings hold any bytes, as ONNX Runtime does."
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


def tokens_between_any(b: Builder, x: Value, delimiters: Iterable[str]) -> tuple[Value, Value]:
    """Like `pieces_between_any`, less the empty pieces, which takes far fewer nodes."""
    ordered, count = sorted(set(delimiters), key=lambda delimiter: (delimiter == " ", delimiter)), b.Size(x)
    # A last word that no delimiter touches keeps the tensors from becoming empty.
    last = next(letter for letter in map(chr, itertools.count(ord("a"))) if letter not in "".join(ordered))
    x, rows = b.Concat(x, [last], axis=0), b.arange(count + 1)
    for delimiter in ordered:
        padded = b.StringSplit(x, delimiter=delimiter)
        places_kept = b.NonZero(~b.Equal(padded, ""))
        x, rows = b.GatherND(padded, b.Transpose(places_kept)), b.Gather(rows, b.Gather(places_kept, 0))
    return b.narrow(x, 0, 0, -1), splits_of(b, tally(b, b.narrow(rows, 0, 0, -1), count))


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
def bytes_of_words(b: Builder, x: Value) -> list[Value]:
    """Each byte is dear, so each distinct word is read once."""
    b.note(_COST_NOTE)
    words, word_splits = pieces(b, x, " ")
    distinct, _, which = b.many("Unique", words, outputs=3)
    data, splits = _read(b, distinct)
    # Each word but the first of its string is taken with one byte before it, which then becomes the space.
    spaces = b.Min(places(b, word_splits).columns, 1)
    positions, ends = runs(b, b.Gather(splits, which) - spaces, b.Gather(lengths_of(b, splits), which) + spaces)
    gaps = b.Gather(ends, chosen(b, spaces > 0))
    spelt = b.ScatterElements(b.Gather(b.vector([data, 0]), positions), gaps, b.full_like(gaps, ord(" ")))
    return [spelt, b.Gather(ends, word_splits)]


def _read(b: Builder, words: Value) -> list[Value]:
    """Their bytes, and the splits."""
    is_plain = b.RegexFullMatch(words, pattern=f"{_ASCII}{{0,{_LONGEST_PLAIN}}}")
    plain = b.Where(is_plain, words, "")
    at = spread(b, _bits(b, plain, _length_pattern))
    data = _bits(b, b.StringConcat(b.Gather(SINGLE_BYTES[1:128], at.columns), b.Gather(plain, at.rows)), _byte_pattern)

    def with_the_others() -> list[Value]:
        found_owners, found = _search(b, words, others)
        owners = b.vector([at.rows, found_owners])
        return [b.Gather(b.vector([data, found]), ascending(b, owners)), splits_of(b, tally(b, owners, b.Size(words)))]

    others = chosen(b, ~is_plain)
    return b.if_(b.Size(others) > 0, with_the_others, lambda: [data, at.splits])


def _bits(b: Builder, words: Value, pattern: Callable[[int], str]) -> Value:
    """The number of 7 bits that are set where the word matches the pattern of that bit's value."""
    values = [1 << bit for bit in range(7)]
    return functools.reduce(b.Add, (b.cast(b.RegexFullMatch(words, pattern=pattern(x)), INT64) * x for x in values))


def _length_pattern(bit: int) -> str:
    return f"(?:{_ASCII}{{{2 * bit}}})*{_ASCII}{{{bit},{2 * bit - 1}}}"


def _byte_pattern(bit: int) -> str:
    """The first character tells how many bytes to skip, plus 1. The byte after those must have the bit."""
    skip = rf"\x{_LONGEST_PLAIN:02x}"
    for code in range(_LONGEST_PLAIN - 1, 0, -1):
        skip = rf"(?:{skip}{_ASCII}|\x{code:02x})"
    ranges = "".join(rf"\x{low:02x}-\x{low + bit - 1:02x}" for low in range(bit, 128, 2 * bit))
    return f"{skip}[{ranges}]{_ASCII}*"


def _search(b: Builder, words: Value, left: Value) -> tuple[Value, Value]:
    """The first byte of each word at `left`, then the second of each, and so on; before them, the word of each."""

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

    nothing = b.vector([])
    state = b.loop(None, b.constant(True), [left, b.full(b.Shape(left), "", STRING), nothing, nothing], next_bytes)
    return state[2], state[3]
