"""MaxPool and AveragePool, channels last."""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, lowest
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.pooling import counted_taps, counts_every_tap
from graphferry.ir.ops.nn.windows import size_of, windows_of
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.kernels import HALVES
from graphferry.mappings.to_tf.native import native
from graphferry.mappings.to_tf.registry import lowering
from graphferry.mappings.to_tf.windows import Sliding, to_channels_first, to_channels_last


def _sliding(b: Builder, node: Node) -> Sliding | None:
    """None if TensorFlow has no such pool."""
    x, windows = node.input(0), windows_of(node.attrs)
    has_kernel = len(windows) < 3 or (len(windows) == 3 and x.dtype in {FLOAT32, *HALVES})
    if not has_kernel or any(window.dilation > 1 and window.size > 1 for window in windows):
        return None
    return Sliding.of(b, x, windows, node.output)


def _pool(b: Builder, op: str, x: Value, sliding: Sliding, fill: float, *, allows_same: bool) -> Value:
    data, padding = sliding.padded(b, to_channels_last(b, x), fill, allows_same=allows_same)
    shape = [x.shape[0], *sliding.places, x.shape[1]]
    attrs = {"ksize": sliding.each("size"), "strides": sliding.each("stride"), "padding": padding}
    return to_channels_first(b, native(b, f"{op}3D" if x.rank == 5 else op, [data], x.dtype, shape, **attrs), x.rank)


@lowering("MaxPool")
def max_pool(b: Builder, x: Value, *, node: Node) -> list[Value | None] | None:
    sliding = None if any(indices.users for indices in node.outputs[1:]) else _sliding(b, node)
    if sliding is None:
        return None
    return [_pool(b, "MaxPool", x, sliding, lowest(x.dtype), allows_same=True), None][: len(node.outputs)]


@lowering("AveragePool")
def average_pool(b: Builder, x: Value, *, count_include_pad: int, node: Node, **attrs: Any) -> Value | None:
    """TensorFlow leaves SAME's padding out of the mean. Any other padding counts, which a factor corrects."""
    sliding, wide = _sliding(b, node), widened(b, x)
    if sliding is None:
        return None
    y = _pool(b, "AvgPool", wide, sliding, 0, allows_same=not count_include_pad)
    windows = windows_of(attrs)
    is_counted = counts_every_tap(windows, count_include_pad) if count_include_pad else sliding.is_same
    if sliding.is_padded and not is_counted:
        for axis, window in enumerate(windows, 2):
            y = y * (window.size / counted_taps(b, wide, axis, window, size_of(b, y, axis), count_include_pad))
    return b.cast(y, x.dtype)
