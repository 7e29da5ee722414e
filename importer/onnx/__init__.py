"""ONNX to IR."""

import os
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from graphferry.formats.attachments import from_properties
from graphferry.formats.names import LIST_THEM
from graphferry.formats.onnx.records import ModelRecord, annotations_of, read_model
from graphferry.formats.onnx.tensors import text
from graphferry.formats.onnx.types import declared_dims, read_type
from graphferry.formats.options import Reading
from graphferry.importer.onnx.channel_blocks import BLOCKED, mark_block_size
from graphferry.importer.onnx.ordering import Planner, producers_in
from graphferry.importer.onnx.survey import check_opsets, survey
from graphferry.importer.onnx.tensor_names import resolved
from graphferry.importer.onnx.translator import OnnxTranslator, Scope
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Sym
from graphferry.ir.errors import BadArgument, Error, InvalidModel, Unsupported, suggest
from graphferry.ir.graph import Graph
from graphferry.ir.types import TensorType, Type, tensor_type

_WHOLE = Reading()


def import_onnx(source: str | os.PathLike[str] | onnx.ModelProto, reading: Reading = _WHOLE) -> Graph:
    """`inputs` and `outputs` may name any tensors of the main graph. Model inputs that are still needed stay."""
    path = None if isinstance(source, onnx.ModelProto) else Path(source)
    try:
        model = read_model(source if isinstance(source, onnx.ModelProto) else Path(source))
        check_opsets(model.opsets)
        graph = _import(model, resolved(model.graph, reading))
    except Error as error:
        error.locate(file=path)
        raise
    graph.source = None if path is None else str(path)
    graph.name = text(model.proto.graph.name) or graph.name
    graph.metadata["onnx"] = _metadata(model, graph)
    attachments = from_properties({text(entry.key): text(entry.value) for entry in model.proto.metadata_props})
    if attachments and not (reading.inputs or reading.outputs):
        graph.metadata["lite"] = attachments
    return graph


def _import(model: ModelRecord, reading: Reading) -> Graph:
    inputs, outputs, shapes, keep_unknown = reading.inputs, reading.outputs, reading.shapes or {}, reading.keep_unknown
    record, planner = model.graph, Planner()
    known = producers_in(record)
    for name in (*(inputs or ()), *(outputs or ())):
        if name not in known:
            raise BadArgument(f"there is no tensor {name!r}", remedy=f"{suggest(name, known)} {LIST_THEM}")
    wanted = list(dict.fromkeys(outputs or record.outputs))
    if not wanted:
        raise InvalidModel("the graph has no outputs")
    plan = planner.between(record, set(inputs or ()), wanted)
    for name, reader in plan.sources.items():
        if name not in known:
            what, node = ("dangling input", str(reader.origin)) if reader else ("dangling output", None)
            raise InvalidModel(f"{what}: nothing in the graph is called {name!r}", node=node)
    size = survey(model, plan.nodes, planner, keeps_unknown=keep_unknown is not None)
    kept = [name for name in record.inputs if name in plan.sources or not (inputs or outputs)]
    names = list(dict.fromkeys((*(inputs or ()), *kept)))
    for name in shapes:
        if name not in names:
            raise BadArgument(f"a shape is given for {name!r}, which is not an input", remedy=suggest(name, names))
    with Builder() as b:
        if BLOCKED in model.opsets:
            b.graph.metadata["channel_block"], notes = mark_block_size(record)
            b.notes += notes
        fed = {name: b.typed_input(name, input_type(model, name, shapes.get(name))) for name in names}
        for name, value in fed.items():
            value.origin = name
        translator = OnnxTranslator(b, model, planner, size, keep_unknown)
        scope = Scope(ChainMap(translator.constants(record) | fed), model.opsets, {}, record.declared)
        translator.run(plan.nodes, scope, fed)
        for name, value in zip(wanted, translator.results(wanted, scope), strict=True):
            b.output(name, value)
    return b.graph


def input_type(model: ModelRecord, name: str, shape: Sequence[int | str | None] | None) -> Type:
    try:
        type = _declared_type(model, name) if name in model.graph.inputs else _inner_type(model, name)
    except Error as error:
        error.cause = f"the input {name!r}: {error.cause}"
        raise
    if shape is None:
        return type
    sizes = [None if isinstance(size, int) and size < 0 else size for size in shape]
    if not isinstance(type, TensorType) or not _admits(type, sizes):
        raise BadArgument(f"the input {name!r} is {type}, which the shape {list(shape)} does not fit")
    pairs = zip(type.shape or sizes, sizes, strict=True)
    return tensor_type(type.dtype, (old if new is None and not isinstance(old, int) else new for old, new in pairs))


def _admits(type: TensorType, sizes: Sequence[int | str | None]) -> bool:
    """A fixed size may be overridden, as when a model that was exported for one image is to take a batch.

    So may the shape of a scalar, which some exporters write where they know no shape.
    """
    return not type.shape or len(type.shape) == len(sizes)


def _declared_type(model: ModelRecord, name: str) -> Type:
    return read_type(model.graph.declared[name].type)


def _inner_type(model: ModelRecord, name: str) -> Type:
    """What inference says of a tensor inside the graph. Declarations are often stale, so they come second."""
    try:
        type = _import(model, Reading(outputs=[name])).outputs[0].type
    except Unsupported:
        if name not in model.graph.declared:
            remedy = "Cut the model at a tensor that has a value_info."
            raise Unsupported("its type is not declared, and cannot be inferred", remedy=remedy) from None
        return _declared_type(model, name)
    if not isinstance(type, TensorType) or type.shape is None:
        return type
    return tensor_type(type.dtype, (dim if isinstance(dim, int) or _is_name(dim) else None for dim in type.shape))


def _is_name(dim: Sym) -> bool:
    """A size that was computed, such as 2*N, says nothing of what a caller may feed."""
    return dim.atom is not None and not dim.atom.function


def _metadata(model: ModelRecord, graph: Graph) -> dict[str, Any]:
    proto, declared = model.proto, model.graph.declared
    identity = {"domain": text(proto.domain), "model_version": proto.model_version}
    interface = [name for value in (*graph.inputs, *graph.outputs) if (name := str(value.name)) in declared]
    return {
        "model": annotations_of(proto) | {key: field for key, field in identity.items() if field},
        "graph": annotations_of(proto.graph),
        "values": {name: annotations_of(declared[name]) for name in interface},
        "dims": {name: declared_dims(declared[name].type.tensor_type) for name in interface},
        "domains": {k: x for function in model.functions.values() for k, x in function.opsets.items()} | model.opsets,
        "data_files": model.external_paths,
    }
