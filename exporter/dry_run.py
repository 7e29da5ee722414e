"""Goes through an export without reading or writing the weights, to learn what would be refused."""

import functools

from graphferry.exporter.onnx import prepared
from graphferry.exporter.onnx.opsets import lower_to_opset
from graphferry.exporter.tf.translation import Translation, legalized, spec_of
from graphferry.formats.tf.graph_writer import LARGEST_MESSAGE
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph
from graphferry.mappings.to_tf.registry import Target


def try_onnx(graph: Graph) -> None:
    lower_to_opset(functools.partial(prepared, graph, True, None, False), None, tidies=True)


def try_tensorflow(graph: Graph, *, is_lite: bool) -> None:
    """Raises for ops alone."""
    if tensorflow_interface_faults(graph):
        legalized(graph.copy(), True, Target(is_lite))
    else:
        Translation(graph, optimizes=True, is_lite=is_lite)


def tensorflow_interface_faults(graph: Graph) -> list[str]:
    faults = []
    for side, values in (("input", graph.inputs), ("output", graph.outputs)):
        for value in values:
            try:
                spec_of(value, side)
            except Unsupported as error:
                faults.append(error.cause)
    return faults


def graph_def_size_faults(graph: Graph) -> list[str]:
    weights = {x.tensor for node in graph.walk() for x in node.inputs if x is not None and x.is_literal}
    size = sum(tensor.nbytes for tensor in weights if tensor is not None)
    return [f"a GraphDef holds at most 2 GB, and the weights take {size / 2**30:.2f} GB"] * (size > LARGEST_MESSAGE)
