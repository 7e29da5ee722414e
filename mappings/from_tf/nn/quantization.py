"""Quantisation, real and simulated.

These are arithmetic in TensorFlow's order. QuantizeLinear divides where TensorFlow multiplies and rounds ties
another way, so it may put a value on a neighbouring level; only the ONNX writer's optimiser brings it in.
"""

import ml_dtypes
import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, DType
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.math.rounding import round_half_away, round_half_up
from graphferry.mappings.from_tf.registry import from_tf


@from_tf("FakeQuantWithMinMaxArgs")
def fake_quantize_fixed(b: Builder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    return fake_quantize(b, x, b.constant(min), b.constant(max), num_bits=num_bits, narrow_range=narrow_range)


@from_tf("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    b: Builder, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool, op: str = ""
) -> Value:
    is_zero = b.Equal(low, 0) & b.Equal(high, 0)  # then so is the result
    bottom, top, step, density, zero_level = _nudged(b, low, b.Where(is_zero, 1, high), num_bits, narrow_range)
    shifted = _clamp(b, x, bottom, top) - bottom
    levels = shifted / step if op == "FakeQuantWithMinMaxVars" else shifted * density
    spacing = b.Where(is_zero, 0, step)
    rounded = b.Floor(levels - b.Floor(0.5 - bottom * density) + 0.5) * spacing
    unrounded = b.Where((x < bottom) & ~is_zero, low, b.Where((x > top) & ~is_zero, high, x))
    return b.OnGrid(
        rounded, x, spacing, zero_level, unrounded, first=int(narrow_range), last=2**num_bits - 1, ties_up=True
    )


def _nudged(b: Builder, low: Value, high: Value, bits: int, is_narrow: bool) -> tuple[Value, ...]:
    """The range, moved until zero is one of its levels; the step between levels; its reciprocal; zero's level."""
    first, last = int(is_narrow), 2**bits - 1
    step, density = (high - low) / (last - first), (last - first) / (high - low)
    zero_level = round_half_up(b, b.Clip(first - low / step, first, last))
    return (first - zero_level) * step, (last - zero_level) * step, step, density, zero_level


@from_tf("FakeQuantWithMinMaxArgsGradient")
def fixed_range_gradient(
    b: Builder, gradient: Value, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    return range_gradient(
        b, gradient, x, b.constant(min), b.constant(max), num_bits=num_bits, narrow_range=narrow_range
    )[0]


@from_tf("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def range_gradient(
    b: Builder, gradient: Value, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool, op: str = ""
) -> list[Value]:
    """What lies outside the range passes its gradient to that end of it."""
    is_zero = b.Equal(low, 0) & b.Equal(high, 0)
    bottom, top, *_ = _nudged(b, low, b.Where(is_zero, 1, high), num_bits, narrow_range)
    is_below, is_above = (x < bottom) & ~is_zero, (x > top) & ~is_zero
    rows = b.vector([-1, b.dim(x, -1)] if "PerChannel" in op else [-1])
    ends = (
        b.ReduceSum(b.reshape(b.Where(flags, gradient, 0), rows), [0], keepdims=0) for flags in (is_below, is_above)
    )
    return [b.Where(is_below | is_above, 0, gradient), *ends]


@from_tf("QuantizeAndDequantize")
def quantize_and_dequantize_fixed(
    b: Builder, x: Value, *, signed_input: bool, num_bits: int, range_given: bool, input_min: float, input_max: float
) -> Value:
    low, high = b.constant(input_min, x.dtype), b.constant(input_max, x.dtype)
    return quantize_and_dequantize(
        b,
        x,
        low,
        high,
        signed_input=signed_input,
        range_given=range_given,
        narrow_range=False,
        axis=-1,
        num_bits=num_bits,
    )


@from_tf("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    bits: Value | None = None,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    num_bits: int = 0,
    round_mode: str = "HALF_TO_EVEN",
    op: str = "",
) -> Value:
    unrounded = _within_range(b, x, low, high, axis) if op.endswith("V4") else x
    count = b.Pow(b.constant(2, FLOAT64), b.cast(b.constant(num_bits) if bits is None else bits, FLOAT64))
    ends = (int(narrow_range) - count / 2, count / 2 - 1) if signed_input else (b.constant(0, FLOAT64), count - 1)
    first, last = (b.cast(end, x.dtype) for end in ends)
    if range_given:
        low, high = _along(b, low, x, axis), _along(b, high, x, axis)
    else:
        others = None if axis == -1 else [other for other in range(x.rank) if other != axis]
        low, high = (x, x) if others == [] else (b.ReduceMin(x, others), b.ReduceMax(x, others))
    from_low, from_high = _density(b, first, low), _density(b, last, high)
    is_set_by_low = from_low < from_high
    step = b.Where(is_set_by_low, low / first, high / last)
    unclamped = x
    if range_given:
        x = _clamp(b, x, b.Where(is_set_by_low, low, first * step), b.Where(is_set_by_low, last * step, high))
    levels = x * b.Min(from_low, from_high)
    ties_up = round_mode != "HALF_TO_EVEN"
    rounded = (round_half_up(b, levels) if ties_up else b.Round(levels)) * step
    lowest, highest = b.vector([first, last]).ints() or (0, 0)  # no writer takes a grid of one level
    return b.OnGrid(rounded, unclamped, step, 0.0, unrounded, first=lowest, last=highest, ties_up=ties_up)


def _within_range(b: Builder, x: Value, low: Value, high: Value, axis: int) -> Value:
    """What V4 differentiates, whether or not it uses the range. The range itself gets no gradient."""
    low, high = (b.ReduceMax(end, keepdims=0) if axis == -1 else _along(b, end, x, axis) for end in (low, high))
    return b.Where((x < low) | (x > high), 0, x)


@from_tf("QuantizeV2", limits="SCALED follows TensorFlow's own kernel; oneDNN's, for HALF_TO_EVEN, scales otherwise")
def quantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> list[Value]:
    first, last = int(np.iinfo(T).min), int(np.iinfo(T).max)
    least_span = b.Max(b.Abs(low), b.Abs(high), 1) * ensure_minimum_range
    low = b.Min(low, 0)
    high = b.Max(high, low + least_span, 0)
    if mode == "SCALED":
        ends = b.constant(first + narrow_range, FLOAT32), b.constant(last, FLOAT32)
        density = b.Min(_density(b, ends[0], low), _density(b, ends[1], high))
        low, high = ends[0] / density, ends[1] / density
    else:
        density = b.cast((last - first) / b.cast(high - low, FLOAT64), FLOAT32)
    bottom, top, density = (_along(b, value, x, axis) for value in (low, high, density))
    if mode == "MIN_FIRST":
        levels = round_half_away(b, x * density) - (round_half_away(b, bottom * density) - first)
    elif mode == "MIN_COMBINED":
        levels = (_clamp(b, x, bottom, top) - bottom) * density
        levels = round_half_away(b, levels + first) if first else b.Floor(levels + 0.5)
    else:
        levels = _clamp(b, x, bottom, top) * density
        levels = b.Round(levels) if round_mode == "HALF_TO_EVEN" else round_half_away(b, levels)
    return [b.cast(b.Clip(levels, first, min(last, 2**31 - 128)), T), low, high]  # the last float32 that int32 holds


@from_tf("Dequantize")
def dequantize(
    b: Builder, x: Value, low: Value, high: Value, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Value:
    first, last = int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)
    levels, low, high = b.cast(x, FLOAT32), _along(b, low, x, axis), _along(b, high, x, axis)
    if mode == "SCALED":
        return b.cast(levels * (b.Max(low / (first + narrow_range), high / last) if first else high / last), dtype)
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":
        low = b.Where(b.Equal(step, 0), low, round_half_away(b, low / step) * step)
    return b.cast((levels - first) * step + low, dtype)


@from_tf("UniformQuantize")
def quantize_uniformly(
    b: Builder,
    x: Value,
    scales: Value,
    zeros: Value,
    *,
    Tout: DType,
    quantization_axis: int,
    quantization_min_val: int,
    quantization_max_val: int,
) -> Value:
    density, zeros = (_along(b, each, x, quantization_axis) for each in (1 / scales, b.cast(zeros, FLOAT64)))
    levels = b.cast(b.Floor(x * density + 0.5), FLOAT64) + zeros
    return b.cast(b.Clip(levels, quantization_min_val, quantization_max_val), Tout)


@from_tf("UniformDequantize", ignores=("quantization_min_val", "quantization_max_val"))
def dequantize_uniformly(b: Builder, x: Value, scales: Value, zeros: Value, *, quantization_axis: int) -> Value:
    scales, zeros = (_along(b, each, x, quantization_axis) for each in (scales, zeros))
    return b.cast(b.cast(x, zeros.dtype) - zeros, FLOAT32) * scales


def _clamp(b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.Max(b.Min(x, high), low)


def _along(b: Builder, per_slice: Value, x: Value, axis: int) -> Value:
    return per_slice if axis == -1 else b.reshape(per_slice, [-1] + [1] * (x.rank - axis - 1))


def _density(b: Builder, level: Value, bound: Value) -> Value:
    """The most levels per unit at which `bound` does not pass `level`."""
    return b.Where(level * bound > 0, level / bound, float(ml_dtypes.finfo(bound.dtype).max))
