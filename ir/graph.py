"""Graphs, nodes and values.

A graph is pure dataflow without cycles: it holds the nodes that its outputs depend on, and no others.
A subgraph is closed. What it uses from outside arrives through its `captures`; only constants are shared.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from graphferry.ir.errors import Blocker
from graphferry.ir.printer import format_graph
from graphferry.ir.value import Value
from graphferry.ir.weights import Weights

Attributes = dict[str, Any]  # of a node, by name


class Origin(NamedTuple):
    """The node of the source model that an IR node was made for."""

    name: str
    op: str

    def __str__(self) -> str:
        return f"'{self.name}' ({self.op})"


class Body(NamedTuple):
    """A subgraph, with the outer values that its captures stand for."""

    graph: Graph
    captured: Sequence[Value]


class Node:
    """One op. `inputs` are its operands (None where an optional one is left out), then what its subgraphs capture."""

    __slots__ = ("attrs", "graph", "inputs", "metadata", "op", "origin", "outputs", "subgraphs")

    def __init__(
        self, graph: Graph, op: str, inputs: Sequence[Value | None], attrs: dict[str, Any], origin: Origin | None
    ) -> None:
        self.graph = graph
        self.op = op
        self.inputs = list(inputs)
        self.attrs = attrs
        self.origin = origin
        self.outputs: list[Value] = []
        self.subgraphs = tuple(attr for attr in attrs.values() if isinstance(attr, Graph))
        self.metadata: dict[str, Any] | None = None  # what a format wants back when it writes the node
        self.attach()

    @property
    def operands(self) -> list[Value | None]:
        if not self.subgraphs:
            return self.inputs
        return self.inputs[: len(self.inputs) - sum(len(graph.captures) for graph in self.subgraphs)]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def input(self, index: int) -> Value:
        """An operand that the op requires."""
        value = self.inputs[index]
        assert value is not None
        return value

    def optional_input(self, index: int) -> Value | None:
        operands = self.operands
        return operands[index] if index < len(operands) else None

    def arguments(self) -> dict[str, Any]:
        """The attributes as the builder takes them: each subgraph is a Body."""
        if not self.subgraphs:
            return self.attrs
        captured = iter(range(len(self.operands), len(self.inputs)))
        return {
            name: Body(attr, [self.input(next(captured)) for _ in attr.captures]) if isinstance(attr, Graph) else attr
            for name, attr in self.attrs.items()
        }

    def bodies(self) -> dict[str, Body]:
        return {name: attr for name, attr in self.arguments().items() if isinstance(attr, Body)}

    def attach(self) -> None:
        for value in self.inputs:
            if value is not None:
                value.users[self] = None

    def detach(self) -> None:
        for value in self.inputs:
            if value is not None:
                value.users.pop(self, None)

    if TYPE_CHECKING:  # so that `x and x.name` is typed as it behaves

        def __bool__(self) -> Literal[True]: ...

    def __str__(self) -> str:
        return str(self.origin or f"({self.op})")

    def __repr__(self) -> str:
        return f"<Node {self.op}: {', '.join(str(value.type) for value in self.outputs)}>"


def blocker_of(nodes: Sequence[Node], reason: str) -> Blocker:
    """`nodes` are of one op. They are named as the source names them."""
    origins = [node.origin for node in nodes if node.origin is not None]
    return Blocker(origins[0].op if origins else nodes[0].op, [*dict.fromkeys(x.name for x in origins)], reason)


class Graph:
    """A model: named `inputs` and `outputs`, and the `nodes` between them. `print` it to read it."""

    __slots__ = ("cache", "captures", "inputs", "metadata", "name", "notes", "sink", "source", "state")

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.inputs: list[Value] = []
        self.captures: list[Value] = []
        # The sink uses each result and gives it its outward name, so rewrites need not treat outputs specially.
        self.sink = Node(self, "Return", (), {}, None)
        self.source: str | None = None  # the file that it was imported from
        self.metadata: dict[str, Any] = {}  # doc strings and properties, for the formats that keep them
        self.notes: list[str] = []  # what the user should know, such as precision that was lost
        self.state: dict[str, str] = {}  # for each input that carries state, the node of the source that holds it
        self.cache: dict[object, Any] = {}  # compiled forms; cleared when the graph changes

    @property
    def outputs(self) -> list[Value]:
        return self.sink.outputs

    @property
    def results(self) -> list[Value]:
        """The values that are returned as `outputs`."""
        return [self.sink.input(index) for index in range(len(self.sink.inputs))]

    @property
    def weights(self) -> Weights:
        """The named float constants, as arrays by name. Assign to an entry to replace it."""
        return Weights(self)

    def add_output(self, result: Value, name: str | None = None) -> Value:
        output = Value(result.type, self, producer=self.sink, name=name)
        output.origin = result.origin
        self.sink.inputs.append(result)
        self.sink.outputs.append(output)
        result.users[self.sink] = None
        self.cache.clear()
        return output

    @property
    def nodes(self) -> list[Node]:
        """Every node that an output depends on, producers first. Each call walks the graph."""
        order: list[Node] = []
        seen = {self.sink}
        stack = [(self.sink, iter(self.sink.inputs))]
        while stack:
            for value in stack[-1][1]:
                producer = value and value.producer
                if producer is not None and producer not in seen:
                    seen.add(producer)
                    stack.append((producer, iter(producer.inputs)))
                    break
            else:
                order.append(stack.pop()[0])
        return order[:-1]

    def walk(self) -> Iterator[Node]:
        """`nodes`, and those of subgraphs at any depth."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    def copy(self) -> Graph:
        """A graph that can be changed without changing this one. Tensors are shared, as they never change."""
        return self.copy_with({})

    def copy_with(self, constants: dict[Value, Value]) -> Graph:
        """`constants` has the copy's counterpart of each, and gains those that it lacks."""
        graph = Graph(self.name)
        graph.source, graph.metadata, graph.notes = self.source, dict(self.metadata), list(self.notes)
        graph.state = dict(self.state)
        copies = {value: value.copy(graph, None) for value in (*self.inputs, *self.captures)}
        graph.inputs = [copies[value] for value in self.inputs]
        graph.captures = [copies[value] for value in self.captures]

        def counterpart(value: Value) -> Value:
            if value.graph is not None:
                return copies[value]
            return constants.get(value) or constants.setdefault(value, value.copy(None, None))

        for node in (*self.nodes, self.sink):
            attrs = {name: x.copy_with(constants) if isinstance(x, Graph) else x for name, x in node.attrs.items()}
            twin = Node(graph, node.op, [value and counterpart(value) for value in node.inputs], attrs, node.origin)
            twin.metadata = node.metadata
            twin.outputs = [value.copy(graph, twin) for value in node.outputs]
            copies.update(zip(node.outputs, twin.outputs, strict=True))
        graph.sink = twin
        return graph

    def __str__(self) -> str:
        return format_graph(self)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{x.name}: {x.type}" for x in side) for side in (self.inputs, self.outputs))
        return f"<Graph ({inputs}) -> ({outputs})>"
