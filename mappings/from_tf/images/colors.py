"""Colour spaces, colour adjustments and drawing."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64
from graphferry.ir.ops.nn.windows import size_of
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.images.resizing import length_of
from graphferry.mappings.from_tf.nn.windows import ranked
from graphferry.mappings.from_tf.registry import from_tf

BOX_COLORS = np.array(
    [
        [1, 0, 1, 0, 0.5, 0.5, 0.5, 0, 0, 1],  # red
        [1, 0, 0, 1, 0, 0.5, 0, 0, 1, 0],  # green
        [0, 1, 0, 0, 0.5, 0, 0, 0.5, 1, 1],  # blue
        [1] * 10,  # alpha
    ],
    FLOAT32,
).T


@from_tf("RGBToHSV")
def rgb_to_hsv(b: Builder, images: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(b, images)
    return b.Concat(hue / 6, b.Where(value > 0, chroma / value, 0), value, axis=-1)


@from_tf("HSVToRGB")
def hsv_to_rgb(b: Builder, images: Value) -> Value:
    hue, saturation, value = _channels(b, images)
    return _rgb(b, hue * 6, saturation * value, value)


@from_tf("AdjustHue")
def adjust_hue(b: Builder, images: Value, delta: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(b, b.cast(images, FLOAT32))
    turned = hue + delta * 6
    return b.cast(_rgb(b, turned - b.Floor(turned / 6) * 6, chroma, value), images.dtype)


@from_tf("AdjustSaturation")
def adjust_saturation(b: Builder, images: Value, factor: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(b, b.cast(images, FLOAT32))
    saturation = b.Clip(b.Where(value > 0, chroma / value, 0) * factor, 0, 1)
    return b.cast(_rgb(b, hue, saturation * value, value), images.dtype)


@from_tf("AdjustContrastv2")
def adjust_contrast(b: Builder, images: Value, factor: Value) -> Value:
    x = b.cast(images, FLOAT32)
    mean = b.ReduceMean(x, [-3, -2])
    return b.cast((x - mean) * factor + mean, images.dtype)


@from_tf("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_bounding_boxes(b: Builder, images: Value, boxes: Value, colors: Value | None = None) -> Value:
    images, boxes = ranked(b, images, 4), ranked(b, boxes, 3)
    palette = b.cast(_palette(b, colors, b.dim(images, 3)), images.dtype)

    def draw(turn: Value, again: Value, canvas: Value) -> list[Value]:
        box = b.Gather(boxes, turn, axis=1)
        (in_rows, on_row), (in_columns, on_column) = (_span(b, images, box, axis) for axis in (1, 2))
        color = b.Gather(palette, b.Mod(turn, b.dim(palette, 0)))
        return [again, b.Where(in_rows & in_columns & (on_row | on_column), color, canvas)]

    canvas = b.loop(size_of(b, boxes, 1), b.constant(True), [images], draw)[0]
    return b.reshape(canvas, b.Shape(images))


def _channels(b: Builder, images: Value) -> list[Value]:
    return b.many("Split", images, [1, 1, 1], axis=-1, outputs=3)


def _hue_chroma_value(b: Builder, images: Value) -> tuple[Value, Value, Value]:
    """The hue runs from 0 to 6."""
    red, green, blue = _channels(b, images)
    value = b.Max(red, green, blue)
    chroma = value - b.Min(red, green, blue)
    others = b.Where(b.Equal(green, value), (blue - red) / chroma + 2, (red - green) / chroma + 4)
    hue = b.Where(chroma > 0, b.Where(b.Equal(red, value), (green - blue) / chroma, others), 0)
    return b.Where(hue < 0, hue + 6, hue), chroma, value


def _rgb(b: Builder, hue: Value, chroma: Value, value: Value) -> Value:
    shares = b.Clip(b.Abs(hue - [3, 2, 4]) * [1, -1, -1] + [-1, 2, 2], 0, 1)
    return value - chroma + chroma * shares


def _palette(b: Builder, colors: Value | None, depth: Value) -> Value:
    default = b.narrow(b.Where(b.Equal(depth, 1), 1, b.constant(BOX_COLORS)), 1, 0, depth)
    if colors is None:
        return default
    given = b.narrow(ranked(b, colors, 2), 1, 0, depth)
    return b.if_(b.dim(given, 0) > 0, lambda: [given], lambda: [default])[0]


def _span(b: Builder, images: Value, box: Value, axis: int) -> tuple[Value, Value]:
    """Which positions along `axis` lie within a box, and which on its edges."""
    last = length_of(b, images, axis) - 1
    start, stop = (b.cast(b.Gather(box, [index], axis=1) * last, INT64) for index in (axis - 1, axis + 1))
    at = b.arange(size_of(b, images, axis))
    within, on_edge = (at >= start) & (at <= stop), b.Equal(at, start) | b.Equal(at, stop)
    return b.Unsqueeze(within, [3 - axis, 3]), b.Unsqueeze(on_edge, [3 - axis, 3])
