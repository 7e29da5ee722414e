"""Random ops that draw anew in each run. The distribution carries over; the numbers do not."""

import math

import ml_dtypes

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.axes import scalar
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.searches import search_sorted

_SEEDS = ("seed", "seed2")
_LIMITS = "draws other numbers than TensorFlow, from the same distribution"
_MASS_WITHIN_TWO = math.erf(math.sqrt(2))


def _noise(b: Builder, op: str, shape: Value | list[Value], dtype: DType) -> Value:
    return b.emit(op, [b.full(shape, 0, FLOAT64 if dtype == FLOAT64 else FLOAT32)])[0]


@from_tf("RandomUniform", ignores=_SEEDS, limits=_LIMITS)
def uniform(b: Builder, shape: Value, *, dtype: DType) -> Value:
    numbers = _noise(b, "RandomUniformLike", shape, dtype)
    if numbers.dtype == dtype:
        return numbers
    steps = 2 ** int(ml_dtypes.finfo(dtype).nmant)  # rounding to the nearest could reach 1
    return b.cast(b.Floor(numbers * steps) / steps, dtype)


@from_tf("RandomStandardNormal", ignores=_SEEDS, limits=_LIMITS)
def normal(b: Builder, shape: Value, *, dtype: DType) -> Value:
    return b.cast(_noise(b, "RandomNormalLike", shape, dtype), dtype)


@from_tf("TruncatedNormal", ignores=_SEEDS, limits=_LIMITS)
def truncated_normal(b: Builder, shape: Value, *, dtype: DType) -> Value:
    centred = (_noise(b, "RandomUniformLike", shape, dtype) * 2 - 1) * _MASS_WITHIN_TWO
    return b.cast(b.Erfinv(centred) * math.sqrt(2), dtype)


@from_tf("RandomUniformInt", ignores=_SEEDS, limits=_LIMITS)
def uniform_integers(b: Builder, shape: Value, low: Value, high: Value) -> Value:
    span = b.cast(high, FLOAT64) - b.cast(low, FLOAT64)
    offsets = b.cast(b.Floor(_noise(b, "RandomUniformLike", shape, FLOAT64) * span), INT64)
    return b.Min(b.cast(offsets + b.cast(low, INT64), low.dtype), high - 1)


@from_tf("RandomShuffle", ignores=_SEEDS, limits=_LIMITS)
def shuffle(b: Builder, x: Value) -> Value:
    if x.maybe_shape == ():
        return x
    size = b.Shape(x, end=1)
    return b.Gather(x, b.many("TopK", _noise(b, "RandomUniformLike", size, FLOAT64), size, outputs=2)[1])


@from_tf("Multinomial", ignores=_SEEDS, limits=_LIMITS)
def multinomial(b: Builder, logits: Value, count: Value, *, output_dtype: DType) -> Value:
    """A uniform number picks the class at which the running total of the probabilities passes it."""
    totals = b.CumSum(b.Softmax(b.cast(logits, FLOAT64), axis=1), 1)
    picks = _noise(b, "RandomUniformLike", [b.dim(logits, 0), scalar(b, count)], FLOAT64) * b.narrow(totals, 1, -1)
    return b.cast(search_sorted(b, totals, picks, op="UpperBound", out_type=INT64), output_dtype)
