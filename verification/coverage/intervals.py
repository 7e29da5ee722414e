"""The range that the ops before a tensor keep it in, whatever the inputs."""

import itertools
from collections.abc import Iterable

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.evaluation import SMALL
from graphferry.ir.graph import Node
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

Interval = tuple[float, float]
ANY: Interval = (-np.inf, np.inf)
_RANGES: dict[str, Interval] = {
    **dict.fromkeys(["Abs", "ComplexAbs", "Exp", "Softplus", "Sqrt"], (0, np.inf)),
    **dict.fromkeys(["Cos", "Erf", "Sign", "Sin", "Tanh"], (-1, 1)),
    **dict.fromkeys(["Sigmoid", "Softmax"], (0, 1)),
}


class Intervals:
    def __init__(self, nodes: Iterable[Node]) -> None:
        """`nodes` have kernels, and producers come first."""
        self._found: dict[Value, Interval] = {}
        with np.errstate(all="ignore"):
            for node in nodes:
                if node.operands and node.operands[0] is not None and not node.subgraphs:
                    self._found[node.output] = self._of_node(node)

    def of(self, value: Value | None) -> Interval:
        if value is None or not isinstance(value.type, TensorType) or value.dtype.kind not in "fiub":
            return ANY
        if value.tensor is not None and 0 < value.tensor.size <= SMALL:
            content = value.tensor.numpy()
            return float(content.min()), float(content.max())
        low, high = self._found.get(value, ANY)
        return max(low, dtypes.lowest(value.dtype)), min(high, dtypes.highest(value.dtype))

    def _of_node(self, node: Node) -> Interval:
        ranges = list(map(self.of, node.operands))
        lows, highs = zip(*ranges, strict=True)
        if node.op in _RANGES:
            return _RANGES[node.op]
        if node.op in ("Max", "Relu", "Min"):
            choose, zero = min if node.op == "Min" else max, [0.0] * (node.op == "Relu")
            return choose([*lows, *zero]), choose([*highs, *zero])
        if node.op == "Clip":
            low, high = (*ranges[1:], ANY, ANY)[:2]
            return min(max(lows[0], low[0]), high[0] if high != ANY else np.inf), min(
                max(highs[0], low[1] if low != ANY else -np.inf), high[1]
            )
        if node.op in ("Add", "Sub", "Mul") or (node.op == "Div" and lows[1] > 0):
            combine = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}[node.op]
            corners = np.nan_to_num(
                [combine(float(a), float(b)) for a, b in itertools.product(*ranges)], posinf=np.inf, neginf=-np.inf
            )
            return 0 if node.op == "Mul" and node.inputs[0] is node.inputs[1] else corners.min(), corners.max()
        if node.op in ("Concat", "Where"):
            return min(lows[node.op == "Where" :]), max(highs[node.op == "Where" :])
        if has_trait(node.op, Trait.REARRANGES | Trait.ORDERS) or node.op in ("Cast", "ReduceMean"):
            return ranges[0]
        return (min(lows[0], 0), max(highs[0], 0)) if node.op in ("Pad", "AveragePool") else ANY
