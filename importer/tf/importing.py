"""Import one signature, or one cut, of a TensorFlow model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from graphferry.formats.options import Reading, Shapes
from graphferry.formats.tf.records import tensor_name
from graphferry.importer.tf.boundary import Boundary, Input, find_boundary
from graphferry.importer.tf.input_types import Spec, input_specs, unify_dims
from graphferry.importer.tf.lasting_state import drop_state, expose_state, open_state, unchanged_state
from graphferry.importer.tf.model import Model
from graphferry.importer.tf.program import Program
from graphferry.importer.tf.signatures import Signature, choose_signature, read_signature
from graphferry.importer.tf.store import ResourceStore
from graphferry.importer.tf.translator import Outputs, TfTranslator
from graphferry.importer.tf.unsupported import is_unmapped, refuse_unmapped
from graphferry.ir.builder import Builder
from graphferry.ir.errors import BadArgument, Error, InvalidModel, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.state.resources import Variable


def import_tensorflow(model: Model, reading: Reading) -> Graph:
    name = choose_signature(model, reading.signature)
    if name is None and reading.outputs is None and model.meta.HasField("object_graph_def"):
        remedy = "Save it with tf.saved_model.save(..., signatures=...), or load it and give the tf.function itself."
        raise InvalidModel("the SavedModel has no signature, nor a function of plain tensors", remedy=remedy)
    if reading.keep_unknown:
        model.graph.needs_shapes = is_unmapped
    chosen = None if name is None else read_signature(model, name)
    job = _Import(model, Program(model.graph), chosen, reading.state, reading.keep_unknown)
    graph = job.run(reading.inputs, reading.outputs, reading.shapes or {})
    graph.name = name or graph.name
    graph.notes += [model.notes[name]] if name in model.notes else []
    return graph


@dataclass(frozen=True)
class _Import:
    model: Model
    program: Program
    signature: Signature | None
    state: bool
    keep_unknown: str | None

    def run(self, inputs: Sequence[str] | None, outputs: Sequence[str] | None, shapes: Shapes) -> Graph:
        boundary = find_boundary(self.program, self.signature, inputs, outputs, shapes)
        specs = input_specs(self.model.graph, boundary.inputs, self.signature, shapes, self._type_at_cut)
        try:
            graph = self._build(boundary, specs)
        except Unsupported:  # only now, as an op in a branch that is never taken does no harm
            if not self.keep_unknown:
                refuse_unmapped(self.program.walk(boundary.schedule.nodes.values()))
            raise
        unified = unify_dims(graph, specs, shapes)
        return graph if unified == specs else self._build(boundary, unified)

    def _type_at_cut(self, feed: Input) -> TensorType | None:
        try:
            boundary = find_boundary(self.program, self.signature, None, [tensor_name(feed.ref)])
            specs = input_specs(self.model.graph, boundary.inputs, self.signature, {}, lambda _: None)
            found = self._build(boundary, specs).outputs[0].type
        except Error:  # which may be the very reason for the cut
            return None
        return found if isinstance(found, TensorType) else None

    def _build(self, boundary: Boundary, specs: dict[str, Spec], steady: Collection[str] = ()) -> Graph:
        """`steady` are the handles of the resources that are only ever given back what they hold."""
        with Builder() as b:
            translator = TfTranslator(b, self.program, ResourceStore(self.model, self.program), self.keep_unknown)
            values: Outputs = {}
            for feed in boundary.inputs:
                value = b.input(feed.name, *specs[feed.name])
                value.origin = tensor_name(feed.ref)
                values.setdefault(feed.placeholder, [value])
            state = open_state(translator, boundary.schedule, steady)
            translator.run(boundary.schedule.nodes.values(), values, wanted=boundary.schedule.results)
            if unchanged := not steady and unchanged_state(state):
                return self._build(boundary, specs, unchanged)  # Keras on JAX writes back every moving average
            for name, ref in zip(boundary.outputs, boundary.schedule.results, strict=True):
                output = b.output(name, _result(name, values[ref[0]], ref[1]))
                if self.signature:  # it may know sizes that inference cannot tell
                    output.refine(self.signature.shapes.get(self.signature.outputs.get(name, ref)) or None)
            if state:
                (expose_state if self.state else drop_state)(b, state)
        return b.graph


def _result(name: str, outputs: Sequence[object], index: int) -> Value:
    result = outputs[index] if index < len(outputs) else None
    if result is None:
        raise BadArgument(f"the model has no tensor {name!r}, or only gradients use it")
    if not isinstance(result, Value | Variable):
        raise Unsupported(f"{name!r} cannot be an output: it is a handle, not a tensor")
    return result.value if isinstance(result, Variable) else result
