"""Spares work in a model that hashes strings, which is dear in standard ops."""

import functools

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64
from graphferry.ir.graph import Graph, Node
from graphferry.ir.ops.arrays.rows import chosen
from graphferry.ir.passes.rewriter import Replacement, Rules, apply, rewrite
from graphferry.ir.value import Value

_RULES = Rules("speed up hashed features")
_ELEMENTS_PER_TURN = 1000  # that ScatterElements adds in the time of one turn of a loop


def speed_up_hashing(graph: Graph) -> None:
    """The rules bring in control flow, which such a model has already."""
    if any(node.op == "HashBytes" for node in graph.walk()):
        _hash_together(graph)
        apply(graph, _RULES)


def _strings_of(node: Node) -> Value | None:
    """Those that `node` hashes."""
    reading = node.input(0).produced_by("StringBytes") if node.op == "HashBytes" else None
    return reading.input(0) if reading is not None and node.input(1) is reading.outputs[1] else None


def _hash(b: Builder, strings: Value, like: Node) -> Value:
    return b.HashBytes(*b.many("StringBytes", strings, outputs=2), **like.attrs)


def _hash_together(graph: Graph) -> None:
    """A hash takes some 700 nodes, so the features that need no other hash share one."""
    groups: dict[str, dict[Node, Value]] = {}
    hashed: set[Node | None] = set()  # and all that follows from a hash
    for node in graph.nodes:
        if any(x is not None and x.producer in hashed for x in node.inputs):
            hashed.add(node)
        elif strings := _strings_of(node):
            hashed.add(node)
            groups.setdefault(repr(node.attrs), {})[node] = strings
    parts = {node: (key, at) for key, group in groups.items() if len(group) > 1 for at, node in enumerate(group)}
    shared: dict[str, Value] = {}

    def take_part(b: Builder, node: Node) -> Replacement:
        if node not in parts:
            return None
        key, at = parts[node]
        if key not in shared:
            shared[key] = _hash(b, b.Concat(*groups[key].values(), axis=0), node)
        sizes = [b.Size(strings) for strings in list(groups[key].values())[: at + 1]]
        end = functools.reduce(b.Add, sizes)
        return b.narrow(shared[key], 0, end - sizes[-1], end)

    if parts:
        rewrite(graph, "hash features together", take_part)


@_RULES.rule("HashBytes")
def hash_distinct_strings(b: Builder, node: Node) -> Replacement:
    if (strings := _strings_of(node)) is None or strings.produced_by("Unique"):
        return None
    distinct, _, which = b.many("Unique", strings, outputs=3)
    return b.Gather(_hash(b, distinct, node), which)


@_RULES.rule("Gather")
def look_up_directly(b: Builder, node: Node) -> Replacement:
    """TensorFlow looks up the distinct ids first, to spare a parameter server. Unique costs more than that saves."""
    rows, places = node.input(0).produced_by("Gather"), node.input(1)
    while (cast := places.produced_by("Cast")) and cast.output.dtype in (INT32, INT64):
        places = cast.input(0)
    unique = places.produced_by("Unique")
    if rows is None or unique is None or unique.outputs[2:3] != [places] or node.attrs["axis"] or rows.attrs["axis"]:
        return None
    ids, distinct = unique.input(0), rows.input(1).produced_by("Gather")
    is_distinct = distinct is not None and distinct.inputs == [ids, unique.outputs[1]]
    return b.Gather(rows.input(0), ids) if is_distinct and ids.rank == 1 else None


@_RULES.rule("ScatterElements")
def sum_runs_first(b: Builder, node: Node) -> Replacement:
    """Embeddings are summed by example. Where an example has many, ReduceSum is ten times as fast."""
    x, spread, updates = node.input(0), node.input(1).produced_by("Expand"), node.input(2)
    if (node.attrs["reduction"], node.attrs["axis"]) != ("add", 0) or not dtypes.is_float(x.dtype):
        return None
    if spread is None or spread.input(0).shape[1:] != (1,) or not updates.produced_by("Gather"):
        return None
    column = spread.input(0)
    if column.shape[0] != updates.shape[0]:
        return None
    rows = b.Squeeze(column, [1])
    starts = b.vector([0, chosen(b, ~b.Equal(b.narrow(rows, 0, 1), b.narrow(rows, 0, 0, -1))) + 1])
    ends = b.vector([b.narrow(starts, 0, 1), b.Size(rows)])

    def add_run(turn: Value, again: Value) -> list[Value]:
        return [again, b.ReduceSum(b.narrow(updates, 0, b.Gather(starts, turn), b.Gather(ends, turn)), [0], keepdims=0)]

    column, sums = b.if_(
        b.Size(updates) > b.Size(starts) * _ELEMENTS_PER_TURN,
        lambda: [b.Gather(column, starts), *b.loop(b.Size(starts), None, [], add_run)],
        lambda: [column, updates],
    )
    return b.ScatterElements(x, b.Expand(column, b.Shape(sums)), sums, **node.attrs)
