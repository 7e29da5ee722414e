"""Changes of case, and replacing the matches of a regular expression."""

import functools
import re
import sys
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, Array
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.ops.arrays.rows import chosen, kept, kept_splits, lengths_of, places, splits_of
from graphferry.ir.ops.text.string_bytes import (
    characters,
    each_string,
    on_vector,
    pieces,
    pieces_between_any,
    tokens_between_any,
)
from graphferry.ir.ops.text.strings import compile_pattern
from graphferry.ir.registry import decomposition, infer, kernel
from graphferry.ir.types import Type
from graphferry.ir.value import Value

_EXTENSIONS_REMEDY = "Pass --extensions, or extensions=True in Python, to use the ops of onnxruntime-extensions."
_SIGMA, _FINAL_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}", "\N{GREEK SMALL LETTER FINAL SIGMA}"
_MOST_DELIMITERS = 64

# The forms of pattern that standard ops can replace.
_PLAIN = r"(?:[^\\.+*?()|\[\]{}^$]|\\[ -/:-@\[-`{-~]|\\[tnrfv])"
_CLASS = r"(?:\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\\[dDsSwW]|\\[pP](?:\w|\{\^?\w+\})|\.)"
_LITERAL = re.compile(f"{_PLAIN}+")
_ONE_OR_RUN = re.compile(rf"(?P<group>\()?(?P<one>{_PLAIN}|{_CLASS})(?P<run>\+)?(?(group)\))")
_CATEGORIES = re.compile(r"\\p\{\w+\}(?:\|\\p\{\w+\})+")
_BEYOND_ASCII = re.compile(r"^\[\^|\[:\^|\\[DSWpPx0-7]|^\.|[^\x00-\x7f]")
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "v": "\v"}


@infer("ChangeCase", "StringRegexReplace")  # only the ONNX writer makes the second, for onnxruntime-extensions
def same_type(x: Value, *_: Value) -> Type:
    return x.type


@kernel("ChangeCase")
def change_case(x: Array, *, action: str, unicode: int) -> Array:
    """`action` is "lower" or "upper". Without `unicode`, only the letters of ASCII change."""
    if unicode:
        return each_string(lambda word: dtypes.encode(getattr(dtypes.decode(word), action)()), x)
    return each_string(getattr(bytes, action), x)


@decomposition("ChangeCase")
def change_case_in_standard_ops(b: Builder, x: Value, *, action: str, unicode: int) -> Value:
    def in_ascii(words: Value) -> Value:
        filled = b.Concat(words, ["_"], axis=0)  # StringNormalizer takes no empty tensor
        changed = b.StringNormalizer(filled, case_change_action=action.upper(), is_case_sensitive=1, locale="C")
        return b.narrow(changed, 0, 0, b.Size(words))

    def by_table(words: Value) -> Value:
        letters, splits = characters(b, words)
        table = {letter: new for letter in _alphabet() if (new := getattr(letter, action)()) != letter}
        found = b.LabelEncoder(letters, keys_strings=[*table], values_strings=[*table.values()], default_string="")
        changed = b.Where(b.Equal(found, ""), letters, found)
        if action == "lower":
            changed = b.Where(_is_final_sigma(b, letters, splits), _FINAL_SIGMA, changed)
        return b.JoinRows(changed, splits, separator="")

    return on_vector(b, x, by_table if unicode else in_ascii)


@functools.cache
def _alphabet() -> list[str]:
    """Every character that Unicode assigns."""
    letters = map(chr, range(sys.maxunicode + 1))
    return [letter for letter in letters if unicodedata.category(letter) not in ("Cn", "Co", "Cs")]


def _is_final_sigma(b: Builder, letters: Value, splits: Value) -> Value:
    """It follows a cased letter, and no cased letter follows it. Marks and apostrophes in between do not count."""

    def holds(test: Callable[[str], bool]) -> Value:
        keys = [*filter(test, _alphabet())]
        return b.LabelEncoder(letters, keys_strings=keys, values_int64s=[1] * len(keys), default_int64=0) > 0

    def is_cased(letter: str) -> bool:
        return (letter + _SIGMA).lower().endswith(_FINAL_SIGMA)

    counts = ~holds(lambda letter: is_cased("A" + letter) and not is_cased(letter))
    rows = places(b, splits).rows
    cased_in = b.vector([-1, b.Gather(b.Where(holds(is_cased), rows, -1), chosen(b, counts)), -1, -1])
    before = b.narrow(splits_of(b, b.cast(counts, INT64)), 0, 0, -1)
    follows, precedes = (b.Equal(b.Gather(cased_in, before + offset), rows) for offset in (0, 2))
    return b.Equal(letters, _SIGMA) & follows & ~precedes


