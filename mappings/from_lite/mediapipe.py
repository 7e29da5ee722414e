"""MediaPipe's custom ops. Their options are the C structures of the builtins that they resemble."""

import struct
from collections.abc import Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, DType
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.ops.nn.windows import sizes_of
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.layers import transposed_convolution, window_of
from graphferry.mappings.from_lite.registry import clamped, from_lite
from graphferry.mappings.from_tf.nn.windows import DataFormat, ranked

_IMAGES = DataFormat(4)
_PADDINGS = {1: "SAME", 2: "VALID"}
_ACTIVATIONS = {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}
_STRIDES = ("padding", "stride_w", "stride_h")
_POOL = (*_STRIDES, "filter_width", "filter_height", "activation")


def _unpacked(data: bytes, fields: Sequence[str]) -> dict[str, Any]:
    if len(data) < 4 * len(fields):
        raise InvalidModel(f"its options have {len(data)} bytes, not {4 * len(fields)}")
    options = dict(zip(fields, struct.unpack_from(f"<{len(fields)}i", data), strict=True))
    return options | {"padding": _PADDINGS.get(options["padding"], options["padding"])}


@from_lite("Convolution2DTransposeBias", layer=(0, 1, 2))
def transposed_convolution_with_bias(b: Builder, x: Value, filter: Value, bias: Value, *, raw_options: bytes) -> Value:
    options = _unpacked(raw_options, _STRIDES)
    (batch, *sizes, _), (channels, *kernel, _) = (sizes_of(b, ranked(b, each, 4)) for each in (x, filter))
    axes = zip(sizes, kernel, (options["stride_h"], options["stride_w"]), strict=True)
    grown = [n * stride if options["padding"] == "SAME" else (n - 1) * stride + k for n, k, stride in axes]
    return transposed_convolution(
        b, b.vector([batch, *grown, channels]), filter, x, bias, op="TRANSPOSE_CONV", **options
    )


@from_lite("MaxPoolingWithArgmax2D", limits="an index counts row by row within its window")
def max_pool_with_argmax(b: Builder, x: Value, *, raw_options: bytes, dtypes: Sequence[DType]) -> list[Value]:
    options = _unpacked(raw_options, _POOL)
    window = window_of([options["filter_height"], options["filter_width"]], options)
    patches = window.patches(b, _IMAGES.to_channels_first(b, x), float("-inf"))
    flat = b.reshape(patches, [*sizes_of(b, patches)[:4], options["filter_height"] * options["filter_width"]])
    maxima = clamped(b, b.ReduceMax(flat, [4], keepdims=0), _ACTIVATIONS.get(options["activation"], "NONE"))
    indices = b.cast(b.ArgMax(flat, axis=4, keepdims=0), dtypes[1])
    return [_IMAGES.from_channels_first(b, y) for y in (maxima, indices)]


@from_lite("MaxUnpooling2D", limits="the windows must lie side by side")
def max_unpool(b: Builder, x: Value, indices: Value, *, raw_options: bytes) -> Value:
    options = _unpacked(raw_options, _POOL)
    rows, columns = options["filter_height"], options["filter_width"]
    if (rows, columns) != (options["stride_h"], options["stride_w"]):
        raise Unsupported("windows that overlap, or have gaps between them, are not supported")
    batch, height, width, channels = sizes_of(b, ranked(b, x, 4))
    places = b.reshape(b.arange(rows * columns), [rows, 1, columns, 1])
    is_chosen = b.Equal(b.Unsqueeze(b.cast(indices, INT64), [2, 4]), places)
    return b.reshape(b.Where(is_chosen, b.Unsqueeze(x, [2, 4]), 0), [batch, height * rows, width * columns, channels])
