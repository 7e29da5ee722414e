"""Nodes that ONNX allows, and that the kernels which ONNX Runtime lists for them reject or miscompute."""

from collections.abc import Callable

from graphferry.ir import dims
from graphferry.ir.graph import Node
from graphferry.ir.ops.windows import windows_of

Limit = Callable[[Node], bool]
_LIMITS: dict[str, list[Limit]] = {}


_HALVES = ("tensor(float16)", "tensor(bfloat16)")
_FAILING_TYPES = {
    "Einsum": ("tensor(int32)", "tensor(int64)"),  # summed as floats
    "GRU": ("tensor(double)",),
    "LSTM": ("tensor(double)",),
    "MatMul": ("tensor(uint32)", "tensor(uint64)"),  # when empty
    "ReduceMax": ("tensor(bool)",),  # when empty
    "ReduceMin": ("tensor(bool)",),
    "Sign": _HALVES,  # NaN gives 0
}


def failing_types(node: Node) -> tuple[str, ...]:
    """Of the node's first input."""
    if node.op in ("ScatterElements", "ScatterND") and node.attrs["reduction"] != "none":
        return (*_HALVES, "tensor(bool)")
    return _FAILING_TYPES.get(node.op, ())


def exceeds_kernel(node: Node) -> bool:
    return node.op in _LIMITS and any(limit(node) for limit in _LIMITS[node.op])


def _limit(*ops: str) -> Callable[[Limit], Limit]:
    def decorate(limit: Limit) -> Limit:
        for op in ops:
            _LIMITS.setdefault(op, []).append(limit)
        return limit

    return decorate


@_limit("LSTM", "GRU", "RNN")
def batch_first(node: Node) -> bool:
    return bool(node.attrs["layout"])


@_limit("AveragePool", "LpPool", "MaxPool", "MaxUnpool")
def more_than_three_axes(node: Node) -> bool:
    return len(node.attrs["kernel_shape"]) > 3


@_limit("AveragePool", "LpPool", "MaxPool")
def padding_as_wide_as_window(node: Node) -> bool:
    return any(max(window.before, window.after) >= window.size for window in windows_of(node.attrs))


@_limit("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv")
def dilated_same_padding(node: Node) -> bool:
    return node.attrs["auto_pad"].startswith("SAME") and any(step > 1 for step in node.attrs.get("dilations", ()))


@_limit("AveragePool")
def counted_overhang(node: Node) -> bool:
    is_dilated = any(step > 1 for step in node.attrs.get("dilations", ()))
    return bool(is_dilated and node.attrs["ceil_mode"] and node.attrs["count_include_pad"])


@_limit("Attention")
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


@_limit("ConvInteger")
def zero_point_by_channel(node: Node) -> bool:
    zero = node.optional_input(3)
    return zero is not None and zero.maybe_shape not in ((), (1,))


@_limit("MeanVarianceNormalization")
def always(node: Node) -> bool:
    """It leaves out the epsilon, and the checker cannot expand it."""
    return True
