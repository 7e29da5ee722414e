"""Changes to the names and layouts of a graph's inputs and outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphferry.ir.builder import Builder
from graphferry.ir.errors import BadArgument, suggest
from graphferry.ir.graph import Graph
from graphferry.ir.value import Value

OUT = "_out"


@dataclass(frozen=True)
class InterfaceEdits:
    """Everything goes by the source's names, with or without `:0`. In `rename`, in:NAME and out:NAME mean one side."""

    rename: Mapping[str, str] = field(default_factory=dict)
    channels_first: Collection[str] = ()
    channels_last: Collection[str] = ()
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, rename: Mapping[str, str] | None, first: Sequence[str], last: Sequence[str]) -> "InterfaceEdits":
        """From what a caller gives, where one name may stand for a list."""
        return cls(rename or {}, *([names] if isinstance(names, str) else names for names in (first, last)))

    @property
    def is_empty(self) -> bool:
        return not (self.rename or self.channels_first or self.channels_last)

    def with_full_names(self, graph: Graph) -> "InterfaceEdits":
        """As a cut may be given by the end of a tensor's name, so may an edit of it."""
        names = [str(value.name) for value in (*graph.inputs, *graph.outputs)]

        def full(short: str) -> str:
            found = [name for name in names if name.endswith((f"/{short}", f"/{short}:0"))]
            return found[0] if len(found) == 1 and short not in names and f"{short}:0" not in names else short

        moved = ([*map(full, side)] for side in (self.channels_first, self.channels_last))
        return InterfaceEdits({full(old): new for old, new in self.rename.items()}, *moved)

    def name_of(self, name: str) -> str:
        """Of an input."""
        return self._renamed("in:", name)

    def output_name(self, name: str) -> str:
        return self._renamed("out:", name)

    def _renamed(self, side: str, name: str) -> str:
        keys = (prefix + spelling for prefix in (side, "") for spelling in (name, name.removesuffix(":0")))
        return next(filter(None, map(self.rename.get, keys)), name)

    def fitted(self, graph: Graph, *, has_one_namespace: bool) -> "InterfaceEdits":
        """Where an input and an output cannot share the name KEY, the output is KEY_out. `rename` may call it that."""
        inputs = {str(x.name): x for x in graph.inputs}
        known, rename, notes = {*inputs, *(str(x.name) for x in graph.outputs)}, dict(self.rename), []
        for name in (str(x.name) for x in graph.outputs):
            if name in inputs and name + OUT in rename.keys() - known:
                rename[f"out:{name}"] = rename.pop(name + OUT)
        edits = replace(self, rename=rename)
        fed = {edits.name_of(name): name for name in inputs}
        taken = {*fed, *(edits.output_name(str(x.name)) for x in graph.outputs)}
        for output, result in zip(graph.outputs, graph.results, strict=True) if has_one_namespace else ():
            name, new = str(output.name), edits.output_name(str(output.name))
            if new not in fed or (result is inputs[fed[new]] and not self.permutation(name, 3)):
                continue
            if fed[new] != name:
                raise BadArgument(f"an input and an output would both be named {new!r}", remedy="Choose another name.")
            while new in taken:
                new += OUT
            taken.add(new)
            rename[f"out:{name}"] = new
            notes.append(
                f"An input is named {name!r} too, so that output is {new!r}. Choose with --rename out:{name}=NAME."
            )
        return replace(self, rename=rename, notes=notes)

    def permutation(self, name: str, rank: int) -> list[int] | None:
        """The order of the source's axes in the edited input or output."""
        spellings = {name, name.removesuffix(":0")}
        if not spellings.isdisjoint(self.channels_first):
            return [0, rank - 1, *range(1, rank - 1)]
        return None if spellings.isdisjoint(self.channels_last) else [0, *range(2, rank), 1]

    def check(self, graph: Graph) -> None:
        values = {str(value.name): value for value in (*graph.inputs, *graph.outputs)}
        ports = {"in": graph.inputs, "out": graph.outputs}
        sided = {f"{side}:{value.name}" for side in ports for value in ports[side]}
        renamed = [name for name in self.rename if sided.isdisjoint((name, f"{name}:0"))]
        for name in (*renamed, *self.channels_first, *self.channels_last):
            value = values.get(name) or values.get(f"{name}:0")
            if value is None:
                raise BadArgument(f"{name!r} is neither an input nor an output", remedy=suggest(name, values))
            if self.permutation(name, 3) and value.rank < 3:
                raise BadArgument(f"{name!r} is {value.type}: it has no spatial axes to move channels past")
        if both := set(self.channels_first) & set(self.channels_last):
            raise BadArgument(f"{min(both)!r} cannot be both channels-first and channels-last")
        _refuse_repeats([self.name_of(str(value.name)) for value in graph.inputs])
        _refuse_repeats([self.output_name(str(value.name)) for value in graph.outputs])

    def applied_to(self, graph: Graph) -> Graph:
        self.check(graph)
        if self.is_empty:
            return graph
        edited = graph.copy()
        edited.notes += self.notes
        inputs, outputs, results = edited.inputs, list(edited.outputs), edited.results
        edited.inputs, edited.sink.inputs, edited.sink.outputs = [], [], []
        with Builder(edited) as b:
            arguments = {value: self._add_input(b, value) for value in inputs}
            for output, result in zip(outputs, results, strict=True):
                name, result = str(output.name), arguments.get(result, result)
                perm = self.permutation(name, len(output.maybe_shape or ()))
                b.output(self.output_name(name), result if perm is None else b.Transpose(result, perm=perm))
        for old, new in arguments.items():
            for user in list(old.users):
                user.inputs = [new if value is old else value for value in user.inputs]
                user.attach()
        return edited

    def _add_input(self, b: Builder, old: Value) -> Value:
        name = str(old.name)
        perm = self.permutation(name, len(old.maybe_shape or ()))
        if perm is None:
            old.name = self.name_of(name)
            b.graph.inputs.append(old)
            return old
        moved = b.input(self.name_of(name), old.dtype, [old.shape[axis] for axis in perm])
        return b.Transpose(moved, perm=[perm.index(axis) for axis in range(old.rank)])


def _refuse_repeats(names: Sequence[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BadArgument(f"two values would be named {repeated[0]!r}")
