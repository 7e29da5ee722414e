"""Import one signature, or one cut, of a TensorFlow model."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from graphferry.formats.options import Reading
from graphferry.formats.tf.records import tensor_name
from graphferry.importer.tf.boundary import Boundary, Input, find_boundary
from graphferry.importer.tf.decoding.forms import IMAGE_READERS, PARSERS
from graphferry.importer.tf.decoding.inputs import DecodingPlan
from graphferry.importer.tf.decoding.tracing import Decoding, DecodingTranslator, PlanChanged
from graphferry.importer.tf.input_types import Spec, input_specs, unify_dims
from graphferry.importer.tf.lasting_state import drop_state, expose_state, open_state, unchanged_state
from graphferry.importer.tf.model import Model
from graphferry.importer.tf.program import Program
from graphferry.importer.tf.signatures import Signature, choose_signature, read_signature
from graphferry.importer.tf.store import ResourceStore
from graphferry.importer.tf.tensor_names import TensorFinder
from graphferry.importer.tf.translator import Outputs, TfTranslator
from graphferry.importer.tf.unsupported import is_unmapped, refuse_unmapped
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import STRING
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
    program = Program(model.graph)
    graph = _Import(model, program, chosen, TensorFinder(program, chosen).resolved(reading)).run()
    graph.name = name or graph.name
    graph.notes += [model.notes[name]] if name in model.notes else []
    return graph


@dataclass(frozen=True)
class _Import:
    model: Model
    program: Program
    signature: Signature | None
    reading: Reading

    def run(self) -> Graph:
        reading, shapes = self.reading, self.reading.shapes or {}
        boundary = find_boundary(self.program, self.signature, reading.inputs, reading.outputs, shapes)
        plan = self._plan(boundary) if reading.decoded_inputs else None
        shapes = shapes if plan is None else {name: x for name, x in shapes.items() if name not in plan.given}
        specs = input_specs(self.model.graph, boundary.inputs, self.signature, shapes, self._type_at_cut)
        try:
            graph = self._build(boundary, specs, plan)
        except Unsupported:  # only now, as an op in a branch that is never taken does no harm
            if not reading.keep_unknown:
                nodes = self.program.walk(boundary.schedule.nodes.values())
                refuse_unmapped(node for node in nodes if plan is None or node.op not in IMAGE_READERS)
            raise
        unified = unify_dims(graph, specs, shapes)
        return graph if unified == specs else self._build(boundary, unified, plan)

    def _plan(self, boundary: Boundary) -> DecodingPlan | None:
        """None if there is nothing to decode."""
        ops = {node.op for node in self.program.walk(boundary.schedule.nodes.values())}
        if ops.isdisjoint(IMAGE_READERS | PARSERS):
            return None
        specs = input_specs(self.model.graph, boundary.inputs, self.signature, {}, self._type_at_cut)
        numeric = {name.removesuffix(":0") for name, (dtype, _) in specs.items() if dtype != STRING}
        given = {x: shape for x, shape in (self.reading.shapes or {}).items() if x.removesuffix(":0") not in numeric}
        return DecodingPlan(given, has_images=not ops.isdisjoint(IMAGE_READERS))

    def _type_at_cut(self, feed: Input) -> TensorType | None:
        try:
            boundary = find_boundary(self.program, self.signature, None, [tensor_name(feed.ref)])
            specs = input_specs(self.model.graph, boundary.inputs, self.signature, {}, lambda _: None)
            found = self._build(boundary, specs).outputs[0].type
        except Error:  # which may be the very reason for the cut
            return None
        return found if isinstance(found, TensorType) else None

    def _build(self, boundary: Boundary, specs: dict[str, Spec], plan: DecodingPlan | None = None) -> Graph:
        while True:
            with suppress(PlanChanged):
                return self._attempt(boundary, specs, plan)

    def _attempt(
        self, boundary: Boundary, specs: dict[str, Spec], plan: DecodingPlan | None, steady: Collection[str] = ()
    ) -> Graph:
        """`steady` are the handles of the resources that are only ever given back what they hold."""
        with Builder() as b:
            kind = TfTranslator if plan is None else DecodingTranslator
            translator = kind(b, self.program, ResourceStore(self.model, self.program), self.reading.keep_unknown)
            if decoding := plan and Decoding(b, plan):
                assert isinstance(translator, DecodingTranslator)
                translator.decoding = decoding
            values: Outputs = {}
            for feed in boundary.inputs:
                if decoding and specs[feed.name][0] == STRING:
                    values[feed.placeholder] = [decoding.strings((feed.name,), specs[feed.name][1])]
                    continue
                value = b.input(feed.name, *specs[feed.name])
                value.origin = tensor_name(feed.ref)
                values.setdefault(feed.placeholder, [value])
            state = open_state(translator, boundary.schedule, steady)
            translator.run(boundary.schedule.nodes.values(), values, wanted=boundary.schedule.results)
            if unchanged := not steady and unchanged_state(state):
                return self._attempt(boundary, specs, plan, unchanged)  # Keras on JAX writes back moving averages
            if decoding:
                decoding.finish([x for name, at in boundary.schedule.results for x in values[name][at : at + 1]])
            for name, ref in zip(boundary.outputs, boundary.schedule.results, strict=True):
                output = b.output(name, _result(name, values[ref[0]], ref[1]))
                if self.signature:  # it may know sizes that inference cannot tell
                    output.refine(self.signature.shapes.get(self.signature.outputs.get(name, ref)) or None)
            if state:
                (expose_state if self.reading.state else drop_state)(b, state)
        return b.graph


def _result(name: str, outputs: Sequence[object], index: int) -> Value:
    result = outputs[index] if index < len(outputs) else None
    if result is None:
        raise BadArgument(f"the model has no tensor {name!r}, or only gradients use it")
    if not isinstance(result, Value | Variable):
        raise Unsupported(f"{name!r} cannot be an output: it is a handle, not a tensor")
    return result.value if isinstance(result, Variable) else result
