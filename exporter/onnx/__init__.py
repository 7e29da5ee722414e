"""IR to ONNX."""

import functools
import importlib.metadata
from pathlib import Path

import onnx

from graphferry.exporter.onnx.extensions import EXTENSIONS
from graphferry.exporter.onnx.interface import declare_interface, give_shapes, hide_ranks
from graphferry.exporter.onnx.names import writable
from graphferry.exporter.onnx.opsets import OLDEST_OPSET, lower_to_opset
from graphferry.exporter.onnx.protos import GraphWriter
from graphferry.formats.onnx.writing import write_model
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.passes.attention_fusion import ATTENTION_FUSION
from graphferry.ir.passes.complex_values import lower_complex
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.passes.quantization_pairs import QUANTIZATION_PAIRS
from graphferry.ir.passes.rewriter import apply
from graphferry.ir.schemas import OPSET

_FIRST_WITH_ATTENTION = 23


def write_onnx(
    graph: Graph, path: Path, *, opset: int | None, optimizes: bool, extensions: bool = False
) -> tuple[list[str], int, bool]:
    """Gives the notes for the user, the opset, and whether the file is beyond ONNX Runtime."""
    if opset is not None and opset not in range(OLDEST_OPSET, OPSET + 1):
        raise BadArgument(f"opset {opset} cannot be written", remedy=f"Choose one from {OLDEST_OPSET} to {OPSET}.")
    prepare = functools.partial(prepared, graph, optimizes, opset, extensions)
    graph, dialect = lower_to_opset(prepare, opset, tidies=optimizes)
    hide_ranks(graph)
    kept = graph.metadata.get("onnx", {})
    model = onnx.ModelProto(
        producer_name="graphferry",
        producer_version=importlib.metadata.version("graphferry"),
        graph={"name": writable(graph.name), **kept.get("graph", {})},
        **kept.get("model", {}),
    )
    writer = GraphWriter(graph, dialect.opset)
    writer.fill(model.graph, graph)
    declare_interface(model.graph, graph)
    model.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in sorted(writer.domains.items()))
    model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    give_shapes(model, writer.initializers)
    write_model(path, model, writer.initializers)
    return graph.notes, dialect.opset, writer.has_custom_nodes or not dialect.heeds_runtime


def prepared(source: Graph, optimizes: bool, opset: int | None, extensions: bool) -> Graph:
    graph = source.copy()
    lower_complex(graph)
    if optimizes:
        optimize(graph, QUANTIZATION_PAIRS, *([ATTENTION_FUSION] if opset and opset >= _FIRST_WITH_ATTENTION else []))
    if extensions:
        apply(graph, EXTENSIONS)
    return graph