def _template(rewrite: str) -> list[str | int]:
    """Text, and the numbers of groups."""
    parts = re.split(r"(\\.?)", rewrite, flags=re.DOTALL)
    if any(not re.fullmatch(r"\\[\\0-9]", escape) for escape in parts[1::2]):
        raise InvalidModel(f"in the replacement {rewrite!r}, a backslash must be followed by a digit or a backslash")
    return [part if part[0] != "\\" else "\\" if part[1] == "\\" else int(part[1]) for part in parts if part]


@infer("RegexReplace")
def replaced_type(x: Value, *, pattern: str, rewrite: str) -> Type:
    if any(isinstance(part, int) and part > compile_pattern(pattern).groups for part in [0, *_template(rewrite)]):
        raise InvalidModel(f"the replacement {rewrite!r} names a group that {pattern!r} lacks")
    return x.type


@kernel("RegexReplace")
def replace(x: Array, *, pattern: str, rewrite: str, everywhere: int) -> Array:
    template = [dtypes.encode(part) if isinstance(part, str) else part for part in _template(rewrite)]
    return each_string(functools.partial(_replaced, compile_pattern(pattern), template, everywhere), x)


def _replaced(pattern: Any, template: list[bytes | int], everywhere: int, text: bytes) -> bytes:
    """Unlike Python, RE2 takes no empty match right after another match."""
    parts, done, searched, last_end = [], 0, 0, -1
    while searched <= len(text) and (match := pattern.search(text, searched)):
        if match.end() == last_end:
            searched += len(dtypes.encode(dtypes.decode(text[searched : searched + 4])[:1])) or 1
            continue
        parts += [text[done : match.start()], *(x if isinstance(x, bytes) else match[x] or b"" for x in template)]
        done = searched = last_end = match.end()
        if not everywhere:
            break
    return b"".join([*parts, text[done:]])


@decomposition("RegexReplace")
def replace_in_standard_ops(b: Builder, x: Value, *, pattern: str, rewrite: str, everywhere: int) -> Value:
    """For a literal, and for one character of a class or a run of them."""
    template = _template(rewrite)
    pattern = f"[{pattern.replace('|', '')}]" if _CATEGORIES.fullmatch(pattern) else pattern
    text = "".join(map(str, template)) if all(isinstance(part, str) for part in template) else None
    if _LITERAL.fullmatch(pattern):
        literal = re.sub(r"\\(.)", lambda escape: _CONTROLS.get(escape[1], escape[1]), pattern)
        text = "".join(part if isinstance(part, str) else literal for part in template)
        most = None if everywhere else 1
        return on_vector(b, x, lambda words: b.JoinRows(*pieces(b, words, literal, most), separator=text))
    form = _ONE_OR_RUN.fullmatch(pattern)
    if form is None or not everywhere or (form["run"] and text is None):
        raise Unsupported(f"standard ONNX cannot replace the matches of {pattern!r}", remedy=_EXTENSIONS_REMEDY)
    one, is_run = form["one"], bool(form["run"])
    members = [chr(code) for code in range(128) if compile_pattern(one).fullmatch(bytes([code]))]
    is_listed = not _BEYOND_ASCII.search(one)
    if text is not None and is_listed and len(members) <= _MOST_DELIMITERS:
        return on_vector(b, x, lambda words: _replace_listed(b, words, members, text, is_run))
    return on_vector(b, x, lambda words: _replace_characters(b, words, one, template, is_run))


def _replace_listed(b: Builder, x: Value, members: list[str], text: str, is_run: bool) -> Value:
    if not text and members:
        return b.JoinRows(*tokens_between_any(b, x, members), separator="")
    between, splits = pieces_between_any(b, x, members)
    if is_run and text:
        at = places(b, splits)
        is_outer = b.Equal(at.columns, 0) | b.Equal(at.columns + 1, b.Gather(lengths_of(b, splits), at.rows))
        is_kept = is_outer | ~b.Equal(between, "")
        (between,), splits = kept(b, is_kept, between), kept_splits(b, splits, is_kept)
    return b.JoinRows(between, splits, separator=text)


def _replace_characters(b: Builder, x: Value, one: str, template: list[str | int], is_run: bool) -> Value:
    letters, splits = characters(b, x)
    matches = b.RegexFullMatch(letters, pattern=one)
    new = functools.reduce(
        b.StringConcat, [part if isinstance(part, str) else letters for part in template], b.constant("")
    )
    if is_run:
        follows_match = b.narrow(b.Concat(np.array([False]), matches, axis=0), 0, 0, -1)
        new = b.Where(follows_match & (places(b, splits).columns > 0), "", new)
    return b.JoinRows(b.Where(matches, new, letters), splits, separator="")
