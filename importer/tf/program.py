"""Turn graphs and functions into flat lists of the nodes that have to run, with every call inlined."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from graphferry.formats.tf.attributes import FunctionRef
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import ARGUMENT, Function, NodeDef, Ref
from graphferry.importer.tf.effects import BRANCHES, LOOPS, REF_VARIABLES, is_writer, source_of
from graphferry.importer.tf.ordering import ancestors, topological
from graphferry.importer.tf.v1_control_flow import structure_control_flow
from graphferry.ir.errors import InvalidModel, Unsupported

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
DEEPEST_CALL = 100
MOST_INLINED_NODES = 2_000_000

_LONGEST_NAME = 1000  # of an inlined node; call paths would otherwise multiply the size of the file
_CALLERS = CALLS | LOOPS | BRANCHES


@dataclass(frozen=True, slots=True)
class Schedule:
    """Nodes in the order in which they run. That order stands in for their control inputs."""

    nodes: dict[str, NodeDef]
    arguments: list[str]
    results: list[Ref]
    written: list[NodeDef]  # the arguments and handle nodes whose resources it changes

    def unchanged(self) -> frozenset[int]:
        """The positions at which the result is the argument, as a loop's body returns what it captures."""

        def copied(ref: Ref) -> str:
            while (node := self.nodes[ref[0]]).op in ("Identity", "IdentityN") and ref[1] < len(node.inputs):
                ref = node.inputs[ref[1]]
            return ref[0]

        pairs = enumerate(zip(self.arguments, self.results, strict=False))
        return frozenset(position for position, (argument, result) in pairs if copied(result) == argument)


@dataclass(frozen=True, slots=True)
class _Ordered:
    function: Function
    nodes: list[NodeDef]
    size: int  # with all that it calls
    depth: int


