"""IR to ONNX."""

import importlib.metadata
from pathlib import Path

import onnx

from graphferry.exporter.onnx.extensions import EXTENSIONS
from graphferry.exporter.onnx.interface import declare_interface, give_shapes, hide_ranks
from graphferry.exporter.onnx.names import writable
from graphferry.exporter.onnx.onnx_runtime import ONNX_RUNTIME
from graphferry.exporter.onnx.opsets import lower_to_opset
from graphferry.exporter.onnx.protos import GraphWriter
from graphferry.exporter.onnx.targets import OLDEST_OPSET
from graphferry.formats.format import Written
from graphferry.formats.onnx.writing import write_model
from graphferry.formats.options import Writing
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.passes.attention_fusion import ATTENTION_FUSION
from graphferry.ir.passes.complex_values import lower_complex
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.passes.quantization_pairs import QUANTIZATION_PAIRS
from graphferry.ir.passes.rewriter import apply
from graphferry.ir.schemas import OPSET

_FIRST_WITH_ATTENTION = 23


def write_onnx(graph: Graph, path: Path, writing: Writing) -> Written:
    graph, opset = lowered(graph, writing)
    hide_ranks(graph)
    kept = graph.metadata.get("onnx", {})
    model = onnx.ModelProto(
        producer_name="graphferry",
        producer_version=importlib.metadata.version("graphferry"),
        graph={"name": writable(graph.name), **kept.get("graph", {})},
        **kept.get("model", {}),
    )
    writer = GraphWriter(graph, opset)
    writer.fill(model.graph, graph)
    declare_interface(model.graph, graph)
    model.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in sorted(writer.domains.items()))
    model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    give_shapes(model, writer.initializers)
    write_model(path, model, writer.initializers)
    is_beyond_runtime = writer.has_custom_nodes or opset not in ONNX_RUNTIME.opsets
    return Written(graph.notes, opset=opset, is_beyond_runtime=is_beyond_runtime)


def lowered(source: Graph, writing: Writing) -> tuple[Graph, int]:
    """A copy of `source` that can be written as it is."""
    opset = writing.opset
    if opset is not None and opset not in range(OLDEST_OPSET, OPSET + 1):
        raise BadArgument(f"opset {opset} cannot be written", remedy=f"Choose one from {OLDEST_OPSET} to {OPSET}.")

    def prepare() -> Graph:
        graph = source.copy()
        lower_complex(graph)
        if writing.optimize:
            optimize(graph, QUANTIZATION_PAIRS, *[ATTENTION_FUSION] * ((opset or 0) >= _FIRST_WITH_ATTENTION))
        if writing.extensions:
            apply(graph, EXTENSIONS)
        return graph

    return lower_to_opset(prepare, opset, tidies=writing.optimize)
