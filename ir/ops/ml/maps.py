"""Ops that take or give dicts, which only ONNX has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.ir import dims
from graphferry.ir.dtypes import FLOAT32, INT64, STRING, Array, DType, to_onnx
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.arrays.padding import blank
from graphferry.ir.ops.math.casts import cast
from graphferry.ir.ops.ml.scores import chosen, words_or_ints
from graphferry.ir.registry import declare, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Ints, MapType, TensorType, tensor_type
from graphferry.ir.value import Value

declare(Trait.NO_GRADIENT, "CastMap", "DictVectorizer", "ZipMap")
_CAST_TARGETS = {"TO_FLOAT": FLOAT32, "TO_STRING": STRING, "TO_INT64": INT64}


def _item_dtype(x: Value) -> DType:
    if not isinstance(x.type, MapType) or x.type.is_list:
        raise InvalidModel(f"expected a map, but got {x.type}")
    return x.type.item


@infer("ZipMap")
def zipped_type(x: Value, *, classlabels_strings: Sequence[str] = (), classlabels_int64s: Ints = ()) -> MapType:
    labels = words_or_ints(classlabels_strings, classlabels_int64s, "class labels")
    if x.maybe_shape:
        dims.agree(x.shape[-1], len(labels), "the numbers of scores and of labels")
    return MapType(labels.dtype, FLOAT32, is_list=True)


@kernel("ZipMap")
def zip_map(x: Array, *, classlabels_strings: Sequence[str] = (), classlabels_int64s: Ints = ()) -> list[Any]:
    labels = classlabels_strings or classlabels_int64s
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


@infer("DictVectorizer")
def vectorized_type(x: Value, *, string_vocabulary: Sequence[str] = (), int64_vocabulary: Ints = ()) -> TensorType:
    return TensorType(_item_dtype(x), (1, len(words_or_ints(string_vocabulary, int64_vocabulary, "vocabulary"))))


@kernel("DictVectorizer")
def vectorize(
    x: Mapping[Any, Any],
    *,
    types: Sequence[TensorType],
    string_vocabulary: Sequence[str] = (),
    int64_vocabulary: Ints = (),
) -> Array:
    absent = blank(types[0].dtype)
    return np.array([[x.get(key, absent) for key in string_vocabulary or int64_vocabulary]], object)


@infer("CastMap")
def cast_map_type(x: Value, *, cast_to: str, map_form: str, max_map: int) -> TensorType:
    _item_dtype(x)
    is_dense = chosen(map_form, ("DENSE", "SPARSE"), "map_form") == "DENSE"
    target = _CAST_TARGETS[chosen(cast_to, list(_CAST_TARGETS), "cast_to")]
    return tensor_type(target, [1, None if is_dense else max_map])


@kernel("CastMap")
def cast_map(x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    if map_form == "SPARSE" and min(x, default=0) < 0:
        raise ValueError("a sparse map cannot have a negative key")
    absent = "0.f" if cast_to == "TO_STRING" else 0
    items = [x.get(key, absent) for key in (sorted(x) if map_form == "DENSE" else range(max_map))]
    if cast_to == "TO_STRING":
        return np.array([[item if isinstance(item, str) else f"{item:f}" for item in items]], STRING)
    words = np.array([list(map(str, items))], STRING)
    return cast(words, to=to_onnx(_CAST_TARGETS[cast_to]), saturate=1, round_mode="up")
