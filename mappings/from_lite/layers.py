"""Dense layers, convolutions, pools and resizing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, DType, is_float
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.ops.nn.windows import Size, size_of, sizes_of
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.grids import reshaped, transposed
from graphferry.mappings.from_lite.registry import Operands, as_tf, from_lite
from graphferry.mappings.from_tf.math.rounding import round_half_away
from graphferry.mappings.from_tf.nn.convolutions import convolve, elements_of, groups_of, spread
from graphferry.mappings.from_tf.nn.windows import DataFormat, SpatialWindow, fixed_size, ranked

_AXES = {4: "hw", 5: "dhw"}
# From each op's layout of filters to ONNX's.
_FILTER_PERMS = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
}


@from_lite("FULLY_CONNECTED", layer=(0, 1, 2), limits="no shuffled weights")
def dense(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    keep_num_dims: bool = False,
    weights_format: str = "DEFAULT",
    quant_spec: bytes = b"",
) -> Value:
    if weights_format != "DEFAULT" or quant_spec:
        cause = "its weights are in a layout for one special kernel"
        raise Unsupported(cause, remedy="Export the model with the default layout of weights.")
    weights = ranked(b, weights, 2)
    bias = bias and (bias if bias.rank == 1 else b.reshape(bias, [-1]))
    if keep_num_dims and x.rank != 2:
        y = x @ transposed(b, weights, [1, 0])
        return y if bias is None else y + bias
    depth = weights.shape[1]
    if x.maybe_shape is None or x.rank != 2 or (x.shape[1] != depth and not keep_num_dims):
        x = reshaped(b, x, [-1, size_of(b, weights, 1)])
    return b.Gemm(x, weights, bias, transB=1)


@from_lite("BATCH_MATMUL", takes=Operands.WEIGHTS)
def batch_matmul(
    b: Builder, x: Value, y: Value, *, dtypes: Sequence[DType], adj_x: bool = False, adj_y: bool = False
) -> Value:
    def oriented(z: Value, is_flipped: bool) -> Value:
        z = transposed(b, z, [*range(z.rank - 2), z.rank - 1, z.rank - 2]) if is_flipped else z
        return b.cast(z, dtypes[0])

    return oriented(x, adj_x) @ oriented(y, adj_y)


def window_of(kernel: Sequence[Size], options: dict[str, Any]) -> SpatialWindow:
    if options["padding"] not in ("SAME", "VALID"):
        raise InvalidModel(f"there is no padding number {options['padding']}")
    axes = _AXES[len(kernel) + 2]
    strides = [1, *(options[f"stride_{axis}"] for axis in axes), 1]
    dilations = [1, *(options.get(f"dilation_{axis}_factor", 1) for axis in axes), 1]
    return DataFormat(len(strides)).window(kernel, strides, options["padding"], dilations)


def _biased(b: Builder, y: Value, bias: Value | None) -> Value:
    """As an input of the convolution, where runtimes look for a quantised bias."""
    if bias is None:
        return y
    if node := y.produced_by("Conv", "ConvTranspose"):
        return b.repeat(node, [*node.inputs[:2], bias if bias.rank == 1 else b.reshape(bias, [-1])])[0]
    return y + b.reshape(bias, [-1] + [1] * (y.rank - 2))


@from_lite("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", layer=(0, 1, 2))
def convolution(b: Builder, x: Value, filter: Value, bias: Value | None = None, *, op: str, **options: Any) -> Value:
    layout = DataFormat(len(_FILTER_PERMS[op]))
    x, weights = layout.to_channels_first(b, x), transposed(b, ranked(b, filter, layout.rank), _FILTER_PERMS[op])
    if op != "DEPTHWISE_CONV_2D":
        groups = groups_of(x.shape[1], weights.shape[1])
    elif isinstance(x.shape[1], int) or options["depth_multiplier"] < 1:  # the kernel goes by the shapes
        groups = fixed_size(x, 1, "the number of channels")
    else:
        groups = fixed_size(weights, 0, "the number of filters") // options["depth_multiplier"]
    y = convolve(b, x, weights, groups, window_of(sizes_of(b, weights)[2:], options))
    return layout.from_channels_first(b, _biased(b, y, bias))


@from_lite("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", layer=(2, 1, 3))
def transposed_convolution(
    b: Builder, shape: Value, filter: Value, x: Value, bias: Value | None = None, *, op: str, **options: Any
) -> Value:
    layout = DataFormat(len(_FILTER_PERMS[op]))
    x, weights = layout.to_channels_first(b, x), transposed(b, ranked(b, filter, layout.rank), _FILTER_PERMS[op])
    sizes = layout.spatial(elements_of(b, shape, layout.rank))
    window = window_of(sizes_of(b, weights)[2:], options)
    # The padding follows from the output's size alone, which need not be the one that the input's implies.
    pads = b.vector(window.pads(sizes)).ints()
    y = spread(b, x, weights, 1, window if pads is None else replace(window, fixed_pads=pads), sizes)
    return layout.from_channels_first(b, _biased(b, y, bias))


def _pooled(b: Builder, op: str, x: Value, options: dict[str, Any]) -> Value:
    window = window_of([options["filter_height"], options["filter_width"]], options)
    ksize, strides = (1, *window.kernel, 1), (1, *window.strides, 1)
    return as_tf(b, op, x, ksize=ksize, strides=strides, padding=options["padding"], data_format="NHWC")


def _in_floats(b: Builder, x: Value) -> Value:
    return x if is_float(x.dtype) else b.cast(x, FLOAT32)


def _like(b: Builder, y: Value, x: Value) -> Value:
    return b.cast(y if is_float(x.dtype) else round_half_away(b, y), x.dtype)


@from_lite("MAX_POOL_2D")
def max_pool(b: Builder, x: Value, **options: Any) -> Value:
    return _pooled(b, "MaxPool", x, options)


@from_lite("AVERAGE_POOL_2D")
def average_pool(b: Builder, x: Value, **options: Any) -> Value:
    return _like(b, _pooled(b, "AvgPool", _in_floats(b, x), options), x)


@from_lite("L2_POOL_2D")
def root_mean_square_pool(b: Builder, x: Value, **options: Any) -> Value:
    return b.Sqrt(_pooled(b, "AvgPool", x * x, options))


@from_lite("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(b: Builder, x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    return as_tf(b, "LRN", x, depth_radius=radius, bias=bias, alpha=alpha, beta=beta)


@from_lite("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", takes=Operands.COPIES)
def resize(
    b: Builder, x: Value, size: Value, *, op: str, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    attrs = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    y = as_tf(b, op.title().replace("_", ""), x, size, **attrs)
    return y if y.dtype == x.dtype else _like(b, y, x)
