"""Runs a graph on a backend, but for the nodes that a plug-in has a kernel for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphferry.executor.compiled import Compiled
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Error, Unsupported
from graphferry.ir.evaluation import bind
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import Op
from graphferry.ir.value import Value

RunPiece = Callable[[Graph, dict[str, Any]], Mapping[str, Any]]
_Step = tuple[Callable[..., Sequence[Any]], Sequence[Value | None], Sequence[Value]]  # a call, what it reads and writes


def partitioned(graph: Graph, kernels: Mapping[str, Op], run_piece: RunPiece) -> Compiled:
    """The nodes between the kernels make up as few pieces as can be."""
    stages: dict[Node, int] = {}
    pieces: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if inner := next((x for part in node.subgraphs for x in part.walk() if x.op in kernels), None):
            cause = f"the kernel for {inner.op} cannot be called from inside another runtime's {node.op}"
            raise Unsupported(cause, node=str(inner), remedy="Give the op a decomposition, or use the backend 'numpy'.")
        latest = max((stages[x.producer] for x in node.inputs if x and x.producer), default=0)
        # The backend has the even stages, and kernels the odd ones.
        stages[node] = latest + (latest % 2 != (node.op in kernels))
        pieces[stages[node]].append(node)
    used_later = {x for node in stages for x in node.inputs if x and x.producer and stages[x.producer] != stages[node]}
    steps: list[_Step] = []
    for stage, nodes in sorted(pieces.items()):
        if stage % 2:
            steps += [_kernel_step(node, kernels[node.op]) for node in nodes]
        else:
            steps.append(_piece_step(nodes, used_later | set(graph.results), run_piece))
    read = {*graph.results, *(value for _, reads, _ in steps for value in reads)}
    constants: dict[Value | None, Any] = {x: x and x.constant() for x in read if x is None or x.is_literal}

    def call(feeds: dict[str, Any]) -> dict[str, Any]:
        memory = constants | {value: feeds[str(value.name)] for value in graph.inputs}
        for function, reads, writes in steps:
            memory.update(zip(writes, function(*(memory[value] for value in reads)), strict=True))
        return {str(x.name): memory[result] for x, result in zip(graph.outputs, graph.results, strict=True)}

    return call


def _kernel_step(node: Node, op: Op) -> _Step:
    kernel = bind(op, node.attrs, [value.type for value in node.outputs])

    def call(*inputs: Any) -> list[Any]:
        try:
            return kernel(*inputs)
        except Error as error:
            error.locate(node=str(node))
            raise

    return call, node.inputs, node.outputs


def _piece_step(nodes: Sequence[Node], needed: set[Value], run_piece: RunPiece) -> _Step:
    made = [value for node in nodes for value in node.outputs]
    used = dict.fromkeys(x for node in nodes for x in node.inputs if x and not x.is_literal)
    reads, writes = [*(used.keys() - set(made))], [value for value in made if value in needed]
    with Builder() as b:
        copies = {value: b.typed_input(str(index), value.type) for index, value in enumerate(reads)}
        for node in nodes:
            with b.at(node.origin):
                results = b.repeat(node, [value and copies.get(value, value) for value in node.inputs])
            for old, new in zip(node.outputs, results, strict=True):
                new.refine(old.maybe_shape)
                copies[old] = new
        for index, value in enumerate(writes):
            b.output(str(index), copies[value])

    def call(*inputs: Any) -> list[Any]:
        return list(run_piece(b.graph, {str(index): feed for index, feed in enumerate(inputs)}).values())

    return call, reads, writes
