"""tf.image and quantisation against TensorFlow."""

import numpy as np

from graphferry.mappings.from_tf.images.resizing import KERNELS
from harness.differential import case
from harness.draw import FLOATS, WIDE_FLOATS
from harness.images import as_old_graph
from harness.tensorflow import tf

PIXELS = (*FLOATS, "uint8", "int32")
QUANTIZED = (tf.quint8, tf.qint8, tf.quint16, tf.qint16)


def image_shape(draw, high=9):
    return [draw.integer(1, 2), *draw.integers(1, high, 2), draw.integer(1, 3)]


def floats(draw, values):
    return draw.operand(values, "float32")


@case("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea", unranked=True)
def test_resize(draw):
    x = draw.tensor(image_shape(draw, draw.choice([6, 30])), draw.choice(PIXELS))
    size = tf.shape(x)[1:3] * draw.integers(1, 3, 2) if draw.flag(0.3) else draw.operand(draw.integers(1, 30, 2))
    mode = draw.choice([None, "align_corners", "half_pixel_centers"][: 2 if draw.op == "ResizeArea" else 3])
    return draw.call(x, size, **({mode: True} if mode else {}))


@case("ScaleAndTranslate", unranked=True)
def test_scale_and_translate(draw):
    shape, size, is_plain = image_shape(draw), draw.integers(1, 12, 2), draw.flag()
    scale = floats(draw, np.divide(size, shape[1:3]) if is_plain else draw.array([2], low=0.2))
    inputs = (
        draw.tensor(shape, draw.choice(PIXELS)),
        draw.operand(size),
        scale,
        floats(draw, draw.array([2]) * (not is_plain)),
    )
    return draw.call(*inputs, kernel_type=draw.choice(list(KERNELS)), antialias=draw.flag())


@case("CropAndResize", unranked=True)
def test_crop_and_resize(draw):
    shape, count = image_shape(draw), draw.integer(0, 4)
    boxes = draw.input(draw.array([count, 4], low=-0.2, high=1.2).round(draw.choice([0, 1, 5])))
    owners, size = draw.tensor([count], "int32", low=0, high=shape[0] - 1), draw.operand(draw.integers(1, 6, 2))
    attrs = {"method": draw.choice(["bilinear", "nearest"]), "extrapolation_value": draw.choice([0, 7.5])}
    return draw.call(draw.tensor(shape, draw.choice(PIXELS)), boxes, owners, size, **attrs)