class Program:
    """The functions of one GraphDef, each prepared once."""

    def __init__(self, graph: GraphDef) -> None:
        self.graph = graph
        self._ordered: dict[FunctionRef | Function, _Ordered] = {}
        self._schedules: dict[FunctionRef | Function, Schedule] = {}

    def schedule(self, callee: FunctionRef | Function) -> Schedule:
        if callee not in self._schedules:
            nodes, results = self.flatten(callee)
            self._schedules[callee] = self.prune(nodes, self._order(callee).function.arguments, results)
        return self._schedules[callee]

    def flatten(self, callee: FunctionRef | Function) -> tuple[dict[str, NodeDef], list[Ref]]:
        """Its nodes in order, and its results. A call becomes its body, named CALL/NODE, and an IdentityN."""
        ordered = self._order(callee)
        flat: dict[str, NodeDef] = {}
        taken = set(ordered.function.nodes)
        for node in ordered.nodes:
            self._add(node, flat, taken)
        return flat, ordered.function.results

    def prune(self, nodes: dict[str, NodeDef], arguments: list[str], results: list[Ref]) -> Schedule:
        """Keep what the results and the writes need. What only feeds an assertion or a print goes."""
        needed: dict[str, set[int]] = {}
        for name, index in results:
            needed.setdefault(name, set()).add(index)
        kept: list[NodeDef] = []
        written: list[NodeDef] = []
        for node in reversed(nodes.values()):
            targets = self.written_by(node, nodes)
            if not targets and node.name not in needed:
                continue
            written += targets
            if node.op == "IdentityN":
                used = needed[node.name]
                node = NodeDef(node.name, node.op, [x if i in used else UNUSED for i, x in enumerate(node.inputs)], {})
            kept.append(node)
            for name, index in node.inputs:
                needed.setdefault(name, set()).add(index)
        return Schedule({node.name: node for node in reversed(kept)}, arguments, results, [*dict.fromkeys(written)])

    def written_by(self, node: NodeDef, nodes: dict[str, NodeDef]) -> Sequence[NodeDef]:
        """The arguments and handle nodes whose resources `node` changes."""
        if node.op in _CALLERS:
            positions, handles = self.written_inside(node)
            return [*(source_of(node.inputs[position], nodes)[0] for position in positions), *handles]
        return [source_of(node.inputs[0], nodes)[0]] if is_writer(node.op) and node.inputs else ()

    def written_inside(self, node: NodeDef) -> tuple[list[int], list[NodeDef]]:
        """What the functions of `node` change: the positions among its inputs, and handles of their own."""
        positions, handles = set(), []
        for callee in node.functions():
            schedule = self.schedule(callee)
            offset = len(node.inputs) - len(schedule.arguments)
            for target in schedule.written:
                if target.op != ARGUMENT:
                    handles.append(target)
                elif offset >= 0:
                    positions.add(offset + schedule.arguments.index(target.name))
        return sorted(positions), handles

    def walk(self, nodes: Iterable[NodeDef]) -> Iterator[NodeDef]:
        """`nodes`, and those of their branches and loop bodies, each function once."""
        pending, seen = [nodes], set()
        while pending:
            for node in pending.pop():
                yield node
                for callee in node.functions() if node.op in _CALLERS else ():
                    if callee not in seen:
                        seen.add(callee)
                        pending.append(self.schedule(callee).nodes.values())

    def _order(self, callee: FunctionRef | Function, callers: tuple[FunctionRef | Function, ...] = ()) -> _Ordered:
        if callee in callers:
            raise InvalidModel(f"the function {callee.name!r} is recursive, so it cannot be inlined")
        known = self._ordered.get(callee)
        if len(callers) + (known.depth if known else 0) > DEEPEST_CALL:
            raise Unsupported(f"functions are nested more than {DEEPEST_CALL} deep")
        if known:
            return known
        function = callee if isinstance(callee, Function) else self._read(callee.name)
        function = _pruned(structure_control_flow(_pruned(function)))
        nodes = topological(function.nodes)
        inner = [self._order(f, (*callers, callee)) for node in nodes if node.op in _CALLERS for f in node.functions()]
        inlined = sum(body.size for body in inner)
        if inlined > MOST_INLINED_NODES:
            raise Unsupported(f"its functions expand to more than {MOST_INLINED_NODES:,} nodes")
        depth = max([body.depth + 1 for body in inner], default=0)
        self._ordered[callee] = _Ordered(function, nodes, len(nodes) + inlined, depth)
        return self._ordered[callee]

    def _read(self, name: str) -> Function:
        function = self.graph.function(name)
        # TensorFlow runs the stateful nodes of a function even if nothing depends on them.
        stateful = _CALLERS | {"RestoreV2"}
        function.targets += [node.name for node in function.nodes.values() if is_writer(node.op) or node.op in stateful]
        return function

    def _add(self, node: NodeDef, flat: dict[str, NodeDef], taken: set[str]) -> None:
        if node.op in CALLS:
            node = self._inline(node, flat, taken)
        elif (
            node.op == "Identity" and not node.controls and node.inputs and flat[node.inputs[0][0]].op in REF_VARIABLES
        ):
            # TensorFlow gives this the variable's own buffer, so its users see later updates.
            node = NodeDef(node.name, "RefIdentity", node.inputs, node.attrs)
        flat[node.name] = node

    def _inline(self, call: NodeDef, flat: dict[str, NodeDef], taken: set[str]) -> NodeDef:
        body = self._order(call.attrs["f"])
        arguments = body.function.arguments
        if len(arguments) != len(call.inputs):
            cause = f"wrong input count: {body.function.name!r} takes {len(arguments)}, not {len(call.inputs)}"
            raise InvalidModel(cause, node=f"'{call.name}' ({call.op})")
        given = dict(zip(arguments, call.inputs, strict=True))
        names = {node.name: _unique(f"{call.name}/{node.name}", taken) for node in body.nodes}
        for node in body.nodes:
            if node.op == ARGUMENT:
                flat[names[node.name]] = NodeDef(names[node.name], "IdentityN", [given[node.name]], {})
            else:
                inputs = [(names[name], index) for name, index in node.inputs]
                self._add(NodeDef(names[node.name], node.op, inputs, partial(getattr, node, "attrs")), flat, taken)
        return NodeDef(call.name, "IdentityN", [(names[name], index) for name, index in body.function.results], {})


UNUSED: Ref = ("", -1)  # in place of an input of an IdentityN whose matching output nothing needs


def _pruned(function: Function) -> Function:
    roots = [*function.arguments, *(name for name, _ in function.results), *function.targets]
    nodes = ancestors(function.nodes, roots)
    return Function(function.name, nodes, function.arguments, function.results, function.targets)


def _unique(name: str, taken: set[str]) -> str:
    name = name[-_LONGEST_NAME:]
    candidate = name if name not in taken else f"{name}_{len(taken)}"
    while candidate in taken:
        candidate += "_"
    taken.add(candidate)
    return candidate
