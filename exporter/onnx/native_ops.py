"""Which ops a runtime takes as they are."""

import itertools

import onnx

from graphferry.exporter.onnx.bindings import Binding
from graphferry.exporter.onnx.targets import Profile
from graphferry.ir.schemas import Schema, schema_of


def native_ops(profile: Profile) -> dict[str, str]:
    """The dtypes of each op's first input (or else output) that the runtime takes in some opset."""
    found = {}
    for op in sorted({schema.name for schema in onnx.defs.get_all_schemas()}):
        schemas = {x.since: x for opset in profile.opsets if (x := schema_of(op, opset)) is not None}.values()
        bindings = itertools.chain.from_iterable(((x, binding) for binding in _bindings(x)) for x in schemas)
        if types := {binding[0][1] for schema, binding in bindings if profile.kernels(op, schema, binding)}:
            tensors = sorted(x.removeprefix("tensor(").removesuffix(")") for x in types if x.startswith("tensor"))
            found[op] = ", ".join(_NAMES.get(name, name) for name in tensors)
    return found


_NAMES = {"float": "float32", "double": "float64"}


def _bindings(schema: Schema) -> list[Binding]:
    first = (schema.inputs or schema.outputs)[0]
    return [((first, type),) for type in first.allowed]
