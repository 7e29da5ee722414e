"""TF Text's tokenisers and trimmers, as BERT's preprocessing uses them."""

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.arrays.rows import (
    chosen,
    kept,
    kept_splits,
    lengths_of,
    longest,
    places,
    splits_of,
    starts_of,
    tally,
)
from graphferry.ir.ops.text.string_bytes import from_bytes, pieces, starts_character, to_bytes
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.state.resources import LookupTable
from graphferry.mappings.from_tf.state.tables import find
from graphferry.mappings.from_tf.text.normalizers import Codes, assigned, looked_up
from graphferry.mappings.from_tf.text.strings import constant_text
from graphferry.mappings.from_tf.text.text_configs import TextConfig

_MARK = dtypes.decode(b"\xff")  # UTF-8 never has it
_NO_ANCHOR = re.compile(r"(?:\\[^AbB]|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|[^\\^])*+", re.DOTALL)
_IDEOGRAPHS = [(0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF), (0x2A700, 0x2CEAF)]
_IDEOGRAPHS += [(0x2F800, 0x2FA1F)]


class _Tokens(NamedTuple):
    tokens: Value
    splits: Value
    starts: Value  # in bytes, within the string that each is from
    ends: Value


@from_tf("RegexSplitWithOffsets", limits="the patterns must be constants, without ^ or \\b; ONNX needs --extensions")
def split_at_matches(b: Builder, x: Value, delimiters: Value, kept_delimiters: Value) -> list[Value]:
    """Each match is put between two marks, so every second piece is one."""
    pattern, keeping = constant_text(delimiters, "the pattern"), constant_text(kept_delimiters, "the pattern")
    if not _NO_ANCHOR.fullmatch(pattern):
        raise Unsupported(f"the pattern {pattern!r} looks at what comes before a match")
    marked = b.RegexReplace(b.reshape(x, [-1]), pattern=pattern, rewrite=f"{_MARK}\\0{_MARK}", everywhere=True)
    parts, splits = pieces(b, marked, _MARK)
    at, bounds = places(b, splits), to_bytes(b, parts)[1]
    is_kept = b.Equal(b.Mod(at.columns, 2), 0)
    is_kept = (is_kept | b.RegexFullMatch(parts, pattern=keeping) if keeping else is_kept) & ~b.Equal(parts, "")
    starts = starts_of(b, bounds) - b.Gather(b.Gather(bounds, splits), at.rows)
    return [*kept(b, is_kept, parts, starts, starts + lengths_of(b, bounds)), kept_splits(b, splits, is_kept)]


def _words(b: Builder, x: Value, is_space: Callable[[Value], Value], is_alone: Callable[[Value], Value]) -> _Tokens:
    """The runs of characters between spaces. The two functions take code points."""
    codes, splits, offsets = Codes.of(b, x)
    spaces, alone = is_space(codes), is_alone(codes)
    follows_break = b.narrow(b.Concat(np.array([True]), spaces | alone, axis=0), 0, 0, -1)
    opens = ~spaces & (alone | follows_break | b.Equal(places(b, splits).columns, 0))
    solid, solid_opens = kept(b, ~spaces, codes, opens)
    words = Codes(solid, b.vector([chosen(b, solid_opens), b.Size(solid)]))
    sizes = 1 + sum(b.cast(solid >= limit, INT64) for limit in (0x80, 0x800, 0x10000))
    assert offsets is not None
    (starts,) = kept(b, opens, offsets)
    ends = starts + lengths_of(b, b.Gather(splits_of(b, b.vector([sizes])), words.splits))
    return _Tokens(words.text(b), kept_splits(b, splits, opens), starts, ends)


def _among(b: Builder, members: list[int]) -> Callable[[Value], Value]:
    return lambda codes: looked_up(b, codes, dict.fromkeys(members, 1), 0) > 0


