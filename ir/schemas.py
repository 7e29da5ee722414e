"""What the installed onnx package declares about each op of the IR's opset."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx

OPSET = 29
DOMAIN_VERSIONS = {"": OPSET, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}
EXTENSIONS_DOMAIN = "ai.onnx.contrib"  # of onnxruntime-extensions


class Parameter(NamedTuple):
    name: str
    variable: str | None  # parameters that share a type variable share a type
    allowed: frozenset[str]  # spelt as ONNX does: tensor(float)
    is_required: bool


class Schema:
    def __init__(self, source: onnx.defs.OpSchema) -> None:
        self.domain: str = source.domain
        self.since: int = source.since_version
        self.inputs = [_parameter(formal) for formal in source.inputs]
        self.outputs = [_parameter(formal) for formal in source.outputs]
        self.most_inputs: int = source.max_input
        self.fewest_inputs: int = source.min_input
        self.fewest_outputs: int = max(source.min_output, 1)
        self.most_outputs: int = source.max_output
        attributes = source.attributes
        self.attributes = frozenset(attributes)
        self.required = frozenset(name for name, attr in attributes.items() if attr.required)
        self.defaults = {name: _plain(x.default_value) for name, x in attributes.items() if x.default_value.type}

    def input(self, index: int) -> Parameter:
        return _at(self.inputs, index)

    def output(self, index: int) -> Parameter:
        return _at(self.outputs, index)


@functools.cache
def schema_of(op: str, opset: int = OPSET) -> Schema | None:
    """The op as the default domain's `opset` defines it, else as another standard domain does."""
    for domain, version in (DOMAIN_VERSIONS | {"": opset}).items():
        if onnx.defs.has(op, version, domain):
            return Schema(onnx.defs.get_schema(op, version, domain))
    return None


def _at(parameters: Sequence[Parameter], index: int) -> Parameter:
    return parameters[min(index, len(parameters) - 1)]  # the last one may be variadic


def _parameter(formal: Any) -> Parameter:
    variable = formal.type_str if formal.is_homogeneous else None
    return Parameter(formal.name, variable, frozenset(formal.types), formal.option.name == "Single")


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode() if isinstance(item, bytes) else item for item in value)
    return value.decode() if isinstance(value, bytes) else value
