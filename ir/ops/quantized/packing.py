"""Pack and Unpack: small codes in a stream of bits, the least significant first."""

import math
from typing import NamedTuple

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64, UINT8, UINT32, DType
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import decomposition
from graphferry.ir.value import Value


class _Layout(NamedTuple):
    """Codes form groups, and groups fill words. Both groups and words are whole numbers of pieces."""

    radix: int
    codes_per_group: int
    piece_radix: int
    pieces_per_group: int
    pieces_per_word: int
    working: DType


def _layout(storage: DType, bits: int | None, radix: int | None, group_size: int | None) -> _Layout:
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        radix, group_size, bits = 2**bits, 1, None
    if bits is not None or radix is None or group_size is None:
        raise InvalidModel("packing needs either 1 to 8 bits, or a radix and a group size")
    if not (2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63) or storage not in (UINT8, UINT32):
        raise InvalidModel(f"cannot pack groups of {group_size} codes of radix {radix} in {storage}")
    width, word = (radix**group_size - 1).bit_length(), 8 * storage.itemsize
    piece = math.gcd(width, word)
    return _Layout(
        radix, group_size, 2**piece, width // piece, word // piece, INT32 if max(width, word) < 31 else INT64
    )


def _to_digits(b: Builder, x: Value, radix: int, count: int) -> Value:
    """Each number along the last axis becomes `count` digits."""
    if count == 1:
        return x
    digits = b.Mod(b.Unsqueeze(x, [-1]) / [radix**place for place in range(count)], radix)
    *outer, size = b.dims(x)
    return b.reshape(digits, [*outer, size * count])


def _from_digits(b: Builder, x: Value, radix: int, count: int) -> Value:
    """Each `count` digits along the last axis become a number; missing ones are zeros."""
    if count == 1:
        return x
    *outer, size = b.dims(x)
    numbers = (size + (count - 1)) / count
    digits = b.reshape(b.Pad(x, [0, numbers * count - size], None, [-1]), [*outer, numbers, count])
    # Not a ReduceSum, which a runtime may compute in floating point.
    first, *rest = (b.Gather(digits, place, axis=-1) * radix**place for place in range(count))
    return sum(rest, first)


@decomposition("Pack")
def pack(
    b: Builder,
    x: Value,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Value:
    storage = dtypes.from_onnx(output_type)
    layout = _layout(storage, bits, radix, group_size)
    groups = _from_digits(b, b.cast(b.move_axis(x, axis, -1), layout.working), layout.radix, layout.codes_per_group)
    pieces = _to_digits(b, groups, layout.piece_radix, layout.pieces_per_group)
    words = _from_digits(b, pieces, layout.piece_radix, layout.pieces_per_word)
    return b.move_axis(b.cast(words, storage), -1, axis)


@decomposition("Unpack")
def unpack(
    b: Builder,
    x: Value,
    count: Value,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Value:
    layout = _layout(x.dtype, bits, radix, group_size)
    words = b.cast(b.move_axis(x, axis, -1), layout.working)
    pieces = _to_digits(b, words, layout.piece_radix, layout.pieces_per_word)
    groups = _from_digits(b, pieces, layout.piece_radix, layout.pieces_per_group)
    codes = b.cast(_to_digits(b, groups, layout.radix, layout.codes_per_group), UINT8)
    return b.move_axis(b.Gather(codes, b.arange(b.reshape(count, [])), axis=-1), -1, axis)