@from_tf("TFText>WhitespaceTokenizeWithOffsetsV2")
def split_at_spaces(b: Builder, x: Value, config: Value) -> list[Value]:
    """`config` has a bit for each code point."""
    bits = np.frombuffer(dtypes.encode(constant_text(config, "the set of spaces")), np.uint8)
    spaces = np.flatnonzero(np.unpackbits(bits, bitorder="little")).tolist()
    found = _words(b, x, _among(b, spaces), lambda codes: codes < 0)
    return [found.tokens, found.splits, b.cast(found.starts, dtypes.INT32), b.cast(found.ends, dtypes.INT32)]


class _Vocabulary(NamedTuple):
    has: Callable[[Value], Value]
    suffix: str  # what a piece within a word starts with
    longest_word: int  # in bytes
    unknown: str | None  # None leaves an unknown word as it is
    longest_piece: int = 0  # in characters
    splits_unknown: bool = False
    end_of_too_long: int | None = None  # the offset that is given for a word that is too long, if not its length


def _word_pieces(b: Builder, words: Value, vocabulary: _Vocabulary) -> _Tokens:
    """Each piece is the longest that the vocabulary has. A word with a rest that it lacks is unknown as a whole."""
    data, byte_splits = to_bytes(b, words)
    is_start = starts_character(b, data)
    bounds, splits = b.vector([chosen(b, is_start), b.Size(data)]), kept_splits(b, byte_splits, is_start)
    letters = from_bytes(b, data, bounds)
    at, here, sizes = places(b, splits), b.arange(b.Size(letters)), lengths_of(b, byte_splits)
    is_too_long, is_first = sizes > vocabulary.longest_word, b.Equal(at.columns, 0)
    rest = b.Where(b.Gather(is_too_long, at.rows), 0, b.Gather(splits, at.rows + 1) - here)
    room = b.Min(rest, vocabulary.longest_piece) if vocabulary.longest_piece > 0 else rest
    marked = b.Gather([vocabulary.suffix, ""], b.cast(is_first, INT64))

    def lengthen(turn: Value, again: Value, live: Value, texts: Value, lengths: Value, best: Value) -> list[Value]:
        live, texts = kept(b, b.Gather(room, live) > turn, live, texts)
        texts = b.StringConcat(texts, b.Gather(letters, live + turn))
        found, new = kept(b, vocabulary.has(texts), live, texts)
        lengths = b.ScatterElements(lengths, found, b.Expand(turn + 1, b.Shape(found)))
        return [again, live, texts, lengths, b.ScatterElements(best, found, new)]

    unknown = b.StringConcat(marked, letters if vocabulary.unknown is None else vocabulary.unknown)
    lengths, best = b.loop(longest(b, room), None, [here, marked, b.full_like(here, 0), unknown], lengthen)[2:]
    lengths = b.Min(b.Max(lengths, 1), rest) if vocabulary.splits_unknown else lengths

    def advance(_turn: Value, _: Value, reached: Value, starts: Value) -> list[Value]:
        steps = b.Gather(lengths, starts)
        (following,) = kept(b, (steps > 0) & (steps < b.Gather(rest, starts)), starts + steps)
        return [b.Size(following) > 0, b.ScatterElements(reached, starts, b.full_like(starts, 1)), following]

    is_reached = b.loop(None, b.constant(True), [b.full_like(here, 0), chosen(b, is_first)], advance)[0] > 0
    stuck = tally(b, kept(b, is_reached & b.Equal(lengths, 0), at.rows)[0], b.Size(words))
    fails, origin = b.Gather(stuck, at.rows) > 0, b.Gather(byte_splits, at.rows)
    if vocabulary.end_of_too_long is not None:
        sizes = b.Where(is_too_long, vocabulary.end_of_too_long, sizes)
    tokens = b.Where(fails, b.Gather(words, at.rows) if vocabulary.unknown is None else vocabulary.unknown, best)
    ends = b.Where(fails, b.Gather(sizes, at.rows), b.Gather(bounds, here + lengths) - origin)
    is_kept = (fails & is_first) | (~fails & is_reached)
    tokens, starts, ends = kept(b, is_kept, tokens, starts_of(b, bounds) - origin, ends)
    return _Tokens(tokens, kept_splits(b, splits, is_kept), starts, ends)


