"""Chooses sizes for a graph's dynamic dims that its ops are likely to accept, and that fit in memory."""

import bisect
import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim, Sym
from graphferry.ir.errors import Error
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, Type
from graphferry.verification.sampling.size_constraints import Equality, equalities

Sizes = dict[str, int]

# An odd size first, as it shows padding faults; then those that strides divide, and ever longer ones for windows.
_LADDER = (19, 32, 64, 8, 128, 4, 256, 512, 1024, 4096, 16384)
_LIKELY_RANKS = (2, 4, 3, 1, 0, 5)
_FAVOURITES = 6
_SOLVED_SIZES = range(1, 1 << 17)
_MOST_REPAIRS = 8
MOST_BYTES = 256 << 20  # of any one tensor that a sample gives rise to; a runtime holds a few such at a time


class _Group(NamedTuple):
    """Input dims that must be equal."""

    names: frozenset[str]
    axes: frozenset[int]
    fixed: int | None  # the size that some op demands


class SizeChooser:
    def __init__(self, graph: Graph) -> None:
        self.graph, nodes = graph, graph.nodes
        shapes = [x.shape for x in graph.inputs if x.maybe_shape is not None]
        self._equalities = equalities(nodes)
        self._dims = {
            dim for node in nodes for x in node.outputs for dim in x.maybe_shape or () if isinstance(dim, Sym)
        }
        self._types = {type for type in _tensor_types(graph) if type.static_shape is None}
        # What a branch demands may not matter, but giving two dims one size does no harm.
        inner = equalities(node for node in graph.walk() if node.graph is not graph)
        self._groups = _grouped(shapes, [*self._equalities, *(x for x in inner if int not in map(type, x))])
        # A dim that leads one input and not another, as a count of anchors does, is the batch only if none other is.
        leading = [group for group in self._groups if 0 in group.axes]
        self._batches = [group for group in leading if group.axes == {0}] or leading
        wanted = list(dict.fromkeys(_sizes_that_reshapes_want(nodes)))[:8]
        # No equality says what suits a reshape of a tensor of unknown rank.
        blind = _sizes_that_reshapes_want([x for x in nodes if x.op == "Reshape" and x.input(0).maybe_shape is None])
        self._ladder = list(dict.fromkeys([_LADDER[0], *itertools.islice(blind, 1), *_LADDER, *wanted]))

    def candidates(self, batches: Sequence[int], avoid: Sizes) -> list[Sizes]:
        """Best first. `avoid` is an earlier choice, from which each dim should differ."""
        plans = (
            self._plan(batch or base, base, spread)
            for batch, base, spread in itertools.product((*batches, None), self._ladder, (True, False))
        )
        unique = _unique(self._solved(plan) for plan in _unique(plans))
        small = [plan for plan in unique if _largest(self._types, plan, 1) <= MOST_BYTES]
        ranked = sorted(
            small or [self._solved(self._plan(1, 4, False))],
            key=lambda plan: (not self.fits(plan), len(plan.items() & avoid.items())),
        )
        # Many an export calls its batch dynamic and takes only 1, so that gets its turn early.
        leading = [name for group in self._batches if not group.fixed for name in group.names]
        single = [plan for plan in ranked[_FAVOURITES:] if all(plan[name] == 1 for name in leading)][:_FAVOURITES]
        return [*ranked[:_FAVOURITES], *single, *(plan for plan in ranked[_FAVOURITES:] if plan not in single)]

    def resized(self, sizes: Sizes, name: str, size: int) -> Sizes:
        """`sizes` with `size` for the dim `name`, and with the dims that depend on it following."""
        group = next(group for group in self._groups if name in group.names)
        return self._solved(sizes | dict.fromkeys(group.names, size), pinned=group)

    def tied_to(self, name: str) -> frozenset[str]:
        """The dims that must have the same size."""
        return next(group.names for group in self._groups if name in group.names)

    def fits(self, sizes: Sizes) -> bool:
        lengths = (dims.evaluate(dim, sizes) for dim in self._dims)
        return not self._broken(sizes) and all(x is None or x > 0 for x in lengths)

    def is_affordable(self, sizes: Sizes) -> bool:
        """Ask this before a sample runs. `candidates` only drops what the symbolic dims show to be too large."""
        if _largest(self._types, sizes, max(sizes.values(), default=1)) <= MOST_BYTES:
            return True
        types = [
            x.type if x.maybe_shape is None else x.typed(dims.evaluate(dim, sizes) for dim in x.shape)
            for x in self.graph.inputs
        ]
        pinned = _retyped(self.graph, types)
        # Weights and what is computed from them alone are there at any size.
        static = _largest((type for type in _tensor_types(self.graph) if type.static_shape), {}, 1)
        return pinned is not None and _largest(_tensor_types(pinned), sizes, 1) <= max(MOST_BYTES, static)

    def _plan(self, batch: int, base: int, spread: bool) -> Sizes:
        """With `spread`, each axis gets its own size, which shows axes that are mixed up."""
        sizes: Sizes = {}
        for group in self._groups:
            step = (base if base % 2 == 0 else 3) * (max(group.axes) % 2 == 0) * spread
            sizes.update(dict.fromkeys(group.names, group.fixed or (batch if group in self._batches else base + step)))
        return sizes

    def _broken(self, sizes: Sizes) -> list[Equality]:
        return [pair for pair in self._equalities if _gap(pair, sizes)]

    def _solved(self, sizes: Sizes, pinned: _Group | None = None) -> Sizes:
        """Changes one group at a time, for as long as that leaves fewer equalities broken."""
        broken = self._broken(sizes)
        for _ in range(_MOST_REPAIRS):
            repairs = (x for pair in broken[:_MOST_REPAIRS] for x in self._repairs(pair, sizes, pinned))
            better = next((x for x in repairs if len(self._broken(x)) < len(broken)), None)
            if better is None:
                break
            sizes, broken = better, self._broken(better)
        return sizes

    def _repairs(self, pair: Equality, sizes: Sizes, pinned: _Group | None) -> Iterator[Sizes]:
        """A dim that is on both sides is left alone: that is about what strides divide, which the ladder serves."""
        left, right = sorted(map(dims.symbols, pair), key=len)
        for own, other in ((left, right), (right, left)):
            groups = [x for x in self._groups if x.names & own and not (x.names & other or x.fixed or x is pinned)]
            together = [frozenset().union(*(group.names for group in groups))] * (len(groups) > 1)
            for names in (*together, *(group.names for group in reversed(groups))):
                if solution := _root(pair, sizes, names):
                    yield solution


