"""Find TF1's loop frames, and make each a While."""

from dataclasses import dataclass, field

from graphferry.formats.tf.records import ARGUMENT, NodeDef, Ref
from graphferry.importer.tf.ordering import topological
from graphferry.importer.tf.v1_regions import KINDS, Regions, label, passing, too_deep
from graphferry.ir.emitter import DEEPEST_NESTING
from graphferry.ir.errors import BadArgument, InvalidModel, Unsupported

_INPUT_COUNTS = {"Switch": 2, "Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCond": 1}


@dataclass
class _Frame:
    depth: int
    members: dict[str, list[NodeDef]] = field(default_factory=lambda: {kind: [] for kind in KINDS.values()})
    state: list[Ref] = field(default_factory=list)  # what the body and the condition take as arguments
    next_state: list[Ref] = field(default_factory=list)


class Loops:
    """Making this leaves a graph without cycles, in which a While node comes between each frame and its Exits."""

    def __init__(self, regions: Regions) -> None:
        self.regions = regions
        self.frames: dict[str, _Frame] = {}  # by the name of the While
        self._back_edges: dict[str, Ref] = {}  # by Merge
        self._whiles: dict[tuple[str | None, str], str] = {}
        for node in regions.nodes.values():
            self._open_cycle(node)
        for node in topological(regions.nodes):
            self._place(node)
        for name, _ in regions.results:
            if name in regions.frame:
                raise BadArgument(f"{name!r} is inside a loop", remedy="Name a tensor that the loop gives instead.")
        for name, frame in self.frames.items():
            self._connect(regions.nodes[name], frame)

    def close(self, name: str) -> None:
        regions, frame, loop = self.regions, self.frames[name], self.regions.nodes[name]
        arguments = {argument for argument, _ in frame.state}
        for key, results in (("cond", [(frame.members["LoopCond"][0].name, 0)]), ("body", frame.next_state)):
            region = regions.cut(results, lambda inner: inner not in arguments)
            regions.hand_over(region, name)
            loop.attrs[key] = region.function(f"{name}/{key}", frame.state)
        loop.controls = [name for name in loop.controls if regions.frame.get(name) != loop.name]

    def _open_cycle(self, node: NodeDef) -> None:
        kind = KINDS.get(node.op)
        if kind and (not node.inputs or len(node.inputs) != _INPUT_COUNTS.get(kind, len(node.inputs))):
            raise InvalidModel(f"wrong input count: {node.op} cannot take {len(node.inputs)}", node=label(node))
        back = [ref for ref in node.inputs if self._kind(ref) == "NextIteration"]
        if back:
            node.inputs = [ref for ref in node.inputs if ref not in back]
            if kind != "Merge" or len(back) != 1 or [*map(self._kind, node.inputs)] != ["Enter"]:
                raise InvalidModel("a NextIteration must go to a Merge with one Enter", node=label(node))
            self._back_edges[node.name] = back[0]

    def _kind(self, ref: Ref) -> str | None:
        return KINDS.get(self.regions.nodes[ref[0]].op)

    def _place(self, node: NodeDef) -> None:
        regions, kind = self.regions, KINDS.get(node.op)
        # Tools that fold constants leave them without the control input that ties them to a frame.
        frames = {regions.frame.get(name) for name in node.sources() if not _is_free(regions.nodes[name])}
        if len(frames) > 1:
            raise InvalidModel("its inputs come from different loop frames", node=label(node))
        frame = next(iter(frames), None)
        if frame is not None:
            regions.frame[node.name] = frame
        if kind == "Enter":
            frame = regions.frame[node.name] = self._entered(node, frame)
        if kind is None or (frame is None and kind in ("Switch", "Merge")):
            return
        if frame is None:
            raise InvalidModel("it is outside any loop", node=label(node))
        self.frames[frame].members[kind].append(node)
        if kind == "Exit":
            del regions.frame[node.name]
            if frame in regions.frame:
                regions.frame[node.name] = regions.frame[frame]

    def _entered(self, enter: NodeDef, outer: str | None) -> str:
        key = outer, enter.attrs["frame_name"]
        if key not in self._whiles:
            depth = 1 if outer is None else self.frames[outer].depth + 1
            if depth > DEEPEST_NESTING:
                raise too_deep(enter)
            self._whiles[key] = self.regions.add(key[1] or "while", "While", (), {}, enter.name).name
            self.frames[self._whiles[key]] = _Frame(depth)
        return self._whiles[key]

    def _connect(self, loop: NodeDef, frame: _Frame) -> None:
        regions, members = self.regions, frame.members
        if len(members["LoopCond"]) != 1:
            raise InvalidModel(f"the loop {loop.name!r} has {len(members['LoopCond'])} LoopCond nodes, not 1")
        merges = [merge for merge in members["Merge"] if merge.name in self._back_edges]
        starts = [regions.nodes[merge.inputs[0][0]] for merge in merges]
        constants = [enter for enter in members["Enter"] if enter.attrs["is_constant"]]
        for enter in set(members["Enter"]) - {*starts, *constants}:
            raise InvalidModel("it is not constant, and no Merge gives it a next value", node=label(enter))
        for merge in merges:
            if regions.frame.get(self._back_edges[merge.name][0]) != loop.name:
                raise InvalidModel("its inputs come from different loop frames", node=label(merge))

        frame.state = [(node.name, 0) for node in (*merges, *constants)]
        frame.next_state = [*(self._back_edges[merge.name] for merge in merges), *frame.state[len(merges) :]]
        loop.inputs = [enter.inputs[0] for enter in (*starts, *constants)]
        inside = [node.name for kind in ("LoopCond", "NextIteration") for node in members[kind]]
        loop.controls = [*inside, *(name for enter in members["Enter"] for name in enter.controls)]
        loop.attrs.update(T=(None,) * len(loop.inputs), output_shapes=(), parallel_iterations=10)

        condition = members["LoopCond"][0].name, 0
        switches = [x for x in members["Switch"] if regions.behind_identities(x.inputs[1]) == condition]
        position = {ref: index for index, ref in enumerate(frame.state)}
        ends = {(x.name, 0): position.get(regions.behind_identities(x.inputs[0])) for x in switches}
        for node in members["Exit"]:
            index = ends.get(regions.behind_identities(node.inputs[0]))
            if index is None:
                raise Unsupported("only the Switch of a loop variable can lead to an Exit", node=label(node))
            regions.nodes[node.name] = passing(node, node.name, (loop.name, index))
        for node in (*members["NextIteration"], *members["LoopCond"]):
            regions.nodes[node.name] = passing(node, node.name, node.inputs[0], node.controls)
        for node in switches:
            node.inputs = node.inputs[:1]  # it needs no guard: the body runs only if the condition holds
        for node in (*merges, *members["Enter"]):
            regions.nodes[node.name] = NodeDef(node.name, ARGUMENT, (), {})


def _is_free(node: NodeDef) -> bool:
    return node.op == "Const" and not node.controls