@from_tf("WordpieceTokenizeWithOffsets")
def word_pieces(
    b: Builder,
    x: Value,
    table: LookupTable,
    *,
    suffix_indicator: str,
    max_bytes_per_word: int,
    use_unknown_token: bool,
    unknown_token: str,
    max_chars_per_token: int = 0,
    split_unknown_characters: bool = False,
    output_row_partition_type: str = "row_lengths",
) -> list[Value]:
    def has(texts: Value) -> Value:
        return ~b.Equal(find(b, table, texts, b.constant(-1, table.value_dtype)), -1)

    unknown, end = (unknown_token, len(dtypes.encode(unknown_token))) if use_unknown_token else (None, None)
    settings = suffix_indicator, max_bytes_per_word, unknown, max_chars_per_token, split_unknown_characters, end
    tokens, splits, starts, ends = _word_pieces(b, b.reshape(x, [-1]), _Vocabulary(has, *settings))
    return [tokens, splits if output_row_partition_type == "row_splits" else lengths_of(b, splits), starts, ends]


@functools.cache
def _spaces_and_punctuation() -> tuple[list[int], list[int]]:
    spaces = [ord(x) for x in assigned() if x.isspace() and not "\x1c" <= x <= "\x1f"]
    return spaces, [
        ord(x) for x in assigned() if unicodedata.category(x)[0] == "P" or ("!" <= x <= "~" and not x.isalnum())
    ]


@from_tf("FastWordpieceTokenizeWithOffsets")
def fast_word_pieces(b: Builder, x: Value, model: Value) -> list[Value]:
    """The same pieces as the slower op gives. Unless told not to, it first splits at spaces and punctuation."""
    config, (spaces, punctuation) = TextConfig(model), _spaces_and_punctuation()
    longest_word, suffix, unknown, unknown_id = config.number(4), config.text(5), config.text(6), config.number(7)
    entries = [*config.trie(0), *((suffix + key, value) for key, value in config.trie(0, config.number(3)))]
    ids = {key: value >> 8 & (1 << 22) - 1 for key, value in entries}
    ids = {key: id for key, id in ids.items() if id != unknown_id} | {unknown: unknown_id}  # the rest steer its search

    def id_of(texts: Value) -> Value:
        return b.LabelEncoder(texts, keys_strings=[*ids], values_int64s=[*ids.values()], default_int64=-1)

    def is_alone(codes: Value) -> Value:
        ranges = ((codes >= low) & (codes <= high) for low, high in _IDEOGRAPHS)
        return functools.reduce(b.Or, ranges, _among(b, punctuation)(codes))

    words = _words(b, x, _among(b, spaces), is_alone) if config.number(10, "?") else None
    vocabulary = _Vocabulary(lambda texts: id_of(texts) >= 0, suffix, longest_word, unknown)
    tokens, splits, starts, ends = _word_pieces(b, words.tokens if words else b.reshape(x, [-1]), vocabulary)
    if words is not None:
        origins = b.Gather(words.starts, places(b, splits).rows)
        splits, starts, ends = b.Gather(splits, words.splits), starts + origins, ends + origins
    return [tokens, id_of(tokens), splits, starts, ends]


@from_tf("TFText>RoundRobinTrim", "TFText>RoundRobinGenerateMasks")
def trim_in_turn(b: Builder, most: Value, *lists: Any, op: str, N: int) -> list[Value]:
    """In each row the segments take turns to keep one more element, until there are `most`."""
    flat = [x for given in lists for x in (given if isinstance(given, list) else [given])]
    values, partitions = flat[:N], flat[N:]
    splits, masks = [b.cast(x, INT64) for x in partitions], []
    for own, at in enumerate(places(b, x) for x in splits):
        earlier = (b.Min(b.Gather(lengths_of(b, x), at.rows), at.columns + int(k < own)) for k, x in enumerate(splits))
        masks.append(functools.reduce(b.Add, earlier) < b.cast(most, INT64))
    if op.endswith("Masks"):
        return masks
    new_splits = [b.cast(kept_splits(b, x, mask), partitions[0].dtype) for x, mask in zip(splits, masks, strict=True)]
    return [*(kept(b, mask, x)[0] for x, mask in zip(values, masks, strict=True)), *new_splits]
