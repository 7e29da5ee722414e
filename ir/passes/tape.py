"""Reverse-mode differentiation: nodes are copied while a tape notes them, and their rules then run last to first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, STRING
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Attributes, Body, Node
from graphferry.ir.ops.gradient_parts import added, carries_gradient, listed
from graphferry.ir.registry import OPS, Gradient, Op
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

Operands = Sequence[Value | None]
Pullback = Callable[[Operands], Iterable[tuple[Value, Value]]]  # from the gradients of outputs to those of inputs
# How the ops that have subgraphs are recorded: each gives its outputs and its pullback.
RECORDERS: dict[str, Callable[[Tape, Node, Operands, dict[str, Any]], tuple[list[Value], Pullback]]] = {}


class _Entry(NamedTuple):
    node: Node
    outputs: list[Value]
    pull: Pullback


class Row(NamedTuple):
    """The gradient of one row of a tensor."""

    whole: Value
    position: Value
    gradient: Value


def no_gradient(node: Node, detail: str = "") -> Unsupported:
    return Unsupported(
        f"{node.op} has no gradient{detail}",
        node=str(node),
        remedy="Leave what reaches it out of wrt, or cut the model after it with --inputs.",
    )


class Tape:
    """`active` values are the watched ones, and the floats that vary with them.

    Where single rows of a value in `by_rows` are read, their gradients go to `rows` instead of into a whole tensor.
    """

    def __init__(self, b: Builder, watched: Iterable[Value] = (), by_rows: Iterable[Value] = ()) -> None:
        self.b = b
        self.active = set(watched)
        self.rows: list[Row] = []
        self._by_rows = set(by_rows)
        self._entries: list[_Entry] = []
        self._recoded: dict[Value, Node] = {}  # integers and text that stand for an active value, by what made them

    def trace(self, body: Body, arguments: Sequence[Value]) -> list[Value]:
        """Add the nodes of `body` to the builder's graph, and return its results."""
        graph = body.graph
        values = dict(zip((*graph.inputs, *graph.captures), (*arguments, *body.captured), strict=True))
        for node in graph.nodes:
            with self.b.at(node.origin or self.b.origin):
                results = self._add(node, [value and values.get(value, value) for value in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        return [values.get(result, result) for result in graph.results]

    def gradients(self, seeds: Iterable[tuple[Value, Value | None]]) -> dict[Value, Value]:
        """From the gradients of some results, those of the watched values that they reach."""
        totals: dict[Value, Value] = {}

        def accumulate(shares: Iterable[tuple[Value, Value | None]]) -> None:
            for x, share in shares:
                if share is not None and x in self.active:
                    share = self.typed_like(x, share)
                    totals[x] = added(self.b, totals[x], share) if x in totals else share

        accumulate(seeds)
        for node, outputs, pull in reversed(self._entries):
            dys = [totals.pop(output, None) for output in outputs]
            if any(dys):
                with self.b.at(node.origin or self.b.origin):
                    accumulate(pull(dys))
        return totals

    def typed_like(self, model: Value, value: Value) -> Value:
        """Tell a computed `value` that it has the shape of `model`, which inference may have lost."""
        is_own = value.producer is not None and value.graph is self.b.graph and value.tensor is None
        if is_own and model.maybe_shape is not None and isinstance(value.type, TensorType):
            found, value.type = value.maybe_shape, value.typed(model.shape)
            value.refine(found)
        return value

    def _add(self, node: Node, inputs: Operands) -> list[Value]:
        op = OPS.loaded().get(node.op) or Op(node.op)
        operands, attrs = inputs[: len(node.operands)], _arguments(node, inputs)
        is_active = not self.active.isdisjoint(inputs)
        culprit = next((self._recoded[x] for x in inputs if x in self._recoded), None)
        if Trait.PIECEWISE_CONSTANT in op.traits or not (is_active or culprit):
            return self.copy(node, operands, attrs)
        has_rule = op.gradient or op.decompose or node.op in RECORDERS
        if culprit is not None or Trait.NO_GRADIENT in op.traits or not has_rule:
            return self._refuse(node, self.copy(node, operands, attrs), culprit or node)
        if node.op in RECORDERS:
            outputs, pull = RECORDERS[node.op](self, node, operands, attrs)
        elif op.gradient is None:
            parts = self.b.subgraph((), lambda: self.b.decompose(node.op, operands, attrs, len(node.outputs)))
            # Inside a subgraph, it has captured that graph's stand-ins for outer values, which the tape does not know.
            originals = {self.b.local(x): x for x in inputs if x is not None}
            results = self.trace(Body(parts.graph, [originals[x] for x in parts.captured]), ())
            return list(map(self.typed_like, node.outputs, results))
        else:
            outputs = self.copy(node, operands, attrs)
            pull = self._by_rule(op, node, operands, outputs)
            self._recoded.update((x, node) for x in outputs if x.type == TensorType(STRING, x.maybe_shape))
        self._note(node, outputs, pull)
        return outputs

    def copy(self, node: Node, operands: Operands, attrs: Attributes) -> list[Value]:
        """Nothing is inferred again, so what the importer knew about types is kept."""
        bodies = {name: _copied(attr) for name, attr in attrs.items() if isinstance(attr, Body)}
        outputs = self.b.add_node(node.op, operands, attrs | bodies, [old.type for old in node.outputs])
        for old, new in zip(node.outputs, outputs, strict=True):
            new.tensor, new.symbolic = old.tensor, old.symbolic
        return outputs

    def _note(self, node: Node, outputs: list[Value], pull: Pullback) -> None:
        self.active.update(filter(carries_gradient, outputs))
        self._entries.append(_Entry(node, outputs, pull))

    def _refuse(self, node: Node, outputs: list[Value], culprit: Node) -> list[Value]:
        """It is an error only if a gradient comes this way."""

        def pull(_: Operands) -> Any:
            raise no_gradient(culprit)

        for output in outputs:
            if not carries_gradient(output) and output.type != TensorType(BOOL, output.maybe_shape):
                self._recoded[output] = culprit
        self._note(node, outputs, pull)
        return outputs

    def _by_rule(self, op: Op, node: Node, operands: Operands, outputs: list[Value]) -> Pullback:
        def pull(dys: Operands) -> Iterable[tuple[Value, Value]]:
            assert op.gradient is not None
            dy, y = (dys[0], outputs[0]) if len(outputs) == 1 else (list(dys), outputs)
            if node.op == "Gather" and self._takes_row(node, operands, dys[0]):
                return
            given = op.gradient.function(self.b, dy, y, *operands, **op.gradient.select(node.attrs))
            shares: list[Gradient] = list(given) if isinstance(given, tuple) else listed(given)
            for index, x in enumerate(operands):
                if x is not None and x in self.active:
                    share = shares[index] if index < len(shares) else None
                    if share is None:
                        raise no_gradient(node, f" for its input {index + 1}, which is {x.type}")
                    if not isinstance(share, int):
                        yield x, share if isinstance(share, Value) else share()

        return pull

    def _takes_row(self, node: Node, operands: Operands, dy: Value | None) -> bool:
        whole, index = operands
        if not (
            whole and index and dy and whole in self._by_rows and index.maybe_shape == () and not node.attrs["axis"]
        ):
            return False
        self.rows.append(Row(whole, index, dy))
        return True


def _arguments(node: Node, inputs: Operands) -> dict[str, Any]:
    """`node.arguments()`, for other inputs."""
    captured = iter(value for value in inputs[len(node.operands) :] if value is not None)
    return {
        name: Body(attr.graph, [next(captured) for _ in attr.captured]) if isinstance(attr, Body) else attr
        for name, attr in node.arguments().items()
    }


def _copied(body: Body) -> Body:
    """Constants stay shared, or a weight would be written twice."""
    constants = {x: x for node in body.graph.walk() for x in node.inputs if x is not None and x.is_literal}
    return Body(body.graph.copy_with(constants), body.captured)
