"""Nodes that ONNX allows and that ONNX Runtime's kernels reject, whatever their dtypes. They are decomposed."""

from collections.abc import Callable

from graphferry.ir.graph import Node

Limit = Callable[[Node], bool]
_LIMITS: dict[str, list[Limit]] = {}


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


@_limit("AveragePool", "LpPool", "MaxPool")
def more_than_three_axes(node: Node) -> bool:
    return len(node.attrs["kernel_shape"]) > 3
