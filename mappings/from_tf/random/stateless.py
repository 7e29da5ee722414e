"""Random ops whose result follows from a seed. They give what TensorFlow gives on a CPU."""

import math

import ml_dtypes
import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.arrays.scatters import scatter_rows
from graphferry.mappings.from_tf.random.philox import Stream, joined
from graphferry.mappings.from_tf.random.stateful import pick_classes
from graphferry.mappings.from_tf.registry import from_tf

_PHILOX, _ANY_ALGORITHM = 1, 3
PHILOX_ONLY = "the algorithm must be Philox"
_LEAST_UNIFORM = 1e-7  # keeps the logarithm of the Box-Muller transform finite
_CANDIDATES = 32  # normal numbers drawn for a group of truncated ones; fewer than 4 pass once in 10**35 groups
_RESERVED_WORDS = 256  # for each truncated number


def _width(dtype: DType) -> int:
    """The words that one number takes."""
    return 2 if dtype.itemsize == 8 else 1


def pairs_of(b: Builder, x: Value) -> tuple[Value, Value]:
    pairs = b.reshape(x, [-1, 2])
    return b.Gather(pairs, 0, axis=1), b.Gather(pairs, 1, axis=1)


def uniform_from(b: Builder, words: Value, dtype: DType) -> Value:
    """The low bits are the mantissa. A float64 takes its high half from the first of two words."""
    bits = joined(b, *pairs_of(b, words)[::-1]) if dtype == FLOAT64 else words
    steps = 2 ** int(ml_dtypes.finfo(dtype).nmant)
    return b.cast(b.BitwiseAnd(bits, steps - 1), FLOAT64 if dtype == FLOAT64 else FLOAT32) / steps


def normal_from(b: Builder, words: Value, dtype: DType) -> Value:
    first, second = pairs_of(b, uniform_from(b, words, FLOAT64 if dtype == FLOAT64 else FLOAT32))
    radius, angle = b.Sqrt(b.Log(b.Max(first, _LEAST_UNIFORM)) * -2), second * (2 * math.pi)
    return b.reshape(b.stack([b.Sin(angle) * radius, b.Cos(angle) * radius], 1), [-1])


def _truncated_normal(b: Builder, stream: Stream, count: Value, dtype: DType) -> Value:
    """Each group of results has a stretch of the stream to itself, and takes the first numbers within 2 from it."""
    group = 4 // _width(dtype)
    starts = b.arange((count + (group - 1)) / group) * (group * _RESERVED_WORDS // 4)
    words = b.stack(stream.block(b, b.Unsqueeze(starts, [1]) + np.arange(_CANDIDATES // group)), -1)
    candidates = b.reshape(normal_from(b, b.reshape(words, [-1]), dtype), [-1, _CANDIDATES])
    firsts = b.many("TopK", b.cast(b.Abs(candidates) < 2, FLOAT32), [group], axis=1, outputs=2)[1]
    return b.reshape(b.GatherElements(candidates, firsts, axis=1), [-1])


def _integers(b: Builder, words: Value, dtype: DType, bounds: list[Value]) -> Value:
    bits = joined(b, *pairs_of(b, words)) if dtype.itemsize == 8 else words
    if not bounds:
        return bits
    low, high = (b.cast(b.cast(bound, INT64), UINT64) for bound in bounds)
    return low + b.Mod(bits, b.Max(high - low, 1))


def _draw(b: Builder, op: str, shape: Value, stream: Stream, dtype: DType, bounds: list[Value]) -> Value:
    sizes = b.vector([shape])
    count = b.ReduceProd(sizes, keepdims=0)
    words = stream.words(b, (count + 1) / 2 * (2 * _width(dtype)))  # normal numbers come in pairs
    if "Int" in op:
        numbers = _integers(b, words, dtype, bounds)
    elif "Truncated" in op:
        numbers = _truncated_normal(b, stream, count, dtype)
    else:
        numbers = (normal_from if "Normal" in op else uniform_from)(b, words, dtype)
    return b.reshape(b.cast(b.narrow(numbers, 0, 0, count), dtype), sizes)


def stream_of(b: Builder, key: Value, counter: Value, algorithm: Value) -> Stream:
    if algorithm.require_constant("the random algorithm").item() not in (_PHILOX, _ANY_ALGORITHM):
        raise Unsupported("the only random algorithm that is supported is Philox")
    return Stream.of(b, key, counter)


_DISTRIBUTIONS = (
    "StatelessRandomNormal",
    "StatelessRandomUniform",
    "StatelessRandomUniformFullInt",
    "StatelessRandomUniformInt",
    "StatelessTruncatedNormal",
)


@from_tf(*_DISTRIBUTIONS)
def draw_by_seed(b: Builder, shape: Value, seed: Value, *bounds: Value, op: str, dtype: DType) -> Value:
    return _draw(b, op, shape, Stream.seeded(b, seed), dtype, list(bounds))


@from_tf(*(f"{op}V2" for op in _DISTRIBUTIONS), limits=PHILOX_ONLY)
def draw_by_counter(
    b: Builder, shape: Value, key: Value, counter: Value, algorithm: Value, *bounds: Value, op: str, dtype: DType
) -> Value:
    return _draw(b, op, shape, stream_of(b, key, counter, algorithm), dtype, list(bounds))


@from_tf("StatelessRandomGetAlg")
def algorithm(b: Builder) -> Value:
    return b.constant(_PHILOX, INT32)


@from_tf("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(b: Builder, seed: Value, *, op: str) -> list[Value]:
    stream = Stream.seeded(b, seed)
    state = [b.Unsqueeze(stream.key, [0]), b.stack([stream.low, stream.high])]
    return [*state, algorithm(b)] if op.endswith("Alg") else state


@from_tf("StatelessShuffle", limits=PHILOX_ONLY)
def shuffle(b: Builder, x: Value, key: Value, counter: Value, algorithm: Value) -> Value:
    return x if x.rank == 0 else shuffled(b, x, stream_of(b, key, counter, algorithm))


def shuffled(b: Builder, x: Value, stream: Stream) -> Value:
    """Each row in turn swaps places with one of the rows from it on."""
    size = b.dim(x, 0)
    swaps = b.Max(size - 1, 0)
    words = b.cast(stream.words(b, swaps), INT64)
    partners = b.arange(swaps) + b.Mod(words, size - b.arange(swaps))

    def swap(turn: Value, goes_on: Value, order: Value) -> list[Value]:
        pair = b.vector([turn, b.Gather(partners, turn)])
        return [goes_on, scatter_rows(b, order, pair, b.Gather(order, b.flip(pair, [0])))]

    return b.Gather(x, b.loop(swaps, None, [b.arange(size)], swap)[0])


@from_tf("StatelessMultinomial", limits="gives what TensorFlow gives on one thread")
def multinomial(b: Builder, logits: Value, count: Value, seed: Value, *, output_dtype: DType) -> Value:
    picks = _draw(b, "Uniform", b.vector([b.dim(logits, 0), scalar(b, count)]), Stream.seeded(b, seed), FLOAT64, [])
    return pick_classes(b, logits, picks, output_dtype)
