"""TensorFlow can neither feed nor fetch inside a function, so a graph gets a copy beside it, with its calls inlined."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphferry.formats.tf import schemas
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import ARGUMENT, Function, NodeDef, Ref, parse_ref, tensor_name
from graphferry.formats.tf.schemas import Message
from graphferry.importer.tf.effects import is_writer
from graphferry.importer.tf.ordering import ancestors
from graphferry.importer.tf.program import CALLS

_PREFIX = "graphferry_inlined/"


class InlinedNode(NamedTuple):
    proto: Message  # for its op and attributes
    record: NodeDef  # the same, decoded
    inputs: list[Ref]
    controls: list[str]


class Inlined:
    """`nodes` go by the importer's names, CALL/NODE. What depends on no call is shared with the graph itself."""

    def __init__(self, graph: Message, records: GraphDef, roots: Iterable[str]) -> None:
        self._graph, self._records = graph, records
        self._functions = {function.signature.name: function for function in graph.library.function}
        self._bodies: dict[str, Function] = {}
        self._ordered: dict[str, bool] = {}
        self.nodes: dict[str, InlinedNode] = {}
        self._results: dict[Ref, Ref] = {}  # for each output of a call, its Identity
        top = ancestors(records.nodes, [name for name in roots if name in records.nodes])
        self._taken = set(records.nodes)
        self._shared = top.keys() - _below_calls(top)
        protos = {node.name: node for node in graph.node}
        for name, node in top.items():
            self._add(name, InlinedNode(protos[name], node, list(node.inputs), list(node.controls)))

    def resolved(self, ref: Ref) -> Ref:
        return self._results.get(ref, ref)

    def tensor(self, name: str) -> str | None:
        """What the session calls the tensor `name`, once it has the `extension`."""
        node, index = self.resolved(parse_ref(name))
        return tensor_name((self._own(node), index)) if node in self.nodes else None

    def extension(self) -> Message:
        """A GraphDef of the nodes to add."""
        added = schemas.message_class("GraphDef")(versions=self._graph.versions)
        for name, node in self.nodes.items():
            if name not in self._shared:
                inputs = [tensor_name((self._own(x), index)) for x, index in map(self.resolved, node.inputs)]
                add_node(added, self._own(name), node.proto, inputs + [f"^{self._own(x)}" for x in node.controls])
        return added

    def _own(self, name: str) -> str:
        return name if name in self._shared else _PREFIX + name

    def _add(self, name: str, node: InlinedNode) -> None:
        if node.record.op not in CALLS:
            self.nodes[name] = node
            return
        callee = node.record.attrs["f"].name
        body, function, is_ordered = self._body(callee), self._functions[callee], self._is_ordered(callee)
        names = {inner: self._fresh(f"{name}/{inner}") for inner in body.nodes}
        for argument, given in zip(function.signature.input_arg, node.inputs, strict=True):
            self.nodes[names[argument.name]] = _identity(argument.type, given, node.controls)
        for proto in function.node_def:
            inner = body.nodes[proto.name]
            controls = [names[x] for x in inner.controls if is_ordered] + node.controls * (not inner.inputs)
            self._add(names[inner.name], InlinedNode(proto, inner, [(names[x], i) for x, i in inner.inputs], controls))
        effects = [names[target] for target in body.targets if is_ordered]
        self.nodes[name] = InlinedNode(schemas.message_class("NodeDef")(op="NoOp"), node.record, [], effects)
        for index, (result, (x, i)) in enumerate(zip(function.signature.output_arg, body.results, strict=True)):
            self._results[name, index] = (copy := self._fresh(f"{name}/result_{index}")), 0
            self.nodes[copy] = _identity(result.type, (names[x], i), [name] * bool(effects))

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _body(self, callee: str) -> Function:
        if callee not in self._bodies:
            self._bodies[callee] = self._records.function(callee)
        return self._bodies[callee]

    def _is_ordered(self, callee: str) -> bool:
        """Whether its control edges matter. Elsewhere they would only tie a part to inputs that it does not use."""
        if callee not in self._ordered:
            self._ordered[callee] = False
            nodes = self._functions[callee].node_def
            self._ordered[callee] = any(
                is_writer(node.op) or node.op == "Switch" or any(map(self._is_ordered, callees(node, self._functions)))
                for node in nodes
            )
        return self._ordered[callee]


def callees(node: Message, library: Mapping[str, Message]) -> list[str]:
    """The functions of `library` that the NodeDef message `node` names."""
    names = [node.op]
    for attr in node.attr.values():
        kind = attr.WhichOneof("value")
        names += [attr.func.name] if kind == "func" else [x.name for x in attr.list.func] if kind == "list" else []
    return [name for name in names if name in library]


def add_node(graph: Message, name: str, like: Message, inputs: Iterable[str]) -> None:
    """Without the private attributes, which name other nodes or fix shapes."""
    node = graph.node.add(name=name, op=like.op, input=inputs)
    for key in like.attr:
        if not key.startswith("_"):
            node.attr[key].CopyFrom(like.attr[key])


def _identity(dtype: int, source: Ref, controls: list[str]) -> InlinedNode:
    proto = schemas.message_class("NodeDef")(op="Identity")
    proto.attr["T"].type = dtype
    return InlinedNode(proto, NodeDef("", ARGUMENT, (), {}), [source], controls)


def _below_calls(nodes: Mapping[str, NodeDef]) -> set[str]:
    """The calls, and all that depends on one."""
    users: dict[str, list[str]] = {}
    for node in nodes.values():
        for name in node.sources():
            users.setdefault(name, []).append(node.name)
    found = {name for name, node in nodes.items() if node.op in CALLS}
    pending = list(found)
    while pending:
        fresh = set(users.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found
