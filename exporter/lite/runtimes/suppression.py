"""NonMaxSuppression of a fixed size. An output with a row for each box is padded, and another counts the rows."""

import math

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import FLOAT32, INT32, INT64
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.rewriter import recount_users
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

Padded = dict[
    str, tuple[int, str]
]  # by output: the axis that is padded, and the output that says how much of it counts
_MOST_KEPT = 300  # boxes of a class; each takes some 25 ops
_LOWEST = float(np.finfo(FLOAT32).min)
_CUT_BEFORE = "Cut the model before it with --outputs, and suppress boxes in the app."


def fix_suppressions(graph: Graph) -> Padded:
    padded: Padded = {}
    while node := next((x for x in graph.nodes if x.op == "NonMaxSuppression"), None):
        with Builder(graph) as b, b.at(node.origin):
            padded |= _fix(b, node)
        recount_users(graph)
    return padded


def _fix(b: Builder, node: Node) -> Padded:
    graph, rows = b.graph, node.output.shape[0]
    selected, count = _selected(b, node)
    fixed = {node.output: selected}
    for user in [x for x in graph.nodes if x is not node]:
        if not fixed.keys().isdisjoint(user.inputs):
            if not _is_by_row(user, rows, [x for x in user.inputs if x in fixed and x is not None]):
                cause = f"the number of boxes must be fixed, but node {user} does not treat each box by itself"
                raise Unsupported(cause, remedy="Cut the model before that node with --outputs.")
            with b.at(user.origin):
                fixed |= zip(user.outputs, b.repeat(user, [x and fixed.get(x, x) for x in user.inputs]), strict=True)
    name, taken, padded = "count", {x.name for x in (*graph.inputs, *graph.outputs)}, {}
    while name in taken:
        name += "_"
    for at, (result, output) in enumerate(zip(graph.results, graph.outputs, strict=True)):
        if result in fixed:
            if (axis := _axis_of(result, rows)) is None:
                raise Unsupported(f"the output {output.name!r} depends on the number of boxes", remedy=_CUT_BEFORE)
            is_real = b.reshape(b.arange(b.dim(selected, 0)) < count, [-1] + [1] * (result.rank - axis - 1))
            graph.sink.inputs[at] = y = b.Where(is_real, fixed[result], 0)
            output.type, padded[str(output.name)] = y.type, (axis, name)
    b.output(name, b.cast(b.reshape(count, [1]), INT32))
    listed = ", ".join(map(repr, padded))
    b.note(
        f"{listed}: padded with zeros to {selected.shape[0]} boxes. The new output {name!r} says how many there are."
    )
    return padded


def _axis_of(x: Value, rows: Dim) -> int | None:
    """Where `x` has its one size that is not fixed, if that is `rows`."""
    unknown = [size for size in x.maybe_shape or () if not isinstance(size, int)]
    return x.shape.index(rows) if unknown == [rows] else None


def _is_by_row(node: Node, rows: Dim, varying: list[Value]) -> bool:
    """Whether rows that are added to the `varying` operands only add rows to the results."""
    if node.op == "Shape" or node.output.symbolic is not None:  # sizes, which only a reshape may take
        return node.op == "Shape" or all(x.symbolic is not None for x in varying)
    is_reshape = has_trait(node.op, Trait.RESHAPES)
    data = [x for x in varying if x is node.input(0)] if is_reshape else varying
    if not data or any(_axis_of(x, rows) is None for x in (*data, *node.outputs)):
        return False
    axis, x = _axis_of(data[0], rows) or 0, node.input(0)
    if is_reshape:
        return math.prod(x.shape[:axis]) == math.prod(node.output.shape[: _axis_of(node.output, rows)])
    if node.op in ("Gather", "GatherND") and x not in varying:
        return True
    if node.op == "Slice" or has_trait(node.op, Trait.REDUCES):
        given = node.optional_input(3 if node.op == "Slice" else 1)
        return varying == [x] and all(each % x.rank != axis for each in (given and given.ints()) or [axis])
    if node.op in ("ArgMax", "ArgMin", "Concat", "Gather", "Softmax", "Split"):
        return node.attrs["axis"] % x.rank != axis
    return node.op == "Transpose" or has_trait(node.op, Trait.ELEMENTWISE)


