"""Putting complex numbers together and taking them apart. The other ops take them as they take real ones."""

from dataclasses import replace

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import COMPLEX64, COMPLEX128, FLOAT64, Array, DType
from graphferry.ir.ops.gradient_parts import sum_to
from graphferry.ir.registry import Gradients, decomposition, gradient, infer, kernel
from graphferry.ir.types import SequenceType, TensorType, Type, broadcast_shapes
from graphferry.ir.value import Value


def part_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def _retyped(x: Value, dtype: DType) -> Type:
    """A sequence has parts too while it is being lowered."""
    return replace(x.type, dtype=dtype) if isinstance(x.type, SequenceType) else TensorType(dtype, x.maybe_shape)


@infer("Complex")
def complex_type(real: Value, imaginary: Value) -> Type:
    dtype = COMPLEX128 if real.dtype == FLOAT64 else COMPLEX64
    if isinstance(real.type, SequenceType):
        return _retyped(real, dtype)
    is_ranked = real.maybe_shape is not None and imaginary.maybe_shape is not None
    return TensorType(dtype, broadcast_shapes(real.shape, imaginary.shape) if is_ranked else None)


@kernel("Complex")
def join_parts(real: Array, imaginary: Array) -> Array:
    """Adding `1j * imaginary` would turn an infinite part into NaN."""
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.result_type(real, COMPLEX64))
    result.real, result.imag = real, imaginary
    return result


@infer("Real", "Imag", "ComplexAbs")
def part_type(x: Value) -> Type:
    return _retyped(x, part_dtype(x.dtype))


@infer("Conj")
def conjugate_type(x: Value) -> Type:
    return x.type


kernel("Real")(lambda x: x.real)
kernel("Imag")(lambda x: x.imag)
kernel("Conj")(lambda x: x.conj())
kernel("ComplexAbs")(lambda x: np.abs(x))


@decomposition("ComplexAbs")
def magnitude(b: Builder, x: Value) -> Value:
    """The squares of float32 fit in float64. Those of float64 are scaled so as not to overflow."""
    real, imaginary = b.Real(x), b.Imag(x)
    if x.dtype == COMPLEX64:
        wide = [b.cast(part, FLOAT64) for part in (real, imaginary)]
        return b.cast(b.Sqrt(wide[0] * wide[0] + wide[1] * wide[1]), real.dtype)
    scale = b.Clip(b.Max(b.Abs(real), b.Abs(imaginary)), 1e-200, 1e200)
    real, imaginary = real / scale, imaginary / scale
    return b.Sqrt(real * real + imaginary * imaginary) * scale


def as_pairs(b: Builder, x: Value) -> Value:
    """The parts of each number along a new last axis."""
    return b.stack([b.Real(x), b.Imag(x)], -1)


def from_pairs(b: Builder, pairs: Value) -> Value:
    return b.Complex(b.Gather(pairs, 0, axis=-1), b.Gather(pairs, 1, axis=-1))


# The gradient of a complex z is the c for which a change dz adds Re(c dz). Analytic ops then keep their real rules.
gradient("Real")(lambda b, dy, y, x: b.Complex(dy, b.full_like(dy, 0)))
gradient("Imag")(lambda b, dy, y, x: b.Complex(b.full_like(dy, 0), -dy))
gradient("Conj")(lambda b, dy, y, x: b.Conj(dy))


@gradient("Complex")
def complex_gradient(b: Builder, dy: Value, y: Value, real: Value, imaginary: Value) -> Gradients:
    return [sum_to(b, b.Real(dy), real), sum_to(b, -b.Imag(dy), imaginary)]


@gradient("ComplexAbs")
def magnitude_gradient(b: Builder, dy: Value, y: Value, x: Value) -> Gradients:
    scale = dy / b.Where(b.Equal(y, 0), 1, y)
    return b.Complex(b.Real(x) * scale, -b.Imag(x) * scale)
