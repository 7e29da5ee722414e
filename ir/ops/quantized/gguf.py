"""DequantizePacked: GGUF's block formats, each as a formula for element `j` of a block."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, Array
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.registry import decomposition, infer
from graphferry.ir.types import Ints, TensorType
from graphferry.ir.value import Value

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_BYTES = np.arange(256)


class _Blocks:
    """Reads fields of all blocks at once. A position is a number, or an array with one for each element."""

    def __init__(self, b: Builder, data: Value) -> None:
        self.b = b
        self._data = b.cast(data, INT32)

    def bits(self, byte: int | Array, shift: int | Array, width: int) -> Value:
        """The `width` bits that start `shift` bits after the start of `byte`."""
        first, skipped = np.divmod(np.atleast_1d(8 * byte + shift), 8)
        word = self.b.Gather(self._data, first, axis=1)
        for extra in range(1, (skipped.max() + width + 7) // 8):
            needed = np.minimum(first + extra, first + (skipped + width - 1) // 8)
            word = word + self.b.Gather(self._data, needed, axis=1) * 256**extra
        return self.b.Mod(word / 2**skipped if skipped.any() else word, 2**width)

    def planes(self, byte: int, index: Array, width: int, group: int) -> Value:
        """Fields that fill the low bits of `group` bytes first, then their next bits, then the next `group` bytes."""
        run, plane = np.divmod(index // group, 8 // width)
        return self.bits(byte + run * group + index % group, plane * width, width)

    def lookup(self, table: Any, index: Value) -> Value:
        return self.b.Gather(np.asarray(table, FLOAT32), index)

    def real(self, whole: Value) -> Value:
        return self.b.cast(whole, FLOAT32)

    def signed(self, byte: int | Array) -> Value:
        return self.lookup(_BYTES.astype(np.int8), self.bits(byte, 0, 8))

    def half(self, byte: int) -> Value:
        return self.half_of(self.bits(byte, 0, 16))

    def half_of(self, word: Value) -> Value:
        return self._float(word / 1024, self.b.Mod(word, 1024), 5, 10)

    def single(self, byte: int) -> Value:
        return self._float(self.bits(byte, 23, 9), self.bits(byte, 0, 23), 8, 23)

    def _float(self, head: Value, fraction: Value, exponent_bits: int, fraction_bits: int) -> Value:
        """By arithmetic, as older opsets cannot reinterpret bits. `head` holds the sign and the exponent."""
        b, top = self.b, 2**exponent_bits - 1
        powers = np.append(2.0 ** (np.maximum(np.arange(top), 1) - top // 2), np.inf)
        exponent = b.Mod(head, top + 1)
        digits = self.real(fraction) * 2.0**-fraction_bits + self.real(exponent > 0)
        number = digits * self.lookup([*powers, *-powers], head)
        return b.Where(b.Equal(exponent, top) & (fraction > 0), np.nan, number)

    def grid(self, name: str, row: Value, j: Array) -> Value:
        """An element of one of the codebooks, which are part of the op's specification."""
        with np.load(Path(__file__).with_name("gguf_codebooks.npz")) as codebooks:
            grid = codebooks[name]
        return self.lookup(grid.ravel(), row * grid.shape[1] + j % grid.shape[1])

    def sign(self, byte: int | Array, shift: int | Array) -> Value:
        return self.lookup([1, -1], self.bits(byte, shift, 1))

    def parity_sign(self, byte: int | Array, shift: int | Array, j: Array) -> Value:
        """Seven bits hold the signs of eight elements, of which an even number is negative."""
        stored = (_BYTES[:128, None] >> np.arange(7)) & 1
        signs = 1 - 2 * np.column_stack([stored, stored.sum(1) % 2])
        return self.lookup(signs.ravel(), self.bits(byte, shift, 7) * 8 + j % 8)


def _five_bits(x: _Blocks, j: Array, byte: int) -> Value:
    return x.planes(byte + 4, j, 4, 16) + x.bits(byte, j, 1) * 16


