"""Splitting strings into tokens or code points, and making strings of those again."""

import functools
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64, DType
from graphferry.ir.ops.arrays.rows import (
    as_sparse,
    kept,
    kept_splits,
    lengths_of,
    places,
    splits_of,
    spread,
    tally,
)
from graphferry.ir.ops.text.string_bytes import (
    SINGLE_BYTES,
    from_bytes,
    pieces,
    pieces_between_any,
    to_bytes,
    tokens_between_any,
)
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.sparse.ragged import as_splits
from graphferry.mappings.from_tf.text.strings import constant_text, is_space

_WHITESPACE = " \t\n\v\f\r"
_ENCODINGS = "ONNX can express it for UTF-8 only"


def _sparse_tokens(b: Builder, tokens: Value, splits: Value, is_kept: Value | None = None) -> list[Value]:
    if is_kept is not None:
        (tokens,), splits = kept(b, is_kept, tokens), kept_splits(b, splits, is_kept)
    indices, shape = as_sparse(b, places(b, splits))
    return [indices, tokens, shape]


@from_tf("StringSplit", limits="the delimiter must be a constant")
def split_at_any(b: Builder, x: Value, delimiter: Value, *, skip_empty: bool) -> list[Value]:
    """Each byte of `delimiter` separates. With none, each byte is a token."""
    x, delimiters = b.reshape(x, [-1]), dtypes.encode(constant_text(delimiter, "the delimiter"))
    if not delimiters:
        data, splits = to_bytes(b, x)
        return _sparse_tokens(b, b.Gather(SINGLE_BYTES, data), splits)
    tokens, splits = pieces_between_any(b, x, SINGLE_BYTES[list(delimiters)])
    return _sparse_tokens(
        b, tokens, splits, ~b.Equal(tokens if skip_empty else b.Gather(x, places(b, splits).rows), "")
    )


@from_tf("StringSplitV2", limits="the separator must be a constant")
def split(b: Builder, x: Value, sep: Value, *, maxsplit: int) -> list[Value]:
    x, separator = b.reshape(x, [-1]), constant_text(sep, "the separator")
    if maxsplit == 0:
        return _sparse_tokens(b, x, b.arange(b.Size(x) + 1))
    if separator:
        return _sparse_tokens(b, *pieces(b, x, separator, maxsplit if maxsplit > 0 else None))
    if maxsplit > 0:
        return _sparse_tokens(b, *_first_words(b, x, maxsplit))
    return _sparse_tokens(b, *tokens_between_any(b, x, _WHITESPACE))


def _first_words(b: Builder, x: Value, count: int) -> tuple[Value, Value]:
    """Up to `count` words, and after that many the rest of the string, even if it is empty."""
    data, splits = to_bytes(b, x)
    at, is_solid = places(b, splits), ~is_space(b, data)
    follows_solid = b.narrow(b.Concat(np.array([False]), is_solid, axis=0), 0, 0, -1) & (at.columns > 0)
    begun = splits_of(b, b.cast(is_solid & ~follows_solid, INT64))
    word_splits = b.Gather(begun, splits)
    word = b.narrow(begun, 0, 1) - b.Gather(word_splits, at.rows) - 1
    words = lengths_of(b, word_splits)
    token_splits = splits_of(b, b.Where(words < count, words, count + 1))
    owners = b.Gather(token_splits, at.rows) + b.Min(word, count)
    data, owners = kept(b, is_solid | (word >= count), data, owners)
    return from_bytes(b, data, splits_of(b, tally(b, owners, b.Gather(token_splits, -1)))), token_splits


