"""Reads a matrix as a sum of other matrices times constant weights, however its products and splits are arranged."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import either_order
from graphferry.ir.value import Value


class NoMatch(Exception):
    """The graph is not what was looked for."""


@dataclass(frozen=True)
class Affine:
    """`bias + sum(source @ weight) + sum(others)`."""

    weights: dict[Value, Array]
    bias: Array
    others: tuple[Value, ...] = ()

    def __add__(self, other: Affine) -> Affine:
        if self.bias.shape != other.bias.shape or self.weights.keys() & other.weights.keys():
            raise NoMatch
        return Affine(self.weights | other.weights, self.bias + other.bias, self.others + other.others)

    def columns(self, which: slice) -> Affine:
        if self.others:
            raise NoMatch
        return Affine({x: weight[:, which] for x, weight in self.weights.items()}, self.bias[which])


def width_of(x: Value) -> int:
    if x.rank != 2 or not isinstance(width := x.shape[1], int):
        raise NoMatch
    return width


def row_of(x: Value, width: int) -> Array:
    """The constant `x`, which must be the same for every row of a matrix, as one such row."""
    content = x.constant()
    if content is None or content.shape not in ((), (1,), (1, 1), (width,), (1, width)):
        raise NoMatch
    return np.broadcast_to(content.ravel(), width)


def columns_of(x: Value) -> tuple[Value, slice]:
    """The matrix that `x` is cut from, and which of its columns `x` has."""
    if (node := x.produced_by("Split")) and node.attrs["axis"] in (1, -1):
        start = sum(map(width_of, node.outputs[: node.outputs.index(x)]))
        return node.input(0), slice(start, start + width_of(x))
    if node := x.produced_by("Slice"):
        starts, ends, axes, steps = (each and each.ints() for each in map(node.optional_input, range(1, 5)))
        if starts and ends and axes in ([1], [-1]) and (steps == [1] or node.optional_input(4) is None):
            return node.input(0), slice(starts[0], ends[0])
    return x, slice(None)


class AffineReader:
    def __init__(self, known: dict[Value, Affine]) -> None:
        self._known = dict(known)

    def __call__(self, x: Value) -> Affine:
        if x not in self._known:
            self._known[x] = self._read(x)
        return self._known[x]

    def _read(self, x: Value) -> Affine:
        width = width_of(x)
        if node := x.produced_by("Add"):
            for operand, constant in either_order(node):
                if constant.tensor is not None:
                    return self(operand) + Affine({}, row_of(constant, width))
            return self(node.input(0)) + self(node.input(1))
        if node := x.produced_by("MatMul", "Gemm"):
            return _product(node, width)
        whole, columns = columns_of(x)
        if whole is not x:
            return self(whole).columns(columns)
        return Affine({}, np.zeros(width, x.dtype), (x,))


def _product(node: Node, width: int) -> Affine:
    x, weight, bias, attrs = node.input(0), node.input(1).constant(), node.optional_input(2), node.attrs
    if weight is None or attrs.get("transA") or (attrs.get("alpha", 1), attrs.get("beta", 1)) != (1, 1):
        raise NoMatch
    joined = x.produced_by("Concat")
    sources = (
        [joined.input(i) for i in range(len(joined.inputs))] if joined and joined.attrs["axis"] in (1, -1) else [x]
    )
    if len({*sources}) < len(sources) or weight.ndim != 2:
        raise NoMatch
    parts = np.split(weight.T if attrs.get("transB") else weight, np.cumsum([*map(width_of, sources)])[:-1])
    return Affine(
        dict(zip(sources, parts, strict=True)), row_of(bias, width) if bias else np.zeros(width, weight.dtype)
    )
