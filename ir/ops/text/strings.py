"""ONNX's ops on strings, and the counting of n-grams."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import BOOL, FLOAT32, INT64, STRING, Array
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.registry import declare, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Ints, TensorType, broadcast_shapes, tensor_type
from graphferry.ir.value import Value

declare(Trait.NO_GRADIENT, "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer")
_CASE_CHANGES = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@infer("StringConcat")
def concat_type(x: Value, y: Value) -> TensorType:
    return x.typed(broadcast_shapes(x.shape, y.shape))


@kernel("StringConcat")
def concat(x: Array, y: Array) -> Array:
    """Bytes that were no characters apart may make one together."""
    joined = np.asarray(x + y, STRING)
    words = [word if word.isascii() else dtypes.decode(dtypes.encode(word)) for word in joined.flat]
    return np.array(words, STRING).reshape(joined.shape)


@infer("StringSplit")
def split_type(x: Value) -> list[TensorType]:
    return [x.typed([*x.shape, None]), TensorType(INT64, x.shape)]


@kernel("StringSplit")
def split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows = [_pieces(dtypes.encode(text), dtypes.encode(delimiter), maxsplit) for text in x.flat]
    width = max(map(len, rows), default=0)
    padded = np.array([[*map(dtypes.decode, row), *[""] * (width - len(row))] for row in rows], STRING)
    return padded.reshape(*x.shape, width), np.reshape(list(map(len, rows)), x.shape)


def _pieces(text: bytes, delimiter: bytes, maxsplit: int) -> list[bytes]:
    return text.split(delimiter, maxsplit) if delimiter and text else text.strip().split(None, maxsplit)


@infer("StringNormalizer")
def normalized_type(x: Value, *, case_change_action: str, stopwords: Sequence[str] = ()) -> TensorType:
    if case_change_action not in _CASE_CHANGES:
        raise InvalidModel(f"StringNormalizer has no action {case_change_action!r}")
    if x.rank == 0:
        raise ShapeMismatch("StringNormalizer cannot take a scalar")
    keeps_size = not stopwords and isinstance(x.shape[-1], int) and x.shape[-1] > 0
    return x.typed(x.shape if keeps_size else [*x.shape[:-1], None])


@kernel("StringNormalizer")
def normalize(
    x: Array, *, case_change_action: str, is_case_sensitive: int, stopwords: Sequence[str] = (), locale: str = ""
) -> Array:
    if x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"it takes one row of words, not the shape {x.shape}")
    key = _CASE_CHANGES["NONE" if is_case_sensitive else "LOWER"]
    dropped = {_by_letter(key, word, locale) for word in stopwords}
    change = _CASE_CHANGES[case_change_action]
    kept = [_by_letter(change, word, locale) for word in x.flat if _by_letter(key, word, locale) not in dropped]
    return np.array(kept or [""], STRING).reshape(*x.shape[:-1], -1)


def _by_letter(change: Any, word: str, locale: str) -> str:
    """A locale changes case one letter for one, so that it leaves the German sharp s alone."""
    if locale in ("C", "POSIX"):  # these know only ASCII
        return "".join(change(letter) if letter.isascii() else letter for letter in word)
    return "".join(new if len(new := change(letter)) == 1 else letter for letter in word)


def compile_pattern(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(dtypes.encode(pattern), options)
    except re2.error:
        raise InvalidModel(f"{pattern!r} is not a regular expression in RE2's syntax") from None


@infer("RegexFullMatch")
def match_type(x: Value, *, pattern: str = "") -> TensorType:
    compile_pattern(pattern)
    return TensorType(BOOL, x.maybe_shape)


@kernel("RegexFullMatch")
def full_match(x: Array, *, pattern: str = "") -> Array:
    matches = compile_pattern(pattern).fullmatch
    return np.reshape([matches(dtypes.encode(text)) is not None for text in x.flat], x.shape)


@infer("TfIdfVectorizer")
def frequencies_type(x: Value, *, mode: str, ngram_indexes: Ints) -> TensorType:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise InvalidModel(f"TfIdfVectorizer has no mode {mode!r}")
    return tensor_type(FLOAT32, [*x.shape[:-1], max(ngram_indexes) + 1])


@kernel("TfIdfVectorizer")
def frequencies(
    x: Array,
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
) -> Array:
    columns = dict(zip(pooled_grams(pool_strings or pool_int64s, ngram_counts), ngram_indexes, strict=False))
    rows = np.atleast_2d(x)
    counts = np.zeros((len(rows), max(ngram_indexes) + 1), FLOAT32)
    for found, row in zip(counts, rows.tolist(), strict=True):
        for length in range(min_gram_length, min(max_gram_length, len(row)) + 1):
            for stride in range(1, 2 if length == 1 else min(max_skip_count, len(row)) + 2):
                grams = zip(*(row[offset * stride :] for offset in range(length)), strict=False)
                np.add.at(found, [columns[gram] for gram in grams if gram in columns], 1)
    if mode == "IDF":
        counts = np.minimum(counts, 1)
    if mode != "TF" and weights:
        counts[:, ngram_indexes] *= np.array(weights, FLOAT32)  # they are in the order of the pool
    return counts.reshape(*x.shape[:-1], counts.shape[1])


def pooled_grams(pool: Sequence[Any], starts: Ints) -> list[tuple[Any, ...]]:
    sections = enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1)
    return [tuple(pool[at : at + length]) for length, (start, end) in sections for at in range(start, end, length)]
