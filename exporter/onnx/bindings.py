"""The types that a node binds to the parameters of its op."""

import functools
from collections.abc import Iterator

from graphferry.ir import dtypes
from graphferry.ir.graph import Node
from graphferry.ir.schemas import Parameter
from graphferry.ir.types import OptionalType, SequenceType, TensorType, Type
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.forms import Form

Binding = tuple[tuple[Parameter, str], ...]  # the spelt type of each input, then of each output


def parameters(node: Node, form: Form) -> Iterator[tuple[Parameter, Value]]:
    yield from ((form.schema.input(at), value) for at, value in enumerate(form.inputs) if value is not None)
    yield from ((form.schema.output(at), value) for at, value in enumerate(node.outputs))


def binding_of(node: Node, form: Form) -> Binding:
    return tuple((parameter, spell(value.type)) for parameter, value in parameters(node, form))


def variables_of(binding: Binding) -> dict[str, str]:
    return {parameter.variable: type for parameter, type in binding if parameter.variable}


def is_allowed(binding: Binding) -> bool:
    types = variables_of(binding)
    return all(
        (type in parameter.allowed or "map(" in type)  # schemas spell maps in several ways
        and (not parameter.variable or types[parameter.variable] == type)
        for parameter, type in binding
    )


def spell(type: Type) -> str:
    """As type constraints have it."""
    if isinstance(type, TensorType):
        return _tensor(type.dtype)
    if isinstance(type, SequenceType):
        return f"seq({_tensor(type.dtype)})"
    if isinstance(type, OptionalType):
        return f"optional({spell(type.content)})"
    mapping = f"map({dtypes.onnx_name(type.key)},{_tensor(type.item)})"
    return f"seq({mapping})" if type.is_list else mapping


@functools.cache
def _tensor(dtype: dtypes.DType) -> str:
    return f"tensor({dtypes.onnx_name(dtype)})"
