"""The builder as users get it: the IR's, with checks on what it is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir import builder, dtypes
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.value import Value


class Builder(builder.Builder):
    """Writes a new graph, or adds to `graph`. `b.Conv(x, w, strides=[2, 2])` adds any ONNX op.

    Inside `with Builder() as b:`, Python's operators on values add ops too. The result is `b.graph`.
    """

    def __init__(self, graph: Graph | None = None) -> None:
        super().__init__(graph)

    def input(self, name: str, dtype: Any, shape: Sequence[Any] | None) -> Value:
        """In `shape`, an int is a size, a str names a dynamic dim and None leaves one unnamed."""
        self._check_name(name, (*self.graph.inputs, *self.graph.outputs))
        if isinstance(shape, str | int) or any(isinstance(dim, int) and dim < 0 for dim in shape or ()):
            raise BadArgument(f"{shape!r} is no shape", remedy='Give a list of sizes, names and None: ["batch", 3].')
        self.graph.cache.clear()
        return super().input(name, _dtype(dtype), shape)

    def constant(self, data: Any, dtype: Any = None, *, name: str | None = None) -> Value:
        """An array is copied. A `name` makes a float constant a weight."""
        own = data.copy() if isinstance(data, np.ndarray) else data
        return super().constant(own, None if dtype is None else _dtype(dtype), name=name)

    def output(self, name: str, value: Value) -> Value:
        if not isinstance(value, Value):
            raise BadArgument(f"the output {name!r} is no Value", remedy="Make one with b.constant(...).")
        self._check_name(name, (*(x for x in self.graph.inputs if x is not value), *self.graph.outputs))
        return super().output(name, self.local(value))

    def local(self, value: Value) -> Value:
        return super().local(_returned(value))

    def _check_name(self, name: str, others: Sequence[Value]) -> None:
        if not isinstance(name, str) or not name:
            raise BadArgument(f"{name!r} is no name")
        if any(other.name == name for other in others):
            raise BadArgument(f"the graph already has an input or an output called {name!r}")


def _returned(value: Value) -> Value:
    """A graph's output stands for the value that it returns, so that one can build on it."""
    graph = value.graph
    return graph.results[graph.outputs.index(value)] if graph and value.producer is graph.sink else value


def _dtype(given: Any) -> dtypes.DType:
    try:
        dtype = np.dtype(given)
    except TypeError:
        raise BadArgument(f"{given!r} is no dtype") from None
    return dtypes.STRING if dtype.kind in "SUT" else dtype
