"""Write a frozen GraphDef, whose inputs and outputs are found by their names."""

from pathlib import Path

from graphferry.exporter.tf.library import Library
from graphferry.exporter.tf.names import NodeNames, valid_name
from graphferry.exporter.tf.translation import Translation
from graphferry.formats.format import Written
from graphferry.formats.options import Writing
from graphferry.formats.tf.graph_writer import LARGEST_MESSAGE, write_graph_def
from graphferry.formats.tf.records import NodeDef, Ref, parse_ref, tensor_name
from graphferry.ir.graph import Graph
from graphferry.ir.weights import stored_bytes
from graphferry.mappings.to_tf.program import TfFunction, TfNode, TfTensor

_MOST_SIBLINGS = 1024


def write_graph(graph: Graph, path: Path, writing: Writing) -> Written:
    translation = Translation(graph, writing)
    main, library, names = translation.main, Library(), NodeNames()
    inputs = dict(zip(translation.inputs, main.parameters, strict=True))
    fed = [spec.name for spec in inputs]
    outputs = {spec.name: x for spec, x in zip(translation.outputs, main.results, strict=True) if spec.name not in fed}
    refs = _interface(names, fed, list(outputs))
    main.results, named = _name_outputs(main, {refs[name]: result for name, result in outputs.items()})
    nodes = [NodeDef(refs[x.name][0], "Placeholder", (), {"dtype": x.dtype, "shape": x.shape}) for x in inputs]
    nodes += library.records(main.nodes(), names, named, {x: refs[spec.name] for spec, x in inputs.items()})[0]
    with path.open("wb") as stream:
        write_graph_def(stream, nodes, list(library.functions.values()))
    for name, ref in refs.items():
        if ref != parse_ref(name):
            translation.notes.append(f"a GraphDef cannot call a tensor {name!r}, so it is {tensor_name(ref)!r}")
    return Written(translation.notes, {name: tensor_name(ref) for name, ref in refs.items()})


def size_faults(graph: Graph) -> list[str]:
    size = stored_bytes(graph)
    return [f"a GraphDef holds at most 2 GB, and the weights take {size / 2**30:.2f} GB"] * (size > LARGEST_MESSAGE)


def _interface(names: NodeNames, inputs: list[str], outputs: list[str]) -> dict[str, Ref]:
    """Names that are valid as they are come first, so that none is lost to a respelling of another."""
    refs: dict[str, Ref] = {}
    taken: set[Ref] = set()
    placeholders: set[str] = set()
    for index, name in enumerate([*inputs, *outputs]):
        node, position = ref = parse_ref(name)
        most = 1 if index < len(inputs) else _MOST_SIBLINGS
        if valid_name(node) == node and position < most and ref not in taken and node not in placeholders:
            refs[name] = (node if node in names else names.take(node)), position
            taken.add(ref)
            placeholders.update([node] if index < len(inputs) else [])
    return {name: refs.get(name) or (names.take(name), 0) for name in (*inputs, *outputs)}


def _name_outputs(main: TfFunction, outputs: dict[Ref, TfTensor]) -> tuple[list[TfTensor], dict[TfNode, str]]:
    """An output such as `split:1` needs a node that has several."""
    groups: dict[str, dict[int, TfTensor]] = {}
    for (name, position), tensor in outputs.items():
        groups.setdefault(name, {})[position] = tensor
    named = {}
    for name, group in groups.items():
        last = max(group)
        tensors = [group.get(position, group[last]) for position in range(last + 1)]
        dtypes = [tensor.dtype for tensor in tensors]
        named[TfNode("IdentityN", tensors, {"T": dtypes}, dtypes, name, main) if last else tensors[0].node] = name
    return [TfTensor(node) for node in named], named
