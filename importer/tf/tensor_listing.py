"""The tensors at which a TensorFlow model can be cut, with their types."""

from contextlib import suppress

from graphferry.formats.options import Reading
from graphferry.formats.tf.records import NodeDef
from graphferry.importer.tf.boundary import find_boundary
from graphferry.importer.tf.input_types import input_specs
from graphferry.importer.tf.model import Model
from graphferry.importer.tf.program import UNUSED, Program
from graphferry.importer.tf.signatures import choose_signature, read_signature
from graphferry.importer.tf.store import ResourceStore
from graphferry.importer.tf.tensor_names import TensorFinder
from graphferry.importer.tf.translator import Outputs, TfTranslator
from graphferry.importer.tf.unsupported import is_unmapped
from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Error
from graphferry.ir.types import spelt
from graphferry.ir.value import Value


def list_tensors(model: Model, reading: Reading) -> dict[str, str]:
    """But for constants, and the copies at the ends of calls. It goes on past a node that cannot be imported."""
    name, program, shapes = choose_signature(model, reading.signature), Program(model.graph), reading.shapes or {}
    signature = None if name is None else read_signature(model, name)
    model.graph.needs_shapes = is_unmapped
    reading = TensorFinder(program, signature).resolved(reading)
    boundary = find_boundary(program, signature, reading.inputs, reading.outputs, shapes)
    specs = input_specs(model.graph, boundary.inputs, signature, reading.shapes or {}, lambda _: None)
    nodes = boundary.schedule.nodes.values()
    with Builder() as b:
        translator = TfTranslator(b, program, ResourceStore(model, program))
        values: Outputs = {x.placeholder: [b.input(x.name, *specs[x.name])] for x in boundary.inputs}
        for node in nodes:
            try:
                translator.run([node], values)
            except Error:
                values[node.name] = _as_declared(b, model, node)
    listed = {x.name: spelt(values[x.placeholder][0].type) for x in boundary.inputs}
    fed = {x.placeholder for x in boundary.inputs}
    used = {*boundary.schedule.results, *(ref for node in nodes for ref in node.inputs if ref is not UNUSED)}
    for node in (x for x in nodes if x.name not in fed and x.op != "IdentityN"):
        for index, value in enumerate(values[node.name]):
            if isinstance(value, Value) and not value.is_literal and (node.name, index) in used:
                listed[f"{node.name}:{index}"] = spelt(value.type)
    for key, (name, index) in zip(boundary.outputs, boundary.schedule.results, strict=True):
        value = dict(enumerate(values[name])).get(index)
        listed[key] = spelt(value.type) if isinstance(value, Value) else "?"
    return listed


def _as_declared(b: Builder, model: Model, node: NodeDef) -> list[Value | None]:
    with suppress(Error, KeyError):  # the end of an inlined call has no attributes to go by
        if definition := model.graph.op_def(node.op):
            types = [dtype for arg in definition.outputs for dtype in arg.dtypes(node.attrs)]
            shapes = dict(enumerate(node.attrs.get("_output_shapes", ())))
            shapes = {at: shapes.get(at, model.graph.recorded_shape((node.name, at))) for at in range(len(types))}
            return [b.input(node.name, x, shapes[at]) if x in dtypes.ALL else None for at, x in enumerate(types)]
    return []
