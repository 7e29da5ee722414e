"""TensorFlow's hash functions, as arithmetic on uint64 for all rows of bytes at once."""

from collections.abc import Callable, Sequence

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import UINT64
from graphferry.ir.ops.arrays.rows import lengths_of, longest, starts_of
from graphferry.ir.registry import decomposition, infer
from graphferry.ir.types import Ints, TensorType, tensor_type
from graphferry.ir.value import Value

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFCAFFE
_SIP_STATE = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()
_ALL_BITS = 2**64 - 1


def _right(b: Builder, x: Value, bits: int) -> Value:
    return b.BitShift(x, bits, direction="RIGHT")


def _rotated(b: Builder, x: Value, bits: int) -> Value:
    """To the right."""
    return _right(b, x, bits) + x * (1 << 64 - bits)


def _mixed(b: Builder, x: Value) -> Value:
    return b.BitwiseXor(x, _right(b, x, 47))


def _chosen(b: Builder, condition: Value, then: Sequence[Value], otherwise: Sequence[Value]) -> list[Value]:
    """Runtimes have no Where for uint64, and arithmetic is faster anyway."""
    mask = b.cast(condition, UINT64)
    return [(x - y) * mask + y for x, y in zip(then, otherwise, strict=True)]


class _Messages:
    """Rows of bytes. Every row takes every path of an algorithm, so a read may go astray, but never out of range."""

    def __init__(self, b: Builder, data: Value, splits: Value) -> None:
        self.b = b
        self.starts, self.lengths = starts_of(b, splits), lengths_of(b, splits)
        self.size = b.cast(self.lengths, UINT64)
        words = b.cast(b.vector([data, b.constant([0] * 8)]), UINT64)
        for count in (1, 2, 4):
            words = b.narrow(words, 0, 0, -count) + b.narrow(words, 0, count) * (1 << 8 * count)
        self._words, self._count = words, b.Size(data) + 1

    def word(self, offset: Value | int) -> Value:
        """The 8 bytes from `offset` on, little-endian."""
        return self.b.Gather(self._words, self.b.Mod(self.starts + offset, self._count))

    def from_end(self, distance: int) -> Value:
        return self.word(self.lengths - distance)

    def tail(self) -> Value:
        """The bytes after the last whole word."""
        count = self.b.Mod(self.lengths, 8)
        masks = np.array([(1 << 8 * size) - 1 for size in range(8)], UINT64)
        return self.b.BitwiseAnd(self.word(self.lengths - count), self.b.Gather(masks, count))

    def absorb(self, turns: Value, state: Sequence[Value | int], step: Callable[..., list[Value]]) -> list[Value]:
        """Apply `step(turn, *state)` to each row for as many turns as it has."""
        b = self.b

        def body(turn: Value, again: Value, *old: Value) -> list[Value]:
            return [again, *_chosen(b, turn < turns, step(turn, *old), old)]

        start = [x if isinstance(x, Value) else b.full(b.Shape(turns), x, UINT64) for x in state]
        return b.loop(longest(b, turns), None, start, body)


def _farm(b: Builder, m: _Messages) -> Value:
    """FarmHash's Fingerprint64. Each range of lengths ends in the same mixing of two words."""
    factor, first, second, last, before_last = m.size * 2 + _K2, m.word(0), m.word(8), m.from_end(8), m.from_end(16)

    def opening(head: Value) -> list[Value]:
        u = _rotated(b, head + second, 43) + _rotated(b, last * factor, 30) + before_last * _K2
        return [u, head + _rotated(b, second + _K2, 18) + last * factor, factor]

    def up_to_64() -> list[Value]:
        y, v, _ = opening(first * _K2)
        e, f = m.word(16) * factor, m.word(24)
        g, h = (y + m.from_end(32)) * factor, (_farm_pair(b, y, v, factor) + m.from_end(24)) * factor
        return [_rotated(b, e + f, 43) + _rotated(b, g, 30) + h, e + _rotated(b, f + first * _K2, 18) + g, factor]

    def unless_longer(most: int, short: list[Value], long: Callable[[], list[Value]]) -> list[Value]:
        return b.if_(most_of_all > most, lambda: _chosen(b, m.lengths > most, long(), short), lambda: short)

    def over_16() -> list[Value]:
        return unless_longer(32, opening(first * _K1), lambda: unless_longer(64, up_to_64(), lambda: _farm_long(b, m)))

    def over_7() -> list[Value]:
        head = first + _K2
        up_to_16 = [_rotated(b, last, 37) * factor + head, (_rotated(b, head, 25) + last) * factor, factor]
        return unless_longer(16, up_to_16, over_16)

    most_of_all = longest(b, m.lengths)
    up_to_7 = [m.size + b.BitwiseAnd(first, 2**32 - 1) * 8, b.BitwiseAnd(m.from_end(4), 2**32 - 1), factor]
    chosen = unless_longer(7, up_to_7, over_7)
    start, middle, end = (b.BitwiseAnd(word, 255) for word in (first, m.word(m.lengths / 2), m.from_end(1)))
    tiny = _mixed(b, b.BitwiseXor((start + middle * 256) * _K2, (m.size + end * 4) * _K0)) * _K2
    return b.Where(m.lengths > 3, _farm_pair(b, *chosen), b.Where(m.lengths > 0, tiny, _K2))


