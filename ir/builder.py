"""The builder: what mappers, decompositions and passes write graphs with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import BOOL, INT64, DType, is_integer
from graphferry.ir.graph import Body, Node
from graphferry.ir.op_methods import OpMethods
from graphferry.ir.operands import as_array
from graphferry.ir.types import TensorType, Type, join, tensor_type
from graphferry.ir.value import Value

Sizes = Value | Sequence[Value | int]
END = 2**63 - 1  # a slice's end, for any size


class Builder(OpMethods):
    """`b.Conv(x, w, strides=[2, 2])` adds any op and returns its first output; `b.many` returns all of them.

    Plain Python and arrays may stand for inputs. They take the dtype that the op's other inputs imply,
    and a list that holds values becomes an int64 vector. A dtype may stand for an attribute such as `to`.
    """

    def many(self, op: str, *inputs: Any, outputs: int | None = None, **attrs: Any) -> list[Value]:
        return self.emit(op, inputs, attrs, outputs)

    def input(self, name: str, dtype: Any, shape: Sequence[Dim | str | None] | None) -> Value:
        """Add an input to the graph. In `shape`, a str names a dynamic dim and None leaves one unnamed."""
        return self.typed_input(name, tensor_type(np.dtype(dtype), shape))

    def typed_input(self, name: str, type: Type) -> Value:
        value = Value(type, self.graph, name=name)
        self.graph.inputs.append(value)
        return value

    def output(self, name: str, value: Value) -> Value:
        return self.graph.add_output(value, name)

    def cast(self, x: Value, dtype: Any) -> Value:
        return x if x.dtype == dtype else self.Cast(x, to=np.dtype(dtype))

    def dim(self, x: Value, axis: int) -> Value:
        """The size of one axis, as an int64 scalar."""
        return self.Gather(self.Shape(x), axis)

    def dims(self, x: Value) -> list[Value]:
        shape = self.Shape(x)
        return [self.Gather(shape, axis) for axis in range(x.rank)]

    def rank(self, x: Value) -> Value:
        """The rank as an int64 scalar, even where it is not known yet."""
        return self.Size(self.Shape(x))

    def sizes(self, sizes: Sizes) -> Value:
        return self.vector([sizes] if isinstance(sizes, Value) else sizes)

    def reshape(self, x: Value, shape: Sizes) -> Value:
        """Reshape as NumPy does: a 0 is a size."""
        target = self.sizes(shape)
        constant = target.ints()
        return self.Reshape(x, target, allowzero=constant is None or 0 in constant)

    def full(self, shape: Sizes, fill: Any, dtype: DType) -> Value:
        return self.Expand(self.constant(as_array(fill, dtype)), self.sizes(shape))

    def full_like(self, x: Value, fill: Any) -> Value:
        return self.full(self.Shape(x), fill, x.dtype)

    def arange(self, stop: Value | int) -> Value:
        """0, 1, ... as int64."""
        return self.Range(0, self.cast(stop, INT64) if isinstance(stop, Value) else stop, 1)

    def narrow(self, x: Value, axis: int, start: Value | int, stop: Value | int = END) -> Value:
        """`x[start:stop]` along one axis."""
        return self.Slice(x, [start], [stop], [axis])

    def flip(self, x: Value, axes: Sequence[int]) -> Value:
        count = len(axes)
        return self.Slice(x, [-1] * count, [-END] * count, axes, [-1] * count) if axes else x

    def stack(self, values: Sequence[Value], axis: int = 0) -> Value:
        return self.Concat(*(self.Unsqueeze(value, [axis]) for value in values), axis=axis)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        perm = list(range(x.rank))
        perm.insert(destination % x.rank, perm.pop(source))
        return x if perm == sorted(perm) else self.Transpose(x, perm=perm)

    def floor_divide(self, x: Value, y: Value | int) -> Value:
        if not is_integer(x.dtype):
            return self.Floor(x / y)
        return (x - self.Mod(x, y)) / y

    def if_(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """Trace both branches, or only the one that a constant condition takes."""
        known = condition.constant()
        if known is not None:
            return list((then if known.all() else otherwise)())
        branches = {"then_branch": self.subgraph((), then), "else_branch": self.subgraph((), otherwise)}
        count = len(branches["then_branch"].graph.outputs)
        return self.emit("If", [condition], branches, count) if count else []

    def loop(
        self,
        trips: Value | int | None,
        condition: Value | None,
        initial: Sequence[Value],
        step: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        """ONNX's Loop. `step(turn, condition, *state)` returns the next condition and state, then values to stack.

        Gives the final state, then the stacked values. `step` is traced again until its types hold for every turn.
        """
        types = [value.type for value in initial]
        varying: set[Dim] = set()
        while True:
            body = self.subgraph([TensorType(INT64, ()), TensorType(BOOL, ()), *types], step)
            next_state = body.graph.results[1 : 1 + len(types)]
            joined = [join(type, value.type, varying) for type, value in zip(types, next_state, strict=True)]
            if joined == types:
                break
            types = joined
        count = len(body.graph.outputs) - 1
        return self.emit("Loop", [trips, condition, *initial], {"body": body}, count) if count else []

    def inline(self, body: Body, arguments: Sequence[Value]) -> list[Value]:
        """Add the nodes of a subgraph here, and return its results."""
        graph = body.graph
        values = dict(zip((*graph.inputs, *graph.captures), (*arguments, *body.captured), strict=True))
        for node in graph.nodes:
            with self.at(node.origin):
                results = self.repeat(node, [value and values.get(value, value) for value in node.inputs])
            for old, new in zip(node.outputs, results, strict=True):
                new.origin = new.origin or old.origin
                values[old] = new
        return [values.get(result, result) for result in graph.results]

    def repeat(self, node: Node, inputs: Sequence[Value | None]) -> list[Value]:
        """Add a node like `node` on other inputs, which stand for all of `node.inputs`."""
        if not node.subgraphs:
            return self.emit(node.op, inputs, node.attrs, len(node.outputs))
        operands = inputs[: len(node.operands)]
        captured = iter(value for value in inputs[len(operands) :] if value is not None)
        bodies = {
            name: Body(attr.graph, [next(captured) for _ in attr.captured])
            for name, attr in node.arguments().items()
            if isinstance(attr, Body)
        }
        present = [value for value in operands if value is not None]

        def traced(name: str) -> Callable[..., list[Value]]:
            return lambda *arguments: self.inline(bodies[name], arguments)

        if node.op == "If":
            return self.if_(present[0], traced("then_branch"), traced("else_branch"))
        if node.op == "Loop":
            state = present[len(present) - len(operands[2:]) :]
            return self.loop(operands[0], operands[1] if len(operands) > 1 else None, state, traced("body"))
        copies = {
            name: self.subgraph([x.type for x in body.graph.inputs], traced(name)) for name, body in bodies.items()
        }
        return self.emit(node.op, operands, node.attrs | copies, len(node.outputs))
