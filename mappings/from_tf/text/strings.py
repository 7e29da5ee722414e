"""Ops that make one string or number of each string, and that join strings."""

import functools

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT32, INT64, STRING, DType, is_complex, is_integer
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.arrays.rows import (
    ascending,
    chosen,
    even_splits,
    kept,
    kept_splits,
    lengths_of,
    places,
    runs,
    splits_of,
    starts_of,
    tally,
)
from graphferry.ir.ops.text.string_bytes import from_bytes, on_vector, pieces, starts_character, to_bytes
from graphferry.ir.types import axis_in
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.registry import from_tf

_CONSTANT_PATTERN = "the pattern must be a constant"
EXECUTOR_ONLY = "the executor runs it, but ONNX cannot express it"


def constant_text(x: Value, what: str) -> str:
    return str(x.require_constant(what).item())


def is_space(b: Builder, data: Value) -> Value:
    return b.Equal(data, ord(" ")) | ((data >= ord("\t")) & (data <= ord("\r")))


def _before_nul(b: Builder, x: Value) -> Value:
    parts, splits = pieces(b, x, "\0", 1)
    return b.Gather(parts, starts_of(b, splits))


@from_tf("StringLower", "StringUpper")
def change_case(b: Builder, x: Value, *, op: str, encoding: str) -> Value:
    if encoding:  # TensorFlow then reads up to the first NUL character
        x = on_vector(b, x, lambda words: _before_nul(b, words))
    return b.ChangeCase(x, action=op.removeprefix("String").lower(), unicode=bool(encoding))


@from_tf("StaticRegexFullMatch", "RegexFullMatch", limits=_CONSTANT_PATTERN)
def full_match(b: Builder, x: Value, *given: Value, pattern: str = "") -> Value:
    return b.RegexFullMatch(x, pattern=constant_text(given[0], "the pattern") if given else pattern)


@from_tf(
    "StaticRegexReplace",
    "RegexReplace",
    limits=f"{_CONSTANT_PATTERN}; beyond a literal or a class of characters, ONNX needs --extensions",
)
def replace(b: Builder, x: Value, *given: Value, replace_global: bool, pattern: str = "", rewrite: str = "") -> Value:
    if given:
        pattern, rewrite = constant_text(given[0], "the pattern"), constant_text(given[1], "the replacement")
    return b.RegexReplace(x, pattern=pattern, rewrite=rewrite, everywhere=replace_global)


@from_tf("StringJoin")
def join(b: Builder, inputs: list[Value], *, separator: str) -> Value:
    return functools.reduce(lambda x, y: b.StringConcat(b.StringConcat(x, separator) if separator else x, y), inputs)


@from_tf("ReduceJoin", limits="the axes must be constants")
def reduce_join(b: Builder, x: Value, axes: Value, *, keep_dims: bool, separator: str) -> Value:
    """The first of `axes` changes fastest."""
    joined = [axis_in(axis, x.rank) for axis in axes.require_constant("the axes").ravel().tolist()]
    others, sizes = [axis for axis in range(x.rank) if axis not in joined], b.dims(x)
    count, length = (
        b.ReduceProd(b.vector([1, *(sizes[axis] for axis in each)]), keepdims=0) for each in (others, joined)
    )
    words = b.reshape(b.Transpose(x, perm=[*others, *reversed(joined)]) if joined else x, [-1])
    shape = [1 if axis in joined else sizes[axis] for axis in (range(x.rank) if keep_dims else others)]
    return b.reshape(b.JoinRows(words, even_splits(b, count, length), separator=separator), shape)


@from_tf("UnsortedSegmentJoin")
def join_segments(b: Builder, x: Value, ids: Value, count: Value, *, separator: str) -> Value:
    """Empty strings at the start of a segment get no separator."""
    count, element = scalar(b, count), b.narrow(b.Shape(x), 0, b.rank(ids))
    width = b.ReduceProd(b.vector([1, element]), keepdims=0)
    targets = b.reshape(b.Unsqueeze(b.vector([ids]), [1]) * width + b.arange(width), [-1])
    words, splits = b.Gather(b.reshape(x, [-1]), ascending(b, targets)), splits_of(b, tally(b, targets, count * width))
    filled = splits_of(b, b.cast(~b.Equal(words, ""), INT64))
    has_begun = b.narrow(filled, 0, 1) > b.Gather(b.Gather(filled, splits), places(b, splits).rows)
    joined = b.JoinRows(kept(b, has_begun, words)[0], kept_splits(b, splits, has_begun), separator=separator)
    return b.reshape(joined, [count, element])


