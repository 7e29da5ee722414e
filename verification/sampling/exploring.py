"""Further samples, drawn from what both graphs do with their inputs."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.sampling.costs import Costs
from graphferry.verification.sampling.leaves import leaf_rows
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.sizes import Sizes
from graphferry.verification.sampling.trials import Recipe
from graphferry.verification.sampling.usage import Usage
from graphferry.verification.sampling.variations import VARIATIONS, Variation, cycled, varied

_LARGEST_SIZE = 1 << 15
_MOST_SIZES = 8
_MOST_ALONE = 3  # inputs that are varied one by one, when the source rejects them together
_MANY_BOXES, _BOXES_FOR_EACH_KEPT = 300, 3
_SWEEPS = (16384, 4096, 1024, 256, 64, 16)
_SWEEP_SECONDS, _MOST_SWEEPS = 0.2, 256
_LARGEST_COUNTS = {"int8": 127, "uint8": 255, "bfloat16": 256, "float16": 2048}  # that each dtype holds exactly
_SIZES = "other sizes"


class Lead(NamedTuple):
    """Samples of which the first that the source accepts is enough."""

    label: str  # what is special about them
    options: list[Feeds]
    is_urgent: bool = False  # it aims at a place where the two graphs differ
    forest: Node | None = None  # whose last leaves it reaches


def named_sizes(graph: Graph) -> set[int]:
    """The constants that dynamic dims are cut to or compared with, and the lengths of tables that they index."""
    varying = dataflow.downstream(graph, graph.inputs)
    found: set[int] = set()
    for node in graph.walk():
        operands = [x for x in node.operands if x is not None]
        if node.op in ("Slice", "Gather") and (table := operands[0].tensor) is not None:
            if any(x.tensor is None and x not in varying for x in operands):
                found.update(size - 1 for size in table.shape)
        elif node.op == "Slice" and operands[0].static_shape is None:
            found.update(abs(bound) for x in operands[1:3] for bound in x.ints() or ())
        elif node.op == "Resize" and operands[0].static_shape is None and (sizes := node.optional_input(3)):
            found.update(size for size in sizes.sizes() or () if isinstance(size, int))
        elif node.op == "Cast" and node.output.tensor is None and operands[0].dtype == dtypes.INT64:
            found.add(_LARGEST_COUNTS.get(node.output.dtype.name, 0))
        elif node.op == "NonMaxSuppression" and (limit := node.optional_input(2)) is not None:
            found.update(_BOXES_FOR_EACH_KEPT * count for count in limit.ints() or ())
        elif has_trait(node.op, Trait.ELEMENTWISE | Trait.ORDERS) and _is_on_sizes(node, varying):
            small = [x.tensor.numpy() for x in operands if x.tensor is not None and x.tensor.size <= 8]
            found.update(int(x) for array in small if dtypes.is_integer(array.dtype) for x in array.flat)
    return {size for size in found if 1 < size < _LARGEST_SIZE}


def _is_on_sizes(node: Node, varying: set[Value]) -> bool:
    return node.output.tensor is None and node.output not in varying and not has_trait(node.op, Trait.ADDITIVE)


class Explorer:
    def __init__(self, recipe: Recipe, base: Feeds, usage: Mapping[str, Usage], costs: Costs, *, fixed: Feeds) -> None:
        """`base` is a sample that `recipe` gave. The inputs in `fixed` stay as they are."""
        self._recipe, self._base, self._usage, self._costs, self._fixed = recipe, base, usage, costs, fixed
        self._rng = np.random.default_rng(1)
        self._free = [name for name, x in base.items() if isinstance(x, np.ndarray) and name not in fixed]
        self._free.sort(key=lambda name: -base[name].size)
        self._dims = list({frozenset(recipe.chooser.tied_to(name)): name for name in recipe.sizes}.values())

    def leads(self, sizes: Sequence[set[int]], keys: Mapping[Hashable, Array], *, forests: bool) -> Iterator[Lead]:
        """`sizes` are those that each graph names; `keys` are the entries of each table that still need a look."""
        ours, theirs = sizes
        # One more element may not move a maximum or a mean, so each is passed by far too.
        past = [size for named in sorted(ours ^ theirs) for size in (named, 2 * named, 8 * named)]
        past = [size for size in past if size < _LARGEST_SIZE]
        yield from (Lead(_SIZES, [feeds], True) for feeds in self._past(past, 3 * _MOST_SIZES))
        yield from self._sweeps(keys)
        yield from self._leaves() if forests else ()
        kinds = [self._of_values(*kind, self._base) for kind in VARIATIONS.items()]
        kinds.insert(1, (Lead(_SIZES, [feeds]) for feeds in self._resized()))
        kinds.insert(5, (Lead(_SIZES, [feeds]) for feeds in self._past(sorted(ours & theirs))))
        kinds.insert(5, self._crowded())
        # One of each kind before a second of any, as the time may not suffice for all.
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*kinds)))

    def _at(self, sizes: Sizes) -> Feeds | None:
        chooser, sampler, usual, style = self._recipe
        if sizes == usual or not chooser.fits(sizes) or not chooser.is_affordable(sizes):
            return None
        return sampler.draw(sizes, style) | self._fixed

    def _with(self, name: str, size: int) -> Sizes:
        return self._recipe.chooser.resized(self._recipe.sizes, name, size)

    def _resized(self) -> Iterator[Feeds]:
        """Each dim at 1, and with its other parity."""
        sizes = self._recipe.sizes
        plans = [
            self._with(name, size)
            for size_of in (lambda _: 1, lambda x: x + 1)
            for name in self._dims
            for size in [size_of(sizes[name])]
        ]
        plans += [{name: size + 1 for name, size in sizes.items()}, dict.fromkeys(sizes, 1)]
        return filter(
            None, map(self._at, list({frozenset(plan.items()): plan for plan in plans}.values())[: 2 * _MOST_SIZES])
        )

    def _past(self, named: Sequence[int], most: int = _MOST_SIZES) -> Iterator[Feeds]:
        chosen = [*named[: most // 2], *named[most // 2 :][-most // 2 :]]
        plans = (
            self._with(name, size + 1)
            for size in chosen
            for name in self._dims[:4]
            if size >= self._recipe.sizes[name] or size < 8
        )
        return filter(None, (self._at(plan) for plan in plans if self._costs.of(plan) < 10 * _SWEEP_SECONDS))

    def _crowded(self) -> Iterator[Lead]:
        """Enough boxes to pass any limit on their number."""
        if any(usage.boxes or usage.is_score for usage in self._usage.values()):
            for feeds in filter(None, (self._at(self._with(name, _MANY_BOXES)) for name in self._dims[:3])):
                yield Lead(_SIZES, [feeds])

    def _of_values(self, label: str, variation: Variation, base: Feeds) -> Iterator[Lead]:
        contents = {
            name: varied(variation, self._rng, base[name], self._usage[name], self._limit(name)) for name in self._free
        }
        for turn in range(max(map(len, contents.values()), default=0)):
            changes = {name: each[turn] for name, each in contents.items() if turn < len(each)}
            alone = [base | {name: x} for name, x in changes.items()][:_MOST_ALONE] if len(changes) > 1 else []
            yield Lead(label, [base | changes, *alone])
            if turn == 0 and alone:  # changing all inputs alike may cancel out
                yield Lead(label, alone)

    def _limit(self, name: str) -> int | None:
        limits = [dims.evaluate(dim, self._recipe.sizes) for dim in self._usage[name].limits]
        limit = min((limit for limit in limits if limit is not None), default=None)
        # A source that tests for an index past the end has a use for one.
        return None if limit is not None and limit <= self._usage[name].highest_tested + 1 else limit

    def _roomy(self, name: str, count: int) -> Feeds:
        """A sample in which `name` has room for `count` elements, or as many as are cheap."""
        for size in _SWEEPS if count > self._base[name].size else ():
            for dim in self._dims:
                sizes = self._with(dim, min(size, -(-count * self._recipe.sizes[dim] // max(self._base[name].size, 1))))
                feeds = self._at(sizes) if self._costs.of(sizes) <= _SWEEP_SECONDS else None
                if feeds is not None and feeds[name].size > self._base[name].size:
                    return feeds
        return self._base

    def _sweeps(self, keys: Mapping[Hashable, Array]) -> Iterator[Lead]:
        for name in self._free:
            base, usage = self._base[name], self._usage[name]
            tables = [keys[table] for table in dict.fromkeys(usage.tables) if table in keys]
            sweeps = [x for x in tables if (x.dtype == dtypes.STRING) == (base.dtype == dtypes.STRING)]
            # A row may be reached through a key.
            words = [word for word in usage.words if isinstance(word, str) == (base.dtype == dtypes.STRING)]
            is_wordy = len(words) > _MOST_SIZES if tables else bool(words) and base.dtype == dtypes.STRING
            sweeps += [np.array(words, object)] if is_wordy else []
            # So may a row of the layer after a one-hot.
            sweeps += [np.arange(usage.depth)] if usage.depth > base.size else []
            for wanted in sweeps if not usage.is_size else ():
                roomy = self._roomy(name, len(wanted))
                parts = itertools.islice(cycled(self._rng, wanted, roomy[name].shape), _MOST_SWEEPS)
                for turn, x in enumerate(part.astype(base.dtype) for part in parts):
                    options = [roomy | {name: x}, self._base | {name: np.resize(x, base.shape)}]
                    yield Lead("the entries of a table", options, is_urgent=turn == 0)

    def _leaves(self) -> Iterator[Lead]:
        for name in self._free:
            x = self._base[name]
            for node, route in dict(self._usage[name].forests).items():
                width = (node.input(0).maybe_shape or (None,))[-1]
                if (
                    x.ndim
                    and x.size
                    and x.dtype != dtypes.STRING
                    and (x.shape[-1] == width or not isinstance(width, int))
                ):
                    rows = route.inverse(leaf_rows(node, x.shape[-1], self._rng)).reshape(-1, x.shape[-1])
                    roomy = self._roomy(name, rows.size)
                    shape = roomy[name].shape
                    starts = range(0, len(rows), roomy[name].size // shape[-1])
                    for start in starts[:_MOST_SWEEPS]:
                        part = np.resize(rows[start:], shape).astype(x.dtype)
                        yield Lead(
                            "rows for the leaves of trees",
                            [roomy | {name: part}],
                            True,
                            node if start == starts[-1] else None,
                        )
