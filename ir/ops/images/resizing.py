"""Resize: each axis in turn becomes a weighted sum of gathered neighbours.

Coordinates are computed in float32, step by step as runtimes do, so that "nearest" breaks ties as they do.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import FLOAT32, INT64
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.registry import declare, decomposition, infer
from graphferry.ir.traits import Trait
from graphferry.ir.types import Type, axis_in
from graphferry.ir.value import Value

declare(Trait.HOMOGENEOUS | Trait.GENTLE, "Resize")
_CROP = "tf_crop_and_resize"
_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": (
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", _CROP),
        "tf_half_pixel_for_nn",  # of opsets 11 and 12
    ),
}
_TIE = 1e-6  # ONNX Runtime takes a coordinate this close to a half for a half
_FINEST_EXACT_SCALE = 64  # a scale in 64ths multiplies any realistic size without rounding


class _Axis(NamedTuple):
    """One resized axis, in scalars."""

    position: int
    length: Value
    resized: Value
    scale: Value


def _given(x: Value | None) -> Value | None:
    """Exporters pass an empty tensor for an input that they leave out."""
    return None if x is None or x.maybe_shape == (0,) else x


def _axes(x: Value, target: Value | None, axes: Sequence[int] | None) -> list[int]:
    if target is None:
        raise InvalidModel("Resize needs scales or sizes")
    chosen = [axis_in(axis, x.rank) for axis in axes or range(x.rank)]
    if target.static_shape not in (None, (len(chosen),)):
        raise ShapeMismatch(f"Resize needs {len(chosen)} scales or sizes, but gets {target.type}")
    return chosen


def _scaled(length: Dim, scale: float) -> Dim | None:
    if not 0 < scale < math.inf:
        raise InvalidModel(f"Resize needs positive scales, but gets {scale}")
    if isinstance(length, int):
        return int(np.float32(length) * np.float32(scale))
    numerator, denominator = scale.as_integer_ratio()
    return length * numerator // denominator if denominator <= _FINEST_EXACT_SCALE else None


def _keeping_aspect(lengths: Sequence[Dim], sizes: Sequence[Dim | None], policy: str) -> Sequence[Dim | None]:
    if not all(isinstance(size, int) for size in (*lengths, *sizes)):
        return [None] * len(lengths)
    real = np.array(lengths, FLOAT32)
    scale = (np.min if policy == "not_larger" else np.max)(np.array(sizes, FLOAT32) / real)
    return [int(size) for size in np.floor(real * scale + np.float32(0.5))]


@infer("Resize")
def resize_type(
    x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None, **attrs: Any
) -> Type:
    for name, choices in _CHOICES.items():
        if attrs[name] not in choices:
            raise InvalidModel(f"Resize has no {name} {attrs[name]!r}")
    scales, sizes = _given(scales), _given(sizes)
    axes = _axes(x, sizes or scales, attrs.get("axes"))
    lengths = [x.shape[axis] for axis in axes]
    resized: Sequence[Dim | None] = [None] * len(axes)
    if sizes is not None:
        resized = sizes.sizes() or resized
        if attrs["keep_aspect_ratio_policy"] != "stretch":
            resized = _keeping_aspect(lengths, resized, attrs["keep_aspect_ratio_policy"])
    elif scales is not None and (factors := scales.constant()) is not None:
        resized = list(map(_scaled, lengths, factors.tolist()))
    changed = dict(zip(axes, resized, strict=True))
    return x.typed(changed.get(axis, size) for axis, size in enumerate(x.shape))


def _plan(b: Builder, x: Value, axes: list[int], scales: Value | None, sizes: Value | None, policy: str) -> list[_Axis]:
    lengths = [b.dim(x, axis) for axis in axes]
    reals = [b.cast(length, FLOAT32) for length in lengths]
    if sizes is None:
        assert scales is not None
        factors = [b.Gather(scales, index) for index in range(len(axes))]
        resized = [b.cast(real * factor, INT64) for real, factor in zip(reals, factors, strict=True)]
    else:
        resized = [b.Gather(sizes, index) for index in range(len(axes))]
        factors = [b.cast(size, FLOAT32) / real for size, real in zip(resized, reals, strict=True)]
        if policy != "stretch":
            factors = [functools.reduce(b.Min if policy == "not_larger" else b.Max, factors)] * len(axes)
            resized = [b.cast(real * factors[0] + 0.5, INT64) for real in reals]
    return list(map(_Axis, axes, lengths, resized, factors))


def _is_untouched(axis: _Axis, is_stretched: bool, region: Sequence[Value]) -> bool:
    if [bound.constant() for bound in region] not in ([], [0, 1]):
        return False
    return bool(axis.scale.constant() == 1 or (is_stretched and axis.length.elements() == axis.resized.elements()))


def _coordinates(b: Builder, axis: _Axis, region: Sequence[Value], transformation: str) -> Value:
    """Where in the input each element of the output lies."""
    steps = b.cast(b.arange(axis.resized), FLOAT32)
    length, resized = b.cast(axis.length, FLOAT32), b.cast(axis.resized, FLOAT32)
    match transformation:
        case "asymmetric":
            return steps / axis.scale
        case "tf_half_pixel_for_nn":
            return (steps + 0.5) / axis.scale
        case "half_pixel":
            return (steps + 0.5) / axis.scale - 0.5
        case "pytorch_half_pixel":
            return b.Where(resized > 1, (steps + 0.5) / axis.scale - 0.5, 0)
        case "half_pixel_symmetric":
            return length / 2 * (1 - resized / (axis.scale * length)) + (steps + 0.5) / axis.scale - 0.5
        case "align_corners":
            return steps * (length - 1) / b.Max(resized - 1, 1)
    start, end = region
    spread = start * (length - 1) + steps * (end - start) * (length - 1) / b.Max(resized - 1, 1)
    return b.Where(resized > 1, spread, (start + end) * 0.5 * (length - 1))


def _nearest(b: Builder, coordinates: Value, nearest_mode: str) -> Value:
    if nearest_mode in ("floor", "ceil"):
        return b.Floor(coordinates) if nearest_mode == "floor" else b.Ceil(coordinates)
    below = b.Floor(coordinates)
    rest = coordinates - below
    return below + b.cast(rest > 0.5 + _TIE if nearest_mode == "round_prefer_floor" else rest >= 0.5 - _TIE, FLOAT32)


def cubic_weights(b: Builder, distances: Value, a: float) -> Value:
    """Keys' cubic convolution kernel, at distances that are not negative."""
    near = (distances * (a + 2) - (a + 3)) * distances * distances + 1
    far = (((distances - 5) * distances + 8) * distances - 4) * a
    return b.Where(distances <= 1, near, b.Where(distances < 2, far, 0))


