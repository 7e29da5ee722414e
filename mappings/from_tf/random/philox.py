"""The Philox 4x32-10 generator as graph arithmetic, so that seeded random ops give TensorFlow's very bits.

A 32-bit word is held in a uint64, where the product of two fits.
"""

from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import UINT64
from graphferry.ir.value import Value

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_SEEDING_KEY = 0x02461E29_3EC8F720


def _low(b: Builder, x: Value) -> Value:
    return b.BitwiseAnd(x, 0xFFFFFFFF)


def _high(b: Builder, x: Value) -> Value:
    return b.BitShift(x, 32, direction="RIGHT")


def joined(b: Builder, low: Value, high: Value) -> Value:
    return b.BitwiseOr(low, b.BitShift(high, 32, direction="LEFT"))


class Stream(NamedTuple):
    """A uint64 key, and the two uint64 halves of the counter."""

    key: Value
    low: Value
    high: Value

    @classmethod
    def of(cls, b: Builder, key: Value, counter: Value) -> "Stream":
        return cls(b.Gather(key, 0), b.Gather(counter, 0), b.Gather(counter, 1))

    @classmethod
    def seeded(cls, b: Builder, seed: Value) -> "Stream":
        """The two numbers of a seed are scrambled by one turn of the generator itself."""
        words = cls.of(b, b.constant(np.array([_SEEDING_KEY], UINT64)), b.cast(seed, UINT64)).block(b, b.constant(0))
        return cls(joined(b, *words[:2]), b.constant(0, UINT64), joined(b, *words[2:]))

    def block(self, b: Builder, positions: Value) -> list[Value]:
        """The four words at each of `positions` past the counter."""
        low = self.low + b.cast(positions, UINT64)
        high = self.high + b.cast(low < self.low, UINT64)
        words = [_low(b, low), _high(b, low), _low(b, high), _high(b, high)]
        keys = [_low(b, self.key), _high(b, self.key)]
        for _ in range(_ROUNDS):
            first, second = words[0] * _MULTIPLIERS[0], words[2] * _MULTIPLIERS[1]
            words = [
                b.BitwiseXor(b.BitwiseXor(_high(b, second), words[1]), keys[0]),
                _low(b, second),
                b.BitwiseXor(b.BitwiseXor(_high(b, first), words[3]), keys[1]),
                _low(b, first),
            ]
            keys = [_low(b, key + step) for key, step in zip(keys, _KEY_STEPS, strict=True)]
        return words

    def words(self, b: Builder, count: Value) -> Value:
        """The first `count` words."""
        blocks = b.stack(self.block(b, b.arange((count + 3) / 4)), -1)
        return b.narrow(b.reshape(blocks, [-1]), 0, 0, count)
