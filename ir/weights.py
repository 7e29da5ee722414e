"""Reading and replacing the weights of a graph: its float constants that have a name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphferry.ir.dtypes import Array, is_float
from graphferry.ir.errors import BadArgument, suggest
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

if TYPE_CHECKING:
    from graphferry.ir.graph import Graph, Node

IDLE = "idle weights"  # in `Graph.metadata`: tensors by name that count as weights, even if no node uses them
Use = tuple["Node", int]


class NoSuchWeight(BadArgument, KeyError):
    pass


class Inventory:
    """Where each weight of a graph is used. Weights that share a name but differ get `_` added to it."""

    def __init__(self, graph: Graph) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.uses: dict[str, list[Use]] = {}
        self.changes: Counter[str] = Counter()
        self.fed: tuple[Graph, dict[str, str]] | None = None  # the form that `feeding_weights` made
        for node in _nodes_and_sinks(graph):
            for index, value in enumerate(node.inputs):
                if value and value.is_literal and value.name and value.tensor and is_float(value.dtype):
                    name = value.name
                    while not _are_same(self.tensors.setdefault(name, value.tensor), value.tensor):
                        name += "_"
                    self.uses.setdefault(name, []).append((node, index))
        self.tensors = graph.metadata.get(IDLE, {}) | self.tensors

    def place(self, graph: Graph, name: str, tensor: Tensor) -> None:
        """Other graphs may share the old constant, so it is left as it is."""
        new = constant_named(name, tensor)
        for node, index in self.uses.get(name, ()):
            new.origin = node.input(index).origin
            node.input(index).users.pop(node, None)
            node.inputs[index], new.users[node] = new, None
        self.tensors[name] = tensor
        if name in graph.metadata.get(IDLE, ()):
            graph.metadata[IDLE] = graph.metadata[IDLE] | {name: tensor}


class Weights(Mapping[str, Array]):
    """A view of a graph's weights. Arrays are copied on the way in and out, and other graphs are never affected."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @property
    def _inventory(self) -> Inventory:
        if Inventory not in self._graph.cache:
            self._graph.cache[Inventory] = Inventory(self._graph)
        return self._graph.cache[Inventory]

    def _tensor(self, name: str) -> Tensor:
        if name not in self:
            remedy = suggest(str(name), self)
            raise NoSuchWeight(f"there is no weight {name!r}", remedy=remedy, file=self._graph.source)
        return self._inventory.tensors[name]

    def __getitem__(self, name: str) -> Array:
        return np.array(self._tensor(name).numpy(), order="C")

    def __setitem__(self, name: str, content: Any) -> None:
        self.update({name: content})

    def update(self, contents: Mapping[str, Any]) -> None:
        """Replace several weights: all of them, or on an error none."""
        inventory = self._inventory
        tensors = {name: self._checked(name, content) for name, content in contents.items()}
        stale = [x for name in tensors if not inventory.changes[name] for x in self._computed_from(name)]
        for value in stale:
            value.tensor = None
        for name, tensor in tensors.items():
            inventory.place(self._graph, name, tensor)
            inventory.changes[name] += 1
            if inventory.fed is not None and name not in inventory.fed[1]:
                inventory.fed = None
        self._graph.cache.clear()
        self._graph.cache[Inventory] = inventory

    def _checked(self, name: str, content: Any) -> Tensor:
        old = self._tensor(name)
        try:
            array = np.array(content, None if hasattr(content, "dtype") else old.dtype, order="C")
        except (TypeError, ValueError) as fault:
            raise BadArgument(f"the new content of the weight {name!r} is no array: {fault}") from None
        if (array.dtype, array.shape) != (old.dtype, old.shape):
            cause = f"the weight {name!r} is {TensorType(old.dtype, old.shape)}, not {array.dtype}{list(array.shape)}"
            raise BadArgument(cause, remedy="Give an array of that dtype and shape.", file=self._graph.source)
        return Tensor.of(array)

    def _computed_from(self, name: str) -> list[Value]:
        values, uses = _computed_from(self._inventory.uses.get(name, ()))
        for node, index in uses:
            if (node.op, index) in (("Resize", 2), ("Range", 0), ("Range", 1), ("Range", 2), ("OneHot", 1)):
                cause = f"{name!r} cannot be replaced, as it decides a shape"
                raise BadArgument(cause, node=str(node), file=self._graph.source, remedy="Leave that weight out.")
        return values

    def __contains__(self, name: object) -> bool:
        return name in self._inventory.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._inventory.tensors)

    def __len__(self) -> int:
        return len(self._inventory.tensors)

    def __repr__(self) -> str:
        entries = (f"{name!r}: {TensorType(x.dtype, x.shape)}" for name, x in self._inventory.tensors.items())
        return f"<Weights {', '.join(entries)}>"


