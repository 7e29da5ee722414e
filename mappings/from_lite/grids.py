"""Quantised tensors, which become QuantizeLinear and DequantizeLinear around ops on real numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphferry.ir.builder import Builder, Sizes
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT32, Array, DType, highest, lowest
from graphferry.ir.graph import Attributes
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.state.resources import Variable


@dataclass(frozen=True, eq=False)
class LiteGrid:
    """A real number is `scale * (level - zero_point)`. Both are scalars, vectors along `axis`, or blocks along it."""

    scale: Array
    zero_point: Array  # of the levels' dtype
    axis: int = 0
    block_size: int = 0

    @property
    def dtype(self) -> DType:
        return self.zero_point.dtype

    def is_like(self, other: "LiteGrid | None") -> bool:
        if other is None or self.scale.ndim or other.scale.ndim:
            return False
        return bool(self.dtype == other.dtype and self.scale == other.scale and self.zero_point == other.zero_point)

    def reals(self, b: Builder, levels: Value) -> Value:
        if self.dtype.itemsize <= 4 and (levels.is_literal or self.dtype == INT32) and not self.zero_point.any():
            return b.DequantizeLinear(levels, self.scale, **self._attrs())
        if self.dtype.itemsize < 4:
            return b.DequantizeLinear(levels, self.scale, self.zero_point, **self._attrs())
        scale, zero = self._spread(levels)
        return b.cast((b.cast(levels, FLOAT64) - zero) * scale, FLOAT32)

    def levels(self, b: Builder, reals: Value) -> Value:
        if self.dtype.itemsize < 4:
            return b.QuantizeLinear(reals, self.scale, self.zero_point, **self._attrs())
        scale, zero = self._spread(reals)
        steps = b.Round(b.cast(reals, FLOAT64) / scale) + zero
        return b.cast(b.Clip(steps, lowest(self.dtype), highest(self.dtype)), self.dtype)

    def _attrs(self) -> Attributes:
        return {"axis": self.axis, "block_size": self.block_size} if self.scale.ndim else {}

    def _spread(self, x: Value) -> tuple[Array, Array]:
        shape = [-1] + [1] * (x.rank - self.axis - 1) if self.scale.ndim else []
        return self.scale.astype(FLOAT64).reshape(shape), self.zero_point.astype(FLOAT64).reshape(shape)


class VariableTensor(Variable):
    """The state of a fused recurrent op."""

    def __init__(self, name: str, dtype: DType, shape: tuple[int, ...], grid: LiteGrid | None) -> None:
        super().__init__(name, dtype, shape, is_ref=False)
        self.grid = grid

    def reset(self, b: Builder) -> None:
        zero = np.zeros((), self.dtype) if self.grid is None else self.grid.zero_point.flat[0]
        self.value = b.full([size or 0 for size in self.shape or ()], zero, self.dtype)

    def load(self, b: Builder) -> Value:
        return self.value if self.grid is None else self.grid.reals(b, self.value)

    def store(self, b: Builder, reals: Value) -> None:
        self.value = reals if self.grid is None else self.grid.levels(b, reals)

    def rounded(self, b: Builder, reals: Value) -> Value:
        return reals if self.grid is None else self.grid.reals(b, self.grid.levels(b, reals))


def transposed(b: Builder, weights: Value, perm: Sequence[int]) -> Value:
    """What is stored is transposed, so that a quantised or float16 weight still leads straight into its layer."""
    node = weights.produced_by("DequantizeLinear", "Cast")
    if node is None or not node.input(0).is_literal or node.attrs.get("block_size"):
        return b.Transpose(weights, perm=perm)
    stored = b.Transpose(node.input(0), perm=perm).tensor
    if stored is None:
        return b.Transpose(weights, perm=perm)
    is_per_axis = node.op != "Cast" and node.input(1).rank
    attrs = node.attrs | {"axis": list(perm).index(node.attrs["axis"])} if is_per_axis else node.attrs
    return b.emit(node.op, [b.constant(stored, name=node.input(0).name), *node.inputs[1:]], attrs)[0]


def reshaped(b: Builder, x: Value, shape: Sizes) -> Value:
    return _on_levels(b, x, lambda levels: b.reshape(levels, shape)) or b.reshape(x, shape)


def gathered(b: Builder, table: Value, gather: Callable[[Value], Value], is_by_rows: bool) -> Value:
    """`gather(table)`, without making all of a stored table real first."""
    node = table.produced_by("DequantizeLinear", "Cast")
    if node is None or not node.input(0).is_literal:
        return gather(table)
    if node.op == "Cast":
        return b.cast(gather(node.input(0)), table.dtype)
    if not node.input(1).rank or not is_by_rows or node.attrs["axis"] or node.attrs["block_size"]:
        return _on_levels(b, table, gather) or gather(table)
    trailing = list(range(1 - table.rank, 0))

    def by_row(parameter: Value) -> Value:
        rows = b.cast(gather(parameter), FLOAT32)
        return b.Unsqueeze(rows, trailing) if trailing else rows

    steps, zero = b.cast(gather(node.input(0)), FLOAT32), node.optional_input(2)
    if zero is not None and any(zero.ints() or ()):
        steps = steps - by_row(zero)
    return steps * by_row(node.input(1))


def _on_levels(b: Builder, x: Value, move: Callable[[Value], Value]) -> Value | None:
    node = x.produced_by("DequantizeLinear")
    if node is None or node.input(1).rank:
        return None
    return b.repeat(node, [move(node.input(0)), *node.inputs[1:]])[0]
