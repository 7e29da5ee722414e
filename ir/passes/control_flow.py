"""Takes out of If and Loop what they do not need: a branch never taken, unused results, unchanging state."""

from collections.abc import Iterable, Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value

CONTROL_FLOW = Rules("trim control flow")


def _needed(results: Iterable[Value]) -> set[Value]:
    needed: set[Value] = set()
    stack = list(results)
    while stack:
        value = stack.pop()
        if value not in needed:
            needed.add(value)
            stack.extend(x for x in (value.producer.inputs if value.producer else ()) if x is not None)
    return needed


def _has_needless_capture(body: Body) -> bool:
    pairs = zip(body.graph.captures, body.captured, strict=True)
    return any(not inner.users or outer.is_literal for inner, outer in pairs) or len({*body.captured}) < len(
        body.captured
    )


def _only(body: Body, kept: Sequence[int]) -> Body:
    """A view of `body` that returns only some of its results."""
    view = Graph()
    view.inputs, view.captures = body.graph.inputs, body.graph.captures
    view.sink.inputs = [body.graph.sink.inputs[index] for index in kept]
    return Body(view, body.captured)


@CONTROL_FLOW.rule("If")
def trim_if(b: Builder, node: Node) -> Replacement:
    then, otherwise = (node.arguments()[name] for name in ("then_branch", "else_branch"))
    used = [index for index, output in enumerate(node.outputs) if output.users]
    is_trim = len(used) == len(node.outputs) and not any(map(_has_needless_capture, (then, otherwise)))
    if is_trim and node.input(0).tensor is None:
        return None
    results = b.if_(
        node.input(0), lambda: b.inline(_only(then, used), ()), lambda: b.inline(_only(otherwise, used), ())
    )
    return list(map(dict(zip(used, results, strict=True)).get, range(len(node.outputs))))


@CONTROL_FLOW.rule("Loop")
def trim_loop(b: Builder, node: Node) -> Replacement:
    body: Body = node.arguments()["body"]
    initial = [value for value in node.operands[2:] if value is not None]
    state, (again, *results) = body.graph.inputs[2:], body.graph.results
    fixed = {index for index, parameter in enumerate(state) if results[index] is parameter}
    live = {index for index, output in enumerate(node.outputs) if output.users}
    while True:
        needed = _needed([again, *(results[index] for index in live)])
        reached = {index for index, parameter in enumerate(state) if parameter in needed}
        if reached <= live:
            break
        live |= reached
    kept = sorted(live - fixed)
    if len(kept) == len(results) and not _has_needless_capture(body):
        return None
    carried = [index for index in kept if index < len(state)]
    view = _only(body, [0, *(1 + index for index in kept)])

    def step(turn: Value, condition: Value, *current: Value) -> list[Value]:
        arguments = dict(enumerate(initial)) | dict(zip(carried, current, strict=True))
        return b.inline(view, [turn, condition, *arguments.values()])

    finals = b.loop(node.inputs[0], node.inputs[1], [initial[index] for index in carried], step)
    replacements = {index: initial[index] for index in fixed} | dict(zip(kept, finals, strict=True))
    return list(map(replacements.get, range(len(node.outputs))))
