"""Nodes that ONNX allows, and that the kernels which ONNX Runtime lists for them reject or miscompute."""

import ml_dtypes
import numpy as np

from graphferry.ir import dims
from graphferry.ir.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.nn.windows import windows_of
from graphferry.ir.target import Limits

LIMITS = Limits()
_HALVES = (np.float16, ml_dtypes.bfloat16)
_FAILING_DTYPES = {  # of the first input
    "Einsum": (INT32, INT64),  # summed as floats
    "GRU": (FLOAT64,),
    "LSTM": (FLOAT64,),
    "MatMul": (np.uint32, UINT64),  # when empty
    "ReduceMax": (BOOL,),  # when empty
    "ReduceMin": (BOOL,),
    "Sign": _HALVES,  # NaN gives 0
    "Softplus": _HALVES,  # expanded into log(1 + exp(x)), which overflows
}
# By mode and rank, the axes that Resize can interpolate along.
_INTERPOLATED = {
    "linear": {2: [{0, 1}], 3: [{0, 1, 2}], 4: [{2, 3}, {1, 2}], 5: [{2, 3, 4}]},
    "cubic": {2: [{0, 1}], 4: [{2, 3}]},
}


@LIMITS.on(*_FAILING_DTYPES)
def failing_dtype(node: Node) -> bool:
    return node.input(0).dtype in _FAILING_DTYPES[node.op]


@LIMITS.on("ScatterElements", "ScatterND")
def reduction_of_narrow_dtype(node: Node) -> bool:
    return node.attrs["reduction"] != "none" and node.input(0).dtype in (*_HALVES, BOOL)


@LIMITS.on("LSTM", "GRU", "RNN")
def batch_first(node: Node) -> bool:
    return bool(node.attrs["layout"])


@LIMITS.on("AveragePool", "LpPool", "MaxPool", "MaxUnpool")
def more_than_three_axes(node: Node) -> bool:
    return len(node.attrs["kernel_shape"]) > 3


@LIMITS.on("AveragePool", "LpPool", "MaxPool")
def padding_as_wide_as_window(node: Node) -> bool:
    return any(max(window.before, window.after) >= window.size for window in windows_of(node.attrs))


@LIMITS.on("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv")
def same_padding_with_gaps(node: Node) -> bool:
    """Dilation is left out of the sum, and padding that comes out negative shifts the windows."""
    if not node.attrs["auto_pad"].startswith("SAME"):
        return False
    if any(step > 1 for step in node.attrs.get("dilations", ())):
        return True
    slack = 1 if "Conv" in node.op and node.attrs["auto_pad"] == "SAME_UPPER" else 0  # that one is taken off the end
    sizes = node.attrs.get("kernel_shape") or (node.input(3 if node.op == "QLinearConv" else 1).maybe_shape or ())[2:]
    pairs = zip(node.attrs.get("strides", ()), sizes, strict=False)
    return any(isinstance(size, int) and stride > size + slack for stride, size in pairs)


@LIMITS.on("AveragePool")
def counted_overhang(node: Node) -> bool:
    is_dilated = any(step > 1 for step in node.attrs.get("dilations", ()))
    return bool(is_dilated and node.attrs["ceil_mode"] and node.attrs["count_include_pad"])


@LIMITS.on("Attention")
def scores_or_short_mask(node: Node) -> bool:
    """Masked scores come out finite, and a mask must cover every key."""
    mask, past = node.optional_input(3), node.optional_input(4)
    if len(node.outputs) > 3:
        return True
    if mask is None or any(x is not None and x.maybe_shape is None for x in node.inputs):
        return False
    keys = node.input(1).shape[-2] + (0 if past is None else past.shape[-2])
    return mask.rank < 2 or (
        dims.differ(mask.shape[-1], keys) if node.optional_input(6) is None else mask.shape[-1] != keys
    )


@LIMITS.on("ConvInteger")
def zero_point_by_channel(node: Node) -> bool:
    zero = node.optional_input(3)
    return zero is not None and zero.maybe_shape not in ((), (1,))


@LIMITS.on("MeanVarianceNormalization")
def always(node: Node) -> bool:
    """It leaves out the epsilon, and the checker cannot expand it."""
    return True


@LIMITS.on("Col2Im")
def other_than_two_axes(node: Node) -> bool:
    return node.input(1).maybe_shape != (2,)


@LIMITS.on("ConvTranspose")
def same_size_and_output_padding(node: Node) -> bool:
    """Shape inference adds the padding to the size, and the kernel does not."""
    return node.attrs["auto_pad"].startswith("SAME") and any(node.attrs.get("output_padding", ()))


@LIMITS.on("Einsum")
def implicit_capitals(node: Node) -> bool:
    equation = node.attrs["equation"]
    return "->" not in equation and equation != equation.lower()


@LIMITS.on("LRN")
def other_than_images_and_odd_windows(node: Node) -> bool:
    shape = node.input(0).maybe_shape
    is_positive = node.attrs["alpha"] > 0 and node.attrs["beta"] > 0
    return not is_positive or node.attrs["size"] % 2 == 0 or (shape is not None and len(shape) != 4)


@LIMITS.on("Pad")
def reflection_past_the_far_edge(node: Node) -> bool:
    shape, pads, given = node.input(0).maybe_shape, node.input(1).ints(), node.optional_input(3)
    if node.attrs["mode"] != "reflect" or shape is None or pads is None:
        return False
    axes = list(range(len(shape))) if given is None else given.ints() or []
    pairs = zip(axes * 2, pads, strict=False)
    return any(isinstance(size := shape[axis], int) and amount > 0 and amount >= size for axis, amount in pairs)


@LIMITS.on("Resize")
def interpolation_along_other_axes(node: Node) -> bool:
    before, after, mode = node.input(0).maybe_shape, node.output.maybe_shape, node.attrs["mode"]
    if mode == "nearest" or before is None or after is None:
        return False
    changed = {axis for axis, pair in enumerate(zip(before, after, strict=True)) if dims.differ(*pair)}
    return not any(changed <= axes for axes in _INTERPOLATED[mode].get(len(before), ()))


@LIMITS.on("Resize")
def antialiased_nearest(node: Node) -> bool:
    return node.attrs["mode"] == "nearest" and bool(node.attrs["antialias"])


@LIMITS.on("Pad")
def scalar(node: Node) -> bool:
    return node.input(0).maybe_shape == ()


@LIMITS.on("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def no_spatial_axis(node: Node) -> bool:
    shape = node.input(0).maybe_shape
    return shape is not None and len(shape) < 3


@LIMITS.on("Attention")
def past_without_present(node: Node) -> bool:
    return node.optional_input(4) is not None and len(node.outputs) < 3


@LIMITS.on("DFT")
def inverse_to_real_numbers(node: Node) -> bool:
    """It writes out of bounds."""
    return bool(node.attrs["inverse"] and node.attrs["onesided"])
