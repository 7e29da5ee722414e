"""Follows a sample through the source in the executor, as no runtime says which way it went."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from graphferry.executor.feeds import arrange_feeds
from graphferry.executor.numpy_backend import CompiledGraph
from graphferry.ir import dtypes
from graphferry.ir.deadline import time_limit
from graphferry.ir.dtypes import FLOAT64, Array
from graphferry.ir.errors import Error
from graphferry.ir.graph import Graph, Node
from graphferry.ir.ops.nn.windows import windows_of
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.verification import dataflow
from graphferry.verification.judging.lanes import Lanes
from graphferry.verification.judging.rounding import working
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.usage import table_key

_FLOAT32 = np.finfo(np.float32)


@dataclass
class Path:
    """What one sample reached."""

    entered: set[Graph] = field(default_factory=set)  # subgraphs
    keys: dict[Hashable, list[Array]] = field(default_factory=dict)  # that were looked up, by table
    is_fair: bool = True  # else the source overflowed, or did what runtimes are free to do differently


class Follower:
    def __init__(self, program: Lanes, tables: Collection[Hashable]) -> None:
        self._program, self._tables = program, tables
        self._path = Path()

    @cached_property
    def _compiled(self) -> CompiledGraph:
        return CompiledGraph(self._program.graph, self._observe)

    @cached_property
    def has_open_loop(self) -> bool:
        """Whether the elements of the inputs decide when some loop ends."""
        loops = [node for node in self._program.graph.walk() if node.op == "Loop"]
        return any(node.subgraphs[0].results[0] in self._program.varying and _may_stop(node) for node in loops)

    def follow(self, feeds: Feeds, seconds: float) -> Path | None:
        """None if the executor fails, or takes longer."""
        self._path = Path()
        try:
            with time_limit(seconds):
                self._compiled(*arrange_feeds(self._program.graph, feeds))
        except Error:
            return None
        return self._path

    def _observe(self, node: Node, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        path = self._path
        path.entered.add(node.graph)
        if node.op == "If":  # a branch may have no nodes
            path.entered.add(node.attrs["then_branch" if inputs[0].all() else "else_branch"])
        elif node.op == "Loop":
            path.is_fair &= not _stacks_nothing(node, results)
        elif (key := table_key(node)) is not None and key in self._tables:
            path.keys.setdefault(key, []).append(self._looked_up(node, inputs))
        if (
            path.is_fair
            and node.outputs[0] in self._program.varying
            and all(isinstance(x, np.ndarray) for x in (*inputs[:1], results[0]))
        ):
            path.is_fair = not inputs or not _is_undefined(node, inputs, results[0])
            if self._program.liberties.narrows_doubles and results[0].dtype == FLOAT64:  # a note warns of that
                sizes = np.abs(results[0][np.isfinite(results[0])])
                path.is_fair &= not ((sizes > _FLOAT32.max) | ((sizes > 0) & (sizes < _FLOAT32.tiny))).any()

    def _looked_up(self, node: Node, inputs: Sequence[Any]) -> Array:
        if node.op == "LabelEncoder":
            return inputs[0].ravel()
        if node.op == "Gather":
            return inputs[1].ravel() % inputs[0].shape[node.attrs["axis"]]
        axis = row_axis(node)
        rows = np.arange(inputs[0].shape[axis]).reshape(-1, *[1] * (inputs[0].ndim - axis - 1))
        return np.unique(self._program.exactly(node, [np.broadcast_to(rows, inputs[0].shape), *inputs[1:]])[0]).astype(
            int
        )


def row_axis(node: Node) -> int:
    """The axis of a table along which `node` picks."""
    rank = node.input(0).rank
    if node.op == "Gather":
        return int(node.attrs["axis"]) % rank
    axes = x.ints() if (x := node.optional_input(3)) is not None else None
    return max(
        (axis % rank for axis in axes or range(rank)),
        key=lambda axis: node.output.maybe_shape is not None and node.output.shape[axis] != node.input(0).shape[axis],
    )


def _may_stop(loop: Node) -> bool:
    body = loop.subgraphs[0]
    return dataflow.behind(body.results[0])[-1] is not body.inputs[1]


def _stacks_nothing(loop: Node, results: Sequence[Any]) -> bool:
    """A loop that never turns cannot tell the sizes of what it would have stacked, and runtimes guess differently."""
    stacks = list(zip(loop.outputs, results, strict=True))[len(loop.operands[2:]) :]
    return any(not len(x) and not all(isinstance(n, int) for n in (y.maybe_shape or [0, None])[1:]) for y, x in stacks)


def _is_undefined(node: Node, inputs: Sequence[Array], result: Array) -> bool:
    first = inputs[0]
    if node.attrs.get("ceil_mode"):  # some runtimes give a result for a window that is larger than its input
        axes = zip(windows_of(node.attrs), first.shape[2:], strict=True)
        if any(window.span > length + sum(window.pads(length)) for window, length in axes):
            return True
    is_arithmetic = node.op in ("Add", "Sub", "Mul", "Pow", "MatMul", "ReduceSum", "ReduceProd", "CumProd")
    if node.op == "NonMaxSuppression" and node.origin and node.origin.op.startswith("NON_MAX_SUPPRESSION"):
        return bool((first[..., :2] == first[..., 2:]).any())  # LiteRT picks a box without an area over and over
    if dtypes.is_float(first.dtype):
        floats = [working(x) for x in inputs if x is not None and dtypes.is_float(x.dtype)]
        if node.op == "Cast" and dtypes.is_integer(result.dtype):
            return not (
                (floats[0] > dtypes.lowest(result.dtype) - 1) & (floats[0] < dtypes.highest(result.dtype) + 1)
            ).all()
        if has_trait(node.op, Trait.ORDERS) or node.op in ("Relu", "Sign", "NonMaxSuppression"):
            return any(np.isnan(x).any() for x in floats)
        if node.op == "Exp" and result.dtype == np.float32:  # some kernels overflow a little early
            return bool(((result > _FLOAT32.max / 2) & np.isfinite(result)).any())
        is_narrowed = node.op == "Cast" and dtypes.is_float(result.dtype)
        return (
            (is_arithmetic or is_narrowed)
            and bool(np.isinf(working(result)).any())
            and all(np.isfinite(x).all() for x in floats)
        )
    if first.dtype.kind == "i" and node.op in ("Add", "Sub", "Mul", "Pow"):
        exact = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Pow": np.power}[node.op](
            *(x.astype(FLOAT64) for x in inputs)
        )
        return not (np.abs(exact) < dtypes.highest(result.dtype) + 1).all()
    if node.op == "BitShift":
        return bool(((inputs[1] < 0) | (inputs[1] >= 8 * first.itemsize)).any())
    return False
