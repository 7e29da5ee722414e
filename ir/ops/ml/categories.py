"""Ops that look categories up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, INT64, STRING, Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.graph import Attributes
from graphferry.ir.ops.ml.scores import words_or_ints
from graphferry.ir.registry import decomposition, infer, kernel
from graphferry.ir.types import Ints, TensorType
from graphferry.ir.value import Value

_SPELLINGS = {STRING: "string", INT64: "int64", FLOAT32: "float"}
_NAN = object()  # stands for every NaN among keys, as no NaN equals another


def label_column(attrs: Attributes, name: str) -> Array:
    """LabelEncoder's keys or values, from whichever attribute holds them."""
    if (tensor := attrs.get(f"{name}_tensor")) is not None:
        return np.ravel(tensor)
    for dtype, spelling in _SPELLINGS.items():
        if (listed := attrs.get(f"{name}_{spelling}s")) is not None:
            return np.array(listed, dtype)
    raise InvalidModel(f"LabelEncoder has no {name}")


def label_outcomes(attrs: Attributes) -> Array:
    """The default, then the values."""
    values = label_column(attrs, "values")
    spelling = _SPELLINGS.get(values.dtype, "float" if dtypes.is_float(values.dtype) else "int64")
    default = attrs.get("default_tensor", attrs[f"default_{spelling}"])
    return np.concatenate([np.array(default, values.dtype).reshape(1), values])


@infer("LabelEncoder")
def encoded_type(x: Value, **attrs: Any) -> TensorType:
    keys, values = label_column(attrs, "keys"), label_column(attrs, "values")
    if keys.dtype != x.dtype or len(keys) != len(values):
        described = f"{len(keys)} keys of {dtypes.name_of(keys.dtype)} and {len(values)} values"
        raise InvalidModel(f"LabelEncoder cannot map {x.type} with {described}")
    return TensorType(values.dtype, x.maybe_shape)


def _hashable(array: Array) -> list[Any]:
    keys = array.ravel().tolist()
    return [key if key == key else _NAN for key in keys] if dtypes.is_float(array.dtype) else keys


@kernel("LabelEncoder")
def encode(x: Array, **attrs: Any) -> Array:
    positions = {key: at for at, key in enumerate(_hashable(label_column(attrs, "keys")), 1)}
    return label_outcomes(attrs)[[positions.get(key, 0) for key in _hashable(x)]].reshape(x.shape)


@decomposition("LabelEncoder")
def encode_by_comparing(b: Builder, x: Value, **attrs: Any) -> Value:
    keys, column = label_column(attrs, "keys"), b.Unsqueeze(x, [-1])
    matches = b.Equal(column, keys)
    if dtypes.is_float(keys.dtype) and np.isnan(keys).any():
        matches = matches | (b.IsNaN(column) & np.isnan(keys))
    positions = b.cast(matches, INT32) * np.arange(1, len(keys) + 1)
    return b.Gather(label_outcomes(attrs), b.Max(b.ReduceMax(positions, [-1], keepdims=0), 0))


@decomposition("CategoryMapper")
def map_categories(
    b: Builder,
    x: Value,
    *,
    default_int64: int,
    default_string: str,
    cats_strings: Sequence[str] = (),
    cats_int64s: Ints = (),
) -> Value:
    if x.dtype == STRING:
        return b.LabelEncoder(x, keys_strings=cats_strings, values_int64s=cats_int64s, default_int64=default_int64)
    return b.LabelEncoder(x, keys_int64s=cats_int64s, values_strings=cats_strings, default_string=default_string)


@decomposition("OneHotEncoder")
def one_hot(b: Builder, x: Value, *, zeros: int, cats_strings: Sequence[str] = (), cats_int64s: Ints = ()) -> Value:
    categories = words_or_ints(cats_strings, cats_int64s, "categories")
    count, keys = len(categories), {f"keys_{_SPELLINGS[categories.dtype]}s": categories.tolist()}
    positions = b.LabelEncoder(b.cast(x, categories.dtype), **keys, values_int64s=range(count), default_int64=count)
    if not zeros:  # an unknown category must fail, and an index that is out of range does
        positions = b.Gather(np.arange(count), positions)
    return b.cast(b.Equal(b.Unsqueeze(positions, [-1]), np.arange(count)), FLOAT32)
