"""Recomputes shapes from the symbols that they are known to hold, which takes far fewer nodes than exporters use."""

import functools

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim, Sym
from graphferry.ir.dtypes import INT64
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.rewriter import Replacement, rewrite
from graphferry.ir.value import Value


def rebuild_shapes(graph: Graph) -> None:
    scopes: dict[Graph, _Sizes] = {}
    offered: set[Node] = set()

    def rebuild(b: Builder, node: Node) -> Replacement:
        if node in offered:
            return None
        if node.graph not in scopes:
            scopes[node.graph] = _Sizes(node.graph)
        sizes = scopes[node.graph]
        replacement = sizes.compute(b, node.output) if _leaves_shape_arithmetic(node) else None
        offered.update([node, *(b.created or ())])
        if replacement is None:
            for output in node.outputs:
                sizes.learn(output)
        return replacement

    rewrite(graph, "rebuild shapes", rebuild)


def _is_shape_arithmetic(node: Node) -> bool:
    return len(node.outputs) == 1 and node.output.symbolic is not None and node is not node.graph.sink


def _leaves_shape_arithmetic(node: Node) -> bool:
    """Only the results that other ops use are rebuilt; what led to them then dies."""
    if not _is_shape_arithmetic(node) or node.output.rank > 1:
        return False
    return any(not _is_shape_arithmetic(user) or None in (user.output.sizes() or ()) for user in node.output.users)


class _Sizes:
    """For each dim, the first value of a graph that has it. Values are learnt in order, so no cycle can arise."""

    def __init__(self, graph: Graph) -> None:
        self._holders: dict[Dim, tuple[Value, int]] = {}
        for value in (*graph.captures, *graph.inputs):
            self.learn(value)

    def learn(self, value: Value) -> None:
        for axis, dim in enumerate(value.maybe_shape or ()):
            if isinstance(dim, Sym):
                self._holders.setdefault(dim, (value, axis))

    def compute(self, b: Builder, value: Value) -> Value | None:
        sizes = [size for size in value.sizes() or () if size is not None]
        if not sizes or (len(sizes),) != (value.static_shape or (1,)) or not all(map(self._can_compute, sizes)):
            return None
        vector = self._whole_shape(b, sizes) or b.vector([self._piece(b, size) for size in sizes])
        return b.cast(vector if value.rank else b.Squeeze(vector, [0]), value.dtype)

    def _whole_shape(self, b: Builder, sizes: list[Dim]) -> Value | None:
        for size in sizes:
            if size in self._holders and list(self._holders[size][0].shape) == sizes:
                return b.Shape(self._holders[size][0])
        return None

    def _factors(self, size: Sym) -> list[tuple[int, list[Dim]]]:
        return [(factor, [Sym({(atom,): 1}) for atom in monomial]) for monomial, factor in size.terms.items()]

    def _is_polynomial_of_held(self, size: Sym) -> bool:
        return all(atom in self._holders for _, atoms in self._factors(size) for atom in atoms)

    def _can_compute(self, size: Dim) -> bool:
        return isinstance(size, int) or size in self._holders or self._is_polynomial_of_held(size)

    def _piece(self, b: Builder, size: Dim) -> Value:
        if isinstance(size, int):
            return b.constant([size], INT64)
        # A product of input dims is worth its few nodes: reading it off a later tensor would block fusions there.
        if size.atom is None and self._is_polynomial_of_held(size):
            terms = []
            for factor, atoms in self._factors(size):
                parts = [*atoms, factor] if factor != 1 or not atoms else atoms
                terms.append(functools.reduce(b.Mul, [self._piece(b, part) for part in parts]))
            return functools.reduce(b.Add, terms)
        holder, axis = self._holders[size]
        return b.Shape(holder, start=axis, end=axis + 1)
