"""What a file of one opset may hold: what ONNX allows there, and ONNX Runtime can run."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from graphferry.exporter.onnx import kernels
from graphferry.exporter.onnx.custom import is_custom
from graphferry.exporter.onnx.extensions import EXTENSION_OPS
from graphferry.exporter.onnx.runtime_limits import exceeds_kernel, failing_types
from graphferry.ir.graph import Node
from graphferry.ir.schemas import Parameter, Schema
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.forms import Form, form_at

# ONNX Runtime has no kernel for these, but expands or fuses them well.
_EXPANDED = frozenset({"GroupNormalization", "HardSwish", "Mish"})
_HALF, _FLOAT = "tensor(float16)", "tensor(float)"

Binding = tuple[tuple[Parameter, str], ...]  # the spelt type of each input, then of each output


class Dialect(NamedTuple):
    opset: int
    heeds_runtime: bool

    @classmethod
    def of(cls, opset: int) -> "Dialect":
        return cls(opset, opset <= kernels.NEWEST_RUNTIME_OPSET)

    def form(self, node: Node) -> Form | None:
        """The node as it would be written, if its dtypes are all that could stand in the way."""
        form = form_at(node, self.opset)
        return None if self.heeds_runtime and form and exceeds_kernel(node) else form

    def supports(self, node: Node) -> bool:
        form = self.form(node)
        if form is None:
            return node.op in EXTENSION_OPS or is_custom(node)
        binding = tuple((parameter, kernels.spell(value.type)) for parameter, value in parameters(node, form))
        return self.takes(node, form.schema, binding)

    def takes(self, node: Node, schema: Schema, binding: Binding) -> bool:
        if self.heeds_runtime and (failing := failing_types(node)) and binding[0][1] in failing:
            return False
        return _takes(node.op, schema, binding, self.heeds_runtime)


def op_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def parameters(node: Node, form: Form) -> Iterator[tuple[Parameter, Value]]:
    yield from ((form.schema.input(at), value) for at, value in enumerate(form.inputs) if value is not None)
    yield from ((form.schema.output(at), value) for at, value in enumerate(node.outputs))


@functools.lru_cache(4096)
def _takes(op: str, schema: Schema, binding: Binding, heeds_runtime: bool) -> bool:
    types: dict[str, str] = {}
    for parameter, type in binding:
        if type not in parameter.allowed and "map(" not in type:  # schemas spell maps in several ways
            return False
        if parameter.variable and types.setdefault(parameter.variable, type) != type:
            return False
    if not heeds_runtime:
        return True
    if op in _EXPANDED and not kernels.has_any_kernel(op, schema.since):
        return set(types.values()) <= {_HALF, _FLOAT}
    if kernels.has_kernel(op, schema.since, types):
        return True
    # ONNX Runtime itself computes float16 in float32, and a GPU then keeps the narrow type.
    takes_half = any(type == _HALF and parameter in schema.inputs for parameter, type in binding)
    widened = {variable: _FLOAT if type == _HALF else type for variable, type in types.items()}
    return takes_half and kernels.has_kernel(op, schema.since, widened)
