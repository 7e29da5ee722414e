"""Changes of element type."""

from typing import Any

import ml_dtypes
import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, STRING, UINT8, Array, DType
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel, symbolic
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

declare(Trait.ELEMENTWISE, "Cast")
declare(Trait.BOUND_TO_DTYPE, "BitCast", "Cast", "CastLike")
declare(Trait.NO_GRADIENT, "BitCast")
_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_SPECIAL_SPELLINGS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def bit_width(dtype: DType) -> int:
    if dtypes.is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype).bits)
    return int(ml_dtypes.finfo(dtype).bits) if dtypes.is_float(dtype) else 8 * dtype.itemsize


@infer("Cast")
def cast_type(x: Value, *, to: int) -> TensorType:
    return TensorType(dtypes.from_onnx(to), x.maybe_shape)


@symbolic("Cast")
def cast_sizes(x: Value, *, to: int) -> Array | None:
    target = dtypes.from_onnx(to)
    elements = x.elements() if x.dtype in (INT32, INT64) and target in (INT32, INT64) else None
    if elements is None or target.itemsize >= x.dtype.itemsize:
        return elements
    return np.array([_narrowed(element) for element in elements.flat], object)


def _narrowed(element: dims.Dim) -> dims.Dim:
    """Sizes are taken to fit in 32 bits; the content of a tensor may wrap around."""
    if isinstance(element, int):
        return (element + 2**31) % 2**32 - 2**31
    fits = dims.is_from_sizes(element) and not dims.may_overflow(element, 32)
    return element if fits else dims.unknown(is_size=False)


@kernel("Cast", widens=True)
def cast(x: Array, *, to: int, saturate: int, round_mode: str) -> Array:
    target = dtypes.from_onnx(to)
    if x.dtype == target:
        return x
    if x.dtype.kind == "V":  # integers narrower than a byte convert to few types directly
        x = x.astype(INT32)
    if target == STRING:
        return np.array([_spelt(number) for number in x.ravel().tolist()], STRING).reshape(x.shape)
    if x.dtype == STRING:
        x = _parsed(x, target)
    if dtypes.is_complex(x.dtype) and not dtypes.is_complex(target) and target != BOOL:
        x = x.real
    if target == _POWERS_OF_TWO:
        return _to_power_of_two(x.astype(FLOAT64), saturate, round_mode)
    if dtypes.is_float(target) and target.itemsize == 1:
        largest = float(ml_dtypes.finfo(target).max)
        x = x if x.dtype == FLOAT32 else x.astype(FLOAT64)
        return (np.clip(x, -largest, largest) if saturate else x).astype(target)
    if dtypes.is_integer(target) and bit_width(target) < 8:
        x = x.astype(INT64)
    return x.astype(target)


def _spelt(number: Any) -> str:
    text = f"{number:.8g}" if isinstance(number, float) else str(int(number))  # as ONNX Runtime writes them
    return _SPECIAL_SPELLINGS.get(text, text)


def _parsed(words: Array, target: DType) -> Array:
    if not dtypes.is_integer(target):
        return np.array([float(word) for word in words.flat], FLOAT64).reshape(words.shape)
    numbers = [int(word) if word.strip().lstrip("+-").isdigit() else int(float(word)) for word in words.flat]
    return np.array([number % 2**64 for number in numbers], dtypes.UINT64).astype(INT64).reshape(words.shape)


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    magnitude, bias = np.abs(x), 127
    fraction, exponent = np.frexp(np.clip(magnitude, 2.0**-bias, 2.0**bias))
    rounds_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    is_nan = np.isnan(x) if saturate else ~((magnitude >= 2.0**-bias) & (magnitude <= 2.0**bias))
    return np.where(is_nan, 255, exponent - 1 + rounds_up + bias).astype(UINT8).view(_POWERS_OF_TWO)


@decomposition("CastLike")
def cast_like(b: Builder, x: Value, like: Value, *, saturate: int, round_mode: str) -> Value:
    return b.Cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode)


@infer("BitCast")
def bit_cast_type(x: Value, *, to: int) -> TensorType:
    target = dtypes.from_onnx(to)
    if STRING in (x.dtype, target) or bit_width(x.dtype) != bit_width(target):
        raise InvalidModel(f"BitCast cannot read the bits of {dtypes.name_of(x.dtype)} as {dtypes.name_of(target)}")
    return TensorType(target, x.maybe_shape)


@kernel("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    return x.view(dtypes.from_onnx(to))


@gradient("Cast")
def cast_gradient(b: Builder, dy: Value, y: Value, x: Value) -> Gradients:
    return b.cast(b.Real(dy) if dtypes.is_complex(dy.dtype) and not dtypes.is_complex(x.dtype) else dy, x.dtype)