def _selected(b: Builder, node: Node) -> tuple[Value, Value]:
    """The op's result with as many rows as it can have, and how many it has."""
    boxes, scores, most = node.input(0), node.input(1), node.optional_input(2)
    limit = [0] if most is None else most.ints()
    if scores.static_shape is None or boxes.static_shape is None or limit is None:
        raise Unsupported("the number of boxes that it takes and keeps must be fixed", remedy=_CUT_BEFORE)
    batch, classes, length = scores.static_shape
    if not 0 < (kept := min(limit[0], length)) <= _MOST_KEPT:
        cause = f"it may keep {kept} boxes of a class, but only 1 to {_MOST_KEPT} can be unrolled"
        raise Unsupported(cause, remedy=f"Export it with a lower max_output_boxes_per_class. Or: {_CUT_BEFORE}")
    picks, found = _greedily(b, node, kept)
    # Each class's boxes come first in its group, so a row's group follows from the running count.
    counts = b.reshape(b.ReduceSum(found, [2]), [-1])
    places = np.arange(batch * classes * kept, dtype=FLOAT32)
    is_past = b.cast(b.CumSum(counts, 0) <= places[:, None], FLOAT32)
    group = b.Min(b.ReduceSum(is_past, [1], keepdims=0), batch * classes - 1)
    within = b.Min(places - b.ReduceSum(is_past * counts, [1], keepdims=0), kept - 1)
    group, within = b.cast(group, INT64), b.cast(within, INT64)
    box = b.cast(b.Gather(b.reshape(picks, [-1]), group * kept + within), INT64)
    return b.stack([group / classes, b.Mod(group, classes), box], 1), b.cast(b.ReduceSum(counts, keepdims=0), INT64)


def _greedily(b: Builder, node: Node, turns: int) -> tuple[Value, Value]:
    """The box that each turn takes, and whether there was one; both as floats [batch, classes, turns]."""
    boxes, scores = node.input(0), node.input(1)
    iou, floor = (x and b.reshape(x, []) for x in map(node.optional_input, (3, 4)))
    batch, _, length = scores.static_shape or ()
    first, second = b.narrow(boxes, 2, 0, 2), b.narrow(boxes, 2, 2, 4)
    is_centred = node.attrs["center_point_box"]
    low, high = (first - second / 2, first + second / 2) if is_centred else (b.Min(first, second), b.Max(first, second))
    table = b.Concat(low, high, b.narrow(high - low, 2, 0, 1) * b.narrow(high - low, 2, 1, 2), axis=2)
    lows, highs, areas = (b.Unsqueeze(b.narrow(table, 2, *span), [1]) for span in ((0, 2), (2, 4), (4, 5)))
    positions, offsets = np.arange(length, dtype=FLOAT32)[:, None], np.arange(batch)[:, None, None] * length
    scores = b.Unsqueeze(scores, [3])
    is_open = scores > (floor or _LOWEST)
    picks, found = [], []
    for _ in range(turns):
        best = b.ArgMax(b.Where(is_open, scores, _LOWEST), axis=2, keepdims=0)
        picks.append(b.cast(best, FLOAT32))
        found.append(b.ReduceMax(b.cast(is_open, FLOAT32), [2], keepdims=0))
        own = b.Gather(b.reshape(table, [-1, 5]), best + offsets if batch > 1 else best)
        sides = b.Relu(b.Min(highs, b.narrow(own, 3, 2, 4)) - b.Max(lows, b.narrow(own, 3, 0, 2)))
        shared = b.narrow(sides, 3, 0, 1) * b.narrow(sides, 3, 1, 2)
        overlap = shared / b.Max(areas + b.narrow(own, 3, 4, 5) - shared, float(np.finfo(FLOAT32).tiny))
        is_open = is_open & (overlap <= (iou or 0)) & ~b.Equal(b.Unsqueeze(picks[-1], [3]), positions)
    return b.Concat(*picks, axis=2), b.Concat(*found, axis=2)
