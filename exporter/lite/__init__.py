"""IR to TensorFlow Lite, with no TensorFlow."""

from pathlib import Path

from graphferry.exporter.lite.assembly import assembled
from graphferry.exporter.lite.interface import interface_faults
from graphferry.exporter.lite.lowering import lowered
from graphferry.exporter.lite.runtimes import kernels_of
from graphferry.exporter.lite.runtimes.constants import store_constants
from graphferry.exporter.lite.runtimes.fixed import finish_operators, retyped_ports, with_fitting_ports
from graphferry.exporter.lite.runtimes.suppression import Padded, fix_suppressions
from graphferry.formats.format import Written
from graphferry.formats.lite.writing import write_lite_model
from graphferry.formats.options import Writing
from graphferry.ir.graph import Graph
from graphferry.mappings.to_lite.quantized.operators import DYNAMIC_RANGE


def write_lite(source: Graph, path: Path, writing: Writing) -> Written:
    for fault in interface_faults(source):
        raise fault
    kernels = kernels_of(writing.runtime)
    graph, padded = _lowered(source, writing)
    model = assembled({"serving_default": graph}, kernels)
    if kernels.is_static:
        finish_operators(model, kernels)
    write_lite_model(path, model)
    return Written(
        graph.notes,
        written_for=kernels.name if kernels.is_static else None,
        retyped=retyped_ports(source, kernels),
        padded=padded,
    )


def try_ops(graph: Graph, writing: Writing) -> None:
    """Raises for ops alone."""
    _lowered(graph, writing)


def _lowered(source: Graph, writing: Writing) -> tuple[Graph, Padded]:
    kernels = kernels_of(writing.runtime)
    if not kernels.is_static:
        return lowered(source, writing, kernels), {}
    graph = with_fitting_ports(source, kernels)
    padded = fix_suppressions(graph)
    graph = lowered(graph, writing, kernels)
    graph.metadata.pop(DYNAMIC_RANGE, None)  # they have no kernels that quantise as they run
    store_constants(graph, kernels)
    return graph, padded
