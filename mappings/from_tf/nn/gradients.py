"""What a gradient tape leaves in a graph, for the ops whose gradients do not stand beside them."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.pads import mirror_pad
from graphferry.mappings.from_tf.images.resizing import resize_bicubic, resize_bilinear, resize_nearest
from graphferry.mappings.from_tf.math.segments import segment_sum
from graphferry.mappings.from_tf.nn.windows import ranked
from graphferry.mappings.from_tf.registry import from_tf

_RESIZES = {
    "ResizeBicubicGrad": resize_bicubic,
    "ResizeBilinearGrad": resize_bilinear,
    "ResizeNearestNeighborGrad": resize_nearest,
}


@from_tf("BroadcastGradientArgs")
def broadcast_axes(b: Builder, first: Value, second: Value) -> list[Value]:
    """For each shape, the axes on which it is 1; none at all where the two shapes are the same."""
    length = b.Max(b.Size(first), b.Size(second))
    x, y = (b.vector([b.Expand(1, [length - b.Size(shape)]), shape]) for shape in (first, second))
    differences = b.ReduceSum(b.Abs(x - y)) + b.Abs(b.Size(first) - b.Size(second))
    return [b.cast(b.Gather(b.NonZero(b.Equal(shape, 1) & (differences > 0)), 0), first.dtype) for shape in (x, y)]


@from_tf("MirrorPadGrad")
def fold_mirrored(b: Builder, gradient: Value, paddings: Value, *, mode: str) -> Value:
    shape = b.Shape(gradient) - b.ReduceSum(b.cast(paddings, INT64), [1], keepdims=0)
    count = b.ReduceProd(shape, keepdims=0)
    sources = mirror_pad(b, b.reshape(b.arange(count), shape), paddings, mode=mode)
    return b.reshape(segment_sum(b, b.reshape(gradient, [-1]), b.reshape(sources, [-1]), count), shape)


@from_tf(*_RESIZES)
def resize_gradient(
    b: Builder, gradient: Value, original: Value, *, op: str, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """Resizing is linear in each axis, so resizing an identity matrix gives the weights."""
    is_nearest = op == "ResizeNearestNeighborGrad"  # which is given the size, not the image
    sizes = b.vector([original]) if is_nearest else b.Shape(original, start=1, end=3)
    x = b.cast(ranked(b, gradient, 4), gradient.dtype if is_nearest else FLOAT32)
    for axis in (1, 2):
        source, target = b.Gather(sizes, axis - 1), b.dim(x, axis)
        identity = b.cast(b.Equal(b.Unsqueeze(b.arange(source), [0, 2, 3]), b.arange(source)), FLOAT32)
        resized = _RESIZES[op](
            b, identity, b.vector([target, 1]), align_corners=align_corners, half_pixel_centers=half_pixel_centers
        )
        weights = b.reshape(resized, [target, source])
        x = b.move_axis(b.move_axis(x, axis, -1) @ b.cast(weights, x.dtype), -1, axis)
    return x if is_nearest else b.cast(x, original.dtype)


@from_tf("LRNGrad")
def local_response_gradient(
    b: Builder, gradient: Value, x: Value, y: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    channels = b.arange(b.dim(x, -1))
    is_neighbour = b.cast(b.Abs(b.Unsqueeze(channels, [1]) - channels) <= depth_radius, x.dtype)
    norm = (x * x) @ is_neighbour * alpha + bias
    return gradient * b.Pow(norm, -beta) - x * ((gradient * y / norm) @ is_neighbour) * (2 * alpha * beta)
