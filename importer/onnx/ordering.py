"""Which nodes some tensors depend on, and in what order. Exporters do not always sort them."""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from graphferry.formats.onnx.records import GraphRecord, NodeRecord
from graphferry.ir.errors import InvalidModel


class Plan(NamedTuple):
    nodes: list[NodeRecord]  # producers first
    sources: dict[str, NodeRecord | None]  # the names that no node gives, each with a node that reads it


class Planner:
    def __init__(self) -> None:
        self._plans: dict[GraphRecord, Plan] = {}

    def whole(self, graph: GraphRecord) -> Plan:
        if graph not in self._plans:
            self._plans[graph] = self.between(graph, (), graph.outputs)
        return self._plans[graph]

    def between(self, graph: GraphRecord, given: Container[str], wanted: Iterable[str]) -> Plan:
        producers = producers_in(graph)
        plan = Plan([], {})
        is_done: dict[NodeRecord, bool] = {}
        stack: list[tuple[NodeRecord | None, Iterator[str]]] = [(None, iter(wanted))]
        while stack:
            reader, names = stack[-1]
            for name in names:
                producer = None if name in given else producers.get(name)
                if producer is None:
                    plan.sources.setdefault(name, reader)
                elif producer not in is_done:
                    is_done[producer] = False
                    stack.append((producer, self._reads(producer)))
                    break
                elif not is_done[producer]:
                    raise InvalidModel(f"the graph has a cycle through {name!r}", node=str(producer.origin))
            else:
                stack.pop()
                if reader is not None:
                    is_done[reader] = True
                    plan.nodes.append(reader)
        return plan

    def _reads(self, node: NodeRecord) -> Iterator[str]:
        yield from filter(None, node.inputs)
        for graph in node.subgraphs:
            yield from (x for x in self.whole(graph).sources if x not in graph.constants and x not in graph.inputs)


def producers_in(graph: GraphRecord) -> dict[str, NodeRecord | None]:
    """Every name that the graph defines, with the node that computes it, if one does."""
    producers: dict[str, NodeRecord | None] = dict.fromkeys(graph.constants)
    computed = ((name, node) for node in graph.nodes for name in node.outputs if name)
    for name, node in (*((name, None) for name in graph.inputs), *computed):
        if name in producers:
            raise InvalidModel(
                f"duplicate name: two tensors are called {name!r}", node=str(node.origin) if node else None
            )
        producers[name] = node
    return producers
