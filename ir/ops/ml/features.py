"""Ops that prepare numeric features."""

from collections.abc import Sequence

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.ml.scores import chosen
from graphferry.ir.registry import decomposition
from graphferry.ir.types import Ints
from graphferry.ir.value import Value


def _per_feature(b: Builder, numbers: Sequence[float], x: Value) -> Value:
    """One number for all features, or one for each, to broadcast against `x`."""
    return b.constant(numbers[0] if len(numbers) == 1 else numbers, x.dtype)


@decomposition("Scaler")
def scaler(b: Builder, x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    wide = widened(b, x)
    return b.cast((wide - _per_feature(b, offset, wide)) * _per_feature(b, scale, wide), FLOAT32)


@decomposition("Normalizer")
def normalizer(b: Builder, x: Value, *, norm: str) -> Value:
    real = b.cast(x, FLOAT32)
    op = "ReduceMax" if chosen(norm, ("MAX", "L1", "L2"), "norm") == "MAX" else f"Reduce{norm}"
    (divisor,) = b.many(op, real, [-1])
    return real / b.Where(b.Equal(divisor, 0), 1, divisor)


@decomposition("Binarizer")
def binarizer(b: Builder, x: Value, *, threshold: float) -> Value:
    return b.cast(b.cast(x, x.dtype if dtypes.is_float(x.dtype) else FLOAT64) > threshold, x.dtype)


@decomposition("Imputer")
def imputer(
    b: Builder,
    x: Value,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Ints = (),
) -> Value:
    is_float = dtypes.is_float(x.dtype)
    missing = replaced_value_float if is_float else replaced_value_int64
    imputed = imputed_value_floats if is_float else imputed_value_int64s
    if not imputed:
        raise InvalidModel(f"Imputer has no imputed values for {x.dtype}")
    return b.Where(b.IsNaN(x) if np.isnan(missing) else b.Equal(x, missing), _per_feature(b, imputed, x), x)


@decomposition("ArrayFeatureExtractor")
def extract(b: Builder, x: Value, indices: Value) -> Value:
    picked = b.Gather(x, b.Reshape(indices, [-1]), axis=-1)
    # A vector gives a matrix of one row.
    return picked if x.maybe_shape is not None and x.rank > 1 else b.Expand(picked, [1, 1])


@decomposition("FeatureVectorizer")
def vectorize(b: Builder, *inputs: Value, inputdimensions: Ints = ()) -> Value:
    """Each input is cut, or filled up with zeros, to its declared width."""
    if len(inputdimensions) != len(inputs):
        raise InvalidModel(f"FeatureVectorizer has {len(inputs)} inputs, but {len(inputdimensions)} inputdimensions")
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = b.Flatten(b.cast(x, FLOAT32), axis=int(x.rank > 1))
        part = rows if rows.shape[1] == width else b.Pad(rows, [0, 0, 0, width - b.dim(rows, 1)])
        part.refine([None, width])
        parts.append(part)
    return b.Concat(*parts, axis=1)