def constant_named(name: str, tensor: Tensor) -> Value:
    value = Value(TensorType(tensor.dtype, tensor.shape), None, name=name)
    value.tensor = tensor
    return value


def _nodes_and_sinks(graph: Graph) -> Iterator[Node]:
    for node in graph.walk():
        yield node
        yield from (subgraph.sink for subgraph in node.subgraphs)
    yield graph.sink


def _are_same(x: Tensor, y: Tensor) -> bool:
    return x is y or ((x.dtype, x.shape) == (y.dtype, y.shape) and x.numpy().tobytes() == y.numpy().tobytes())


def _computed_from(uses: Sequence[Use]) -> tuple[list[Value], list[Use]]:
    """The values whose known content stems from these uses of a constant, and all uses of either."""
    values: dict[Value, None] = {}
    reached = list(uses)
    for node, index in reached:
        captures = [capture for subgraph in node.subgraphs for capture in subgraph.captures]
        first = len(node.operands)
        for value in node.outputs if index < first else [captures[index - first]]:
            if value.tensor is not None and value not in values:
                values[value] = None
                reached += [(user, at) for user in value.users for at, x in enumerate(user.inputs) if x is value]
    return list(values), reached


def with_weights_as_inputs(graph: Graph, names: Collection[str]) -> Graph:
    """A copy that takes those weights as further inputs, in that order."""
    opened = graph.copy()
    inventory = Inventory(opened)
    opened.metadata.pop(IDLE, None)
    for name, tensor in inventory.tensors.items():
        inventory.place(opened, name, tensor)  # now each weight is one constant, with a name of its own
    parameters: dict[Value, Value] = {}
    taken = {value.name for value in (*graph.inputs, *graph.outputs)}
    for name in names:
        uses, tensor = inventory.uses.get(name, []), inventory.tensors[name]
        for value in _computed_from(uses)[0]:
            value.tensor = None
        opened.inputs.append(Value(TensorType(tensor.dtype, tensor.shape), opened, name=unused_name(name, taken)))
        parameters.update((node.input(index), opened.inputs[-1]) for node, index in uses)
    _substitute(opened, parameters, parameters.keys())
    return opened


def unused_name(name: str, taken: set[str | None]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _substitute(graph: Graph, stand_ins: dict[Value, Value], constants: Collection[Value]) -> None:
    """Put `stand_ins` in the place of `constants`. For one that has none yet, `graph` gains a capture."""

    def local(value: Value) -> Value:
        if value in constants and value not in stand_ins:
            stand_ins[value] = Value(value.type, graph)
            graph.captures.append(stand_ins[value])
        return stand_ins.get(value, value)

    for node in (*graph.nodes, graph.sink):
        inputs = list(node.operands)
        for body in node.bodies().values():
            captured: dict[Value, Value] = {}
            _substitute(body.graph, captured, constants)
            inputs += [*body.captured, *captured]
        node.detach()
        node.inputs = [value and local(value) for value in inputs]
        node.attach()


def feeding_weights(graph: Graph, feeds: Mapping[str, Any]) -> tuple[Graph, Mapping[str, Any]]:
    """The same run, with the weights that keep changing as inputs, so that one compiled form serves a training loop."""
    inventory: Inventory | None = graph.cache.get(Inventory)
    moving = [name for name, count in inventory.changes.items() if count > 1] if inventory else []
    if inventory is None or not moving or not isinstance(feeds, Mapping):
        return graph, feeds
    if inventory.fed is None:
        opened = with_weights_as_inputs(graph, moving)
        inventory.fed = (
            opened,
            {name: str(x.name) for name, x in zip(moving, opened.inputs[len(graph.inputs) :], strict=True)},
        )
    opened, input_names = inventory.fed
    return opened, {alias: inventory.tensors[name].numpy() for name, alias in input_names.items()} | dict(feeds)


def stored_bytes(graph: Graph) -> int:
    """The size of all its constants."""
    tensors = {x.tensor for node in graph.walk() for x in node.inputs if x is not None and x.is_literal}
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)
