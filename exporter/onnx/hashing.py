"""Spares work in a model that hashes strings, which is dear in standard ops."""

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.graph import Graph, Node
from graphferry.ir.ops.arrays.rows import chosen
from graphferry.ir.passes.rewriter import Replacement, Rules, apply
from graphferry.ir.value import Value

_RULES = Rules("speed up hashed features")
_ELEMENTS_PER_TURN = 1000  # that ScatterElements adds in the time of one turn of a loop


def speed_up_hashing(graph: Graph) -> None:
    """The rules bring in control flow, which such a model has already."""
    if any(node.op == "HashBytes" for node in graph.walk()):
        apply(graph, _RULES)


@_RULES.rule("HashBytes")
def hash_distinct_strings(b: Builder, node: Node) -> Replacement:
    reading = node.input(0).produced_by("StringBytes")
    if reading is None or node.input(1) is not reading.outputs[1] or reading.input(0).produced_by("Unique"):
        return None
    distinct, _, which = b.many("Unique", reading.input(0), outputs=3)
    return b.Gather(b.HashBytes(*b.many("StringBytes", distinct, outputs=2), **node.attrs), which)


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
