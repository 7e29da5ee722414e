"""The tensors at which an ONNX model can be cut, with their types."""

from collections import ChainMap
from contextlib import suppress

from graphferry.formats.onnx.records import ModelRecord
from graphferry.formats.onnx.types import read_type
from graphferry.formats.options import Reading
from graphferry.importer.onnx import input_type
from graphferry.importer.onnx.channel_blocks import mark_block_size
from graphferry.importer.onnx.ordering import Planner
from graphferry.importer.onnx.survey import survey
from graphferry.importer.onnx.tensor_names import resolved
from graphferry.importer.onnx.translator import OnnxTranslator, Scope
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Error
from graphferry.ir.types import spelt


def list_tensors(model: ModelRecord, reading: Reading) -> dict[str, str]:
    """But for constants. Past a node that cannot be imported, it goes on with the types that the file declares."""
    record, planner, reading = model.graph, Planner(), resolved(model.graph, reading)
    plan = planner.between(record, set(reading.inputs or ()), list(reading.outputs or record.outputs))
    names = [name for name in (*(reading.inputs or ()), *record.inputs) if name in plan.sources]
    mark_block_size(record)
    with Builder() as b:
        translator = OnnxTranslator(b, model, planner, survey(model, plan.nodes, planner, keeps_unknown=True), "kept")
        fed = {name: b.typed_input(name, input_type(model, name, (reading.shapes or {}).get(name))) for name in names}
        scope = Scope(ChainMap(translator.constants(record) | fed), model.opsets, {}, record.declared)
        for node in plan.nodes:
            with suppress(Error):
                translator.run([node], scope, fed)
            for name in (x for x in node.outputs if x in record.declared and x not in scope.values):
                with suppress(Error):
                    scope.values[name] = b.typed_input(name, read_type(record.declared[name].type))
            names += filter(None, node.outputs)
    values = {name: scope.values.get(name) for name in names}
    return {name: spelt(x.type) if x else "?" for name, x in values.items() if not (x and x.is_literal)}
