"""Runs a graph with the IR's own NumPy kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.executor.shortcuts import shortcut
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import Error, ExecutionFailed
from graphferry.ir.evaluation import FAULTS, SMALL, bind
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.legalize import legalize
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.passes.rewriter import Replacement, rewrite
from graphferry.ir.registry import definition
from graphferry.ir.target import Target
from graphferry.ir.value import Value

LARGEST_PRECOMPUTED_BYTES = 1 << 26
Observer = Callable[[Node, Sequence[Any], Sequence[Any]], None]


class _Instruction(NamedTuple):
    node: Node
    call: Callable[..., list[Any]]
    reads: list[int]
    writes: list[int]
    frees: list[int]


class CompiledGraph:
    """A graph, ready to run any number of times and from any thread. It holds the weights in memory."""

    def __init__(self, graph: Graph, observer: Observer | None = None, *, takes_shortcuts: bool = False) -> None:
        """`graph` may hold only ops with kernels. `observer` sees each node with its inputs and outputs."""
        self.graph = graph
        self._takes_shortcuts = takes_shortcuts
        self._observer = observer
        self._slots: dict[Value | None, int] = {None: 0}
        self._initial: list[Any] = [None]
        self._parameters = [self._slot(value) for value in (*graph.inputs, *graph.captures)]
        self._steps = [self._step(node) for node in graph.nodes]
        self._results = [self._slot(value) for value in graph.results]
        needed = set(self._results)
        for index, step in reversed(list(enumerate(self._steps))):
            step.frees.extend({*step.reads, *step.writes} - needed)
            needed.update(step.reads)
            if takes_shortcuts:
                dying = [value for value in step.node.inputs if self._slots[value] in step.frees]
                self._steps[index] = step._replace(call=shortcut(step.node, dying) or step.call)

    def _slot(self, value: Value | None) -> int:
        if value not in self._slots:
            self._slots[value] = len(self._initial)
            self._initial.append(_resident(value) if value is not None and value.is_literal else None)
        return self._slots[value]

    def _step(self, node: Node) -> _Instruction:
        call = call_of(node, self._observer, takes_shortcuts=self._takes_shortcuts)
        return _Instruction(node, call, list(map(self._slot, node.inputs)), list(map(self._slot, node.outputs)), [])

    def __call__(self, *arguments: Any) -> list[Any]:
        memory = self._initial.copy()
        for slot, argument in zip(self._parameters, arguments, strict=True):
            memory[slot] = argument
        with np.errstate(all="ignore"):
            for node, call, reads, writes, frees in self._steps:
                inputs = [memory[slot] for slot in reads]
                try:
                    outputs = call(*inputs)
                except Error as error:
                    error.locate(node=str(node))
                    raise
                except (*FAULTS, MemoryError) as fault:
                    raise ExecutionFailed(f"{node.op} failed: {fault}", node=str(node)) from fault
                if self._observer is not None:
                    self._observer(node, inputs, outputs)
                for slot, output in zip(writes, outputs, strict=True):
                    memory[slot] = output
                for slot in frees:
                    memory[slot] = None
        return [memory[slot] for slot in self._results]


def call_of(node: Node, observer: Observer | None = None, *, takes_shortcuts: bool = False) -> Callable[..., list[Any]]:
    """The node as a function of all its inputs. `observer` sees the nodes of its subgraphs."""
    op, types, count = definition(node.op), [value.type for value in node.outputs], len(node.operands)
    if not node.subgraphs:
        return bind(op, node.attrs, types)
    programs = {
        name: CompiledGraph(x, observer, takes_shortcuts=takes_shortcuts)
        for name, x in node.attrs.items()
        if isinstance(x, Graph)
    }

    def call(*inputs: Any) -> list[Any]:
        captured = iter(inputs[count:])
        closures = {name: _Closure(x, [next(captured) for _ in x.graph.captures]) for name, x in programs.items()}
        return bind(op, node.attrs | closures, types)(*inputs[:count])

    return call


class _Closure:
    """A subgraph as a kernel sees it."""

    def __init__(self, program: CompiledGraph, captured: Sequence[Any]) -> None:
        self.graph = program.graph
        self._program = program
        self._captured = captured

    def __call__(self, *arguments: Any) -> list[Any]:
        return self._program(*arguments, *self._captured)


def _resident(constant: Value) -> Array:
    """Laid out once as BLAS wants it, so that no run has to copy it. A broadcast stays a view."""
    array = constant.require_constant("a weight")
    return array if 0 in array.strides and array.size > SMALL else np.require(array, requirements=["C", "A"])


def _expand_composites(graph: Graph) -> None:
    legalize(graph, Target("the NumPy executor", lambda node: definition(node.op).kernel is not None))


def _precompute(b: Builder, node: Node) -> Replacement:
    """Unlike a file, memory has room for weights that are dequantised or tiled."""
    tensors = [x.tensor for x in node.outputs if x.tensor is not None and x.tensor.nbytes <= LARGEST_PRECOMPUTED_BYTES]
    return None if b.is_conditional or len(tensors) < len(node.outputs) else list(map(b.constant, tensors))


def compile_graph(graph: Graph, observer: Observer | None = None) -> CompiledGraph:
    """A program that runs each node as it stands, and so shares no rewrite with a conversion."""
    return CompiledGraph(with_kernels(graph), observer)


def with_kernels(graph: Graph) -> Graph:
    """A copy in which each op has a kernel."""
    runnable = graph.copy()
    _expand_composites(runnable)
    return runnable


def compile_for_speed(graph: Graph) -> CompiledGraph:
    runnable = graph.copy()
    optimize(runnable)
    _expand_composites(runnable)
    rewrite(runnable, "precompute", _precompute)
    return CompiledGraph(runnable, takes_shortcuts=True)
