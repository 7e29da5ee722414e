"""IR to TensorFlow Lite, with no TensorFlow."""

from pathlib import Path

from graphferry.exporter.lite.assembly import assembled
from graphferry.exporter.lite.interface import interface_faults
from graphferry.exporter.lite.lowering import lowered
from graphferry.formats.format import Written
from graphferry.formats.lite.writing import write_lite_model
from graphferry.formats.options import Writing
from graphferry.ir.graph import Graph
from graphferry.mappings.to_lite.kernels import LITERT


def write_lite(source: Graph, path: Path, writing: Writing) -> Written:
    for fault in interface_faults(source):
        raise fault
    graph = lowered(source, writing, LITERT)
    write_lite_model(path, assembled({"serving_default": graph}, LITERT))
    return Written(graph.notes)


def try_ops(graph: Graph, writing: Writing) -> None:
    """Raises for ops alone."""
    lowered(graph, writing, LITERT)
