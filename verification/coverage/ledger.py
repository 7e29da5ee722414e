"""Keeps account of what the samples have reached, and sees to the rest."""

import itertools
from collections.abc import Hashable, Iterator

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.coverage.branches import Branch, Forced, branches_of, force
from graphferry.verification.coverage.feeding import Feeder, Trouble
from graphferry.verification.coverage.outlines import outline
from graphferry.verification.coverage.paths import Follower, Path
from graphferry.verification.coverage.regions import SharedPart
from graphferry.verification.coverage.tables import TableUse, compared, lookups
from graphferry.verification.judging.counterparts import Counterpart
from graphferry.verification.judging.replay import Replay, Step
from graphferry.verification.locating.divergence import Finding, Search
from graphferry.verification.model_pair import ModelPair
from graphferry.verification.reporting.names import ShortNames
from graphferry.verification.reporting.report import Coverage, Share
from graphferry.verification.sampling.leaves import leaf_rows
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.usage import table_key

_MOST_ENDS = 16
_MOST_FED = 1 << 22  # elements of a result


class Ledger:
    def __init__(self, models: ModelPair) -> None:
        self._models, self._graph = models, models.program.graph
        self._branches = list(branches_of(self._graph))
        self._entered: set[Graph] = {self._graph}  # or found equal to a subgraph of the target
        self._void: set[Graph] = set()  # branches that no valid input takes
        ours = {key: node for key, node in lookups(self._graph).items() if node.op == "LabelEncoder"}
        ours |= {key: node for key, node in lookups(models.graph).items() if node.op != "LabelEncoder"}
        theirs = models.target_program if ours else None
        self._tables = compared(ours, theirs.graph if theirs else None)
        forests = [node for node in models.graph.walk() if node.op.startswith("TreeEnsemble")]
        twins = (
            outline(x for x in models.target_graph.walk() if x.op.startswith("TreeEnsemble"))
            if forests and models.target_graph
            else {}
        )
        self.open_forests = [node for node in forests if not outline([node]).keys() <= twins.keys()]
        self._forests = forests
        self.follower = Follower(models.program, [key for key, table in self._tables.items() if table.open.size])
        self._doubts: list[str] = []

    @property
    def open_keys(self) -> dict[Hashable, Array]:
        return {key: table.open for key, table in self._tables.items() if table.open.size}

    @property
    def open_branches(self) -> list[Branch]:
        """Those that lie directly in what has run."""
        return [
            x for x in self._branches if x.graph not in self._entered | self._void and x.node.graph in self._entered
        ]

    @property
    def is_complete(self) -> bool:
        return not self.open_branches and not self.open_keys

    def enter(self, path: Path) -> None:
        self._entered |= path.entered
        for key, arrays in path.keys.items():
            self._tables[key].use(arrays)

    def close(self, feeder: Feeder, replay: Replay, feeds: Feeds) -> Finding | None:
        """Feed both models directly at what is still open. Gives the first fault."""
        for branch in self.open_branches:
            if finding := self._close_branch(branch, feeder, replay, feeds):
                return finding
        parts = itertools.chain(
            map(self._of_table, self._tables.values(), itertools.repeat(feeder)),
            (self._of_forest(x, feeder) for x in list(self.open_forests)),
        )
        return next((trouble.finding for trouble in parts if trouble and trouble.finding), None)

    def doubt(self, region: SharedPart) -> None:
        self._doubts.append(
            f"{region.result.step.origin} seems to differ on values that no sample gave it."
            " Give --data that varies what it is given."
        )

    def doubt_hidden(self, step: Step) -> None:
        self._doubts.append(f"{step.origin} differs, but no sample let that show. Give --data that varies the outputs.")

    def _close_branch(self, branch: Branch, feeder: Feeder, replay: Replay, feeds: Feeds) -> Finding | None:
        theirs = self._models.target_program
        assert theirs is not None
        forced, apart = force(branch, self._models, feeder.regions, theirs, feeds)
        # A target may rely on a test of sizes in the branch that follows it, so turning that around shows no fault.
        is_on_sizes = branch.node.inputs[0] not in self._models.program.varying and branch.node.op == "If"
        if forced is Forced.DIFFERS and not is_on_sizes:
            value, (expected, got) = next(iter(apart.items()))
            step = replay.steps[value]
            step.expected, step.counterpart = (
                expected,
                Counterpart.plain(str(feeder.regions.pairs[value].theirs.origin), got),
            )
            return Search(self._models, replay, feeds).at("jump", step)
        own = outline(branch.graph.nodes), _returned(branch.graph)
        bodies = (x for node in theirs.graph.walk() for x in node.subgraphs)
        if forced is Forced.AGREES or any(own == (outline(x.nodes), _returned(x)) for x in bodies):
            self._entered |= {branch.graph, *(x for node in branch.graph.walk() for x in node.subgraphs)}
        elif forced is Forced.FAILS or (is_on_sizes and forced is Forced.IMPOSSIBLE and _only_moves(branch.graph)):
            self._void.add(branch.graph)
        return None

    def _around(self, node: Node, index: int, feeder: Feeder) -> tuple[SharedPart, Value] | None:
        """The region that starts at that operand of `node`, and ends behind it."""
        names = {x.origin for x in dataflow.behind(node.input(index)) if x.origin}
        pairs = feeder.regions.pairs
        starts = [value for value, cut in pairs.items() if cut.step.tensor in names]
        later = dataflow.downstream(self._graph, starts)
        ends = [cut for value, cut in pairs.items() if value in later and value not in starts][:_MOST_ENDS]
        for region in filter(None, (feeder.regions.ending_in(end, starts) for end in ends)):
            cut = region.inputs[0]
            is_plain = all(
                x.layout.shape == x.content.shape and x.layout.perm == tuple(range(x.content.ndim))
                for x in (cut, region.result)
            )
            starts_there = len(region.inputs) == 1 and cut.step.tensor in names and cut.content.ndim
            if is_plain and starts_there and any(each.origin == node.origin for each in region.nodes):
                return region, cut.step.value
        return None

    def _of_table(self, table: TableUse, feeder: Feeder) -> Trouble | None:
        found = (
            self._around(table.node, int(table.node.op == "Gather"), feeder)
            if table.open.size and table.node.op != "Slice"
            else None
        )
        if found is None:
            return None
        region, value = found
        like = region.inputs[0].content
        shape, step = like.shape[1:], max(_MOST_FED // table.width, 1)
        parts = (table.open[start : start + step].astype(like.dtype) for start in range(0, table.open.size, step))
        draws = ({value: np.resize(x, (-(-x.size // max(like[0].size, 1)), *shape))} for x in parts)
        if (trouble := feeder.tried(region, draws, in_runtimes=True)) is None:
            table.open = table.open[:0]
        return trouble

    def _of_forest(self, node: Node, feeder: Feeder) -> Trouble | None:
        if (found := self._around(node, 0, feeder)) is None:
            return None
        region, value = found
        like = region.inputs[0].content
        rows = leaf_rows(node, like.shape[-1], np.random.default_rng(0)).astype(like.dtype)
        if (trouble := feeder.tried(region, [{value: rows}], in_runtimes=True)) is None:
            self.open_forests.remove(node)
        return trouble

    def _idle_nodes(self) -> set[Node]:
        return {node for x in self._branches if x.graph not in self._entered for node in x.graph.walk()}

    def _gaps(self) -> Iterator[str]:
        idle = {node.origin for node in self._idle_nodes()}
        for branch in self.open_branches:
            yield f"{branch} was never taken. Give --data {self._for(branch.node.inputs[0])}that takes it."
        for table in self._tables.values():
            if table.open.size and table.node.origin not in idle:
                keys = ", ".join(map(repr, table.open[:3].tolist())) + ", ..." * (table.open.size > 3)
                index = table.node.inputs[table.node.op != "LabelEncoder"]
                yield (
                    f"{table.open.size:,} of {table.count:,} entries of the table in {table.node} were never used, nor "
                    f"found in the target. Give --data {self._for(index)}that looks up {keys}."
                )
        for node in self.open_forests:
            yield f"not every leaf of {node} was reached. Give --data {self._for(node.inputs[0])}that reaches each."
        yield from self._doubts

    def _for(self, value: Value | None) -> str:
        reads = {x for node in dataflow.upstream(filter(None, [value]), ()) for x in node.inputs} | {value}
        names = [repr(x.name) for graph in (self._graph, self._models.graph) for x in graph.inputs if x in reads]
        return f"for {', '.join(names[:4])} " if names else ""

    def coverage(self, inner_tensors: int) -> Coverage:
        nodes, idle = list(self._graph.walk()), self._idle_nodes()
        short = ShortNames(node.origin.name for node in nodes if node.origin)
        all_origins, used_origins = ({x.origin for x in part} for part in (nodes, set(nodes) - idle))
        total, used = (sum(_weights(part).values()) for part in (nodes, [x for x in nodes if x not in idle]))
        entries = sum(x.count for x in self._tables.values() if x.node.op == "LabelEncoder")
        unused = sum(min(x.open.size, x.count) * x.width for x in self._tables.values())
        branches = [x for x in self._branches if x.graph not in self._void and (x.node not in idle or not self._void)]
        return Coverage(
            Share(len(used_origins), len(all_origins)),
            Share(sum(x.graph in self._entered for x in branches), len(branches)),
            Share(max(used + entries - unused, 0), total + entries),
            inner_tensors,
            list(dict.fromkeys(short.within(gap[0].upper() + gap[1:]) for gap in self._gaps())),
        )


def _returned(graph: Graph) -> list[str]:
    """What an outline does not show: the constants that a subgraph gives as they are."""
    return sorted(
        repr(x.tensor.numpy().tolist()) for x in graph.results if x.tensor is not None and x.tensor.size <= 64
    )


def _only_moves(graph: Graph) -> bool:
    return all(dataflow.copies(node) or node.output.tensor is not None for node in graph.nodes)


def _weights(nodes: list[Node]) -> dict[object, int]:
    """The size of each stored tensor that holds learnt numbers, and not sizes or axes."""
    stored = {x.tensor for node in nodes for x in node.inputs if x is not None and x.is_literal and x.tensor}
    tables = {table_key(node) for node in nodes}
    return {x: x.size for x in stored if dtypes.is_float(x.dtype) or x.dtype.itemsize == 1 or x in tables}
