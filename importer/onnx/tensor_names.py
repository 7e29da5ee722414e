"""Finds the tensor that a caller means by a suffix, or by the name of its node."""

from graphferry.formats.names import ending_in, the_only, unquoted, with_full_names
from graphferry.formats.onnx.records import GraphRecord
from graphferry.formats.options import Reading
from graphferry.importer.onnx.ordering import producers_in


def resolved(graph: GraphRecord, reading: Reading) -> Reading:
    """A name that fits nothing stays, for the importer to refuse."""
    if not reading.inputs and not reading.outputs:
        return reading
    tensors = producers_in(graph)
    first_outputs = {node.name: node.outputs[0] for node in graph.nodes if node.name and node.outputs}

    def full_name(name: str, _: bool) -> str:
        short = name if name in tensors else unquoted(name)
        if short in tensors or short in first_outputs:
            return short if short in tensors else first_outputs[short]
        found = ending_in(short, tensors) or ending_in(f"{short}:0", tensors)
        found = found or [first_outputs[node] for node in ending_in(short, first_outputs)]
        return the_only(name, found) if found else name

    return with_full_names(reading, full_name)
