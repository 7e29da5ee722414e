"""Pools and other ops on images. The shared lowerings name TensorFlow's kernels, and these are their counterparts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import FLOAT32, INT32, DType
from graphferry.ir.ops.nn.windows import sizes_of
from graphferry.ir.registry import Rule
from graphferry.ir.types import tensor_type
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.images import image_lowerings
from graphferry.mappings.to_lite.calls import builtin, builtins, int32
from graphferry.mappings.to_lite.registry import restatement

_OPS = {
    "AvgPool": "AVERAGE_POOL_2D",
    "DepthToSpace": "DEPTH_TO_SPACE",
    "LRN": "LOCAL_RESPONSE_NORMALIZATION",
    "MaxPool": "MAX_POOL_2D",
    "ResizeBilinear": "RESIZE_BILINEAR",
    "ResizeNearestNeighbor": "RESIZE_NEAREST_NEIGHBOR",
    "SpaceToDepth": "SPACE_TO_DEPTH",
}
_FAR = -(2**23)  # float32 still holds the whole numbers around it
_FLOAT = np.finfo(FLOAT32)


def _kernel(b: Builder, op: str, inputs: list[Any], dtype: DType, shape: Sequence[Dim], **attrs: Any) -> Value:
    if op == "NonMaxSuppressionV3":
        return _survivors(b, *inputs)
    if "ksize" in attrs:
        pool = _pool_in_volume if op.endswith("3D") else _pool
        return pool(
            b,
            _OPS[op.removesuffix("3D")],
            inputs[0],
            shape,
            attrs["ksize"][1:-1],
            attrs["strides"][1:-1],
            attrs["padding"],
        )
    if op.startswith("Resize"):
        inputs = [inputs[0], int32(b, *inputs[1])]
    if op == "LRN":
        attrs["radius"] = attrs.pop("depth_radius")
    return builtin(b, _OPS[op], inputs, dtype, shape, **attrs)


def _pool(
    b: Builder, op: str, x: Value, shape: Sequence[Dim], sizes: list[int], strides: list[int], padding: str
) -> Value:
    if sizes == [1, 1]:  # which XNNPACK does not take
        return b.Slice(x, [0, 0], sizes_of(b, x)[1:3], [1, 2], strides)
    window = {"filter_height": sizes[0], "filter_width": sizes[1], "stride_h": strides[0], "stride_w": strides[1]}
    return builtin(b, op, [x], x.dtype, shape, padding=padding, **window)


def _pool_in_volume(
    b: Builder, op: str, x: Value, shape: Sequence[Dim], sizes: list[int], strides: list[int], padding: str
) -> Value:
    """Each plane by itself, and then across the planes."""
    batch, depth, height, width, channels = sizes_of(b, x)
    planes = b.reshape(x, [batch * depth, height, width, channels])
    planes = _pool(b, op, planes, [planes.shape[0], *shape[2:]], sizes[1:], strides[1:], padding)
    _, height, width, _ = sizes_of(b, planes)
    stacks = b.reshape(planes, [batch, depth, height * width, channels])
    y = _pool(b, op, stacks, [*shape[:2], *stacks.shape[2:]], [sizes[0], 1], [strides[0], 1], padding)
    return b.reshape(y, [*sizes_of(b, y)[:2], height, width, channels])


def _survivors(b: Builder, boxes: Value, scores: Value, limit: Value, overlap: Value, least_score: Value) -> Value:
    """The kernel takes equal scores in any order, so it is given the candidates with their ranks for scores.

    It also drops a box whose overlap equals the threshold, so it gets the next number above that.
    """
    candidates = b.Reshape(b.NonZero(scores > least_score), [-1])
    order = b.many("TopK", b.Gather(scores, candidates), b.Shape(candidates), outputs=2)[1]
    order = b.Gather(candidates, b.Abs(b.cast(order, INT32)))
    ranks = b.cast(b.Range(b.Size(order), 0, -1), FLOAT32)
    above = b.Max(b.BitCast(b.BitCast(overlap, to=INT32) + 1, to=FLOAT32), float(_FLOAT.tiny))
    types = [tensor_type(INT32, limit.ints() or [None]), tensor_type(INT32, [])]
    inputs = [_with_areas(b, b.Gather(boxes, order), ranks), ranks, limit, b.Min(above, 1), b.constant(0.0)]
    picked, count = builtins(b, "NON_MAX_SUPPRESSION_V4", inputs, types)
    return b.Gather(order, b.Abs(b.narrow(picked, 0, 0, count)))


def _with_areas(b: Builder, boxes: Value, ranks: Value) -> Value:
    """The kernel picks a box without an area over and over. Such a box overlaps none, and so does its stand-in."""
    sides = b.narrow(boxes, 1, 2, 4) - b.narrow(boxes, 1, 0, 2)
    area = b.Abs(b.narrow(sides, 1, 0, 1) * b.narrow(sides, 1, 1, 2))
    apart = b.Unsqueeze(ranks, [1]) * np.array([2, 0, 2, 0], FLOAT32) + np.array([0, _FAR, 1, _FAR + 1], FLOAT32)
    return b.Where((area > 0) & (area < _FLOAT.max / 2), boxes, apart)


def _of_float32(function: Any) -> Any:
    def restate(b: Builder, x: Value, *inputs: Value | None, **attrs: Any) -> Any:
        rule = Rule(function)
        return function(b, x, *inputs, **rule.select(attrs)) if x.dtype == FLOAT32 else None

    return restate


for _op, _function in image_lowerings(_kernel).items():
    restatement(_op)(_of_float32(_function))