def _gap(pair: Equality, sizes: Sizes) -> int:
    """0 where a dim cannot be told."""
    a, b = (dims.evaluate(dim, sizes) for dim in pair)
    return 0 if a is None or b is None else a - b


def _root(pair: Equality, sizes: Sizes, names: frozenset[str]) -> Sizes | None:
    """`sizes` with one size for `names` that makes the pair equal. Dims grow with the sizes that they are made of."""

    def gap(size: int) -> int:
        return _gap(pair, sizes | dict.fromkeys(names, size))

    sign = 1 if gap(_SOLVED_SIZES[-1]) > gap(_SOLVED_SIZES[0]) else -1
    size = _SOLVED_SIZES[0] + bisect.bisect_left(_SOLVED_SIZES, 0, key=lambda size: sign * gap(size))
    return None if gap(size) else sizes | dict.fromkeys(names, size)


def sizes_behind(results: Iterable[tuple[Sequence[Dim], Sequence[int]]], known: Sizes) -> Sizes:
    """The dims that only the data decide, as far as the inferred and the real shapes of a run's results tell them."""
    found: Sizes = {}
    for pair in (pair for shapes in results for pair in zip(*shapes, strict=False)):
        if len(names := dims.symbols(pair[0]) - known.keys()) == 1:
            found |= {
                name: size for name, size in (_root(pair, known, frozenset(names)) or {}).items() if name in names
            }
    return found


def _unique(plans: Iterable[Sizes]) -> list[Sizes]:
    return list({frozenset(plan.items()): plan for plan in plans}.values())


def _grouped(shapes: Sequence[Sequence[Dim]], pairs: Iterable[Equality]) -> list[_Group]:
    groups: dict[Dim, set[Dim]] = {dim: {dim} for shape in shapes for dim in shape if isinstance(dim, Sym)}
    fixed: dict[Dim, int] = {}
    for a, b in pairs:
        if a in groups and b in groups and groups[a] is not groups[b]:
            merged = groups[a] | groups[b]
            groups.update(dict.fromkeys(merged, merged))
        for symbol, size in ((a, b), (b, a)):
            if symbol in groups and isinstance(size, int):
                fixed[symbol] = size
    return [
        _Group(
            frozenset(map(str, group)),
            frozenset(axis for shape in shapes for axis, dim in enumerate(shape) if dim in group),
            max((fixed[dim] for dim in group if dim in fixed), default=None),
        )
        for group in {id(group): group for group in groups.values()}.values()
    ]


def _tensor_types(graph: Graph) -> Iterator[TensorType]:
    values = (*graph.inputs, *(x for node in graph.walk() for x in node.outputs))
    return (x.type for x in values if isinstance(x.type, TensorType))


def _largest(types: Iterable[TensorType], sizes: Sizes, unknown: int) -> int:
    """The bytes of the largest tensor, taking `unknown` for each dim that `sizes` do not settle."""

    def size(dim: Dim) -> int:
        return unknown if (known := dims.evaluate(dim, sizes)) is None else known

    return max((type.dtype.itemsize * math.prod(map(size, type.shape or ())) for type in types), default=0)


def _retyped(graph: Graph, types: Sequence[Type]) -> Graph | None:
    """`graph` with inputs of these types, if its ops take them."""
    with Builder() as b, contextlib.suppress(Error):
        inputs = [b.typed_input(str(x.name), type) for x, type in zip(graph.inputs, types, strict=True)]
        for result in b.inline(Body(graph, ()), inputs):
            b.graph.add_output(result)
        return b.graph
    return None


def with_ranks(graph: Graph) -> list[Graph]:
    """`graph` itself; or, if an input's rank is unknown, a copy for each rank that its ops can take."""
    unranked = [x for x in graph.inputs if isinstance(x.type, TensorType) and x.maybe_shape is None]
    # Beside real data, an input that only enters elementwise ops is a rate or a scale.
    nodes = set(graph.nodes) if unranked else set()
    scalars = [x for x in unranked if all(has_trait(y.op, Trait.ELEMENTWISE) for y in x.users if y in nodes)]
    ranks = list(_LIKELY_RANKS) if unranked else []
    if len(scalars) == len(unranked):
        ranks.sort(key=lambda rank: rank > 0 or len(unranked) == len(graph.inputs))  # beside ranked data, 0 is first
        scalars = []
    copies = [
        _retyped(
            graph, [x.typed([None] * rank * (x not in scalars)) if x in unranked else x.type for x in graph.inputs]
        )
        for rank in ranks
    ]
    return [copy for copy in copies if copy is not None] or [graph]


def _sizes_that_reshapes_want(nodes: Sequence[Node]) -> Iterator[int]:
    for node in nodes:
        if node.op == "Reshape" and node.input(0).static_shape is None:
            sizes = [dim for dim in node.output.maybe_shape or () if isinstance(dim, int) and dim > 1]
            yield from [math.prod(sizes), *sizes] if sizes else []
