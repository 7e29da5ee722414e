"""Hash buckets, fingerprints, and crosses of features."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import INT64, STRING, UINT8, UINT64, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.arrays.rows import Places, as_sparse, even_splits, lengths_of, splits_of, spread, tally
from graphferry.ir.ops.text.hashes import combine_hashes
from graphferry.ir.ops.text.string_bytes import to_bytes
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.math.bits import bitcast
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.sparse.ragged import as_splits
from graphferry.mappings.from_tf.text.strings import constant_text, join

_METHODS = {"StringToHashBucket": "murmur", "StringToHashBucketFast": "farm", "StringToHashBucketStrong": "sip"}
_SEPARATOR = "_X_"
Values = list[Value]


class Feature(NamedTuple):
    """Some values for each example."""

    values: Value
    splits: Value


@from_tf(*_METHODS)
def hash_bucket(b: Builder, x: Value, *, op: str, num_buckets: int, key: Ints = ()) -> Value:
    hashes = b.HashBytes(*to_bytes(b, x), method=_METHODS[op], key=key)
    return b.reshape(b.cast(b.Mod(hashes, num_buckets), INT64), b.Shape(x))


def _low_bytes(b: Builder, x: Value, count: int) -> Value:
    """Of each integer in a vector, little-endian."""
    shifted = b.BitShift(b.Unsqueeze(b.cast(x, UINT64), [1]), 8 * np.arange(count), direction="RIGHT")
    return b.cast(b.BitwiseAnd(shifted, 255), INT64)


def _hash_rows(b: Builder, data: Value, rows: Value, method: str, key: Ints = ()) -> Value:
    splits = even_splits(b, rows, b.Size(data) / b.Max(rows, 1))
    return b.HashBytes(b.vector([data]), splits, method=method, key=key)


@from_tf("Fingerprint")
def fingerprint(b: Builder, x: Value, method: Value) -> Value:
    """farmhash64 is the only method. An example of several strings is hashed as the bytes of their hashes."""
    rows = b.dim(x, 0)
    if x.dtype != STRING:
        data = b.cast(x, UINT8) if x.dtype.kind == "b" else bitcast(b, x, type=UINT8)
        return b.cast(_low_bytes(b, _hash_rows(b, data, rows, method="farm"), 8), UINT8)
    each = _low_bytes(b, b.HashBytes(*to_bytes(b, x), method="farm"), 8)
    (data,) = b.if_(
        b.Equal(b.Size(x), rows), lambda: [each], lambda: [_low_bytes(b, _hash_rows(b, each, rows, method="farm"), 8)]
    )
    return b.reshape(b.cast(data, UINT8), [rows, 8])


def _sparse(b: Builder, indices: Values, values: Values, shapes: Values) -> list[Feature]:
    counts = [tally(b, b.Gather(x, 0, axis=1), b.Gather(shape, 0)) for x, shape in zip(indices, shapes, strict=True)]
    return [Feature(b.reshape(x, [-1]), splits_of(b, count)) for x, count in zip(values, counts, strict=True)]


def _dense(b: Builder, matrices: Values) -> list[Feature]:
    return [Feature(b.reshape(x, [-1]), even_splits(b, b.dim(x, 0), b.dim(x, 1))) for x in matrices]


def _crossed(b: Builder, features: Sequence[Feature], encode: Callable[[Value], Value]) -> tuple[Places, Values]:
    """Each choice of one encoded value from every feature, for each example. The last feature changes fastest."""
    counts = [lengths_of(b, feature.splits) for feature in features]
    at = spread(b, functools.reduce(b.Mul, counts))
    rest, columns = at.columns, []
    for feature, count in zip(reversed(features), reversed(counts), strict=True):
        choices = b.Gather(count, at.rows)
        columns.append(b.Gather(encode(feature.values), b.Gather(feature.splits, at.rows) + b.Mod(rest, choices)))
        rest /= choices
    return at, columns[::-1]


def _as_text(b: Builder, features: Sequence[Feature], separator: str) -> tuple[Places, Value]:
    at, columns = _crossed(b, features, lambda x: b.cast(x, STRING))
    return at, join(b, columns, separator=separator)


def _as_hash(b: Builder, x: Value, method: str, key: Ints = ()) -> Value:
    return b.HashBytes(*to_bytes(b, x), method=method, key=key) if x.dtype == STRING else b.cast(x, UINT64)


def _bucket(b: Builder, hashes: Values, buckets: Value) -> Value:
    combined = functools.reduce(functools.partial(combine_hashes, b), hashes)
    return b.cast(b.Mod(combined, b.cast(b.Where(buckets > 0, buckets, END), UINT64)), INT64)


def _keyed(b: Builder, features: Sequence[Feature], is_hashed: bool, buckets: int, key: int) -> tuple[Places, Value]:
    if not is_hashed:
        return _as_text(b, features, _SEPARATOR)
    at, columns = _crossed(b, features, lambda x: _as_hash(b, x, method="farm"))
    return at, _bucket(b, [b.constant(key, UINT64), *columns], b.constant(buckets))


def _sparse_result(b: Builder, at: Places, values: Value) -> Values:
    indices, shape = as_sparse(b, at)
    return [indices, values, shape]


@from_tf("SparseCross")
def cross(b: Builder, *inputs: Values, hashed_output: bool, num_buckets: int, hash_key: int) -> Values:
    features = _sparse(b, *inputs[:3]) + _dense(b, inputs[3])
    return _sparse_result(b, *_keyed(b, features, hashed_output, num_buckets, hash_key))


@from_tf("SparseCrossV2", limits="the separator must be a constant")
def cross_as_text(b: Builder, indices: Values, values: Values, shapes: Values, dense: Values, sep: Value) -> Values:
    features = _sparse(b, indices, values, shapes) + _dense(b, dense)
    return _sparse_result(b, *_as_text(b, features, constant_text(sep, "the separator")))


@from_tf("SparseCrossHashed", limits="strong_hash and the salt must be constants; no strong hash of dense integers")
def cross_salted(b: Builder, indices: Values, values: Values, shapes: Values, dense: Values, *options: Value) -> Values:
    """TensorFlow hashes only the low 4 bytes of a sparse integer, and takes a dense one as its own hash."""
    buckets, is_strong, salt = options
    method, key = "farm", []
    if is_strong.require_constant("strong_hash"):
        method, key = "sip", salt.require_constant("the salt").tolist()
        if any(x.dtype != STRING for x in dense):
            raise Unsupported("a strong hash of dense integers is undefined in TensorFlow")
    flat = [b.reshape(x, [-1]) for x in values]
    hashed = [
        x if x.dtype == STRING else _hash_rows(b, _low_bytes(b, x, 4), b.Size(x), method=method, key=key) for x in flat
    ]
    at, columns = _crossed(
        b, _sparse(b, indices, hashed, shapes) + _dense(b, dense), lambda x: _as_hash(b, x, method=method, key=key)
    )
    return _sparse_result(b, at, _bucket(b, columns, buckets))


@from_tf("RaggedCross")
def cross_ragged(
    b: Builder,
    *inputs: Values,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: DType,
) -> Values:
    ragged = [Feature(b.reshape(x, [-1]), as_splits(b, splits)) for x, splits in zip(*inputs[:2], strict=True)]
    kinds = {"R": iter(ragged), "S": iter(_sparse(b, *inputs[2:5])), "D": iter(_dense(b, inputs[5]))}
    at, values = _keyed(b, [next(kinds[kind]) for kind in input_order], hashed_output, num_buckets, hash_key)
    return [values, b.cast(at.splits, out_row_splits_type)]
