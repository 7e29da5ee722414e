"""Ops on images, by TensorFlow's kernels of channels-last images. TensorFlow Lite has the same under other names."""

import math
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, INT64, is_float, lowest
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.pooling import counted_taps, counts_every_tap
from graphferry.ir.ops.nn.windows import size_of, windows_of
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.windows import Sliding, to_channels_first, to_channels_last

# `(b, op, inputs, dtype, shape, **attrs)` adds the kernel that TensorFlow calls `op`, whose result is of that type.
ImageKernel = Callable[..., Value]
_BILINEAR: dict[str, dict[str, Any]] = {
    "asymmetric": {},
    "half_pixel": {"half_pixel_centers": True},
    "half_pixel_symmetric": {"half_pixel_centers": True},
    "pytorch_half_pixel": {"half_pixel_centers": True},
    "align_corners": {"align_corners": True},
}
# At a whole factor, each of these repeats every element that many times.
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((x, y) for x in ("half_pixel", "pytorch_half_pixel") for y in ("round_prefer_floor", "round_prefer_ceil")),
}


def _factors(x: Value, y: Value, scales: Value | None, axes: tuple[int, ...] | None) -> list[int | None] | None:
    """The whole factor of each axis, where it has one. None if a scale is not the ratio of the sizes."""
    ratios = [new // old if old != 0 else None for old, new in zip(x.shape, y.shape, strict=True)]
    whole = [
        n if isinstance(n, int) and n * old == new else None
        for n, old, new in zip(ratios, x.shape, y.shape, strict=True)
    ]
    if scales is None or scales.maybe_shape == (0,):
        return whole
    given = scales.constant()
    if given is None:
        return None
    pairs = [(*float(scale).as_integer_ratio(), axis) for scale, axis in zip(given, axes or range(x.rank), strict=True)]
    return whole if all(x.shape[axis] * top == y.shape[axis] * bottom for top, bottom, axis in pairs) else None


def _resize_op(x: Value, sizes: list[Dim], factors: list[int | None], attrs: dict[str, Any]) -> tuple[str, Any] | None:
    transformation = attrs["coordinate_transformation_mode"]
    if attrs["mode"] == "nearest" and (transformation, attrs["nearest_mode"]) in _REPEATING and all(factors):
        return ("ResizeNearestNeighbor", _BILINEAR["half_pixel"]) if is_float(x.dtype) else None
    if attrs["mode"] != "linear" or attrs["antialias"] or transformation not in _BILINEAR:
        return None
    has_several = all(
        factor or (isinstance(size, int) and size > 1) for factor, size in zip(factors, sizes, strict=True)
    )
    is_exact = x.dtype in (FLOAT32, FLOAT16, BFLOAT16) and (has_several or transformation != "pytorch_half_pixel")
    return ("ResizeBilinear", _BILINEAR[transformation]) if is_exact else None


def resize_image(
    kernel: ImageKernel,
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    node: Node,
    **attrs: Any,
) -> Value | None:
    y, axes = node.output, attrs.get("axes")
    is_plain = x.rank == 4 and attrs["keep_aspect_ratio_policy"] == "stretch"
    factors = _factors(x, y, scales, axes) if is_plain else None
    if factors is None or factors[0] != 1 or 1 not in (factors[1], factors[3]):
        return None
    is_channels_first = factors[1] == 1
    spatial = (2, 3) if is_channels_first else (1, 2)
    chosen = _resize_op(x, [y.shape[axis] for axis in spatial], [factors[axis] for axis in spatial], attrs)
    if chosen is None:
        return None
    listed = [axis % 4 for axis in axes or range(4)]

    def size(axis: int) -> Value | int:
        if isinstance(known := y.shape[axis], int):
            return known
        if factor := factors[axis]:
            return b.dim(x, axis) * factor
        if sizes is None or sizes.maybe_shape == (0,):
            assert scales is not None
            return b.cast(b.cast(b.dim(x, axis), FLOAT32) * b.Gather(scales, listed.index(axis)), INT64)
        return b.Gather(sizes, listed.index(axis))

    data = to_channels_last(b, x) if is_channels_first else x
    shape = [x.shape[0], *(y.shape[axis] for axis in spatial), data.shape[3]]
    resized = kernel(b, chosen[0], [data, list(map(size, spatial))], x.dtype, shape, **chosen[1])
    return to_channels_first(b, resized, 4) if is_channels_first else resized


def move_blocks(kernel: ImageKernel, b: Builder, x: Value, *, blocksize: int, mode: str, node: Node) -> Value | None:
    """TensorFlow's order is DCR; for CRD the channels are shuffled."""
    batch, channels, *image = node.output.shape
    depth = x.shape[1] if node.op == "SpaceToDepth" else channels
    if blocksize == 1 or not isinstance(depth, int):
        return None
    y, shuffles = to_channels_last(b, x), mode == "CRD" and depth > 1
    order = np.arange(depth * blocksize**2).reshape(depth, blocksize**2).T.ravel()
    y = b.Gather(y, order, axis=3) if shuffles and node.op == "DepthToSpace" else y
    y = kernel(b, node.op, [y], x.dtype, [batch, *image, channels], block_size=blocksize)
    y = b.Gather(y, np.argsort(order), axis=3) if shuffles and node.op == "SpaceToDepth" else y
    return to_channels_first(b, y, 4)


def local_response_norm(
    kernel: ImageKernel, b: Builder, x: Value, *, size: int, alpha: float, beta: float, bias: float
) -> Value | None:
    if x.rank != 4 or x.dtype != FLOAT32 or size % 2 == 0:
        return None
    data = to_channels_last(b, x)
    y = kernel(b, "LRN", [data], x.dtype, data.shape, depth_radius=size // 2, bias=bias, alpha=alpha / size, beta=beta)
    return to_channels_first(b, y, 4)


def non_max_suppression(
    kernel: ImageKernel,
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    """TensorFlow's op takes one image and one class."""
    if center_point_box:
        centres, sizes = b.many("Split", boxes, axis=-1, num_outputs=2, outputs=2)
        boxes = b.Concat(centres - sizes / 2, centres + sizes / 2, axis=-1)
    given = ((most, 0), (iou_threshold, 0.0), (score_threshold, -math.inf))
    limit, *thresholds = (b.constant(default) if x is None else b.reshape(x, []) for x, default in given)
    limit = b.cast(b.Max(b.Min(limit, b.dim(boxes, 1)), 0), INT32)
    classes = b.dim(scores, 1)

    def survivors(turn: Value) -> Value:
        image, label = turn / classes, b.Mod(turn, classes)
        inputs = [b.Gather(boxes, image), b.Gather(b.Gather(scores, image), label), limit, *thresholds]
        kept = b.Unsqueeze(kernel(b, "NonMaxSuppressionV3", inputs, INT64, [None]), [1])
        return b.Concat(b.Expand([image, label], [b.dim(kept, 0), 2]), kept, axis=1)

    turns = b.dim(scores, 0) * classes
    if turns.ints() == [1]:
        return survivors(b.constant(0))
    nothing = b.constant(np.empty((0, 3), INT64))
    return b.loop(turns, None, [nothing], lambda turn, again, rows: [again, b.Concat(rows, survivors(turn), axis=0)])[0]


def _sliding(b: Builder, node: Node) -> Sliding | None:
    """None if TensorFlow has no such pool."""
    x, windows = node.input(0), windows_of(node.attrs)
    has_kernel = len(windows) < 3 or (len(windows) == 3 and x.dtype in (FLOAT32, FLOAT16, BFLOAT16))
    if not has_kernel or any(window.dilation > 1 and window.size > 1 for window in windows):
        return None
    return Sliding.of(b, x, windows, node.output)


def _pool(
    kernel: ImageKernel, b: Builder, op: str, x: Value, sliding: Sliding, fill: float, *, allows_same: bool
) -> Value:
    data, padding = sliding.padded(b, to_channels_last(b, x), fill, allows_same=allows_same)
    shape = [x.shape[0], *sliding.places, x.shape[1]]
    attrs = {"ksize": sliding.each("size"), "strides": sliding.each("stride"), "padding": padding}
    return to_channels_first(b, kernel(b, f"{op}3D" if x.rank == 5 else op, [data], x.dtype, shape, **attrs), x.rank)


def max_pool(kernel: ImageKernel, b: Builder, x: Value, *, node: Node) -> list[Value | None] | None:
    sliding = None if any(indices.users for indices in node.outputs[1:]) else _sliding(b, node)
    if sliding is None:
        return None
    return [_pool(kernel, b, "MaxPool", x, sliding, lowest(x.dtype), allows_same=True), None][: len(node.outputs)]


def average_pool(
    kernel: ImageKernel, b: Builder, x: Value, *, count_include_pad: int, node: Node, **attrs: Any
) -> Value | None:
    """TensorFlow leaves SAME's padding out of the mean. Any other padding counts, which a factor corrects."""
    sliding, wide = _sliding(b, node), widened(b, x)
    if sliding is None:
        return None
    y = _pool(kernel, b, "AvgPool", wide, sliding, 0, allows_same=not count_include_pad)
    windows = windows_of(attrs)
    is_counted = counts_every_tap(windows, count_include_pad) if count_include_pad else sliding.is_same
    if sliding.is_padded and not is_counted:
        for axis, window in enumerate(windows, 2):
            y = y * (window.size / counted_taps(b, wide, axis, window, size_of(b, y, axis), count_include_pad))
    return b.cast(y, x.dtype)


def image_lowerings(kernel: ImageKernel) -> dict[str, Callable[..., Replacement]]:
    """By IR op, as functions of the builder, the op's inputs and those attributes that they name."""
    functions: dict[str, Callable[..., Replacement]] = {
        "AveragePool": average_pool,
        "DepthToSpace": move_blocks,
        "LRN": local_response_norm,
        "MaxPool": max_pool,
        "NonMaxSuppression": non_max_suppression,
        "Resize": resize_image,
        "SpaceToDepth": move_blocks,
    }
    return {op: update_wrapper(partial(function, kernel), function) for op, function in functions.items()}
