"""What a model's subgraphs call and change, and which of their operators a result needs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from graphferry.formats.lite.flatbuffer import damaged
from graphferry.formats.lite.names import distinct_names
from graphferry.formats.lite.records import OMITTED, LiteModel, LiteOperator

Key = tuple[Any, ...]  # of a variable or a table, which all subgraphs share


def options_of(operator: LiteOperator) -> dict[str, Any]:
    return operator.options.fields if operator.options else {}


def key_of(operator: LiteOperator) -> Key | None:
    """The resource that `operator` gives a handle to."""
    options = options_of(operator)
    if operator.op == "VAR_HANDLE" and not operator.is_custom:
        return options.get("container", ""), options.get("shared_name", "")
    return (options.get("table_id", 0),) if operator.op == "HASHTABLE" and not operator.is_custom else None


def callees_of(operator: LiteOperator) -> dict[str, int | Sequence[int]]:
    """Its options that refer to subgraphs, under the names that a mapper takes them by."""
    return {
        name.replace("_indices", "s").removesuffix("_index"): value
        for name, value in options_of(operator).items()
        if name.endswith(("subgraph_index", "subgraph_indices"))
    }


class LiteProgram:
    def __init__(self, model: LiteModel) -> None:
        self.model = model
        self._names: dict[int, list[str]] = {}
        self._writes: dict[int, list[Key]] = {}

    def names(self, subgraph: int) -> list[str]:
        if subgraph not in self._names:
            self._names[subgraph] = distinct_names([tensor.name for tensor in self.model.subgraphs[subgraph].tensors])
        return self._names[subgraph]

    def node_name(self, subgraph: int, operator: LiteOperator) -> str:
        """An operator has no name, so it goes by its first output, or else by what it takes."""
        tensors = [index for index in (*operator.outputs, *operator.inputs) if index != OMITTED]
        name = self.names(subgraph)[tensors[0]] if tensors else ""
        return name if operator.outputs else f"{operator.op}({name})"

    def called(self, operator: LiteOperator) -> list[int]:
        listed = [x for each in callees_of(operator).values() for x in ([each] if isinstance(each, int) else each)]
        if strays := [index for index in listed if not 0 <= index < len(self.model.subgraphs)]:
            raise damaged(f"it refers to subgraph {strays[0]} of {len(self.model.subgraphs)}")
        return listed

    def reached(self, operators: Iterable[LiteOperator], *, initialisers: bool = True) -> list[int]:
        """The subgraphs that `operators` call, at any depth."""
        found: dict[int, None] = {}
        pending = list(operators)
        for operator in pending:
            for index in self.called(operator) if initialisers or operator.op != "CALL_ONCE" else ():
                if index not in found:
                    found[index] = None
                    pending += self.model.subgraphs[index].operators
        return list(found)

    def walk(self, subgraph: int, operators: Sequence[LiteOperator]) -> Iterator[tuple[int, LiteOperator]]:
        yield from ((subgraph, operator) for operator in operators)
        for index in self.reached(operators):
            yield from ((index, operator) for operator in self.model.subgraphs[index].operators)

    @cached_property
    def variables(self) -> list[Key]:
        handles = (x for graph in self.model.subgraphs for x in graph.operators if x.op == "VAR_HANDLE")
        return list(dict.fromkeys(filter(None, map(key_of, handles))))

    def written(self, subgraphs: Iterable[int]) -> list[Key]:
        """The variables that these subgraphs themselves assign to. A handle that is passed in may be any."""
        for index in (subgraphs := list(subgraphs)):
            if index not in self._writes:
                operators = self.model.subgraphs[index].operators
                keys = {tensor: key for x in operators if (key := key_of(x)) for tensor in x.outputs}
                handles = [x.inputs[0] for x in operators if x.op == "ASSIGN_VARIABLE" and x.inputs]
                self._writes[index] = [keys[x] for x in handles] if keys.keys() >= set(handles) else self.variables
        return list(dict.fromkeys(key for index in subgraphs for key in self._writes[index]))

    def written_inside(self, operator: LiteOperator) -> list[Key]:
        return self.written(self.reached([operator], initialisers=False)) if self.variables else []

    def needed(self, subgraph: int, given: Collection[int], wanted: Iterable[int]) -> list[LiteOperator]:
        """In their order. One that changes a variable or a table is always among them."""
        graph, tensors, kept = self.model.subgraphs[subgraph], set(wanted).difference(given), []
        for operator in reversed(graph.operators):
            state = [x for x in operator.inputs if x in tensors and graph.tensors[x].is_variable]
            is_wanted = state or not operator.outputs or not tensors.isdisjoint(operator.outputs)
            if is_wanted or self.written_inside(operator):
                kept.append(operator)
                tensors.update(x for x in operator.inputs if x != OMITTED and x not in given)
        return kept[::-1]
