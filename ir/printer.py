"""A graph as text, one node a line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.errors import printable
from graphferry.ir.schemas import schema_of
from graphferry.ir.value import Value

if TYPE_CHECKING:
    from graphferry.ir.graph import Graph, Node

_MOST_SHOWN_ELEMENTS = 8
_DTYPE_ATTRIBUTES = ("to", "dtype")


def format_graph(graph: Graph) -> str:
    text = "\n".join(map(printable, _Printer().lines(graph, f"graph {graph.name}")))
    numbers: dict[str, int] = {}  # unknown dims are numbered anew, so that the text is the same in every run
    return re.sub(r"\?\d+", lambda match: f"?{numbers.setdefault(match[0], len(numbers))}", text)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}

    def lines(self, graph: Graph, title: str) -> Iterator[str]:
        yield f"{title}({self.declare(graph.inputs)}):"
        for node in graph.nodes:
            for line in self.node_lines(node):
                yield f"  {line}"
        for output, result in zip(graph.outputs, graph.results, strict=True):
            label = f"{output.name}: {output.type} = " if output.name else ""
            yield f"  return {label}{self.mention(result)}"

    def node_lines(self, node: Node) -> Iterator[str]:
        schema = schema_of(node.op)
        defaults = schema.defaults if schema else {}
        bodies = node.bodies()
        arguments = [self.mention(value) for value in node.operands] + [
            f"{name}={format_attribute(name, attr)}"
            for name, attr in node.attrs.items()
            if name not in bodies and not (name in defaults and attr == defaults[name])
        ]
        origin = f"  # {node.origin.name}" if node.origin else ""
        yield f"{self.declare(node.outputs)} = {node.op}({', '.join(arguments)}){origin}"
        for name, body in bodies.items():
            self.names.update(zip(body.graph.captures, map(self.mention, body.captured), strict=True))
            yield from (f"  {line}" for line in self.lines(body.graph, name))

    def declare(self, values: Sequence[Value]) -> str:
        for value in values:
            self.names[value] = f"%{value.name or len(self.names)}"
        return ", ".join(f"{self.names[value]}: {value.type}" for value in values)

    def mention(self, value: Value | None) -> str:
        if value is None:
            return "_"
        if not value.is_literal or value.tensor is None:
            return self.names[value]
        if value.tensor.size > _MOST_SHOWN_ELEMENTS:
            return f"${value.name or 'constant'}: {value.type}"
        return f"{dtypes.name_of(value.dtype)}({_numbers(value.tensor.numpy().tolist())})"


def _numbers(data: Any) -> str:
    if isinstance(data, list | tuple):
        shown = [*map(_numbers, data[:_MOST_SHOWN_ELEMENTS]), *["..."] * (len(data) > _MOST_SHOWN_ELEMENTS)]
        return f"[{', '.join(shown)}]"
    return f"{data:.6g}" if isinstance(data, float) else repr(data)


def format_attribute(name: str, attr: object) -> str:
    if name in _DTYPE_ATTRIBUTES and isinstance(attr, int) and attr:
        return dtypes.name_of(dtypes.from_onnx(attr))
    return _numbers(attr.ravel().tolist() if isinstance(attr, np.ndarray) else attr)
