"""What each TensorFlow op takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from graphferry.formats.tf.attributes import read_attr
from graphferry.formats.tf.dtypes import from_tf
from graphferry.formats.tf.schemas import FOLDER, Message, parse
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import InvalidModel

MAX_LIST_LENGTH = 1_000_000


@dataclass(frozen=True, slots=True)
class Arg:
    """An input or output: one tensor, or a list whose length an attribute gives."""

    name: str
    dtype: DType | None
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def count(self, attrs: Mapping[str, Any]) -> int:
        if self.type_list_attr:
            return len(attrs[self.type_list_attr])
        count: int = attrs[self.number_attr] if self.number_attr else 1
        if not 0 <= count <= MAX_LIST_LENGTH:
            raise InvalidModel(f"attribute {self.number_attr!r} is {count}, outside 0 to {MAX_LIST_LENGTH}")
        return count

    def dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        if self.type_list_attr:
            return list(attrs[self.type_list_attr])
        return [attrs[self.type_attr] if self.dtype is None else self.dtype] * self.count(attrs)


@dataclass(frozen=True, slots=True)
class OpDef:
    name: str
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    attr_types: dict[str, str]
    defaults: dict[str, Any]
    choices: dict[str, tuple[str, ...]]  # of the string attributes that are enumerations
    minimums: dict[str, int]  # of an int, or of the length of a list
    is_stateful: bool

    @property
    def count_attrs(self) -> frozenset[str]:
        """The attributes that give the lengths of list inputs."""
        return frozenset(arg.number_attr for arg in self.inputs)


def read_op_def(proto: Message) -> OpDef:
    attr_types = {attr.name: attr.type for attr in proto.attr}
    return OpDef(
        proto.name,
        tuple(_read_arg(arg, attr_types) for arg in proto.input_arg),
        tuple(_read_arg(arg, attr_types) for arg in proto.output_arg),
        attr_types,
        {attr.name: _read_default(attr) for attr in proto.attr if attr.HasField("default_value")},
        {
            a.name: read_attr(a.allowed_values, None)
            for a in proto.attr
            if a.type == "string" and a.allowed_values.list.s
        },
        {attr.name: attr.minimum for attr in proto.attr if attr.has_minimum and attr.type.startswith(("int", "list"))},
        proto.is_stateful,
    )


def _read_default(attr: Message) -> Any:
    if attr.type == "type" and not attr.default_value.type:  # DT_INVALID stands for "none"
        return None
    return read_attr(attr.default_value, None, attr.type)


def _read_arg(proto: Message, attr_types: Mapping[str, str]) -> Arg:
    needed = {proto.type_attr: "type", proto.number_attr: "int", proto.type_list_attr: "list(type)"}
    untyped = not (proto.type or proto.type_attr or proto.type_list_attr)
    if untyped or any(name and attr_types.get(name) != kind for name, kind in needed.items()):
        raise InvalidModel(f"argument {proto.name!r} has no valid type")
    dtype = from_tf(proto.type) if proto.type else None
    return Arg(proto.name, dtype, proto.type_attr, proto.number_attr, proto.type_list_attr, proto.is_ref)


@cache
def op_protos() -> dict[str, Message]:
    """The OpDef message of every op that TensorFlow has."""
    return {op.name: op for op in parse("OpList", (FOLDER / "ops.binpb").read_bytes()).op}


def op_def(op: str) -> OpDef | None:
    return _known_op_def(op) if op in op_protos() else None


@cache
def _known_op_def(op: str) -> OpDef:
    return read_op_def(op_protos()[op])
