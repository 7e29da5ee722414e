"""Branches and loop bodies that no sample has entered."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from graphferry.formats.runtime import Rejected
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import Error
from graphferry.ir.graph import Graph, Node
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.coverage.regions import SharedParts
from graphferry.verification.judging.lanes import Lanes
from graphferry.verification.judging.replay import Replay, Shown
from graphferry.verification.model_pair import ModelPair
from graphferry.verification.sampling.samples import Feeds

# What sources call their own control flow. An If or a Loop that only a mapper made is part of some op.
_CONTROL_FLOW = ("if", "case", "merge", "switch", "while", "loop", "scan", "exit")
_RUNS = 8


class Branch(NamedTuple):
    node: Node
    graph: Graph

    def __str__(self) -> str:
        return f"{'a branch' if self.node.op == 'If' else 'the body'} of {self.node}"


class Forced(Enum):
    AGREES = auto()
    DIFFERS = auto()
    FAILS = auto()  # in the source, so no valid input takes it
    IMPOSSIBLE = auto()  # a model cannot be fed its condition


def branches_of(graph: Graph) -> Iterator[Branch]:
    """Outer ones first."""
    for node in graph.walk():
        if node.subgraphs and node.origin and any(word in node.origin.op.lower() for word in _CONTROL_FLOW):
            yield from (Branch(node, x) for x in node.subgraphs if node.op == "If" or x.nodes)


def force(
    branch: Branch, models: ModelPair, regions: SharedParts, theirs: Lanes, feeds: Feeds
) -> tuple[Forced, dict[Value, tuple[Array, Array]]]:
    """Run both models with the condition turned around, and compare what they give behind the branch."""
    node = branch.node
    found = _twin(node, regions, theirs) if node.op == "If" and node.graph is models.program.graph else None
    if found is None:
        return Forced.IMPOSSIBLE, {}
    twin, results = found
    ours_turned, theirs_turned = _turned(node, regions.contents), _turned(twin, regions.their_contents)
    if ours_turned is None or theirs_turned is None:
        return Forced.IMPOSSIBLE, {}
    cuts = [regions.pairs[x] for x in results]
    try:
        try:
            expected = models.of_source(
                feeds, [cut.step.tensor for cut in cuts], {str(ours_turned[0].origin): ours_turned[1]}
            )
        except Rejected:
            return Forced.FAILS, {}
        got = models.of_target(
            feeds, [str(cut.theirs.origin) for cut in cuts], {str(theirs_turned[0].origin): theirs_turned[1]}
        )
        replay = Replay(models.program, Shown({}, {}, {}, {}))
        later = dataflow.downstream(models.program.graph, [ours_turned[0]])
        for value, content in (
            {x: y for x, y in regions.contents.items() if x not in later} | dict([ours_turned])
        ).items():
            replay.know(value, content, content)
        replay.run(results, _RUNS)
        pairs = {
            cut.step.value: (x := expected[cut.step.tensor], cut.layout.inward(got[str(cut.theirs.origin)], x))
            for cut in cuts
        }
    except (Error, KeyError):
        return Forced.IMPOSSIBLE, {}
    with np.errstate(all="ignore"):
        apart = {x: pair for x, pair in pairs.items() if replay.bounds[x].used(*pair).max(initial=0) > 1}
    return Forced.DIFFERS if apart else Forced.AGREES, apart


def _twin(node: Node, regions: SharedParts, theirs: Lanes) -> tuple[Node, list[Value]] | None:
    """The target's If, and the nearest tensors behind `node` that both models have."""
    results = [x for x in regions.pairs if dataflow.behind(x)[-1].producer is node]
    twins = {dataflow.behind(regions.pairs[x].theirs)[-1].producer for x in results}
    if len(twins) == 1 and (twin := twins.pop()) is not None and twin.op == "If":
        return twin, results
    # A branch that passes its input on leaves a result that equals an earlier tensor, so it is paired with that.
    ours = [each for each in node.graph.nodes if each.op == "If"]
    others = [each for each in theirs.nodes if each.op == "If"]
    later = dataflow.downstream(node.graph, node.outputs)
    results = [x for x, cut in regions.pairs.items() if x in later and cut.step.outputs]
    return (others[ours.index(node)], results) if len(ours) == len(others) and results else None


def _turned(node: Node, contents: dict[Value, Array]) -> tuple[Value, Array] | None:
    for value in dataflow.behind(node.input(0)):
        if value.origin and value.producer and (content := contents.get(value)) is not None and content.dtype == bool:
            return value, np.asarray(~content)
    return None
