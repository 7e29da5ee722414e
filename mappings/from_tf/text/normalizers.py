"""TF Text's normalisers, as tables of code points. The tables follow the Unicode version of this Python."""

import functools
import sys
import unicodedata
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.ops.arrays.rows import ascending, kept, kept_splits, places, runs, splits_of
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.text.text_configs import TextConfig
from graphferry.mappings.from_tf.text.tokens import encoded_rows

_LIMITS = "characters that are newer than Python's Unicode tables stay as they are"
_CODE_BITS = 21
# Unicode's Default_Ignorable_Code_Point, which Python does not have.
_IGNORABLE = "AD 34F 61C 115F-1160 17B4-17B5 180B-180F 200B-200F 202A-202E 2060-206F 3164 FE00-FE0F FEFF FFA0 FFF0-FFF8"
_IGNORABLE += " 1BCA0-1BCA3 1D173-1D17A E0000-E0FFF"


class Codes(NamedTuple):
    """Rows of code points."""

    codes: Value
    splits: Value
    offsets: Value | None = None  # the byte of its string at which each starts

    @classmethod
    def of(cls, b: Builder, x: Value) -> "Codes":
        attrs = {"encoding": "UTF-8", "errors": "replace", "replacement": 0xFFFD}
        return cls(*b.many("CodePoints", b.reshape(x, [-1]), outputs=3, **attrs))

    def text(self, b: Builder) -> Value:
        return encoded_rows(b, self.codes, self.splits, "UTF-8")


def looked_up(b: Builder, keys: Value, table: Mapping[int, int], default: int) -> Value:
    return b.LabelEncoder(keys, keys_int64s=[*table], values_int64s=[*table.values()], default_int64=default)


@functools.cache
def assigned() -> list[str]:
    letters = map(chr, range(sys.maxunicode + 1))
    return [x for x in letters if unicodedata.category(x) not in ("Cn", "Co", "Cs") or x in _ignorable()]


@functools.cache
def _ignorable() -> frozenset[str]:
    ranges = ([int(end, 16) for end in text.split("-")] for text in _IGNORABLE.split())
    return frozenset(chr(code) for ends in ranges for code in range(ends[0], ends[-1] + 1))


def _folded(letter: str) -> str:
    """NFKC_Casefold, decomposed."""
    text = letter
    while (simpler := "".join(x for x in _nfkd(_nfkd(text).casefold()) if x not in _ignorable())) != text:
        text = simpler
    return text


_nfd, _nfkd = (functools.partial(unicodedata.normalize, form) for form in ("NFD", "NFKD"))


@functools.cache
def _changes(change: Callable[[str], str]) -> dict[int, str]:
    return {ord(letter): new for letter in assigned() if (new := change(letter)) != letter}


def _each_changed(b: Builder, x: Codes, change: Callable[[str], str]) -> Codes:
    table = _changes(change)
    pool, lengths = np.array([*map(ord, "".join(table.values()))]), np.array([*map(len, table.values()), 1])
    row = looked_up(b, x.codes, {code: row for row, code in enumerate(table)}, -1)
    starts = b.Where(row < 0, len(pool) + b.arange(b.Size(row)), b.Gather(np.cumsum(lengths) - lengths, row))
    sources, splits = runs(b, starts, b.Gather(lengths, row))
    return Codes(b.Gather(b.Concat(b.constant(pool, INT64), x.codes, axis=0), sources), b.Gather(splits, x.splits))


def _classes(b: Builder, codes: Value) -> Value:
    """The combining class of each: 0 for a starter."""
    return looked_up(b, codes, {ord(x): rank for x in assigned() if (rank := unicodedata.combining(x))}, 0)


def _ordered(b: Builder, x: Codes) -> Codes:
    """With the marks after each starter sorted by their classes."""
    classes = _classes(b, x.codes)
    clusters = b.CumSum(b.cast(b.Equal(classes, 0) | b.Equal(places(b, x.splits).columns, 0), INT64), 0)
    return Codes(b.Gather(x.codes, ascending(b, clusters * 256 + classes)), x.splits)


@functools.cache
def _pairs() -> dict[int, int]:
    """The character that each two compose to. Hangul has no listed decompositions, but its last part splits off."""
    pairs = {}
    for code, parts in _changes(_nfd).items():
        listed = [int(part, 16) for part in unicodedata.decomposition(chr(code)).split()]
        if unicodedata.normalize("NFC", parts) == chr(code):
            first, second = listed or map(ord, (unicodedata.normalize("NFC", parts[:-1]), parts[-1]))
            pairs[first << _CODE_BITS | second] = code
    return pairs


def _composed(b: Builder, x: Codes) -> Codes:
    """In each turn, each starter takes in the first character that it can."""

    def compose(_turn: Value, _: Value, codes: Value, splits: Value) -> list[Value]:
        classes, here, columns = _classes(b, codes), b.arange(b.Size(codes)), places(b, splits).columns
        opens = b.Equal(classes, 0) | b.Equal(columns, 0)
        cluster = b.narrow(splits_of(b, b.cast(opens, INT64)), 0, 0, -1)  # of the character before, counted from 1
        starter = b.Gather(b.vector([0, kept(b, opens, here)[0]]), cluster)
        is_free = b.Equal(starter, here - 1) | (b.narrow(b.vector([0, classes]), 0, 0, -1) < classes)
        joined = looked_up(b, b.Gather(codes, starter) * (1 << _CODE_BITS) + codes, _pairs(), -1)
        can_join = (joined >= 0) & is_free & (columns > 0)
        before = splits_of(b, b.cast(can_join, INT64))
        joins = can_join & b.Equal(b.Gather(before, here), b.Gather(before, starter))
        targets, new = kept(b, joins, starter, joined)
        (codes,) = kept(b, ~joins, b.ScatterElements(codes, targets, new))
        return [b.Size(new) > 0, codes, kept_splits(b, splits, ~joins)]

    return Codes(*b.loop(None, b.constant(True), [x.codes, x.splits], compose))


def _normalized(b: Builder, x: Value, change: Callable[[str], str], *, composes: bool) -> Value:
    rows = _ordered(b, _each_changed(b, Codes.of(b, x), change))
    return b.reshape((_composed(b, rows) if composes else rows).text(b), b.Shape(x))


@from_tf("CaseFoldUTF8", limits=_LIMITS)
def fold_case(b: Builder, x: Value) -> Value:
    return _normalized(b, x, _folded, composes=True)


@from_tf("NormalizeUTF8", limits=_LIMITS)
def normalize(b: Builder, x: Value, *, normalization_form: str) -> Value:
    form = normalization_form.upper()
    if form not in ("NFC", "NFD", "NFKC", "NFKD"):
        raise InvalidModel(f"{normalization_form!r} is no normal form of Unicode")
    return _normalized(b, x, _nfkd if "K" in form else _nfd, composes=form.endswith("C"))


def _without_controls(text: str) -> str:
    return "".join(" " if unicodedata.category(x) in ("Cc", "Cf") else x for x in text)


def _uncased(letter: str) -> str:
    return _without_controls("".join(x for x in _folded(letter) if unicodedata.category(x) != "Mn"))


@from_tf("FastBertNormalize", limits=f"no offsets; {_LIMITS}")
def normalize_for_bert(b: Builder, x: Value, model: Value, *, get_offsets: bool = False) -> Value:
    """Character by character. The model's first field says whether it drops case and accents."""
    if get_offsets:
        raise Unsupported("FastBertNormalize with offsets is not supported")
    change = _uncased if TextConfig(model).number(0, "?") else _without_controls
    return _each_changed(b, Codes.of(b, x), change).text(b)