def _farm_pair(b: Builder, u: Value, v: Value, factor: Value) -> Value:
    return _mixed(b, b.BitwiseXor(v, _mixed(b, b.BitwiseXor(u, v) * factor)) * factor) * factor


def _farm_long(b: Builder, m: _Messages) -> list[Value]:
    """Blocks of 64 bytes. The last block ends with the row, and so overlaps the one before."""

    def seeded(words: list[Value], p: Value, q: Value) -> list[Value]:
        p += words[0]
        q, r = _rotated(b, q + p + words[3], 21), p + words[1] + words[2]
        return [r + words[3], q + _rotated(b, r, 44) + p]

    def block(
        turn: Value, x: Value, y: Value, z: Value, v0: Value, v1: Value, w0: Value, w1: Value, _: Value
    ) -> list[Value]:
        offset, is_last = b.Min(turn * 64, m.lengths - 64), b.cast(b.Equal(turn + 1, turns), UINT64)
        words = [m.word(offset + 8 * index) for index in range(8)]
        factor, weight = b.BitwiseAnd(z, 255) * 2 * is_last + _K1, is_last * 8 + 1
        w0 += b.cast(b.Mod(m.lengths - 1, 64), UINT64) * is_last
        v0 += w0 * is_last
        w0 += v0 * is_last
        x = b.BitwiseXor(_rotated(b, x + y + v0 + words[1], 37) * factor, w1 * weight)
        y = _rotated(b, y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _rotated(b, z + w0, 33) * factor
        return [z, y, x, *seeded(words[:4], v1 * factor, x + w0), *seeded(words[4:], z + w1, y + words[2]), factor]

    y_seed = (81 * _K1 + 113) & _ALL_BITS
    z_seed = (y_seed * _K2 + 113) & _ALL_BITS
    start: list[Value | int] = [m.word(0) + (81 * _K2 & _ALL_BITS), y_seed, (z_seed ^ z_seed >> 47) * _K2 & _ALL_BITS]
    turns = (m.lengths + 63) / 64
    x, y, z, v0, v1, w0, w1, factor = m.absorb(turns, [*start, 0, 0, 0, 0, 0], block)
    return [_farm_pair(b, v0, w0, factor) + _mixed(b, y) * _K0 + z, _farm_pair(b, v1, w1, factor) + x, factor]


def _murmur_step(b: Builder, state: Value, word: Value) -> Value:
    return b.BitwiseXor(state, _mixed(b, word * _MURMUR) * _MURMUR) * _MURMUR


def _murmur(b: Builder, m: _Messages) -> Value:
    """MurmurHash64A."""
    start = b.BitwiseXor(m.size * _MURMUR, _MURMUR_SEED)
    (state,) = m.absorb(m.lengths / 8, [start], lambda turn, old: [_murmur_step(b, old, m.word(turn * 8))])
    state = b.Where(b.Mod(m.lengths, 8) > 0, b.BitwiseXor(state, m.tail()) * _MURMUR, state)
    return _mixed(b, _mixed(b, state) * _MURMUR)


def combine_hashes(b: Builder, first: Value, second: Value) -> Value:
    """TensorFlow's FingerprintCat64."""
    return _mixed(b, _mixed(b, _murmur_step(b, b.BitwiseXor(first, _MURMUR), second)) * _MURMUR)


def _sip(b: Builder, m: _Messages, key: Ints) -> Value:
    """SipHash-2-4."""

    def rounds(count: int, v0: Value, v1: Value, v2: Value, v3: Value) -> list[Value]:
        for left, right in [(13, 16), (17, 21)] * count:
            v0, v2 = v0 + v1, v2 + v3
            v1, v3 = b.BitwiseXor(_rotated(b, v1, 64 - left), v0), b.BitwiseXor(_rotated(b, v3, 64 - right), v2)
            v0, v2 = v2, _rotated(b, v0, 32)
        return [v0, v1, v2, v3]

    whole, closing = m.lengths / 8, m.tail() + m.size * (1 << 56)

    def step(turn: Value, v0: Value, v1: Value, v2: Value, v3: Value) -> list[Value]:
        word = b.Where(turn < whole, m.word(turn * 8), closing)
        v0, *rest = rounds(2, v0, v1, v2, b.BitwiseXor(v3, word))
        return [b.BitwiseXor(v0, word), *rest]

    start = [constant ^ key[index % 2] & _ALL_BITS for index, constant in enumerate(_SIP_STATE)]
    v0, v1, v2, v3 = m.absorb(whole + 1, start, step)
    v0, v1, v2, v3 = rounds(4, v0, v1, b.BitwiseXor(v2, 255), v3)
    return b.BitwiseXor(b.BitwiseXor(v0, v1), b.BitwiseXor(v2, v3))


@infer("HashBytes")
def hashes_type(data: Value, splits: Value) -> TensorType:
    return tensor_type(UINT64, [splits.shape[0] - 1])


@decomposition("HashBytes")
def hash_bytes(b: Builder, data: Value, splits: Value, *, method: str, key: Ints = ()) -> Value:
    """`method` is "farm", "murmur", or "sip", which takes a key of two words."""
    messages = _Messages(b, data, splits)
    return _sip(b, messages, key) if method == "sip" else {"farm": _farm, "murmur": _murmur}[method](b, messages)
