"""IR to ONNX."""

import importlib.metadata
from collections.abc import Iterator
from pathlib import Path

import onnx

from graphferry.exporter.onnx.extensions import EXTENSIONS
from graphferry.exporter.onnx.hashing import speed_up_hashing
from graphferry.exporter.onnx.interface import (
    declare_interface,
    fit_ports,
    give_shapes,
    hide_ranks,
    retyped_ports,
    unknown_ranks,
)
from graphferry.exporter.onnx.names import writable
from graphferry.exporter.onnx.opsets import USUAL_OPSET, OpsetSearch
from graphferry.exporter.onnx.profiles import profile_of
from graphferry.exporter.onnx.protos import GraphWriter
from graphferry.formats.attachments import as_properties
from graphferry.formats.format import Written
from graphferry.formats.onnx.writing import write_model
from graphferry.formats.options import Writing
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.passes.complex_values import lower_complex
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.passes.quantization_pairs import QUANTIZATION_PAIRS
from graphferry.ir.passes.rewriter import Rules, apply
from graphferry.ir.target import Target
from graphferry.mappings.onnx_versions.float_bits import SIGN_TESTS

_FIRST_WITH_ATTENTION, _FIRST_WITH_BIT_CAST = 23, 26


def write_onnx(graph: Graph, path: Path, writing: Writing) -> Written:
    profile = profile_of(writing.runtime)
    retyped = retyped_ports(graph, profile)
    graph, opset = lowered(graph, writing)
    remarks = [*_why_so_new(graph, opset, writing), *unknown_ranks(graph)]
    hide_ranks(graph)
    kept = graph.metadata.get("onnx", {})
    model = onnx.ModelProto(
        producer_name="graphferry",
        producer_version=importlib.metadata.version("graphferry"),
        graph={"name": writable(graph.name), **kept.get("graph", {})},
        **kept.get("model", {}),
    )
    if "lite" in graph.metadata and "onnx" not in graph.metadata:
        onnx.helper.set_model_props(model, as_properties(graph.metadata["lite"]))
    writer = GraphWriter(graph, opset)
    writer.fill(model.graph, graph)
    declare_interface(model.graph, graph)
    model.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in sorted(writer.domains.items()))
    model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    give_shapes(model, writer.initializers)
    write_model(path, model, writer.initializers)
    is_beyond_runtime = writer.has_custom_nodes or opset not in profile.opsets
    written_for = writing.runtime and profile.title
    return Written(
        graph.notes,
        opset=opset,
        is_beyond_runtime=is_beyond_runtime,
        written_for=written_for,
        remarks=remarks,
        retyped=retyped,
    )


def _why_so_new(graph: Graph, opset: int, writing: Writing) -> list[str]:
    if writing.opset or opset <= USUAL_OPSET:
        return []
    nodes = list(OpsetSearch(profile_of(writing.runtime), is_named=True).needing(graph.walk(), opset))
    ops = ", ".join(dict.fromkeys(node.op for node in nodes))
    return [f"{ops} raised the opset to {opset}, first at node {nodes[0]}."]


def newest_target(writing: Writing) -> Target:
    """Of the pinned opset, or else of the newest that the runtime loads."""
    profile = profile_of(writing.runtime)
    return OpsetSearch(profile, is_named=False).target(writing.opset or profile.opsets[-1])


def lowered(source: Graph, writing: Writing) -> tuple[Graph, int]:
    """A copy of `source` that can be written as it is."""
    opset, profile = writing.opset, profile_of(writing.runtime)
    search = OpsetSearch(profile, is_named=writing.runtime is not None)
    if opset is not None and opset not in search.writable:
        cause = f"opset {opset} cannot be written" + f" for {profile.title}" * bool(writing.runtime)
        raise BadArgument(cause, remedy=f"Choose one from {search.writable[0]} to {search.writable[-1]}.")

    def prepare() -> Graph:
        graph = source.copy()
        lower_complex(graph)
        if writing.optimize:
            optimize(graph, *_rules_for(opset or USUAL_OPSET))
            speed_up_hashing(graph)
        fit_ports(graph, profile)
        if writing.extensions:
            apply(graph, EXTENSIONS)
        return graph

    return search.lower(prepare, opset, tidies=writing.optimize)


def _rules_for(opset: int) -> Iterator[Rules]:
    yield QUANTIZATION_PAIRS
    if opset < _FIRST_WITH_BIT_CAST:
        yield SIGN_TESTS
    if opset >= _FIRST_WITH_ATTENTION:
        from graphferry.ir.passes.attention_fusion import ATTENTION_FUSION

        yield ATTENTION_FUSION
