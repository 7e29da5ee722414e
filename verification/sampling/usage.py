"""Reads off a graph which values a tensor may take, and which are worth trying."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import FLOAT64, Array
from graphferry.ir.evaluation import SMALL
from graphferry.ir.graph import Graph, Node
from graphferry.ir.ops.ml.categories import label_column
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.sampling.arguments import OPERANDS

# The operands whose values decide how large a result is.
_SIZE_OPERANDS = {
    "AffineGrid": (1,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Loop": (0,),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Resize": (2, 3),
    "OneHot": (1,),
    "DFT": (1,),
    "RoiAlign": (1,),
}
_INDEXERS = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
_ORDERINGS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_SELECTING = ("And", "If", "Not", "Or", "Where")
_MOST_EDGES = 64  # of one node


class Route(NamedTuple):
    """How a tensor follows from the one in question: `scale * x + shift`."""

    scale: Array = np.ones(())
    shift: Array = np.zeros(())
    is_reduced: bool = False

    @property
    def is_plain(self) -> bool:
        return bool((self.scale == 1).all() and not self.shift.any())

    def inverse(self, values: Array) -> Array:
        """Values that give these. Where the shapes do not line up, the first scale and shift stand for all."""
        try:
            return np.asarray((values - self.shift) / self.scale)
        except ValueError:
            return np.asarray((values - self.shift.flat[0]) / self.scale.flat[0])


@dataclass
class Usage:
    """What a graph does with the values of one tensor."""

    limits: list[Dim] = field(default_factory=list)  # it indexes axes of these sizes
    lengths: list[Dim] = field(default_factory=list)  # it counts the elements of such axes
    words: list[Any] = field(default_factory=list)  # it is looked up among, or tested for being, these
    edges: list[float] = field(default_factory=list)  # it is compared with these, or clipped to them
    levels: list[float] = field(default_factory=list)  # the same for its maximum, minimum or mean
    roundings: list[Route] = field(default_factory=list)  # after these it is made a whole number
    tables: list[Hashable] = field(default_factory=list)  # by `table_key`
    forests: list[tuple[Node, Route]] = field(default_factory=list)
    span: float = 0  # it is divided by that much, so it may well run from 0 to there
    highest_tested: float = -np.inf  # of the numbers that the source itself compares it with
    depth: int = 0  # of the one-hot that it goes into
    boxes: Node | None = None  # that takes it as boxes
    argument: tuple[Node, int] | None = None  # it is that operand of an op that takes few values there
    is_score: bool = False
    is_flag: bool = False
    is_whole: bool = False  # a float that is cast to an integer
    is_size: bool = False
    sets_sizes: bool = False  # however remotely: a large value may then take all memory
    handles_nan: bool = False
    handles_infinity: bool = False
    tests_sign: bool = False
    uses_bits: bool = False

    def joined(self, other: "Usage", *, is_other: bool = False) -> "Usage":
        """With what another graph does to the same tensor. That of the other model cannot make NaN valid."""
        return replace(
            self,
            words=list(dict.fromkeys(self.words + other.words)),
            edges=self.edges + other.edges,
            levels=self.levels + other.levels,
            roundings=self.roundings + other.roundings,
            tables=self.tables + other.tables,
            forests=self.forests + other.forests,
            span=self.span or other.span,
            tests_sign=self.tests_sign or other.tests_sign,
            sets_sizes=self.sets_sizes or other.sets_sizes,
            handles_nan=self.handles_nan or (other.handles_nan and not is_other),
        )


def table_key(node: Node) -> Hashable | None:
    """The same for a node that looks something up, and for its copy in another graph."""
    if node.op == "LabelEncoder":
        return node.origin
    is_lookup = node.op in ("Gather", "Slice") and any(x is not None and x.tensor is None for x in node.inputs)
    return node.input(0).tensor if is_lookup else None


class Usages:
    def __init__(self, graph: Graph) -> None:
        self._users: dict[Value, list[Node]] = {}
        sizes: list[Value] = []
        outer: dict[Value, Value] = {}
        for node in graph.walk():
            for value in dict.fromkeys(node.inputs):
                if value is not None and not value.is_literal:
                    self._users.setdefault(value, []).append(node)
            sizes += [x for index in _SIZE_OPERANDS.get(node.op, ()) if (x := node.optional_input(index))]
            outer.update((inner, given) for given, inner in dataflow.passed_in(node))
        self._sizing = _feeding(sizes, outer)

    def of(self, start: Value) -> Usage:
        usage = Usage(sets_sizes=start in self._sizing)
        seen, pending = {start}, [(start, Route())]
        with np.errstate(all="ignore"):
            while pending:
                value, route = pending.pop()
                for node in self._users.get(value, ()):
                    for index in (at for at, operand in enumerate(node.operands) if operand is value):
                        _observe(usage, node, index, route)
                        if node.op == "Loop" and index == 0 and route.is_plain:  # its last turn is one less
                            usage.edges += [edge + 1 for edge in self.of(node.subgraphs[0].inputs[0]).edges]
                    reached = [x for x in _carried(node, value, route) if x[0] not in seen]
                    seen.update(x for x, _ in reached)
                    pending += reached
        if start.maybe_shape is not None and not dataflow.is_float_tensor(start):
            usage.tables += self._tables_behind(start)
        return usage

    def _tables_behind(self, start: Value) -> Iterator[Hashable]:
        """Those that it leads to through any work on integers and strings, such as wrapping negative indices."""
        seen, pending = {start}, [start]
        while pending:
            for node in self._users.get(value := pending.pop(), ()):
                if (key := table_key(node)) is not None:
                    yield key
                results = [] if dataflow.reads_shape_only(node) else node.outputs
                inner = [x for outer, x in dataflow.passed_in(node) if outer is value]
                pending += (
                    fresh := [x for x in (*results, *inner) if x not in seen and not dataflow.is_float_tensor(x)]
                )
                seen.update(fresh)


def _feeding(values: Iterable[Value], outer: dict[Value, Value]) -> set[Value]:
    """The values whose elements go into these. Nothing grows through a choice, such as a comparison."""
    reached = set(values)
    pending = list(reached)
    while pending:
        value = pending.pop()
        sources: Sequence[Value | None] = [outer.get(value)]
        if (node := value.producer) is not None:
            is_choice = has_trait(node.op, Trait.PIECEWISE_CONSTANT) and not dataflow.is_float_tensor(value)
            sources = () if is_choice else node.inputs
        fresh = [x for x in sources if x is not None and x not in reached]
        reached.update(fresh)
        pending += fresh
    return reached


def _constant(value: Value | None) -> Array | None:
    if value is None or value.tensor is None or not 0 < value.tensor.size <= SMALL:
        return None
    return value.tensor.numpy()


def _number(value: Value | None) -> Array | None:
    content = _constant(value)
    is_real = content is not None and (dtypes.is_float(content.dtype) or dtypes.is_integer(content.dtype))
    return content.astype(FLOAT64) if content is not None and is_real else None


def _carried(node: Node, value: Value, route: Route) -> Iterator[tuple[Value, Route]]:
    """The tensors that take their values from `value`."""
    operands = node.operands
    is_first = bool(operands) and operands[0] is value
    if node.op in ("Add", "Sub", "Mul", "Div") and (other := _number(operands[is_first])) is not None:
        if (moved := _moved(route, node.op, other, is_first)) is not None:
            yield node.output, moved
    elif node.op in ("ReduceMax", "ReduceMin", "ReduceMean", "GlobalAveragePool", "GlobalMaxPool") and is_first:
        yield node.output, route._replace(is_reduced=True)
    elif node.op in ("Concat", "Max", "Min") or (node.op == "Where" and value in operands[1:]):
        yield node.output, route
    elif is_first and node.op not in ("OneHot", "Where", "ArgMax", "ArgMin"):
        keeps_values = has_trait(node.op, Trait.MOVES_DATA | Trait.ORDERS) or node.op in (
            "Cast",
            "Abs",
            "Relu",
            "Resize",
        )
        yield from [(node.output, route)] if keeps_values else ()
        yield from ((x, route) for x in node.outputs[1:] if node.op == "Split")
    yield from ((inner, route) for outer, inner in dataflow.passed_in(node) if outer is value)


def _moved(route: Route, op: str, other: Array, is_first: bool) -> Route | None:
    scale, shift = route.scale, route.shift
    try:
        if op in ("Add", "Sub"):
            sign = -1 if op == "Sub" else 1
            scale, shift = (scale, shift + sign * other) if is_first else (sign * scale, sign * shift + other)
        elif op == "Mul" or is_first:
            factor = other if op == "Mul" else 1 / other
            scale, shift = scale * factor, shift * factor
        else:
            return None
    except ValueError:  # the layout has changed between two constants
        return None
    is_usable = scale.size <= SMALL and shift.size <= SMALL and scale.all() and np.isfinite(scale.sum() + shift.sum())
    return Route(np.asarray(scale), np.asarray(shift), route.is_reduced) if is_usable else None


def _observe(usage: Usage, node: Node, index: int, route: Route) -> None:
    if route.scale.size <= 4 and not route.is_reduced and 16 <= (span := 1 / np.abs(route.scale).max()) <= 65536:
        usage.span = usage.span or (255 if 32 < span < 300 else float(span))
    _observe_edges(usage, node, index, route)
    if node.op.startswith("TreeEnsemble"):
        usage.forests.append((node, route))
        usage.handles_nan |= any(node.attrs.get("nodes_missing_value_tracks_true") or ())
    elif node.op == "NonMaxSuppression":
        usage.boxes, usage.is_score = node if index == 0 else usage.boxes, usage.is_score or index == 1
    elif node.op == "RoiAlign" and index == 1:
        usage.boxes = node
    elif index in OPERANDS.get(node.op, ()) and route.is_plain:
        usage.argument, usage.sets_sizes = (node, index), True
    if (route.scale == 1).all() and route.shift.size == 1:
        _observe_indexing(usage, node, index, int(route.shift.item()))
    usage.is_size |= (
        route.is_plain and index in _SIZE_OPERANDS.get(node.op, ()) and node.op not in ("Resize", "RoiAlign")
    )
    usage.handles_nan |= node.op == "IsNaN"
    usage.uses_bits |= node.op.startswith(("BitShift", "Bitwise"))
    # Not where it only guards the formula of another op.
    usage.handles_infinity |= node.op == "IsInf" and node.origin is not None and node.origin.op in ("IsInf", "IsFinite")


def _observe_edges(usage: Usage, node: Node, index: int, route: Route) -> None:
    others: Sequence[Value | None] = [x for at, x in enumerate(node.operands) if at != index]
    edges: list[Array | None] = []
    # Beyond this, a bound is a guard against overflow. The edges of buckets are none, as they select nothing.
    is_guard = node.op not in _ORDERINGS or any(user.op in _SELECTING for user in node.output.users)
    farthest = 1e6 if is_guard and dataflow.is_float_tensor(node.operands[index]) else 1e15
    if node.op in (*_ORDERINGS, "Equal", "Max", "Min") or (node.op == "Clip" and index == 0):
        edges = list(map(_number, others))
    elif node.op in ("Relu", "Sign"):
        edges = [np.zeros(())]
    elif node.op == "NonMaxSuppression" and index == 1:
        edges = [_number(node.optional_input(4))]
    for edge in (x for x in edges if x is not None):
        points = np.unique(route.inverse(edge))
        points = points[np.abs(points) < farthest][:: points.size // _MOST_EDGES + 1].tolist()
        (usage.levels if route.is_reduced else usage.edges).extend(points)
        usage.highest_tested = max([usage.highest_tested, *points * (node.op != "Equal" and not route.is_reduced)])
        usage.tests_sign |= (node.op != "Equal" and points == [0]) or points == [-1]
    if node.op == "Equal" and route.is_plain and (words := _constant(others[0])) is not None:
        usage.words += words.ravel().tolist()
    if node.op == "Cast":
        is_cut = dataflow.is_float_tensor(node.input(0)) and dtypes.is_integer(node.output.dtype)
        usage.is_whole |= is_cut and route.is_plain
        usage.is_flag |= node.output.dtype == dtypes.BOOL and route.is_plain
        usage.roundings += [route] * is_cut
    elif node.op in ("Round", "Floor", "Ceil"):
        usage.roundings.append(route)


def _observe_indexing(usage: Usage, node: Node, index: int, shift: int) -> None:
    shape = node.input(0).maybe_shape if node.inputs[0] is not None else None
    limits: Sequence[Dim] = ()
    if node.op in _INDEXERS and index == 1 and shape:
        limits = [shape[node.attrs["axis"]]] if "axis" in node.attrs else shape
    elif node.op == "OneHot" and index == 0:
        limits, usage.tests_sign = node.input(1).ints() or [], True
        usage.depth = max(usage.depth, *(node.input(1).ints() or [0])) if not shift else usage.depth
    elif node.op == "RoiAlign" and index == 2 and shape:
        limits = shape[:1]
    elif shift:
        return
    elif node.op in ("LSTM", "GRU", "RNN") and index == 4 and shape:
        usage.lengths.append(shape[node.attrs["layout"]])
    elif node.op == "ReverseSequence" and index == 1 and shape:
        usage.lengths.append(shape[node.attrs["time_axis"]])
    elif node.op == "LabelEncoder":
        usage.words += label_column(node.attrs, "keys").tolist()
    elif node.op in ("StringNormalizer", "TfIdfVectorizer"):
        usage.words += [*(node.attrs.get("stopwords") or ()), *(node.attrs.get("pool_strings") or ())]
    elif node.op in ("CategoryMapper", "OneHotEncoder"):
        usage.words += [key for name, keys in node.attrs.items() if name.startswith("cats_") for key in keys]
    usage.limits += [limit - max(shift, 0) for limit in limits]
    if not shift and (key := table_key(node)) is not None and index == (node.op == "Gather"):
        usage.tables.append(key)


def vocabulary(graph: Graph) -> list[str]:
    """The words that the graph's tables and constants hold."""
    words: dict[str, None] = {}
    for node in graph.walk():
        for value in node.inputs:
            if value is not None and value.is_literal and value.type == TensorType(dtypes.STRING, value.maybe_shape):
                words.update(dict.fromkeys(value.require_constant("a word").ravel()[:SMALL]))
        for name in ("keys_strings", "keys_tensor", "cats_strings", "pool_strings"):
            keys = np.array(node.attrs.get(name, ())[:SMALL], object)
            words.update(dict.fromkeys(key for key in keys.flat if isinstance(key, str)))
    return [word for word in words if word.isprintable()]
