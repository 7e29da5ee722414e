"""A TF1 graph while its loops and conditions are cut out of it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from graphferry.formats.tf.records import ARGUMENT, Attrs, Function, NodeDef, Ref, tensor_name
from graphferry.importer.tf.effects import is_writer
from graphferry.ir.emitter import DEEPEST_NESTING
from graphferry.ir.errors import Unsupported

KINDS = {ref + op: op for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration") for ref in ("", "Ref")}
KINDS["LoopCond"] = "LoopCond"

Guard = tuple[Ref, bool]  # a predicate, and the value that it must have for a node to run
Guards = frozenset[Guard]
UNGUARDED: Guards = frozenset()

_RUNS_ONCE = re.compile("Random|Multinomial|TruncatedNormal$|StatefulPartitionedCall$|If$|Case$|While$")
_MOST_COPIES = 8  # of the average node; more than one only where branches share nodes


def label(node: NodeDef) -> str:
    return f"'{node.name}' ({node.op})"


def too_deep(node: NodeDef) -> Unsupported:
    return Unsupported(f"control flow is nested more than {DEEPEST_NESTING} deep", node=label(node))


def passing(node: NodeDef, name: str, source: Ref, controls: Sequence[str] = ()) -> NodeDef:
    """What stands for a control-flow `node` once the structure says when it runs."""
    return NodeDef(name, "RefIdentity" if node.op.startswith("Ref") else "Identity", [source], {}, controls)


@dataclass
class Region:
    """The nodes of a branch, a loop's body or its condition, and what they use from outside."""

    nodes: dict[str, NodeDef] = field(default_factory=dict)
    results: list[Ref] = field(default_factory=list)
    used: dict[Ref, None] = field(default_factory=dict)
    awaited: dict[str, None] = field(default_factory=dict)

    def function(self, name: str, arguments: Sequence[Ref]) -> Function:
        names = {ref: f"{tensor_name(ref)}:argument" for ref in arguments}

        def inner(refs: Iterable[Ref]) -> list[Ref]:
            return [(names[ref], 0) if ref in names else ref for ref in refs]

        nodes = {argument: NodeDef(argument, ARGUMENT, (), {}) for argument in names.values()}
        for node in self.nodes.values():
            controls = [control for control in node.controls if control in self.nodes]
            nodes[node.name] = NodeDef(
                node.name, node.op, inner(node.inputs), partial(getattr, node, "attrs"), controls
            )
        return Function(name, nodes, list(names.values()), inner(self.results))


class Regions:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.nodes = {
            name: NodeDef(name, node.op, node.inputs, partial(getattr, node, "attrs"), node.controls)
            for name, node in function.nodes.items()
        }
        self.results = function.results
        self.frame: dict[str, str] = {}  # of each node in a loop: the name of the While that the loop becomes
        self.guards: dict[str, Guards] = {}  # within its frame
        self._position = {name: position for position, name in enumerate(self.nodes)}
        self._owner: dict[str, str] = {}  # the If or While that a node went into
        self._unmet: dict[str, Guards] = {}  # of a new If or While: the guards that its effects still lack
        self._copies_left = _MOST_COPIES * len(self.nodes) + 1000

    def add(self, name: str, op: str, inputs: Sequence[Ref], attrs: Attrs, beside: str) -> NodeDef:
        """A new node, in the frame of the node `beside`."""
        while name in self.nodes:
            name += "_"
        self.nodes[name] = NodeDef(name, op, inputs, attrs)
        self._position[name] = self._position[beside]
        if beside in self.frame:
            self.frame[name] = self.frame[beside]
        return self.nodes[name]

    def behind_identities(self, ref: Ref) -> Ref:
        """Only through those of the source: the new ones stand for outputs that may be dead."""
        while (node := self.nodes[ref[0]]).op == "Identity" and len(node.inputs) == 1:
            if node.name not in self.function.nodes or self.function.nodes[node.name].op != "Identity":
                break
            ref = node.inputs[0]
        return ref

    def cut(self, results: Sequence[Ref], is_inside: Callable[[str], bool], controls: Sequence[str] = ()) -> Region:
        """What `results` need, as far back as `is_inside` holds."""
        region, found = Region(results=list(results)), set()
        pending = [NodeDef("", "", results, {}, controls)]
        while pending:
            node = pending.pop()
            region.used.update((ref, None) for ref in node.inputs if not is_inside(ref[0]))
            region.awaited.update((name, None) for name in node.controls if not is_inside(name))
            for name in node.sources():
                if name not in found and is_inside(name):
                    found.add(name)
                    pending.append(self.nodes[name])
        self._copies_left -= len(found)
        if self._copies_left < 0:
            raise Unsupported("its branches share too many nodes to be told apart")
        # The order of the file decides between updates that nothing else orders.
        region.nodes = {name: self.nodes[name] for name in sorted(found, key=lambda x: (self._position[x], x))}
        return region

    def hand_over(self, region: Region, owner: str, met: Guard | None = None) -> None:
        """Record that `region` is now inside `owner`, as the branch for `met` or else as part of a loop."""
        for name, node in region.nodes.items():
            unmet = self._effects(node)
            if unmet is not None:
                if name in self._owner:
                    raise Unsupported("it has effects, and belongs to two branches or loops", node=label(node))
                if met is None:
                    _refuse_unmerged(node, unmet)
                self._unmet[owner] = self._unmet.get(owner, UNGUARDED) | (unmet - {met})
            self._owner[name] = owner

    def outermost(self) -> Function:
        targets = [self._outermost_owner(name) for name in self.function.targets if name in self.nodes]
        for name in targets:
            if name in self.frame:
                raise Unsupported("it is in a loop whose results do not depend on it", node=label(self.nodes[name]))
        region = self.cut(self.results, lambda _: True, [*self.function.arguments, *targets])
        self.hand_over(region, "")
        return Function(self.function.name, region.nodes, self.function.arguments, self.results, targets)

    def _outermost_owner(self, name: str) -> str:
        while name in self._owner:
            name = self._owner[name]
        return name

    def _effects(self, node: NodeDef) -> Guards | None:
        """The guards of what must run once and only when it should; None if `node` has nothing of the kind."""
        if node.name not in self.function.nodes:
            return self._unmet.get(node.name)
        return self.guards[node.name] if is_writer(node.op) or _RUNS_ONCE.match(node.op) else None


def _refuse_unmerged(node: NodeDef, unmet: Guards) -> None:
    if unmet:
        cause = f"it has effects only if {tensor_name(min(unmet)[0])!r} allows, but no Merge ends that branch"
        raise Unsupported(cause, node=label(node), remedy="Name an output behind the branch's Merge.")
