"""Ops that read images at computed coordinates: crops, glimpses and projective transforms."""

from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.nn.windows import size_of
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.images.resizing import length_of
from graphferry.mappings.from_tf.math.rounding import round_half_away
from graphferry.mappings.from_tf.nn.windows import ranked
from graphferry.mappings.from_tf.registry import from_tf

# Coordinates are float32, and broadcast to [batch, rows, columns].


@from_tf("CropAndResize")
def crop_and_resize(
    b: Builder, images: Value, boxes: Value, owners: Value, size: Value, *, method: str, extrapolation_value: float
) -> Value:
    images, boxes = b.cast(ranked(b, images, 4), FLOAT32), ranked(b, boxes, 2)
    batch = b.Unsqueeze(b.cast(ranked(b, owners, 1), INT64), [1, 2])
    y, x = (b.Unsqueeze(_crop_coordinates(b, images, boxes, size, axis), [3 - axis]) for axis in (1, 2))
    if method == "nearest":
        crops = _pixels(b, images, batch, round_half_away(b, y), round_half_away(b, x))
    else:
        crops = _bilinear(b, lambda row, column: _pixels(b, images, batch, row, column), y, x)
    return b.Where(_is_inside(b, images, y, x), crops, extrapolation_value)


@from_tf("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    b: Builder,
    images: Value,
    transforms: Value,
    size: Value,
    fill: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Value:
    if fill_mode not in FOLDS or interpolation not in ("NEAREST", "BILINEAR"):
        raise InvalidModel(f"there is no interpolation {interpolation!r} with fill_mode {fill_mode!r}")
    images = ranked(b, images, 4)
    fill = b.cast(b.constant(0.0) if fill is None else fill, images.dtype)
    rows, columns = _grid(b, size)
    t = [b.Unsqueeze(b.Gather(ranked(b, transforms, 2), index, axis=1), [1, 2]) for index in range(8)]
    projection = t[6] * columns + t[7] * rows + 1
    x = FOLDS[fill_mode](b, (t[0] * columns + t[1] * rows + t[2]) / projection, length_of(b, images, 2))
    y = FOLDS[fill_mode](b, (t[3] * columns + t[4] * rows + t[5]) / projection, length_of(b, images, 1))

    def read(row: Value, column: Value) -> Value:
        return _pixels_or(b, images, row, column, fill)

    if interpolation == "NEAREST":
        result = read(round_half_away(b, y), round_half_away(b, x))
    else:
        result = b.cast(_bilinear(b, lambda row, column: b.cast(read(row, column), FLOAT32), y, x), images.dtype)
    return b.Where(b.Unsqueeze(b.Equal(projection, 0), [3]), fill, result)


@from_tf("ExtractGlimpse", "ExtractGlimpseV2", limits="noise outside the image has TensorFlow's distribution only")
def extract_glimpse(
    b: Builder,
    images: Value,
    size: Value,
    offsets: Value,
    *,
    op: str,
    centered: bool,
    normalized: bool,
    uniform_noise: bool,
    noise: str,
) -> Value:
    images, coordinates = ranked(b, images, 4), []
    for axis, steps in enumerate(_grid(b, size)):
        start, length = b.Gather(ranked(b, offsets, 2), axis, axis=1), length_of(b, images, axis + 1)
        start = start * length if normalized else start
        is_middle = op == "ExtractGlimpse" or (centered and normalized)
        if centered:
            start = (start / 2 if is_middle else start) + length / 2
        if is_middle:
            start = start - b.cast(b.Gather(size, axis), FLOAT32) / 2
        coordinates.append(b.Unsqueeze(_truncated(b, start), [1, 2]) + steps)
    shape = [b.dim(images, 0), b.Gather(size, 0), b.Gather(size, 1), b.dim(images, 3)]
    kind = noise or ("uniform" if uniform_noise else "gaussian")
    return _pixels_or(b, images, coordinates[0], coordinates[1], _noise(b, images, b.full(shape, 0, FLOAT32), kind))


def _noise(b: Builder, images: Value, zeros: Value, kind: str) -> Value:
    if kind == "zero":
        return zeros
    axes = [1, 2, 3] if kind == "uniform" else [1, 2]
    low, high = b.ReduceMin(images, axes), b.ReduceMax(images, axes)
    if kind == "uniform":
        return low + b.RandomUniformLike(zeros) * (high - low)
    mean = b.ReduceMean(images, axes)
    deviation = b.Sqrt(b.ReduceMean((images - mean) * (images - mean), axes))
    return b.Max(b.Min(mean + b.RandomNormalLike(zeros) * deviation, high), low)


def _grid(b: Builder, size: Value) -> tuple[Value, Value]:
    rows, columns = (b.cast(b.arange(b.Gather(size, axis)), FLOAT32) for axis in (0, 1))
    return b.Unsqueeze(rows, [1]), columns


def _crop_coordinates(b: Builder, images: Value, boxes: Value, size: Value, axis: int) -> Value:
    start, stop = b.Gather(boxes, [axis - 1], axis=1), b.Gather(boxes, [axis + 1], axis=1)
    count, last = b.Gather(size, axis - 1), length_of(b, images, axis) - 1
    step = (stop - start) * last / b.cast(b.Max(count - 1, 1), FLOAT32)
    return b.Where(count > 1, start * last + b.cast(b.arange(count), FLOAT32) * step, (start + stop) * 0.5 * last)


def _is_inside(b: Builder, images: Value, y: Value, x: Value) -> Value:
    rows, columns = ((at >= 0) & (at <= length_of(b, images, axis) - 1) for axis, at in ((1, y), (2, x)))
    return b.Unsqueeze(rows & columns, [3])


def _pixels(b: Builder, images: Value, batch: Value, y: Value, x: Value) -> Value:
    """The pixels at whole coordinates; some pixel of the image for those outside it."""
    count, height, width, channels = (size_of(b, images, axis) for axis in range(4))
    row, column = b.Clip(b.cast(y, INT64), 0, b.dim(images, 1) - 1), b.Clip(b.cast(x, INT64), 0, b.dim(images, 2) - 1)
    return b.Gather(b.reshape(images, [count * height * width, channels]), (batch * height + row) * width + column)


def _pixels_or(b: Builder, images: Value, y: Value, x: Value, fill: Value) -> Value:
    batch = b.Unsqueeze(b.arange(size_of(b, images, 0)), [1, 2])
    return b.Where(_is_inside(b, images, y, x), _pixels(b, images, batch, y, x), fill)


def _bilinear(b: Builder, read: Callable[[Value, Value], Value], y: Value, x: Value) -> Value:
    def blend(at: Value, sample: Callable[[Value], Value]) -> Value:
        low = b.Floor(at)
        return b.Unsqueeze(low + 1 - at, [3]) * sample(low) + b.Unsqueeze(at - low, [3]) * sample(low + 1)

    return blend(y, lambda row: blend(x, lambda column: read(row, column)))


def _truncated(b: Builder, x: Value) -> Value:
    return b.Sign(x) * b.Floor(b.Abs(x))


def _clamp(b: Builder, at: Value, length: Value) -> Value:
    return b.Min(b.Max(at, 0), length - 1)


def _reflect(b: Builder, at: Value, length: Value) -> Value:
    period = length * 2
    rest = at - period * _truncated(b, at / period)
    before = b.Where(rest < -length, rest + period, -rest - 1)
    return _clamp(b, b.Where(at < 0, before, b.Where(rest >= length, period - rest - 1, rest)), length)


def _wrap(b: Builder, at: Value, length: Value) -> Value:
    turns = _truncated(b, at / b.Max(length - 1, 1))
    return _clamp(
        b, b.Where(at < 0, at + length * (1 - turns), b.Where(at > length - 1, at - length * turns, at)), length
    )


FOLDS: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "CONSTANT": lambda b, at, length: at,
    "NEAREST": _clamp,
    "REFLECT": _reflect,
    "WRAP": _wrap,
}
