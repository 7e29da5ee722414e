"""A classifier's probabilities as a tensor, for the formats that have no maps."""

from graphferry.ir.graph import Graph, Node
from graphferry.ir.value import Value

_LABELS_SHOWN = 12


def zip_map_behind(result: Value) -> Node | None:
    while copy := result.produced_by("Identity"):
        result = copy.input(0)
    return result.produced_by("ZipMap")


def labels_of(node: Node) -> tuple[str | int, ...]:
    return tuple(node.attrs.get("classlabels_strings") or node.attrs.get("classlabels_int64s", ()))


def without_zip_maps(graph: Graph) -> tuple[Graph, list[str]]:
    """`graph`, or a copy in which each output of a ZipMap is that node's input; and notes."""
    if not any(map(zip_map_behind, graph.results)):
        return graph, []
    graph, notes = graph.copy(), []
    for index, (output, result) in enumerate(zip(graph.outputs, graph.results, strict=True)):
        if (node := zip_map_behind(result)) is None:
            continue
        graph.sink.detach()
        graph.sink.inputs[index] = scores = node.input(0)
        graph.sink.attach()
        output.type, output.origin, labels = scores.type, scores.origin, labels_of(node)
        listed = ", ".join(map(repr, labels[:_LABELS_SHOWN])) + ", ..." * (len(labels) > _LABELS_SHOWN)
        notes.append(f"The target has no maps, so {output.name!r} is a tensor, with a column for each class: {listed}.")
    return graph, notes
