"""Random numbers. JAX's default generator needs nothing here: it is spelt out in integer ops."""

import functools

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, UINT64, is_float
from graphferry.ir.errors import Unsupported
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.registry import Result, from_stablehlo
from graphferry.mappings.from_tf.random.philox import Stream, joined


@from_stablehlo("rng")
def draw(b: Builder, first: Value, second: Value, shape: Value, *, rng_distribution: str, result: Result) -> Value:
    dtype = FLOAT32 if is_float(result.dtype) and result.dtype != FLOAT64 else FLOAT64
    first, second, like = b.cast(first, dtype), b.cast(second, dtype), b.full(shape, 0, dtype)
    if rng_distribution == "NORMAL":
        return b.cast(b.RandomNormalLike(like) * second + first, result.dtype)
    y = b.RandomUniformLike(like) * (second - first) + first
    return b.cast(y if is_float(result.dtype) else b.Floor(y), result.dtype)


@from_stablehlo("rng_bit_generator", "@stablehlo.dynamic_rng_bit_generator", limits="only Philox, a CPU's default")
def generate_bits(
    b: Builder, state: Value, shape: Value | None = None, *, rng_algorithm: str, results: list[Result]
) -> list[Value]:
    """The state is a key and a counter. If it has only two words, the key is also the counter's high half."""
    if rng_algorithm == "THREE_FRY":
        raise Unsupported("XLA's own ThreeFry generator is not supported", remedy="Use jax.random, or Philox.")
    shape, dtype = b.vector([shape] if shape else results[1].shape), results[1].dtype
    stream = Stream(*(b.Gather(state, at) for at in (0, 1, 2 if state.shape == (3,) else 0)))
    size = functools.reduce(b.Mul, (b.Gather(shape, axis) for axis in range(len(results[1].shape))), b.constant(1))
    count = size * 2 if dtype.itemsize == 8 else size
    words = stream.words(b, count)
    if dtype.itemsize == 8:
        words = joined(b, *(b.Gather(b.reshape(words, [size, 2]), half, axis=1) for half in range(2)))
    low = stream.low + b.cast((count + 3) / 4, UINT64)
    after = b.stack([stream.key, low, stream.high + b.cast(low < stream.low, UINT64)])
    return [b.narrow(after, 0, 0, b.dim(state, 0)), b.reshape(b.cast(words, dtype), shape)]
