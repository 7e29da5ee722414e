"""Resizing images. Coordinates are computed in float32 and in TensorFlow's order, since their rounding picks pixels."""

import math
from collections.abc import Callable

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64
from graphferry.ir.errors import InvalidModel
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.math.rounding import round_half_away
from graphferry.mappings.from_tf.nn.windows import DataFormat, ranked
from graphferry.mappings.from_tf.registry import from_tf

IMAGES = DataFormat(4)
CUBIC_TABLE_STEPS = 1024  # TensorFlow looks its bicubic weights up at this resolution
NEGLIGIBLE_WEIGHT = 1000 * float(np.finfo(FLOAT32).tiny)

Kernel = Callable[[Builder, Value], Value]  # the weight at a distance
Taps = tuple[Value, Value]  # source positions and their weights, both [targets, taps]


@from_tf("ResizeBilinear")
def resize_bilinear(b: Builder, images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    x = IMAGES.to_channels_first(b, b.cast(images, FLOAT32))
    coordinates = "half_pixel" if half_pixel_centers else "align_corners" if align_corners else "asymmetric"
    sizes = [b.dim(x, 0), b.dim(x, 1), b.Gather(size, 0), b.Gather(size, 1)]
    y = b.Resize(x, None, None, sizes, mode="linear", coordinate_transformation_mode=coordinates)
    return IMAGES.from_channels_first(b, y)


@from_tf("ResizeNearestNeighbor")
def resize_nearest(b: Builder, images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    images = ranked(b, images, 4)
    factors = [_whole_factor(images, size, axis, half_pixel_centers) for axis in (1, 2)]
    if all(factors) and not align_corners:
        x, scales = IMAGES.to_channels_first(b, images), np.array([1, 1, *factors], FLOAT32)
        y = b.Resize(x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return IMAGES.from_channels_first(b, y)
    for axis in (1, 2):
        targets, step = _steps(b, images, size, axis, align_corners)
        positions = (targets + 0.5 if half_pixel_centers else targets) * step
        positions = round_half_away(b, positions) if align_corners else b.Floor(positions)
        images = b.Gather(images, b.Min(b.cast(positions, INT64), b.dim(images, axis) - 1), axis=axis)
    return images


@from_tf("ResizeBicubic")
def resize_bicubic(b: Builder, images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    offsets, fractions = np.arange(-1, 3), np.linspace(0, 1, CUBIC_TABLE_STEPS + 1)
    distances = np.abs(offsets - fractions[:, None])
    near, far = (np.polyval(piece, distances) for piece in _cubic_pieces(-0.5 if half_pixel_centers else -0.75))
    table = b.constant(np.where(distances < 1, near, far).astype(FLOAT32))

    def taps(x: Value, axis: int) -> Taps:
        targets, step = _steps(b, x, size, axis, align_corners)
        centres = (targets + 0.5) * step - 0.5 if half_pixel_centers else targets * step
        whole = b.Floor(centres)
        weights = b.Gather(table, b.cast(b.Round((centres - whole) * CUBIC_TABLE_STEPS), INT64))
        positions = b.cast(b.Unsqueeze(whole, [1]), INT64) + offsets
        if not half_pixel_centers:
            return positions, weights
        weights = b.Where(b.Equal(_inside(b, x, axis, positions), positions), weights, 0)
        return positions, weights / b.ReduceSum(weights, [1])  # the nearest tap is inside, so the sum is not small

    return _resample(b, images, taps)


@from_tf("ResizeArea")
def resize_area(b: Builder, images: Value, size: Value, *, align_corners: bool) -> Value:
    def taps(x: Value, axis: int) -> Taps:
        targets, step = _steps(b, x, size, axis, align_corners)
        start, stop = (b.Unsqueeze(edge * step, [1]) for edge in (targets, targets + 1))
        positions = b.Floor(start) + _counting(b, b.Ceil(step) + 1)
        overlaps = b.Max(b.Min(positions + 1, stop) - b.Max(positions, start), 0)
        return b.Min(positions, b.Ceil(stop) - 1), overlaps / step

    return _resample(b, images, taps)


@from_tf("ScaleAndTranslate")
def scale_and_translate(
    b: Builder, images: Value, size: Value, scale: Value, translation: Value, *, kernel_type: str, antialias: bool
) -> Value:
    if kernel_type.lower() not in KERNELS:
        raise InvalidModel(f"there is no kernel {kernel_type!r}")
    radius, kernel = KERNELS[kernel_type.lower()]

    def taps(x: Value, axis: int) -> Taps:
        length, step = length_of(b, x, axis), b.Reciprocal(b.Gather(scale, axis - 1))
        centres = (_counting(b, b.Gather(size, axis - 1)) + 0.5) * step - step * b.Gather(translation, axis - 1)
        centres = b.Unsqueeze(centres, [1])
        width = b.Max(step, 1) if antialias else b.constant(1, FLOAT32)
        first = b.Max(b.Ceil(centres - width * radius - 0.5), 0)
        last = b.Min(b.Floor(centres + width * radius - 0.5), length - 1)
        positions = first + _counting(b, b.Min(b.Ceil(width * radius) * 2 + 1, length))
        weights = kernel(b, b.Abs((positions + 0.5 - centres) * b.Reciprocal(width)))
        counts = (positions <= last) & (centres >= 0) & (centres <= length)
        return b.Min(positions, last), _normalized(b, b.Where(counts, weights, 0))

    return _resample(b, images, taps)


def length_of(b: Builder, x: Value, axis: int) -> Value:
    return b.cast(b.dim(x, axis), FLOAT32)


def _counting(b: Builder, stop: Value) -> Value:
    return b.cast(b.arange(stop), FLOAT32)


def _steps(b: Builder, images: Value, size: Value, axis: int, align_corners: bool) -> tuple[Value, Value]:
    """The positions in the result, and how far the source moves from one to the next."""
    count = b.Gather(size, axis - 1)
    source, target = length_of(b, images, axis), b.cast(count, FLOAT32)
    step = source / target
    if align_corners:
        step = b.Where((source > 1) & (target > 1), (source - 1) / (target - 1), step)
    return _counting(b, count), step


def _whole_factor(images: Value, size: Value, axis: int, half_pixel_centers: bool) -> int:
    """How often each pixel is repeated, or 0 where that is not provably the same for all."""
    source, target = images.shape[axis], (size.sizes() or [None, None])[axis - 1]
    factor = target // source if target is not None and source != 0 else 0
    if not isinstance(factor, int) or factor < 1 or factor * source != target:
        return 0
    return factor if half_pixel_centers or float(np.float32(1 / factor)) >= 1 / factor else 0


def _resample(b: Builder, images: Value, taps: Callable[[Value, int], Taps]) -> Value:
    x = b.cast(ranked(b, images, 4), FLOAT32)
    for axis in (1, 2):
        positions, weights = taps(x, axis)
        indices = _inside(b, x, axis, b.cast(positions, INT64))
        terms = b.Gather(x, indices, axis=axis) * b.Unsqueeze(weights, list(range(2, 5 - axis)))
        x = b.ReduceSum(terms, [axis + 1], keepdims=0)
    return x


def _inside(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    return b.Clip(indices, 0, b.dim(x, axis) - 1)


def _normalized(b: Builder, weights: Value) -> Value:
    total = b.ReduceSum(weights, [1])
    return b.Where(b.Abs(total) >= NEGLIGIBLE_WEIGHT, weights / total, 0)


def _cubic_pieces(sharpness: float, blur: float = 0.0) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Mitchell and Netravali's family, with their B as `blur` and their C as `-sharpness`."""
    near = (2 - 1.5 * blur + sharpness, 2 * blur - 3 - sharpness, 0, 1 - blur / 3)
    far = (sharpness - blur / 6, blur - 5 * sharpness, 8 * sharpness - 2 * blur, 4 * blur / 3 - 4 * sharpness)
    return near, far


def _cubic(sharpness: float, blur: float = 0.0) -> Kernel:
    def weight(b: Builder, x: Value) -> Value:
        inner, outer = (((x * c3 + c2) * x + c1) * x + c0 for c3, c2, c1, c0 in _cubic_pieces(sharpness, blur))
        return b.Where(x < 1, inner, b.Where(x < 2, outer, 0))

    return weight


def _lanczos(radius: int) -> Kernel:
    def weight(b: Builder, x: Value) -> Value:
        angle = x * math.pi
        lobes = b.Sin(angle) * b.Sin(angle / radius) * radius / (angle * angle)
        return b.Where(x <= 1e-3, 1, b.Where(x > radius, 0, lobes))

    return weight


KERNELS: dict[str, tuple[float, Kernel]] = {
    "lanczos1": (1, _lanczos(1)),
    "lanczos3": (3, _lanczos(3)),
    "lanczos5": (5, _lanczos(5)),
    "gaussian": (1.5, lambda b, x: b.Where(x < 1.5, b.Exp(x * x * -2), 0)),
    "box": (1, lambda b, x: (b.Sign(0.5 - x) + 1) / 2),
    "triangle": (1, lambda b, x: b.Max(1 - x, 0)),
    "keyscubic": (2, _cubic(-0.5)),
    "mitchellcubic": (2, _cubic(-1 / 3, 1 / 3)),
}
