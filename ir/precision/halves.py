"""float16, wherever the numbers fit it."""

from collections.abc import Collection, Sequence

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT16, FLOAT32, Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.precision.calibration import Feed, Run, calibrate
from graphferry.ir.precision.layers import Layer, editable, like_first, set_input
from graphferry.ir.precision.placement import is_float32
from graphferry.ir.precision.recasting import converted, data_dtype, recast
from graphferry.ir.precision.scheme import Simulation
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

_PEAKS = (2.0**-8, 2.0**12)  # of an activation. Other data may reach further, and GPUs flush subnormals to zero.
_MOST_NOISE = 1e-6  # in a constant, over its power; where nothing underflows it is 5e-8
_SMALLEST_STORED = 64  # elements; below that, the cast takes more room than it saves
_TOLERANT = Trait.GENTLE | Trait.LAYER | Trait.MOVES_DATA | Trait.ORDERS


class Halves:
    def __init__(
        self, graph: Graph, layers: Sequence[Layer], arithmetic: Arithmetic, samples: Collection[Feed], run: Run
    ) -> None:
        """`samples` show which activations are too large or too small."""
        self.graph, self._computes_in_half = graph, arithmetic.computes_in_half
        self.layers = [x for x in layers if not x.is_rounded_already and _fits(x.weight)]
        self._unfit: set[Value] = set()
        if values := {x: None for node in self._half_nodes(()) if node.graph is graph for x in _activations(node)}:
            spreads = calibrate(graph, values, (), samples, run).spreads
            self._unfit = {x for x, seen in spreads.items() if seen.peak and not _PEAKS[0] <= seen.peak <= _PEAKS[1]}
        self._nodes = self._half_nodes(())

    def _half_nodes(self, wide: Collection[Layer]) -> set[Node]:
        """The products, and the tolerant ops that only they feed. Sums and norms stay wide, with what follows them."""
        products = {node for layer in self.layers if layer.is_product and layer not in wide for node in layer.nodes}
        nodes: set[Node] = set()
        for node in self.graph.walk() if self._computes_in_half else ():
            if data_dtype(node) != FLOAT32 or not self._unfit.isdisjoint(_activations(node)):
                continue
            inputs = [node.input(at) for at in like_first(node)]
            producers = {x.producer for x in inputs if x.tensor is None}
            follows = bool(producers) and producers <= nodes and _is_tolerant(node)
            if (node in products or follows) and all(_fits(x) for x in inputs if x.tensor is not None):
                nodes.add(node)
        return nodes

    def applied(self, wide: Collection[Layer]) -> Graph:
        graph, twins = editable(self.graph)
        nodes = {twins[node] for node in (self._half_nodes(wide) if wide else self._nodes)}
        kept = {x for layer in wide for node in layer.nodes for x in twins[node].inputs if x is not None}
        for layer in (x for x in self.layers if x.is_table and x not in wide):
            nodes.update(twins[node] for node in layer.nodes)  # so that only the rows that are read are widened
        store_halves([node for node in graph.walk() if node not in nodes], kept)
        recast(graph, lambda node: FLOAT16 if node in nodes else None)
        return graph

    def simulation(self, layer: Layer) -> Simulation:
        def weight() -> Array:
            return layer.weight.require_constant("a weight").astype(FLOAT16).astype(FLOAT32)

        nodes = [node for node in layer.nodes if node in self._nodes and node.graph is self.graph]
        return Simulation(
            dict.fromkeys([(node, layer.slot) for node in layer.nodes], weight),
            dict.fromkeys([(node, 0) for node in nodes], _through_half),
            dict.fromkeys([node.output for node in nodes], _through_half),
        )


def _through_half(b: Builder, x: Value) -> Value:
    """Splits off the first 11 bits by arithmetic, as a runtime may cancel two casts."""
    scaled = b.Mul(x, 2**13 + 1)
    return b.Sub(scaled, b.Sub(scaled, x))


def _activations(node: Node) -> list[Value]:
    values = (*map(node.input, like_first(node)), *node.outputs)
    return [x for x in values if is_float32(x) and x.tensor is None]


def _is_tolerant(node: Node) -> bool:
    if node.op == "Div":
        return node.input(1).tensor is not None
    is_square = node.op == "Mul" and node.input(0) is node.input(1)
    return has_trait(node.op, _TOLERANT) and not has_trait(node.op, Trait.REDUCES) and not is_square


def _fits(constant: Value) -> bool:
    """Neither a mask of -1e9 does, nor an epsilon of 1e-12."""
    content = constant.require_constant("a constant").ravel()
    with np.errstate(all="ignore"):
        errors = content.astype(FLOAT16).astype(FLOAT32) - content
        peak = np.abs(content).max(initial=0)
        return not peak or bool(np.square(errors / peak).sum() <= _MOST_NOISE * np.square(content / peak).sum())


def store_halves(nodes: list[Node], kept: Collection[Value] = ()) -> None:
    """The weights of nodes that compute in float32 are widened when the model is loaded."""
    halves: dict[Value, Value | None] = {}
    widened: dict[tuple[Value, Graph], Value] = {}
    for node in nodes:
        if not has_trait(node.op, _TOLERANT | Trait.RECURRENT) or node.subgraphs:
            continue
        for slot, x in enumerate(node.operands):
            if x is None or not x.is_literal or x.dtype != FLOAT32 or x in kept or slot not in like_first(node):
                continue
            with Builder(node.graph) as b:
                if x not in halves:
                    is_worth_it = x.tensor is not None and x.tensor.size >= _SMALLEST_STORED and _fits(x)
                    halves[x] = converted(b, x, FLOAT16) if is_worth_it else None
                if half := halves[x]:
                    widened[x, node.graph] = widened.get((x, node.graph)) or b.cast(half, FLOAT32)
                    set_input(node, slot, widened[x, node.graph])
