"""Seeded gamma numbers, by Marsaglia and Tsang's rejection method. Each has a stretch of the stream to itself."""

from collections.abc import Callable
from typing import NamedTuple

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT64, DType
from graphferry.ir.ops.special.approximation import is_any
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.random.philox import Stream
from graphferry.mappings.from_tf.random.stateful import gamma_proposal
from graphferry.mappings.from_tf.random.stateless import PHILOX_ONLY, normal_from, pairs_of, stream_of, uniform_from
from graphferry.mappings.from_tf.registry import from_tf

_RESERVED_BLOCKS = 256

Distribution = Callable[[Builder, Value, DType], Value]


class _Spare(NamedTuple):
    """A block of the stream gives two numbers. The second is used at once, and the first is kept for the next time."""

    number: Value
    is_kept: Value


@from_tf("StatelessRandomGammaV2")
def gamma_by_seed(b: Builder, shape: Value, seed: Value, alpha: Value) -> Value:
    return _gamma(b, shape, Stream.seeded(b, seed), alpha)


@from_tf("StatelessRandomGammaV3", limits=PHILOX_ONLY)
def gamma_by_counter(b: Builder, shape: Value, key: Value, counter: Value, algorithm: Value, alpha: Value) -> Value:
    return _gamma(b, shape, stream_of(b, key, counter, algorithm), alpha)


def _gamma(b: Builder, shape: Value, stream: Stream, alpha: Value) -> Value:
    sizes = b.vector([shape])
    outputs, kinds = b.arange(b.ReduceProd(sizes, keepdims=0)), b.Max(b.Size(alpha), 1)
    order = b.Gather(b.reshape(b.cast(alpha, FLOAT64), [-1]), b.Mod(outputs, kinds))
    starts = (b.Mod(outputs, kinds) * (b.Size(outputs) / kinds) + outputs / kinds) * _RESERVED_BLOCKS
    centre = b.Where(order < 1, order + 2 / 3, order - 1 / 3)

    def take(distribution: Distribution, is_wanted: Value, at: Value, spare: _Spare) -> tuple[Value, Value, _Spare]:
        """A number, the next block to read, and what is left over."""
        first, second = pairs_of(b, distribution(b, b.reshape(b.stack(stream.block(b, at), -1), [-1]), FLOAT64))
        reads = is_wanted & ~spare.is_kept
        left = _Spare(b.Where(reads, first, spare.number), reads | (spare.is_kept & ~is_wanted))
        return b.Where(reads, second, spare.number), at + b.cast(reads, at.dtype), left

    def attempt(_turn: Value, _goes_on: Value, numbers: Value, is_open: Value, at: Value, *kept: Value) -> list[Value]:
        x, at, normals = take(normal_from, is_open, at, _Spare(*kept[:2]))
        proposed, is_possible, bound = gamma_proposal(b, centre, x)
        pick, at, uniforms = take(uniform_from, is_open & is_possible, at, _Spare(*kept[2:]))
        is_rejected = is_open & (~is_possible | (b.Log(pick) >= bound))
        return [is_any(b, is_rejected), b.Where(is_open, proposed, numbers), is_rejected, at, *normals, *uniforms]

    everywhere = b.full(b.Shape(order), True, BOOL)
    nothing = _Spare(order, ~everywhere)
    numbers, _, at, *kept = b.loop(None, b.constant(True), [order, everywhere, starts, *nothing, *nothing], attempt)
    is_exponential = b.Equal(order, 1)  # which needs only the first uniform number of its stretch
    spare = _Spare(kept[2], kept[3] & ~is_exponential)
    last = take(uniform_from, everywhere, b.Where(is_exponential, starts, at), spare)[0]
    numbers = b.Where(is_exponential, -b.Log(1 - last), b.Where(order < 1, numbers * b.Pow(last, 1 / order), numbers))
    return b.reshape(b.cast(numbers, alpha.dtype), sizes)