@case("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", unranked=True)
def test_projective_transform(draw):
    shape = image_shape(draw)
    transforms = draw.array([draw.choice([1, shape[0]]), 8]) * np.float32([1, 1, 3, 1, 1, 3, 0.1, 0.1])
    transforms = draw.input((transforms * 2).round() / 2 if draw.flag() else transforms)
    fill = [floats(draw, 2.5)] if draw.op.endswith("V3") else []
    inputs = draw.tensor(shape, draw.choice(PIXELS)), transforms, draw.operand(draw.integers(1, 7, 2)), *fill
    modes = draw.choice(["NEAREST", "BILINEAR"]), draw.choice(["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
    return draw.call(*inputs, interpolation=modes[0], fill_mode=modes[1])


@case("ExtractGlimpse", "ExtractGlimpseV2")
def test_glimpse(draw):
    shape, normalized, noise = image_shape(draw), draw.flag(), draw.choice(["zero", "zero", "uniform", "gaussian"])
    x = draw.tensor(shape) if noise == "zero" else draw.input(np.full(shape, 2, "float32"))  # noise has no room then
    offsets = draw.tensor([shape[0], 2], low=-1 if normalized else -3, high=1 if normalized else 5)
    attrs = {"centered": draw.flag(), "normalized": normalized, "uniform_noise": False, "noise": noise}
    return draw.call(x, draw.operand(draw.integers(1, 3, 2)), offsets, **attrs)


def colors(draw, dtype, rank=(0, 3)):
    return draw.input(draw.array([*draw.shape(rank), 3], dtype, low=0, high=1).round(draw.choice([0, 1, 4])))


@case("RGBToHSV", "HSVToRGB", unranked=True)
def test_color_space(draw):
    return draw.call(colors(draw, draw.choice(WIDE_FLOATS)))


@case("AdjustHue", "AdjustSaturation", "AdjustContrastv2", unranked=True)
def test_adjustment(draw):
    return draw.call(colors(draw, "float32", (2, 4)) * draw.choice([1, 255]), floats(draw, draw.real(-1, 2)))


@case("DrawBoundingBoxes", "DrawBoundingBoxesV2", unranked=True)
def test_draw_boxes(draw):
    shape = [*image_shape(draw)[:3], draw.choice([1, 3, 4])]
    corners = np.sort(draw.array([shape[0], draw.integer(0, 12), 2, 2], low=-0.4, high=1.4), 2 if draw.flag(0.8) else 3)
    palette = [draw.tensor([draw.integer(0, 3), 4])] if draw.op.endswith("V2") else []
    return draw.call(draw.tensor(shape), draw.input(corners.reshape(*corners.shape[:2], 4)), *palette)


def detections(draw):
    """Boxes, scores, and the most to keep. Some boxes are flipped or flat, and some scores tie."""
    count, digits = draw.integer(0, 14), draw.choice([1, 4])
    boxes, scores = draw.array([count, 4], low=0, high=1).round(digits), draw.array([count], low=-0.3, high=1)
    return draw.input(boxes), draw.input(scores.round(digits)), draw.operand(draw.integer(0, 9))


@case(*(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")), unranked=True)
def test_suppression(draw):
    iou, version = draw.choice([0.0, 0.13, 0.37]), int(draw.op.partition("V")[2] or 1)
    thresholds = [iou, draw.choice([-np.inf, 0, 0.3]), draw.choice([0, 0.1, 0.5])][: (0, 1, 2, 2, 3)[version - 1]]
    attrs = {"iou_threshold": iou} if version == 1 else {"pad_to_max_output_size": draw.flag()} if version > 3 else {}
    return draw.call(*detections(draw), *(floats(draw, value) for value in thresholds), **attrs)


@case("NonMaxSuppressionWithOverlaps", unranked=True)
def test_suppression_with_overlaps(draw):
    count = draw.integer(0, 9)
    inputs = draw.tensor([count, count], low=0, high=1), draw.tensor([count]), draw.operand(draw.integer(0, 6))
    return draw.call(*inputs, floats(draw, 0.7), floats(draw, draw.choice([-np.inf, 0])))


@case("CombinedNonMaxSuppression", unranked=True)
def test_combined_suppression(draw):
    batch, count, classes = draw.integer(1, 3), draw.integer(0, 9), draw.integer(1, 3)
    boxes = draw.tensor([batch, count, draw.choice([1, classes]), 4], low=-0.2, high=1.2)
    limits = [draw.operand(draw.integer(1, high)) for high in (6, 12)]
    thresholds = floats(draw, draw.real(0, 0.4)), floats(draw, draw.choice([-np.inf, -1, 0, 1]))
    scores = draw.tensor([batch, count, classes])
    return draw.call(boxes, scores, *limits, *thresholds, pad_per_class=draw.flag(), clip_boxes=draw.flag())


def signal(draw, shape, dtype="float32"):
    """Often on the ties between two levels."""
    values = draw.array(shape, dtype, low=-8, high=8)
    return draw.input((values * 4).round() / 4 if draw.flag() else values)


def ranges(draw, shape, dtype="float32"):
    low, high = draw.array(shape, dtype, low=-8, high=0.5), draw.array(shape, dtype, low=1, high=8)
    return (low.round(), high.round()) if draw.flag() else (low, high)


@case("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", unranked=True)
def test_fake_quantization(draw):
    shape, attrs = draw.shape((1, 4)), {"num_bits": draw.choice([2, 4, 8, 8, 16]), "narrow_range": draw.flag()}
    low, high = ranges(draw, shape[-1:] if "Channel" in draw.op else [])
    if "Args" in draw.op:
        return draw.call(signal(draw, shape), min=float(low), max=float(high), **attrs)
    factor = np.float32(draw.flag(0.9))
    return draw.call(signal(draw, shape), draw.operand(low * factor), draw.operand(high * factor), **attrs)


@case("FakeQuantWithMinMaxVarsPerChannel")
def test_fake_quantization_of_no_channels(draw):
    nothing = np.float32([])
    return draw.call(draw.input(nothing), nothing, nothing)


def sliced(draw, dtype="float32"):
    """A shape, an axis or -1 for none, and a range for each slice along it."""
    shape = draw.shape((1, 3), low=2, empty=False)
    axis = draw.integer(-1, len(shape) - 1)
    return shape, axis, [draw.operand(end) for end in ranges(draw, [] if axis < 0 else [shape[axis]], dtype)]


@case("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def test_quantize_and_dequantize(draw):
    dtype, bits = draw.choice(WIDE_FLOATS), draw.choice([2, 4, 8])
    shape, axis, ends = sliced(draw, dtype)
    attrs = {name: draw.flag() for name in ("signed_input", "range_given", "narrow_range")}
    if draw.op.endswith("V3"):
        return draw.call(signal(draw, shape, dtype), *ends, draw.operand(bits), axis=axis, **attrs)
    round_mode = draw.choice(["HALF_TO_EVEN", "HALF_UP"])
    return draw.call(signal(draw, shape, dtype), *ends, num_bits=bits, round_mode=round_mode, axis=axis, **attrs)


@case("QuantizeV2", "Dequantize")
def test_quantize(draw):
    (shape, axis, ends), dtype = sliced(draw), draw.choice(QUANTIZED)
    mode = draw.choice(["MIN_COMBINED", "SCALED", "MIN_FIRST"][: 2 if axis >= 0 else 3])
    attrs = {"mode": mode, "narrow_range": draw.flag(), "axis": axis}
    round_mode = "HALF_TO_EVEN" if mode == "SCALED" and draw.flag() else "HALF_AWAY_FROM_ZERO"
    attrs["narrow_range"] |= round_mode == "HALF_TO_EVEN" and axis < 0  # or oneDNN's kernel would take over
    levels, low, high = tf.raw_ops.QuantizeV2(
        input=signal(draw, shape), min_range=ends[0], max_range=ends[1], T=dtype, round_mode=round_mode, **attrs
    )
    if draw.op == "Dequantize":
        return draw.call(levels, low, high, **attrs)
    return tf.bitcast(levels, dtype.name[1:]), low, high


@case("QuantizeAndDequantize")
def test_quantize_and_dequantize_by_attributes(draw):
    as_old_graph()
    attrs = {"signed_input": draw.flag(), "range_given": draw.flag(), "num_bits": draw.choice([4, 8])}
    return draw.call(signal(draw, draw.shape((1, 3), empty=False)), input_min=-1.3, input_max=2.1, **attrs)


@case("UniformQuantize", "UniformDequantize")
def test_uniform_quantization(draw):
    shape = draw.shape((1, 3), empty=False)
    axis = draw.integer(-1, len(shape) - 1)
    each = [] if axis == -1 else [shape[axis]]
    grid = draw.operand(draw.array(each, low=0.01, high=0.1)), draw.operand(draw.array(each, "int32"))
    attrs = {"quantization_axis": axis, "quantization_min_val": -127, "quantization_max_val": 127}
    levels = tf.raw_ops.UniformQuantize(
        input=signal(draw, shape), scales=grid[0], zero_points=grid[1], Tout=tf.qint8, **attrs
    )
    return (
        tf.bitcast(levels, tf.int8) if draw.op == "UniformQuantize" else draw.call(levels, *grid, tf.float32, **attrs)
    )
