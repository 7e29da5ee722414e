"""Runs a graph with the IR's own NumPy kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.errors import Error, ExecutionFailed
from graphferry.ir.evaluation import FAULTS, bind
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.legalize import legalize
from graphferry.ir.registry import definition
from graphferry.ir.value import Value

Observer = Callable[[Node, Sequence[Any], Sequence[Any]], None]


class _Step(NamedTuple):
    node: Node
    call: Callable[..., list[Any]]
    reads: list[int]
    writes: list[int]
    frees: list[int]


class Program:
    """A graph, ready to run any number of times and from any thread. It holds the weights in memory."""

    def __init__(self, graph: Graph, observer: Observer | None = None) -> None:
        """`graph` may hold only ops with kernels. `observer` sees each node with its inputs and outputs."""
        self.graph = graph
        self._observer = observer
        self._slots: dict[Value | None, int] = {None: 0}
        self._initial: list[Any] = [None]
        self._parameters = [self._slot(value) for value in (*graph.inputs, *graph.captures)]
        self._steps = [self._step(node) for node in graph.nodes]
        self._results = [self._slot(value) for value in graph.results]
        needed = set(self._results)
        for step in reversed(self._steps):
            step.frees.extend({*step.reads, *step.writes} - needed)
            needed.update(step.reads)

    def _slot(self, value: Value | None) -> int:
        if value not in self._slots:
            self._slots[value] = len(self._initial)
            self._initial.append(value.constant() if value is not None and value.is_literal else None)
        return self._slots[value]

    def _step(self, node: Node) -> _Step:
        types = [value.type for value in node.outputs]
        call = self._with_subgraphs(node) if node.subgraphs else bind(definition(node.op), node.attrs, types)
        return _Step(node, call, list(map(self._slot, node.inputs)), list(map(self._slot, node.outputs)), [])

    def _with_subgraphs(self, node: Node) -> Callable[..., list[Any]]:
        programs = {name: Program(x, self._observer) for name, x in node.attrs.items() if isinstance(x, Graph)}
        op, types, count = definition(node.op), [value.type for value in node.outputs], len(node.operands)

        def call(*inputs: Any) -> list[Any]:
            captured = iter(inputs[count:])
            closures = {name: _Closure(x, [next(captured) for _ in x.graph.captures]) for name, x in programs.items()}
            return bind(op, node.attrs | closures, types)(*inputs[:count])

        return call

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


class _Closure:
    """A subgraph as a kernel sees it."""

    def __init__(self, program: Program, captured: Sequence[Any]) -> None:
        self.graph = program.graph
        self._program = program
        self._captured = captured

    def __call__(self, *arguments: Any) -> list[Any]:
        return self._program(*arguments, *self._captured)


def compile_graph(graph: Graph, observer: Observer | None = None) -> Program:
    runnable = graph.copy()
    legalize(runnable, lambda node: definition(node.op).kernel is not None, "the NumPy executor")
    return Program(runnable, observer)