def _q2_k(x: _Blocks, j: Array) -> Value:
    scale, minimum = (x.real(x.bits(j // 16, shift, 4)) for shift in (0, 4))
    return x.half(80) * scale * x.real(x.planes(16, j, 2, 32)) - x.half(82) * minimum


def _q3_k(x: _Blocks, j: Array) -> Value:
    scale = x.planes(96, j // 16, 4, 8) + x.planes(104, j // 16, 2, 4) * 16 - 32
    return x.half(108) * x.real(scale) * x.real(x.planes(32, j, 2, 32) + x.planes(0, j, 1, 32) * 4 - 4)


def _with_k_scales(x: _Blocks, j: Array, codes: Value) -> Value:
    """Twelve bytes hold a scale and a minimum of six bits for each of eight groups; the last four are in two pieces."""
    is_late, group = j >= 128, j // 32 % 4

    def six_bits(byte: int, late_shift: int) -> Value:
        low = x.bits(np.where(is_late, 12, byte) + group, is_late * late_shift, 4)
        return x.real(low + x.bits(byte + group, np.where(is_late, 6, 4), 2) * 16)

    return x.half(0) * six_bits(4, 0) * x.real(codes) - x.half(2) * six_bits(8, 4)


def _q6_k(x: _Blocks, j: Array) -> Value:
    return x.half(208) * x.signed(192 + j // 16) * x.real(x.planes(0, j, 4, 64) + x.planes(128, j, 2, 32) * 16 - 32)


def _iq_scale(x: _Blocks, byte: int | Array, shift: int | Array, unit: float) -> Value:
    return x.half(0) * (x.real(x.bits(byte, shift, 4)) + 0.5) * unit


def _iq2_xxs(x: _Blocks, j: Array) -> Value:
    start, lane = 2 + j // 32 * 8, j // 8 % 4
    level = x.grid("iq2xxs", x.bits(start + lane, 0, 8), j)
    return _iq_scale(x, start + 4, 28, 0.25) * level * x.parity_sign(start + 4, 7 * lane, j)


def _iq2_xs(x: _Blocks, j: Array) -> Value:
    word = 2 + j // 8 * 2
    return _iq_scale(x, 66, j // 16 * 4, 0.25) * x.grid("iq2xs", x.bits(word, 0, 9), j) * x.parity_sign(word, 9, j)


def _iq2_s(x: _Blocks, j: Array) -> Value:
    row = x.bits(2 + j // 8, 0, 8) + x.bits(66, j // 8 * 2, 2) * 256
    return _iq_scale(x, 74, j // 16 * 4, 0.25) * x.grid("iq2s", row, j) * x.sign(34, j)


def _iq3_xxs(x: _Blocks, j: Array) -> Value:
    word, level = 66 + j // 32 * 4, x.grid("iq3xxs", x.bits(2 + j // 4, 0, 8), j)
    return _iq_scale(x, word, 28, 0.5) * level * x.parity_sign(word, j // 8 % 4 * 7, j)


def _iq3_s(x: _Blocks, j: Array) -> Value:
    row = x.bits(2 + j // 4, 0, 8) + x.bits(66, j // 4, 1) * 256
    return _iq_scale(x, 106, j // 32 * 4, 2) * x.grid("iq3s", row, j) * x.sign(74, j)


def _iq1_s(x: _Blocks, j: Array) -> Value:
    word = 34 + j // 32 * 2
    row = x.bits(2 + j // 8, 0, 8) + x.bits(word, j // 8 % 4 * 3, 3) * 256
    return x.half(0) * x.real(x.bits(word, 12, 3) * 2 + 1) * (x.grid("iq1s", row, j) + x.sign(word, 15) / 8)


def _iq1_m(x: _Blocks, j: Array) -> Value:
    first, *rest = (x.bits(48 + 2 * at, 12, 4) * 16**at for at in range(4))
    scale = x.half_of(sum(rest, first)) * x.real(x.bits(48 + j // 64 * 2, j // 16 % 4 * 3, 3) * 2 + 1)
    row = x.bits(j // 8, 0, 8) + x.bits(32, j // 8 * 4, 3) * 256
    return scale * (x.grid("iq1s", row, j) + x.sign(32, j // 8 * 4 + 3) / 8)


def _iq4_xs(x: _Blocks, j: Array) -> Value:
    scale = x.bits(4, j // 32 * 4, 4) + x.bits(2, j // 32 * 2, 2) * 16 - 32
    return x.half(0) * x.real(scale) * x.lookup(_NONLINEAR_LEVELS, x.planes(8, j, 4, 16))


def _tq1_0(x: _Blocks, j: Array) -> Value:
    """A byte is a fraction whose ternary digits are elements, in three runs of 32, 16 and 4 bytes."""
    run = np.searchsorted([160, 240], j, "right")
    first_element, first_byte, length = np.array([[0, 160, 240], [0, 32, 48], [32, 16, 4]])[:, run]
    digit, byte = np.divmod(j - first_element, length)
    return x.half(52) * x.real(x.b.Mod(x.bits(first_byte + byte, 0, 8) * 3**digit, 256) * 3 / 256 - 1)


def _mxfp4(x: _Blocks, j: Array) -> Value:
    return x.lookup(2.0 ** (_BYTES - 128), x.bits(0, 0, 8)) * x.lookup(_DOUBLED_FLOAT4, x.planes(1, j, 4, 16))


def _nvfp4(x: _Blocks, j: Array) -> Value:
    exponent, fraction = np.divmod(_BYTES % 128, 8)
    scales = (fraction / 8 + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 8) * (_BYTES != 127)
    return x.lookup(scales, x.bits(j // 16, 0, 8)) * x.lookup(_DOUBLED_FLOAT4, x.planes(4, j, 4, 8))


class BlockFormat(NamedTuple):
    elements: int
    bytes: int
    decode: Callable[[_Blocks, Array], Value]


FORMATS = {
    "gguf:q1_0": BlockFormat(128, 18, lambda x, j: x.half(0) * -x.sign(2, j)),
    "gguf:q2_0": BlockFormat(64, 18, lambda x, j: x.half(0) * x.real(x.bits(2, 2 * j, 2) - 1)),
    "gguf:q4_0": BlockFormat(32, 18, lambda x, j: x.half(0) * x.real(x.planes(2, j, 4, 16) - 8)),
    "gguf:q4_1": BlockFormat(32, 20, lambda x, j: x.half(0) * x.real(x.planes(4, j, 4, 16)) + x.half(2)),
    "gguf:q5_0": BlockFormat(32, 22, lambda x, j: x.half(0) * x.real(_five_bits(x, j, 2) - 16)),
    "gguf:q5_1": BlockFormat(32, 24, lambda x, j: x.half(0) * x.real(_five_bits(x, j, 4)) + x.half(2)),
    "gguf:q8_0": BlockFormat(32, 34, lambda x, j: x.half(0) * x.signed(2 + j)),
    "gguf:q8_1": BlockFormat(32, 36, lambda x, j: x.half(0) * x.signed(4 + j)),
    "gguf:q2_k": BlockFormat(256, 84, _q2_k),
    "gguf:q3_k": BlockFormat(256, 110, _q3_k),
    "gguf:q4_k": BlockFormat(256, 144, lambda x, j: _with_k_scales(x, j, x.planes(16, j, 4, 32))),
    "gguf:q5_k": BlockFormat(
        256, 176, lambda x, j: _with_k_scales(x, j, x.planes(48, j, 4, 32) + x.planes(16, j, 1, 32) * 16)
    ),
    "gguf:q6_k": BlockFormat(256, 210, _q6_k),
    "gguf:q8_k": BlockFormat(256, 292, lambda x, j: x.single(0) * x.signed(4 + j)),
    "gguf:iq1_s": BlockFormat(256, 50, _iq1_s),
    "gguf:iq1_m": BlockFormat(256, 56, _iq1_m),
    "gguf:iq2_xxs": BlockFormat(256, 66, _iq2_xxs),
    "gguf:iq2_xs": BlockFormat(256, 74, _iq2_xs),
    "gguf:iq2_s": BlockFormat(256, 82, _iq2_s),
    "gguf:iq3_xxs": BlockFormat(256, 98, _iq3_xxs),
    "gguf:iq3_s": BlockFormat(256, 110, _iq3_s),
    "gguf:iq4_nl": BlockFormat(32, 18, lambda x, j: x.half(0) * x.lookup(_NONLINEAR_LEVELS, x.planes(2, j, 4, 16))),
    "gguf:iq4_xs": BlockFormat(256, 136, _iq4_xs),
    "gguf:tq1_0": BlockFormat(256, 54, _tq1_0),
    "gguf:tq2_0": BlockFormat(256, 66, lambda x, j: x.half(64) * x.real(x.planes(0, j, 2, 32) - 1)),
    "gguf:mxfp4": BlockFormat(32, 17, _mxfp4),
    "gguf:nvfp4": BlockFormat(64, 36, _nvfp4),
}


@infer("DequantizePacked")
def unpacked_type(x: Value, *, format: str, shape: Ints, output_dtype: int) -> TensorType:
    if format not in FORMATS:
        raise InvalidModel(f"DequantizePacked has no format {format!r}")
    layout = FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % layout.elements:
        raise ShapeMismatch(f"the shape {list(shape)} does not end in whole blocks of {layout.elements} elements")
    if x.maybe_shape is not None:
        needed = math.prod(shape) // layout.elements * layout.bytes
        dims.agree(dims.product(x.shape), needed, "the numbers of bytes that are given and that the shape needs")
    return TensorType(dtypes.from_onnx(output_dtype), tuple(shape))


@decomposition("DequantizePacked")
def dequantize_packed(b: Builder, x: Value, *, format: str, shape: Ints, output_dtype: int) -> Value:
    layout = FORMATS[format]
    blocks = _Blocks(b, b.reshape(x, [math.prod(shape) // layout.elements, layout.bytes]))
    return b.cast(b.reshape(layout.decode(blocks, np.arange(layout.elements)), shape), dtypes.from_onnx(output_dtype))
