"""Adds nodes to a graph, inferring types and values as it goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import Token
from typing import Any, NamedTuple, Self

import numpy as np

from graphferry.ir import operands
from graphferry.ir.dims import Sym, symbols
from graphferry.ir.dtypes import BOOL, INT32, INT64, DType
from graphferry.ir.errors import Error, InvalidModel, ShapeMismatch, Unsupported
from graphferry.ir.evaluation import FAULTS, fold
from graphferry.ir.graph import Body, Graph, Node, Origin
from graphferry.ir.registry import Op, definition
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import TensorType, Type
from graphferry.ir.value import MOST_SYMBOLIC_ELEMENTS, Emits, RankUnknown, Value, active_builder

DEEPEST_NESTING = 24
_SYMBOLIC_DTYPES = (INT64, INT32, BOOL)  # narrower integers wrap around, and sizes never come in them


class _Scope(NamedTuple):
    graph: Graph
    stand_ins: dict[Value, Value]  # by the value of the enclosing graph that each stands for


class _Attribution:
    """A class, as every pass enters one for every node, and `contextmanager` takes three times as long."""

    __slots__ = ("emitter", "origin", "outer")

    def __init__(self, emitter: Emitter, origin: Origin | None) -> None:
        self.emitter, self.origin = emitter, origin

    def __enter__(self) -> None:
        self.outer, self.emitter.origin = self.emitter.origin, self.origin

    def __exit__(self, _kind: object, fault: BaseException | None, _trace: object) -> None:
        self.emitter.origin = self.outer
        if isinstance(fault, Error):
            fault.locate(node=self.origin and str(self.origin))
        elif isinstance(fault, FAULTS):
            raise InvalidModel(
                f"cannot be translated ({type(fault).__name__}: {fault})",
                node=self.origin and str(self.origin),
                remedy="If the source framework runs this model, report it as a bug in graphferry.",
            ) from fault


class Emitter:
    """The core of `Builder`. Use it in a `with` block, which makes the operators of values emit through it."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = Graph() if graph is None else graph
        self.notes = self.graph.notes
        self.origin: Origin | None = None
        self.created: list[Node] | None = None  # collects new nodes for whoever sets a list here
        self.is_conditional = False  # whether the nodes now being added might never run
        self._scopes = [_Scope(self.graph, {})]
        self._tokens: list[Token[Emits]] = []

    def __enter__(self) -> Self:
        self._tokens.append(active_builder.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        active_builder.reset(self._tokens.pop())

    def at(self, origin: Origin | None) -> _Attribution:
        """Attribute the nodes that are added, and the errors that are raised, to a node of the source."""
        return _Attribution(self, origin)

    def note(self, text: str) -> None:
        """Tell the user something about the converted model."""
        if text not in self.notes:
            self.notes.append(text)

    def constant(self, data: Any, dtype: DType | None = None, *, name: str | None = None) -> Value:
        """A constant from a Tensor, an array or plain Python. A `name` makes it a weight."""
        tensor = data if isinstance(data, Tensor) else Tensor.of(operands.as_array(data, dtype))
        value = Value(TensorType(tensor.dtype, tensor.shape), None, name=name)
        value.tensor = tensor
        return value

    def vector(self, parts: Sequence[Value | int]) -> Value:
        """An int64 vector, such as a shape, from ints and from integer scalars and vectors."""
        pieces: list[Value] = []
        for part in parts:
            piece = part if isinstance(part, Value) else self.constant([part], INT64)
            if piece.dtype != INT64:
                piece = self.emit("Cast", [piece], {"to": INT64})[0]
            if piece.maybe_shape is None or piece.rank != 1:
                piece = self.emit("Unsqueeze", [piece, [0]])[0] if piece.maybe_shape == () else self._flat(piece)
            pieces.append(piece)
        if len(pieces) < 2:
            return pieces[0] if pieces else self.constant([], INT64)
        return self.emit("Concat", pieces, {"axis": 0})[0]

    def _flat(self, value: Value) -> Value:
        return self.emit("Reshape", [value, [-1]])[0]

    def emit(
        self, name: str, inputs: Sequence[Any], attrs: Mapping[str, Any] | None = None, outputs: int | None = None
    ) -> list[Value]:
        """Add one op. Its outputs may come back as constants instead."""
        op = definition(name)
        values = [self._operand(op, index, inputs) for index in range(len(inputs))]
        while values and values[-1] is None and len(values) > (op.schema.fewest_inputs if op.schema else 0):
            values.pop()
        arguments = operands.complete_attrs(op, attrs or {})
        if op.schema is not None:
            operands.check_inputs(name, op.schema, values)
        count = outputs or (op.schema.fewest_outputs if op.schema else 1)
        if op.infer is None:
            return self._emit_composite(op, values, arguments, count)
        types = self._infer(op, values, arguments, count)
        folded = self._fold(op, values, arguments, types)
        if folded is not None and folded[1]:
            return [self.constant(tensor) for tensor in folded[0]]
        elements = None if folded else self._follow_symbols(op, values, arguments, types)
        if elements is not None and len(values) > 1:
            self._record_cancelled(values, elements)
        if elements is not None and not any(isinstance(element, Sym) for element in elements.flat):
            assert isinstance(types[0], TensorType)
            return [self.constant(np.array(elements.tolist()).reshape(elements.shape), types[0].dtype)]
        results = self.add_node(name, values, arguments, types)
        results[0].symbolic = elements
        for result, tensor in zip(results, folded[0] if folded else (), strict=False):
            result.tensor, result.type = tensor, TensorType(tensor.dtype, tensor.shape)
        return results

    def add_node(
        self, op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], types: Sequence[Type]
    ) -> list[Value]:
        """Add a node as it is given, with no checks and no inference."""
        captured = [value for attr in attrs.values() if isinstance(attr, Body) for value in attr.captured]
        stored = {name: attr.graph if isinstance(attr, Body) else attr for name, attr in attrs.items()}
        node = Node(self.graph, op, [x and self.local(x) for x in (*inputs, *captured)], stored, self.origin)
        node.outputs = [Value(type, self.graph, producer=node) for type in types]
        if self.created is not None:
            self.created.append(node)
        return list(node.outputs)

    def decompose(self, name: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int) -> list[Value]:
        """Add the ops that a composite stands for."""
        rule = definition(name).decompose
        if rule is None:
            raise Unsupported(
                f"the op {name} has no types", remedy="Its plug-in must give it @infer or @decomposition."
            )
        results = rule.function(self, *inputs, **rule.select(attrs, outputs=count))
        return [results] if isinstance(results, Value) else list(results)[:count]

    def subgraph(self, parameters: Sequence[Type], build: Callable[..., Sequence[Value]]) -> Body:
        """Trace `build`, which gets a value for each parameter and may use values of enclosing graphs."""
        if len(self._scopes) > DEEPEST_NESTING:
            raise Unsupported(f"control flow is nested more than {DEEPEST_NESTING} deep")
        outer, was_conditional = self.graph, self.is_conditional
        scope = _Scope(Graph("body"), {})
        scope.graph.inputs = [Value(type, scope.graph) for type in parameters]
        self._scopes.append(scope)
        self.graph, self.is_conditional = scope.graph, True
        try:
            for result in build(*scope.graph.inputs):
                scope.graph.add_output(self.local(result))
        finally:
            self._scopes.pop()
            self.graph, self.is_conditional = outer, was_conditional
        return Body(scope.graph, list(scope.stand_ins))

    def local(self, value: Value) -> Value:
        """`value` as the current graph can use it: captured, if it belongs to an enclosing graph."""
        if value.graph is None or value.graph is self.graph:
            return value
        graphs = [scope.graph for scope in self._scopes]
        if value.graph not in graphs:
            raise InvalidModel("a value is used outside the graph that computes it")
        for scope in self._scopes[graphs.index(value.graph) + 1 :]:
            if value not in scope.stand_ins:
                scope.stand_ins[value] = value.copy(scope.graph, None)
                scope.graph.captures.append(scope.stand_ins[value])
            value = scope.stand_ins[value]
        return value

    def _operand(self, op: Op, index: int, inputs: Sequence[Any]) -> Value | None:
        operand = inputs[index]
        if operand is None or isinstance(operand, Value):
            return operand
        if op.schema is not None and not op.schema.inputs:
            raise InvalidModel(f"{op.name} takes no inputs")
        if isinstance(operand, list | tuple) and any(isinstance(part, Value) for part in operand):
            return self.vector(operand)
        return self.constant(operand, operands.literal_dtype(op, index, inputs))

    def _infer(self, op: Op, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int) -> Sequence[Type]:
        assert op.infer is not None
        try:
            types = op.infer.function(*inputs, **op.infer.select(attrs, outputs=count))
        except (RankUnknown, ShapeMismatch) as error:
            # Exporters leave branches that are ill-shaped for the inputs at hand, and never taken for them.
            is_excused = isinstance(error, RankUnknown) or self.is_conditional
            types = operands.unranked_types(op, inputs, count) if is_excused else None
            if types is None:
                raise
        types = types if isinstance(types, list | tuple) else [types]
        if len(types) < count:
            raise InvalidModel(f"{op.name} cannot have {count} outputs")
        return types[:count]

    def _emit_composite(
        self, op: Op, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
    ) -> list[Value]:
        """Types and values are read off the decomposition, whose nodes nothing then uses."""
        parts = self.decompose(op.name, inputs, attrs, count)
        if all(part.is_literal for part in parts):
            return parts
        results = self.add_node(op.name, inputs, attrs, [part.type for part in parts])
        for result, part in zip(results, parts, strict=True):
            result.tensor, result.symbolic = part.tensor, part.symbolic
        return results

    def _fold(
        self, op: Op, inputs: Sequence[Value | None], attrs: Mapping[str, Any], types: Sequence[Type]
    ) -> tuple[list[Tensor], bool] | None:
        try:
            return fold(op, inputs, attrs, types)
        except Error:
            if self.is_conditional:  # it fails only if it runs
                return None
            raise

    def _record_cancelled(self, inputs: Sequence[Value | None], elements: Any) -> None:
        """Keep the names of the dims that met themselves and cancelled, as in n - n: they must have one size."""
        held = [_symbols_of(x.symbolic) for x in inputs if x is not None and x.symbolic is not None]
        if len(held) > 1 and (cancelled := (held[0] & set().union(*held[1:])) - _symbols_of(elements)):
            metadata = self._scopes[0].graph.metadata
            metadata["cancelled_dims"] = metadata.get("cancelled_dims", frozenset()) | cancelled

    def _follow_symbols(
        self, op: Op, inputs: Sequence[Value | None], attrs: Mapping[str, Any], types: Sequence[Type]
    ) -> Any:
        type = types[0]
        if (
            op.symbolic is None
            or len(types) > 1
            or not isinstance(type, TensorType)
            or type.dtype not in _SYMBOLIC_DTYPES
        ):
            return None
        shape = type.static_shape
        if shape is None or np.prod(shape, dtype=float) > MOST_SYMBOLIC_ELEMENTS:
            return None
        try:
            elements = op.symbolic.function(*inputs, **op.symbolic.select(attrs, outputs=1))
        except (Error, IndexError, OverflowError, ZeroDivisionError):
            return None  # the op reports that when it runs
        return None if elements is None else np.asarray(elements, object).reshape(shape)


def _symbols_of(elements: Any) -> set[str]:
    return {name for element in elements.flat if isinstance(element, Sym) for name in symbols(element)}
