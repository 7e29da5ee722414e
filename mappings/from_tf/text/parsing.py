"""Ops that read tensors out of bytes: raw numbers, WAV files and tf.train.Example."""

import math
from collections.abc import Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, UINT8, DType, is_complex
from graphferry.ir.ops.arrays.rows import as_sparse, lengths_of, longest, places, starts_of
from graphferry.ir.ops.text.string_bytes import to_bytes
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.math.bits import bitcast
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.text.strings import EXECUTOR_ONLY

_EXAMPLES = f"the keys must be constants; {EXECUTOR_ONLY}"
Values = list[Value]


@from_tf("DecodeWav", limits=EXECUTOR_ONLY)
def decode_wav(b: Builder, x: Value, *, desired_channels: int, desired_samples: int) -> Values:
    return b.many("DecodeWav", x, samples=desired_samples, channels=desired_channels, outputs=2)


def _padded_rows(b: Builder, values: Value, splits: Value, width: Value | int, padding: Value) -> Value:
    """A matrix of the rows, cut or padded to one width. `padding` is one element, or a whole row."""
    columns, lengths = b.arange(width), b.Unsqueeze(lengths_of(b, splits), [1])
    spare = b.Size(values) + b.Min(columns, b.Size(padding) - 1)
    sources = b.Where(columns < lengths, b.Unsqueeze(starts_of(b, splits), [1]) + columns, spare)
    return b.Gather(b.Concat(values, b.reshape(padding, [-1]), axis=0), sources)


@from_tf("DecodeRaw", "DecodePaddedRaw", limits="strings of different lengths are padded, where DecodeRaw fails")
def decode_raw(b: Builder, x: Value, length: Value | None = None, *, out_type: DType, little_endian: bool) -> Value:
    data, splits = to_bytes(b, x)
    width = longest(b, lengths_of(b, splits)) if length is None else scalar(b, length)
    rows = b.cast(_padded_rows(b, data, splits, width, b.constant(0)), UINT8)
    size, shape = out_type.itemsize, [b.Shape(x), width / out_type.itemsize]
    if not little_endian:
        rows = b.flip(b.reshape(rows, [-1, size // 2 if is_complex(out_type) else size]), [1])
    numbers = b.cast(rows, BOOL) if out_type == BOOL else bitcast(b, b.reshape(rows, [-1, size]), type=out_type)
    return b.reshape(numbers, shape)


def _dense_feature(b: Builder, x: Value, key: str, default: Value, shape: Sequence[Any]) -> Value:
    """A first size that is unknown stands for any number of elements, which `default` then pads."""
    examples, batch = b.reshape(x, [-1]), b.Shape(x)
    is_variable = bool(shape) and shape[0] in (None, -1)
    count = math.prod(shape[is_variable:])
    attrs = {"count": -1 if is_variable else count, "is_required": not is_variable and b.Size(default).ints() == [0]}
    values, splits = b.many("ExampleFeature", examples, key=key, dtype=default.dtype, outputs=2, **attrs)
    if not is_variable:
        return b.reshape(_padded_rows(b, values, splits, count, default), [batch, *shape])
    width = longest(b, lengths_of(b, splits))
    return b.reshape(_padded_rows(b, values, splits, width, default), [batch, width / max(count, 1), *shape[1:]])


def _ragged_feature(b: Builder, x: Value, key: str, dtype: DType) -> Values:
    return b.many("ExampleFeature", b.reshape(x, [-1]), key=key, dtype=dtype, count=-1, is_required=0, outputs=2)


def _sparse_feature(b: Builder, x: Value, key: str, dtype: DType) -> Values:
    values, splits = _ragged_feature(b, x, key, dtype)
    indices, shape = as_sparse(b, places(b, splits))
    first = 1 - b.rank(x)  # a single example has no axis for the batch
    return [b.narrow(indices, 1, first), values, b.narrow(shape, 0, first)]


def _keys(tensors: Sequence[Value]) -> list[str]:
    return [key for x in tensors for key in x.require_constant("the keys of the features").flat]


@from_tf("ParseSingleExample", limits=EXECUTOR_ONLY)
def parse_features(
    b: Builder,
    x: Value,
    defaults: Values,
    *,
    sparse_keys: Sequence[str],
    dense_keys: Sequence[str],
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[Sequence[Any]],
) -> Values:
    sparse = [_sparse_feature(b, x, key, dtype) for key, dtype in zip(sparse_keys, sparse_types, strict=True)]
    dense = [_dense_feature(b, x, *feature) for feature in zip(dense_keys, defaults, dense_shapes, strict=True)]
    return [*(parts[index] for index in range(3) for parts in sparse), *dense]


@from_tf("ParseExample", limits=_EXAMPLES)
def parse(b: Builder, x: Value, names: Value, sparse: Values, dense: Values, defaults: Values, **attrs: Any) -> Values:
    layout = {name: attrs[name] for name in ("sparse_types", "dense_shapes")}
    return parse_features(b, x, defaults, sparse_keys=_keys(sparse), dense_keys=_keys(dense), **layout)


@from_tf("ParseExampleV2", limits=_EXAMPLES)
def parse_with_ragged(
    b: Builder, x: Value, names: Value, sparse: Value, dense: Value, ragged: Value, defaults: Values, **attrs: Any
) -> Values:
    rows = [_ragged_feature(b, x, *each) for each in zip(_keys([ragged]), attrs["ragged_value_types"], strict=True)]
    count = b.Where(b.rank(x) > 0, b.Size(x) + 1, 0)  # a single example has no splits
    splits = [
        b.cast(b.narrow(each[1], 0, 0, count), dtype)
        for each, dtype in zip(rows, attrs["ragged_split_types"], strict=True)
    ]
    return [*parse(b, x, names, [sparse], [dense], defaults, **attrs), *(each[0] for each in rows), *splits]
