"""A TensorFlow graph as plain records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphferry.formats.tf.attributes import FunctionRef

Ref = tuple[str, int]  # a tensor: its node's name, and its position among that node's outputs
Attrs = dict[str, Any]

ARGUMENT = "_Arg"  # the op of the node that stands for an argument of a function


class NodeDef:
    """`attrs` has the defaults filled in. It may be given as a function, which is called on first use."""

    __slots__ = ("_attrs", "controls", "inputs", "name", "op")

    def __init__(
        self,
        name: str,
        op: str,
        inputs: Sequence[Ref],
        attrs: Attrs | Callable[[], Attrs],
        controls: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.op = op
        self.inputs = inputs
        self.controls = controls  # nodes that must have run first
        self._attrs = attrs

    @property
    def attrs(self) -> Attrs:
        attrs = self._attrs
        if callable(attrs):
            attrs = self._attrs = attrs()
        return attrs

    def sources(self) -> list[str]:
        """The nodes that it takes data or control from."""
        return [*[name for name, _ in self.inputs], *self.controls]

    def functions(self) -> Iterator[FunctionRef | Function]:
        """The functions in its attributes: those of the library by reference, those made on import themselves."""
        for value in self.attrs.values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, FunctionRef | Function) and item.name:
                    yield item

    def __repr__(self) -> str:
        return (
            f"{self.name} = {self.op}({', '.join([*map(tensor_name, self.inputs), *('^' + c for c in self.controls)])})"
        )


@dataclass(slots=True, eq=False)
class Function:
    """A function of the library, or a whole graph. Each argument is an ARGUMENT node in `nodes`."""

    name: str
    nodes: dict[str, NodeDef]  # in the order of the file, which need not be topological
    arguments: list[str]
    results: list[Ref]
    targets: list[str] = field(default_factory=list)  # nodes that run although no result needs them


def tensor_name(ref: Ref) -> str:
    return f"{ref[0]}:{ref[1]}"


def parse_ref(text: str) -> Ref:
    """Read "node:1", or "node", which is "node:0"."""
    name, colon, index = text.rpartition(":")
    return (name, int(index)) if colon and index.isdecimal() and len(index) < 10 else (text, 0)
