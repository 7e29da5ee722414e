"""If, and optionals whose content is known."""

from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BuiltinCall, builtin_like, call, int32
from graphferry.mappings.to_lite.registry import restatement, to_lite

LATE_SHAPES = Rules("prepare a branch only when it is taken")


@to_lite("If")
def choose(condition: Value, *, then_branch: Body, else_branch: Body) -> BuiltinCall:
    captured = dict.fromkeys([*then_branch.captured, *else_branch.captured])
    return call("IF", condition, *captured, then_subgraph_index=then_branch, else_subgraph_index=else_branch)


def _may_be_ill_shaped(graph: Graph) -> bool:
    values = [*graph.captures, *(y for node in graph.walk() for y in node.outputs)]
    return any(isinstance(x.type, TensorType) and x.static_shape is None for x in values)


@LATE_SHAPES.rule("If")
def hide_shapes(b: Builder, node: Node) -> Replacement:
    """LiteRT prepares both branches, and one may not fit the shapes at hand. It stops at a shape that it is handed."""
    if not any(map(_may_be_ill_shaped, node.subgraphs)):
        return None

    def traced(body: Body) -> Callable[[], list[Value]]:
        shapes = [int32(b, b.Shape(x)) for x in body.captured]

        def trace() -> list[Value]:
            pairs = zip(body.captured, shapes, strict=True)
            return b.inline(
                Body(body.graph, [x if x.static_shape == () else _reshaped(b, x, shape) for x, shape in pairs]), ()
            )

        return trace

    return b.if_(node.input(0), *(traced(node.bodies()[name]) for name in ("then_branch", "else_branch")))


def _reshaped(b: Builder, x: Value, shape: Value) -> Value:
    y = builtin_like(b, "RESHAPE", [x, shape], x)
    y.symbolic = x.symbolic
    return y


@restatement("OptionalHasElement")
def has_element(b: Builder, x: Value | None = None) -> Value | None:
    made = x and x.produced_by("Optional")
    if x is not None and made is None:
        return b.constant(True) if isinstance(x.type, TensorType) else None
    return b.constant(made is not None and made.optional_input(0) is not None)


@restatement("OptionalGetElement")
def get_element(b: Builder, x: Value) -> Value | None:
    made = x.produced_by("Optional")
    return made.optional_input(0) if made else x if isinstance(x.type, TensorType) else None
