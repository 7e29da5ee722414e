"""Random numbers. They follow each op's distribution; ONNX Runtime and TensorFlow draw others from a seed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT32, Array
from graphferry.ir.registry import declare, decomposition, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Ints, TensorType
from graphferry.ir.value import Value

declare(Trait.IGNORES_ELEMENTS, "RandomNormalLike", "RandomUniformLike")
declare(Trait.RANDOM, "Bernoulli", "Multinomial", "RandomNormal")
declare(Trait.RANDOM, "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def generator(seed: float | None) -> "np.random.Generator | np.random.RandomState":  # quoted: it loads on first use
    """A whole seed gives the stream of ONNX's reference implementation, so that seeded results can be compared."""
    if seed is not None and float(seed).is_integer() and 0 <= seed < 2**32:
        return np.random.RandomState(int(seed))
    return np.random.default_rng(None if seed is None else int(np.float64(seed).view(np.uint64)))


@infer("RandomUniformLike", "RandomNormalLike", "Bernoulli")
def sample_type(x: Value, *, dtype: int | None = None) -> TensorType:
    return TensorType(x.dtype if dtype is None else dtypes.from_onnx(dtype), x.maybe_shape)


@kernel("RandomUniformLike", folds=False)
def uniform(x: Array, *, low: float, high: float, dtype: int | None = None, seed: float | None = None) -> Array:
    target = x.dtype if dtype is None else dtypes.from_onnx(dtype)
    drawn = (low + (high - low) * generator(seed).random(x.shape)).astype(target)
    return np.where(drawn == target.type(high), target.type(low), drawn)  # rounding can reach the open end


@kernel("RandomNormalLike", folds=False)
def normal(x: Array, *, mean: float, scale: float, seed: float | None = None) -> Array:
    return mean + scale * generator(seed).standard_normal(x.shape)


def _of_fixed_shape(like: str) -> Callable[..., Value]:
    def sample(b: Builder, *, shape: Ints, outputs: int, **attrs: Any) -> Value:
        return b.emit(like, [b.full(shape, 0, FLOAT32)], attrs)[0]

    return sample


decomposition("RandomUniform")(_of_fixed_shape("RandomUniformLike"))
decomposition("RandomNormal")(_of_fixed_shape("RandomNormalLike"))


@decomposition("Bernoulli")
def bernoulli(b: Builder, p: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    chance = b.cast(p, FLOAT64 if p.dtype == FLOAT64 else FLOAT32)
    return b.cast(b.RandomUniformLike(chance, seed=seed) < chance, sample_type(p, dtype=dtype).dtype)


@decomposition("Multinomial")
def multinomial(b: Builder, logits: Value, *, dtype: int, sample_size: int, seed: float | None = None) -> Value:
    """A sample is the number of classes whose cumulative weight a uniform draw reaches."""
    logits = b.cast(logits, FLOAT64)
    bounds = b.Unsqueeze(b.CumSum(b.Exp(logits - b.ReduceMax(logits, [1])), 1), [1])
    draws = b.RandomUniformLike(b.full([b.dim(logits, 0), sample_size, 1], 0, FLOAT64), seed=seed)
    is_reached = b.narrow(bounds, 2, 0, -1) <= draws * b.narrow(bounds, 2, -1)
    return b.cast(b.ReduceSum(b.cast(is_reached, INT32), [2], keepdims=0), dtypes.from_onnx(dtype))
