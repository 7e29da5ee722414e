"""Find what TF1's Switch nodes guard, and make an If of each set of Merge nodes.

A guard is a condition without which a node is dead. The two inputs of a Merge have opposite guards, so
whenever it is alive the predicate tells which of them it gives.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphferry.formats.tf.records import NodeDef, Ref
from graphferry.importer.tf.ordering import topological
from graphferry.importer.tf.v1_regions import KINDS, UNGUARDED, Guard, Guards, Regions, label, passing, too_deep
from graphferry.ir.dtypes import INT32
from graphferry.ir.emitter import DEEPEST_NESTING
from graphferry.ir.errors import Unsupported
from graphferry.ir.tensors import Tensor

Side = list[Ref]  # what a Merge gives for one input: the value and, if anything uses it, its index


class _Cond(NamedTuple):
    predicate: Ref
    frame: str | None
    guards: Guards
    name_scope: str  # keeps apart the conditions that only happen to share a predicate


class Conditions:
    """Making this leaves no Switch, and only Merges with a false and a true side."""

    def __init__(self, regions: Regions) -> None:
        self.regions = regions
        self.groups: dict[str, _Cond] = {}  # by Merge
        self._sides: dict[str, tuple[Side, Side]] = {}
        self._ports: dict[Ref, Ref] = {}
        self._ran: dict[str, str] = {}  # what a control input waits for in place of a Switch
        self._used = {*regions.results, *(ref for node in regions.nodes.values() for ref in node.inputs)}
        for node in topological(regions.nodes):
            self._visit(node)
        regions.results = [self._ports.get(ref, ref) for ref in regions.results]

    def close(self, merges: Sequence[str]) -> None:
        regions, group = self.regions, self.groups[merges[0]]
        branching = regions.add(f"{merges[0]}/If", "If", (), {}, merges[0])
        regions.guards[branching.name] = group.guards
        branches = {}
        for key, is_true in (("then_branch", True), ("else_branch", False)):
            results = [ref for name in merges for ref in self._sides[name][is_true]]
            branches[key] = regions.cut(results, partial(self._has, (group.predicate, is_true)))
            regions.hand_over(branches[key], branching.name, (group.predicate, is_true))
        used = list(dict.fromkeys(ref for region in branches.values() for ref in region.used))
        branching.inputs = [group.predicate, *used]
        branching.controls = [name for region in branches.values() for name in region.awaited]
        branching.attrs.update(Tin=(None,) * len(used), Tout=(None,) * len(results), output_shapes=())
        branching.attrs.update((key, x.function(f"{branching.name}/{key}", used)) for key, x in branches.items())
        outputs = iter(range(len(results)))
        for name in merges:
            given = [(branching.name, next(outputs)) for _ in self._sides[name][0]]
            regions.nodes[name] = NodeDef(name, "IdentityN", given, {}, regions.nodes[name].controls)

    def _has(self, guard: Guard, name: str) -> bool:
        return guard in self.regions.guards[name]

    def _visit(self, node: NodeDef) -> None:
        node.inputs = [self._ports.get(ref, ref) for ref in node.inputs]
        node.controls = [self._ran.get(name, name) for name in node.controls]
        kind = KINDS.get(node.op)
        if kind == "Merge":
            self._merge(node)
        elif kind == "Switch":
            self._switch(node)
        else:  # a ControlTrigger runs even if its inputs are dead
            self.regions.guards[node.name] = UNGUARDED if node.op == "ControlTrigger" else self._inherited(node)

    def _inherited(self, node: NodeDef) -> Guards:
        regions, guards = self.regions, UNGUARDED
        frame = regions.frame.get(node.name)
        for name in node.sources():
            if not regions.guards[name] <= guards and regions.frame.get(name) == frame:
                guards = guards | regions.guards[name] if guards else regions.guards[name]
        if len(guards) > DEEPEST_NESTING:
            raise too_deep(node)
        return guards

    def _switch(self, node: NodeDef) -> None:
        """Each output becomes a node of its own. The Switch of a loop variable has lost its predicate."""
        regions, guards = self.regions, self._inherited(node)
        predicates = [regions.behind_identities(ref) for ref in node.inputs[1:]]
        self._ports[node.name, 1] = regions.add(f"{node.name}/true", "", (), {}, node.name).name, 0
        for name, is_true in ((node.name, False), (self._ports[node.name, 1][0], True)):
            regions.nodes[name] = passing(node, name, node.inputs[0], node.sources()[1:])
            regions.guards[name] = guards | {(predicate, is_true) for predicate in predicates}
        ran = regions.add(f"{node.name}/ran", "NoOp", (), {}, node.name)
        ran.controls, regions.guards[ran.name], self._ran[node.name] = node.sources(), guards, ran.name

    def _merge(self, node: NodeDef) -> None:
        sides = [[ref] for ref in node.inputs]
        if (node.name, 1) in self._used:
            sides = [[ref, self._index(node, index)] for index, ref in enumerate(node.inputs)]
        alive = [side for side in sides if not _contradict(self.regions.guards[side[0][0]])]
        self._choose(node, alive or sides[:1])

    def _index(self, merge: NodeDef, index: int) -> Ref:
        attrs = {"value": Tensor.of(np.array(index, INT32)), "dtype": INT32}
        name = self.regions.add(f"{merge.name}/index_{index}", "Const", (), attrs, merge.name).name
        self.regions.guards[name] = UNGUARDED
        return name, 0

    def _choose(self, node: NodeDef, sides: list[Side]) -> None:
        """Make `node` give whichever of `sides` is alive."""
        regions = self.regions
        guards = [regions.guards[side[0][0]] for side in sides]
        shared = regions.guards[node.name] = frozenset.intersection(*guards)
        if len(sides) == 1:
            regions.nodes[node.name] = NodeDef(node.name, "IdentityN", sides[0], {}, node.controls)
            return
        deciding = [p for p, _ in guards[0] - shared if all((p, True) in x or (p, False) in x for x in guards)]
        if not deciding:
            cause = "its inputs are not the sides of a Switch, so TensorFlow gives whichever is computed first"
            raise Unsupported(cause, node=label(node))
        predicate = min(deciding)
        halves = [[x for x in sides if self._has((predicate, is_true), x[0][0])] for is_true in (False, True)]
        otherwise, then = (half[0] if len(half) == 1 else self._inner_merge(node, half) for half in halves)
        node.inputs = [*otherwise, *then]
        self._sides[node.name] = otherwise, then
        self.groups[node.name] = _Cond(predicate, regions.frame.get(node.name), shared, node.name.rpartition("/")[0])

    def _inner_merge(self, outer: NodeDef, sides: list[Side]) -> Side:
        node = self.regions.add(f"{outer.name}/part", "Merge", (), {}, outer.name)
        self._choose(node, sides)
        return [(node.name, index) for index in range(len(sides[0]))]


def _contradict(guards: Guards) -> bool:
    return any((predicate, not is_true) in guards for predicate, is_true in guards)
