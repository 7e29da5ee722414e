"""Questions about how values flow through a graph."""

from collections.abc import Callable, Collection, Iterable, Iterator

from graphferry.ir import dtypes
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import has_trait, may_be_random
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value


def is_float_tensor(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and dtypes.is_float(value.dtype)


def reads_shape_only(node: Node) -> bool:
    return node.op in ("Shape", "Size")


def copies(node: Node) -> bool:
    """Whether the result holds each element of the first input once, in some layout and dtype."""
    if node.op == "Cast":
        return is_float_tensor(node.output) or not is_float_tensor(node.input(0))
    return node.op in ("Identity", "Transpose") or has_trait(node.op, Trait.RESHAPES)


def quantises(node: Node) -> bool:
    names = (node.op, node.origin.op if node.origin else "")
    return any(("Quant" in name and not name.startswith("Dequant")) or name.startswith("QLinear") for name in names)


def decides(node: Node) -> bool:
    """Whether the least change of a float can make the result jump."""
    if not node.operands or not is_float_tensor(node.operands[0]) or has_trait(node.op, Trait.IGNORES_ELEMENTS):
        return False
    is_inexact = all(
        is_float_tensor(x) or dtypes.is_complex(x.dtype) for x in node.outputs if x.maybe_shape is not None
    )
    return has_trait(node.op, Trait.PIECEWISE_CONSTANT) or node.op == "Mod" or not (is_inexact or node.subgraphs)


def with_inner(nodes: Iterable[Node]) -> Iterator[Node]:
    """`nodes`, and those in their subgraphs."""
    for node in nodes:
        yield node
        yield from (inner for subgraph in node.subgraphs for inner in subgraph.walk())


def passed_in(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each input of `node` that a subgraph is given, with what it is called there."""
    for body in node.bodies().values() if node.subgraphs else ():
        yield from zip(body.captured, body.graph.captures, strict=True)
        yield from ((x, inner) for x, inner in zip(node.operands, body.graph.inputs, strict=False) if x is not None)


def downstream(graph: Graph, starts: Iterable[Value], sources: Callable[[Node], bool] | None = None) -> set[Value]:
    """The values, in subgraphs too, that depend on the elements of `starts`, or on a node that `sources` picks."""
    reached = set(starts)
    for node in graph.nodes:
        is_reached = not reads_shape_only(node) and not reached.isdisjoint(node.inputs)
        if is_reached or (sources is not None and sources(node)):
            reached.update(node.outputs)
        for subgraph in node.subgraphs:
            inner = downstream(subgraph, [x for outer, x in passed_in(node) if outer in reached], sources)
            if not inner.isdisjoint(subgraph.results):  # what one turn gives, the next one is given
                inner = downstream(subgraph, [*inner, *subgraph.inputs[1:]], sources)
                reached.update(node.outputs)
            reached |= inner
    return reached


def random_values(graph: Graph) -> set[Value]:
    return downstream(graph, (), lambda node: may_be_random(node.op))


def upstream(goals: Iterable[Value], stops: Collection[Value]) -> set[Node]:
    """The nodes that compute `goals` from `stops`."""
    nodes: set[Node] = set()
    pending = list(goals)
    while pending:
        value = pending.pop()
        if value not in stops and value.producer is not None and value.producer not in nodes:
            nodes.add(value.producer)
            pending += filter(None, value.producer.inputs)
    return nodes


def behind(value: Value, passes: Callable[[Node], bool] = copies) -> list[Value]:
    """`value`, then the first input of each node before it for as long as `passes` holds."""
    chain = [value]
    while (node := chain[-1].producer) is not None and passes(node):
        chain.append(node.input(0))
    return chain


def traced(graph: Graph) -> list[Value]:
    """The computed tensors that have a name in the file that `graph` was read from."""
    values = (x for node in graph.nodes for x in node.outputs)
    return [x for x in values if x.origin is not None and x.tensor is None and isinstance(x.type, TensorType)]