def _neighbours(b: Builder, axis: _Axis, coordinates: Value, attrs: dict[str, Any]) -> tuple[Value, Value]:
    """The positions that each output element draws on, and their weights, both `[taps, resized]`."""
    squeeze = b.Min(axis.scale, 1) if attrs["antialias"] else b.constant(1.0)
    radius = b.Ceil((1 if attrs["mode"] == "linear" else 2) / squeeze)
    positions = b.Unsqueeze(b.Range(1 - radius, radius + 1, 1), [1]) + b.Floor(coordinates)
    distances = b.Abs(positions - coordinates) * squeeze
    is_linear = attrs["mode"] == "linear"
    weights = b.Max(1 - distances, 0) if is_linear else cubic_weights(b, distances, attrs["cubic_coeff_a"])
    if attrs["exclude_outside"]:
        weights = b.Where((positions >= 0) & (positions < b.cast(axis.length, FLOAT32)), weights, 0)
    if attrs["exclude_outside"] or attrs["antialias"]:
        total = b.ReduceSum(weights, [0])
        weights = weights / b.Where(b.Equal(total, 0), 1, total)
    return positions, weights


def _along(b: Builder, vector: Value, x: Value, axis: _Axis) -> Value:
    """Append unit axes, so that the last axis of `vector` lines up with an axis of `x`."""
    trailing = range(axis.position + 1 - x.rank, 0)
    return b.Unsqueeze(vector, list(trailing)) if trailing else vector


def _resample(b: Builder, x: Value, axis: _Axis, coordinates: Value, attrs: dict[str, Any]) -> Value:
    def take(positions: Value) -> Value:
        inside = b.Clip(positions, 0, b.cast(axis.length - 1, FLOAT32))
        return b.Gather(x, b.cast(inside, INT64), axis=axis.position)

    if attrs["mode"] == "nearest":
        return take(_nearest(b, coordinates, attrs["nearest_mode"]))
    positions, weights = _neighbours(b, axis, coordinates, attrs)
    return b.ReduceSum(take(positions) * _along(b, b.cast(weights, x.dtype), x, axis), [axis.position], keepdims=0)


@decomposition("Resize")
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attrs: Any,
) -> Value:
    roi, scales, sizes = _given(roi), _given(scales), _given(sizes)
    transformation, policy = attrs["coordinate_transformation_mode"], attrs["keep_aspect_ratio_policy"]
    plan = _plan(b, x, _axes(x, sizes or scales, attrs.get("axes")), scales, sizes, policy)
    if transformation == _CROP:
        roi = b.constant([0.0] * len(plan) + [1.0] * len(plan)) if roi is None else b.cast(roi, FLOAT32)
    y = x if attrs["mode"] == "nearest" else widened(b, x)
    outside = []
    # The last axis is the dearest to gather along, so it goes first, before upsampling has grown the others.
    for index, axis in reversed(list(enumerate(plan))):
        region = [b.Gather(roi, index), b.Gather(roi, index + len(plan))] if roi and transformation == _CROP else []
        if not _is_untouched(axis, sizes is not None and policy == "stretch", region):
            coordinates = _coordinates(b, axis, region, transformation)
            y = _resample(b, y, axis, coordinates, attrs)
            if region:
                outside.append(_along(b, (coordinates < 0) | (coordinates > b.cast(axis.length - 1, FLOAT32)), x, axis))
    if outside:
        y = b.Where(functools.reduce(b.Or, outside), attrs["extrapolation_value"], y)
    if y.dtype != x.dtype and dtypes.is_integer(x.dtype) and (attrs["antialias"] or attrs["mode"] == "cubic"):
        y = b.Clip(b.Round(y), dtypes.lowest(x.dtype), dtypes.highest(x.dtype))  # plain linear truncates
    return b.cast(y, x.dtype)
