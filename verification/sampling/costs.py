"""What running a graph costs, estimated from its types so that a verdict does not depend on the machine's load."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphferry.ir import dims
from graphferry.ir.dims import Dim, Sym
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.verification.sampling.sizes import Sizes, sizes_behind

# In seconds on one core, roughly.
_RUN, _NODE, _ELEMENT, _PRODUCT = 1e-3, 4e-6, 1e-9, 4e-11
_PORT_ELEMENT = 2e-8  # it is drawn or compared, and sent through a pipe
_LIKELY_TURNS = 12
_LIKELY_SIZE = 32  # at most, of a dim that the inputs' sizes do not settle


class Costs:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._terms: dict[tuple[Dim, ...] | None, float] = defaultdict(float)  # seconds for each element of a shape
        self.nodes = 0
        self._seen: Sizes = {}
        self._add(graph, 1)
        for port in (*graph.inputs, *graph.outputs):
            self._terms[port.maybe_shape] += _PORT_ELEMENT

    def _add(self, graph: Graph, turns: int) -> None:
        for node in graph.nodes:
            if node.outputs[0].tensor is not None:
                continue
            self.nodes += turns * (_LIKELY_SIZE if node.op == "NonMaxSuppression" else 1)
            for value in node.outputs:
                self._terms[value.maybe_shape] += turns * _ELEMENT
            if (shape := node.output.maybe_shape) is not None and (depth := _depth(node)):
                self._terms[(*shape, *depth)] += turns * _PRODUCT * (4 if len(shape) > 4 else 1)  # 3-D is slow
            for subgraph in node.subgraphs:
                self._add(subgraph, turns * (1 if node.op == "If" else _LIKELY_TURNS))

    def sizes_of(self, feeds: Mapping[str, Any]) -> Sizes:
        return self._seen | sizes_in(self._graph, feeds)

    def learn(self, feeds: Mapping[str, Any], results: Mapping[str, Any]) -> None:
        """Take a size that the data decide, such as the length of speech, to be as in this run."""
        shapes = ((x.maybe_shape or (), getattr(results[str(x.name)], "shape", ())) for x in self._graph.outputs)
        self._seen = sizes_behind(shapes, sizes_in(self._graph, feeds))

    def of(self, sizes: Sizes) -> float:
        """Seconds for one run."""
        sizes = self._seen | sizes
        return _RUN + self.nodes * _NODE + sum(rate * _count(shape, sizes) for shape, rate in self._terms.items())


def sizes_in(graph: Graph, feeds: Mapping[str, Any]) -> Sizes:
    given = {name.removesuffix(":0"): x.shape for name, x in feeds.items() if isinstance(x, np.ndarray)}
    shaped = [(x.maybe_shape or (), given.get(str(x.name).removesuffix(":0"), ())) for x in graph.inputs]
    return {str(dim): size for pair in shaped for dim, size in zip(*pair, strict=False) if isinstance(dim, Sym)}


def elements_of(value: Value, sizes: Sizes) -> int:
    return _count(value.maybe_shape, sizes)


def _count(shape: tuple[Dim, ...] | None, sizes: Sizes) -> int:
    if shape is None:
        return max(sizes.values(), default=1) * _LIKELY_SIZE
    guess = min(max(sizes.values(), default=_LIKELY_SIZE), _LIKELY_SIZE)
    return math.prod(guess if (size := dims.evaluate(dim, sizes)) is None else max(size, 0) for dim in shape)


def _depth(node: Node) -> tuple[Dim, ...]:
    """The dims whose product is the number of multiplications for each element of the result."""
    first, second = (x.maybe_shape if (x := node.optional_input(index)) else None for index in (0, 1))
    if node.op in ("QLinearConv", "QLinearMatMul"):
        second = node.input(3).maybe_shape
    if not first or not second:
        return ()
    if "Conv" in node.op or node.op in ("LSTM", "GRU", "RNN"):
        return second[1:]
    return first[-1:] if has_trait(node.op, Trait.LAYER) or "MatMul" in node.op or node.op == "Einsum" else ()
