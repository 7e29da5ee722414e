"""Chooses sizes for a graph's dynamic dims that its ops are likely to accept."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim, Sym
from graphferry.ir.errors import Error
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.ops.math.elementwise import ELEMENTWISE
from graphferry.ir.types import TensorType
from graphferry.ir.value import RankUnknown

Sizes = dict[str, int]

# An odd size first, as it shows padding faults; then those that strides divide, and ever longer ones for windows.
_LADDER = (19, 32, 64, 8, 128, 4, 256, 512, 1024, 4096, 16384)
_LIKELY_RANKS = (2, 4, 3, 1, 0, 5)
_FAVOURITES = 6
_MOST_ELEMENTS = 30_000_000


class SizeChooser:
    def __init__(self, graph: Graph) -> None:
        nodes = graph.nodes
        self._shapes = [x.shape for x in graph.inputs if x.maybe_shape is not None]
        self._equalities = {pair for node in nodes for pair in _equal_dims(node) if pair[0] != pair[1]}
        self._dims = {
            dim for node in nodes for x in node.outputs for dim in x.maybe_shape or () if isinstance(dim, Sym)
        }
        # What a branch demands may not matter, but giving two dims one size does no harm.
        inner = {pair for node in graph.walk() if node.graph is not graph for pair in _equal_dims(node)}
        self._groups = self._group_symbols(self._equalities | {x for x in inner if int not in map(type, x)})
        self._ladder = [*_LADDER, *itertools.islice(dict.fromkeys(_sizes_that_reshapes_want(nodes)), 8)]

    def _group_symbols(self, equalities: set[tuple[Dim, Dim]]) -> list[tuple[set[str], int | None]]:
        """The input dims that must be equal, each group with the size that some op fixes it to."""
        groups: dict[Dim, set[Dim]] = {dim: {dim} for shape in self._shapes for dim in shape if isinstance(dim, Sym)}
        fixed: dict[Dim, int] = {}
        for a, b in sorted(equalities, key=str):
            if a in groups and b in groups and groups[a] is not groups[b]:
                merged = groups[a] | groups[b]
                groups.update(dict.fromkeys(merged, merged))
            for symbol, size in ((a, b), (b, a)):
                if symbol in groups and isinstance(size, int):
                    fixed[symbol] = size
        distinct = {id(group): group for group in groups.values()}.values()
        return [({str(x) for x in group}, next((fixed[x] for x in group if x in fixed), None)) for group in distinct]

    def _axes(self, names: set[str]) -> set[int]:
        return {axis for shape in self._shapes for axis, dim in enumerate(shape) if str(dim) in names}

    def candidates(self, batches: Sequence[int], avoid: Sizes) -> list[Sizes]:
        """Best first. `avoid` is an earlier choice, from which each dim should differ."""
        plans = [
            self._plan(batch or base, base, spread)
            for batch, base, spread in itertools.product((*batches, None), self._ladder, (True, False))
        ]
        unique = {tuple(plan.items()): plan for plan in plans}.values()
        affordable = [plan for plan in unique if self._elements(plan) <= _MOST_ELEMENTS] or [self._plan(1, 4, False)]
        ranked = sorted(affordable, key=lambda plan: (not self.fits(plan), len(plan.items() & avoid.items())))
        # Many an export calls its batch dynamic and takes only 1, so that gets its turn early.
        leading = [name for names, fixed in self._groups if not fixed and 0 in self._axes(names) for name in names]
        single = [plan for plan in ranked[_FAVOURITES:] if all(plan[name] == 1 for name in leading)][:_FAVOURITES]
        return [*ranked[:_FAVOURITES], *single, *(plan for plan in ranked[_FAVOURITES:] if plan not in single)]

    def _plan(self, batch: int, base: int, spread: bool) -> Sizes:
        """With `spread`, each axis gets its own size, which shows axes that are mixed up."""
        sizes: Sizes = {}
        for names, fixed in self._groups:
            axes = self._axes(names)
            step = (base if base % 2 == 0 else 3) * (max(axes) % 2 == 0) * spread
            sizes.update(dict.fromkeys(names, fixed or (batch if 0 in axes else base + step)))
        return sizes

    def _elements(self, sizes: Sizes) -> int:
        return sum(math.prod(dims.evaluate(dim, sizes) or 1 for dim in shape) for shape in self._shapes)

    def fits(self, sizes: Sizes) -> bool:
        pairs = ((dims.evaluate(a, sizes), dims.evaluate(b, sizes)) for a, b in self._equalities)
        lengths = (dims.evaluate(dim, sizes) for dim in self._dims)
        return all(a is None or b is None or a == b for a, b in pairs) and all(x is None or x > 0 for x in lengths)


def with_ranks(graph: Graph) -> list[Graph]:
    """`graph` itself; or, if an input's rank is unknown, a copy for each rank that its ops can take."""
    unranked = [x for x in graph.inputs if isinstance(x.type, TensorType) and x.maybe_shape is None]
    copies = []
    for rank in _LIKELY_RANKS if unranked else ():
        with Builder() as b, contextlib.suppress(Error):
            types = [x.typed([None] * rank) if x in unranked else x.type for x in graph.inputs]
            inputs = [b.typed_input(str(x.name), type) for x, type in zip(graph.inputs, types, strict=True)]
            for result in b.inline(Body(graph, ()), inputs):
                b.graph.add_output(result)
            copies.append(b.graph)
    return copies or [graph]


def _sizes_that_reshapes_want(nodes: Sequence[Node]) -> Iterator[int]:
    for node in nodes:
        if node.op == "Reshape" and node.input(0).static_shape is None:
            sizes = [dim for dim in node.output.maybe_shape or () if isinstance(dim, int) and dim > 1]
            yield from [math.prod(sizes), *sizes] if sizes else []


def _equal_dims(node: Node) -> Iterator[tuple[Dim, Dim]]:
    """Pairs of dims that the op accepts when they are equal."""
    inputs = [x for x in node.operands if x is not None and isinstance(x.type, TensorType)]
    try:
        if node.op in ELEMENTWISE:
            for a, b in itertools.combinations(inputs, 2):
                yield from (pair for pair in zip(a.shape[::-1], b.shape[::-1], strict=False) if 1 not in pair)
        elif node.op == "Concat":
            axis = node.attrs["axis"] % inputs[0].rank
            for other in inputs[1:]:
                yield from (x for at, x in enumerate(zip(inputs[0].shape, other.shape, strict=False)) if at != axis)
        elif node.op == "MatMul":
            yield inputs[0].shape[-1], inputs[1].shape[max(inputs[1].rank - 2, 0)]
        elif node.op == "Gemm":
            yield inputs[0].shape[1 - node.attrs["transA"]], inputs[1].shape[node.attrs["transB"]]
        elif node.op == "Conv":
            yield inputs[0].shape[1], inputs[1].shape[1] * node.attrs["group"]
        elif node.op in ("Reshape", "Squeeze"):
            yield dims.product(inputs[0].shape), dims.product(node.output.shape)
    except RankUnknown:
        return
