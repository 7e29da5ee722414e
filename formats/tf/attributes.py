"""AttrValue as plain Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphferry.formats.files import OpenFile
from graphferry.formats.tf.dtypes import from_tf
from graphferry.formats.tf.schemas import Message
from graphferry.formats.tf.tensors import read_shape, read_tensor
from graphferry.ir.dtypes import decode
from graphferry.ir.errors import InvalidModel, Unsupported


@dataclass(frozen=True, slots=True)
class FunctionRef:
    """An attribute that names a function of the library."""

    name: str


_READERS: dict[str, Callable[[Any, OpenFile | None], Any]] = {
    "s": lambda value, file: decode(value),
    "i": lambda value, file: value,
    "f": lambda value, file: value,
    "b": lambda value, file: value,
    "type": lambda value, file: from_tf(value),
    "shape": lambda value, file: read_shape(value),
    "tensor": read_tensor,
    "func": lambda value, file: FunctionRef(value.name),
}
_TYPE_NAMES = {"s": "string", "i": "int", "f": "float", "b": "bool"}


def read_attr(proto: Message, file: OpenFile | None, expected: str | None = None) -> Any:
    """A str, int, float, bool, dtype, shape, Tensor or FunctionRef, or a tuple of them.

    `expected` is the type as an OpDef spells it, such as "list(int)".
    """
    kind = proto.WhichOneof("value")
    if kind in _READERS:
        _check(_TYPE_NAMES.get(kind, kind), expected)
        return _READERS[kind](getattr(proto, kind), file)
    if kind == "placeholder":
        raise Unsupported("it is a parameter of a function template")
    filled = proto.list.ListFields()  # old files write an empty list as no value at all
    for listed, _ in filled:
        _check(f"list({_TYPE_NAMES.get(listed.name, listed.name)})", expected)
    if not filled and expected and not expected.startswith("list"):
        _check("empty", expected)
    return tuple([_READERS[listed.name](value, file) for listed, values in filled for value in values])


def _check(found: str, expected: str | None) -> None:
    if expected and found != expected:
        raise InvalidModel(f"its type should be {expected}, but is {found}")
