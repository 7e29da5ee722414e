"""The summary of an ONNX model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from graphferry.formats.onnx.records import GraphRecord, ModelRecord, NodeRecord, read_model
from graphferry.formats.onnx.tensors import text
from graphferry.formats.onnx.types import read_type
from graphferry.formats.summary import Flow, FlowNode, Ports, Summary, count_parameters
from graphferry.importer.onnx.ordering import Planner
from graphferry.ir.errors import Error
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import spelt


def summarize_onnx(path: Path, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> Summary:
    model = read_model(path)
    main = model.graph
    graphs = [main, *(inner for node in main.nodes for inner in _graphs_in(node, model))]
    graphs = list(dict.fromkeys(graphs))
    nodes = [node for graph in graphs for node in graph.nodes]
    stored = [tensor for graph in graphs for tensor in graph.constants.values()]
    stored += [x.value for node in nodes if node.op == "Constant" for x in node.attrs.values()]
    return Summary(
        producer=f"{text(model.proto.producer_name)} {text(model.proto.producer_version)}".strip() or None,
        opsets={domain or "ai.onnx": version for domain, version in model.opsets.items()},
        signatures={},
        signature=None,
        declared=Ports(*({name: _declared(main, name) for name in side} for side in (main.inputs, main.outputs))),
        ops=Counter(f"{node.domain}.{node.op}".lstrip(".") for node in nodes),
        parameters=count_parameters((x.dtype, x.shape) for x in stored if isinstance(x, Tensor)),
        flow=_flow(model, list(inputs or ()), list(outputs or main.outputs)),
    )


def _graphs_in(node: NodeRecord, model: ModelRecord) -> Iterator[GraphRecord]:
    """Its subgraphs and its function, at any depth."""
    pending, seen = [node], set()
    while pending:
        each = pending.pop()
        function = model.functions.get(each.function_key)
        for graph in (*each.subgraphs, *([function.graph] if function else [])):
            if graph not in seen:
                seen.add(graph)
                pending += graph.nodes
                yield graph


def _declared(graph: GraphRecord, name: str) -> str:
    try:
        return spelt(read_type(graph.declared[name].type))
    except Error:
        return "?"


def _flow(model: ModelRecord, inputs: list[str], outputs: list[str]) -> Flow:
    plan = Planner().between(model.graph, set(inputs), outputs)
    used = {*outputs}
    nodes = []
    for node in reversed(plan.nodes):
        group = [node, *(each for graph in _graphs_in(node, model) for each in graph.nodes)]
        read = [name for each in group for name in each.inputs if name]
        nodes.append(FlowNode({each.origin.name for each in group}, read, [x for x in node.outputs if x in used]))
        used.update(read)
    return Flow([*inputs, *(name for name in model.graph.inputs if name in plan.sources)], outputs, nodes[::-1])