def _units(b: Builder, data: Value, splits: Value, unit: str) -> tuple[Value, Value | None]:
    """The splits in bytes or characters, and for characters, the byte where each starts."""
    if unit == "BYTE":
        return splits, None
    is_start = starts_character(b, data)
    return kept_splits(b, splits, is_start), b.vector([chosen(b, is_start), b.Size(data)])


@from_tf("StringLength")
def length(b: Builder, x: Value, *, unit: str) -> Value:
    return b.reshape(b.cast(lengths_of(b, _units(b, *to_bytes(b, x), unit)[0]), INT32), b.Shape(x))


def _between(b: Builder, data: Value, starts: Value, stops: Value) -> Value:
    positions, splits = runs(b, starts, b.Max(stops - starts, 0))
    return from_bytes(b, b.Gather(data, positions), splits)


@from_tf("Substr", limits="a position beyond the string is no error")
def substring(b: Builder, x: Value, position: Value, count: Value, *, unit: str) -> Value:
    """A negative count takes the rest of the string in bytes, but nothing in characters."""
    data, splits = to_bytes(b, x)
    splits, offsets = _units(b, data, splits, unit)
    starts, sizes = (b.reshape(each, b.Shape(x)) for each in (starts_of(b, splits), lengths_of(b, splits)))
    position, count = b.cast(position, INT64), b.cast(count, INT64)
    skipped = b.Min(b.Max(b.Where(position < 0, position + sizes, position), 0), sizes)
    taken = b.Min(b.Where(count < 0, sizes if offsets is None else 0, count), sizes - skipped)
    bounds = [b.reshape(each, [-1]) for each in (starts + skipped, starts + skipped + taken)]
    first, last = bounds if offsets is None else (b.Gather(offsets, bound) for bound in bounds)
    return b.reshape(_between(b, data, first, last), b.Shape(taken))


@from_tf("StringStrip")
def strip(b: Builder, x: Value) -> Value:
    data, splits = to_bytes(b, x)
    is_solid = ~is_space(b, data)
    solids, before = chosen(b, is_solid), kept_splits(b, splits, is_solid)
    starts = b.Gather(b.vector([solids, b.Size(data)]), starts_of(b, before))
    stops = b.Gather(b.vector([0, solids + 1]), b.narrow(before, 0, 1))
    return b.reshape(_between(b, data, starts, stops), b.Shape(x))


@from_tf("StringToNumber", limits="some text that TensorFlow rejects gives a number")
def to_number(b: Builder, x: Value, *, out_type: DType) -> Value:
    return b.cast(x, out_type)


@from_tf("AsString")
def as_string(
    b: Builder, x: Value, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Value:
    if x.dtype == BOOL:
        return b.Gather(["false", "true"], b.cast(x, INT64))
    if width <= 0 and fill in ("", "0", "-") and (x.dtype == STRING or is_integer(x.dtype)):
        return b.cast(x, STRING)
    letter = (
        "s" if x.dtype == STRING else "d" if is_integer(x.dtype) else "g" if shortest else "e" if scientific else "f"
    )
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise Unsupported(f"AsString with fill={fill!r} is not supported")
    digits = f".{precision}" if precision >= 0 else ""
    format = f"%{fill}{width if width > 0 else ''}{digits}{letter}"
    if not is_complex(x.dtype):
        return b.Printf(x, format=format)
    real, imaginary = (b.Printf(part, format=format) for part in (b.Real(x), b.Imag(x)))
    return join(b, [b.constant("("), real, b.constant(","), imaginary, b.constant(")")], separator="")


@from_tf("StringFormat", limits=EXECUTOR_ONLY)
def format_tensors(b: Builder, inputs: list[Value], *, template: str, placeholder: str, summarize: int) -> Value:
    first, *texts = template.split(placeholder)
    parts = [b.StringConcat(b.Summarize(x, edge=summarize), text) for x, text in zip(inputs, texts, strict=True)]
    return join(b, [b.constant(first), *parts], separator="")


@from_tf("EncodeBase64", "DecodeBase64", limits=EXECUTOR_ONLY)
def base64(b: Builder, x: Value, *, op: str, pad: bool = False) -> Value:
    return b.emit(op, [x], {"pad": pad})[0]