@from_tf("StringNGrams")
def ngrams(
    b: Builder,
    x: Value,
    partition: Value,
    *,
    separator: str,
    ngram_widths: Ints,
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Value]:
    """Each n-gram is a run of its row, which may begin before the row and end after it."""
    x, splits = b.reshape(x, [-1]), as_splits(b, partition)
    lengths, has_data = lengths_of(b, splits), b.Min(b.Size(x), 1)
    pads = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in ngram_widths]
    widths = [b.full_like(lengths, width) for width in ngram_widths]
    counts = [b.Max(lengths + (2 * pad + 1) - width, 0) * has_data for pad, width in zip(pads, widths, strict=True)]
    if preserve_short_sequences:
        total = functools.reduce(b.Add, counts, lengths * 0)
        counts.append(b.cast(b.Equal(total, 0) & (lengths > 0), INT64))
        pads.append(pad_width)
        widths.append(lengths + 2 * pad_width)
    grams, kinds = spread(b, b.vector([b.stack(counts, 1)])), len(counts)
    rows, firsts = grams.rows / kinds, grams.columns - b.Gather(pads, b.Mod(grams.rows, kinds))
    members = spread(b, b.Gather(b.vector([b.stack(widths, 1)]), grams.rows))
    rows, columns = b.Gather(rows, members.rows), b.Gather(firsts, members.rows) + members.columns
    sources = b.Where(columns < 0, -2, b.Where(columns < b.Gather(lengths, rows), b.Gather(splits, rows) + columns, -1))
    words = b.Gather(b.Concat(x, [left_pad, right_pad], axis=0), sources)
    new_splits = b.Gather(grams.splits, b.arange(b.Size(splits)) * kinds)
    return [b.JoinRows(words, members.splits, separator=separator), b.cast(new_splits, partition.dtype)]


@from_tf("UnicodeDecode", "UnicodeDecodeWithOffsets", limits=_ENCODINGS)
def decode(
    b: Builder,
    x: Value,
    *,
    op: str,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: DType,
) -> list[Value]:
    attrs = {"encoding": input_encoding, "errors": errors, "replacement": replacement_char}
    codes, splits, offsets = b.many("CodePoints", b.reshape(x, [-1]), outputs=3, **attrs)
    if replace_control_characters:
        is_kept = codes > 0x1F
        if errors == "ignore":
            (codes, offsets), splits = kept(b, is_kept, codes, offsets), kept_splits(b, splits, is_kept)
        else:
            codes = b.Where(is_kept, codes, replacement_char)
    return [b.cast(splits, Tsplits), b.cast(codes, INT32), offsets][: 3 if "Offsets" in op else 2]


@from_tf("UnicodeEncode", limits="with errors='strict', a number that is no character is replaced")
def encode(
    b: Builder, x: Value, partition: Value, *, errors: str, output_encoding: str, replacement_char: int
) -> Value:
    codes, splits = b.vector([x]), as_splits(b, partition)
    is_valid = (codes >= 0) & (codes <= 0x10FFFF) & ((codes < 0xD800) | (codes > 0xDFFF))
    if errors == "ignore":
        (codes,), splits = kept(b, is_valid, codes), kept_splits(b, splits, is_valid)
    else:
        codes = b.Where(is_valid, codes, replacement_char)
    return encoded_rows(b, codes, splits, output_encoding)


@from_tf("UnicodeTranscode", limits="ONNX can express it from UTF-8 only")
def transcode(b: Builder, x: Value, *, output_encoding: str, **attrs: Any) -> Value:
    names = ("input_encoding", "errors", "replacement_char", "replace_control_characters")
    splits, codes = decode(b, x, op="UnicodeDecode", Tsplits=INT64, **{name: attrs[name] for name in names})
    return b.reshape(encoded_rows(b, b.cast(codes, INT64), splits, output_encoding), b.Shape(x))


def encoded_rows(b: Builder, codes: Value, splits: Value, encoding: str) -> Value:
    if encoding == "UTF-8":
        sizes = sum((b.cast(codes >= least, INT64) for least in (0x80, 0x800, 0x10000)), b.constant(1))
    elif encoding == "UTF-16-BE":
        beyond = codes - 0x10000
        sizes = b.Where(beyond < 0, 2, b.constant(4))
        codes = b.Where(beyond < 0, codes, 0xD800DC00 + beyond / 0x400 * 0x10000 + b.Mod(beyond, 0x400))
    else:
        sizes = b.full_like(codes, 4)
    at, base = spread(b, sizes), 64 if encoding == "UTF-8" else 256
    sizes = b.Gather(sizes, at.rows)
    digits = b.Gather(codes, at.rows) / b.Gather(base ** np.arange(4), sizes - 1 - at.columns)
    data = b.Mod(digits, base)
    if encoding == "UTF-8":
        data = b.Where(at.columns > 0, data + 0x80, digits + b.Gather([0, 0xC0, 0xE0, 0xF0], sizes - 1))
    return from_bytes(b, data, b.Gather(at.splits, splits))
