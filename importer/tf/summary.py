"""The summary of a TensorFlow model."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from graphferry.formats.format import Source
from graphferry.formats.options import Reading
from graphferry.formats.summary import Flow, FlowNode, Ports, Summary, count_parameters
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import ARGUMENT, NodeDef, Ref, tensor_name
from graphferry.formats.tf.tensors import Shape
from graphferry.importer.tf.boundary import Boundary, find_boundary
from graphferry.importer.tf.effects import REF_VARIABLES, XLA_MODULE
from graphferry.importer.tf.model import Model, open_model
from graphferry.importer.tf.ordering import ancestors
from graphferry.importer.tf.program import UNUSED, Program
from graphferry.importer.tf.signatures import Signature, choose_signature, list_signatures, read_signature
from graphferry.importer.tf.tensor_names import TensorFinder
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import spelt, tensor_type


def summarize_tensorflow(source: Source, reading: Reading) -> Summary:
    """Of several signatures without a default, the first is described."""
    model, listed = open_model(source, reading.tag), list_signatures(source)
    own_tag = ",".join(sorted(set(model.meta.meta_info_def.tags))) if model.has_tags else ""
    name = choose_signature(model, reading.signature or next(iter(listed.get(own_tag, ())), None))
    chosen = None if name is None else read_signature(model, name)
    program, boundary = Program(model.graph), None
    reading = TensorFinder(program, chosen).resolved(reading)
    with contextlib.suppress(Unsupported):  # importing will say why
        boundary = find_boundary(program, chosen, reading.inputs, reading.outputs)
    roots = nodes = model.graph.nodes
    if chosen is not None:
        roots = ancestors(nodes, [node for node, _ in chosen.outputs.values()])
    elif boundary is not None and model.checkpoint:  # it has initialisers and a saver, perhaps an optimiser
        roots = ancestors(nodes, [node for node, _ in boundary.schedule.results if node in nodes]) or nodes
    reached = list(_with_functions(model.graph, roots.values()))
    inner = [operation for node in reached if node.op == XLA_MODULE for operation in _operations_of(node)]
    version = model.meta.meta_info_def.tensorflow_version
    return Summary(
        producer=f"TensorFlow {version}" if version else f"TensorFlow, GraphDef version {model.graph.producer}",
        opsets={},
        signatures={x: _signatures(model if x == own_tag else open_model(source, x), y) for x, y in listed.items()},
        signature=name,
        declared=_ports(model.graph, _as_signature(boundary, chosen)),
        ops=Counter([*(node.op for node in reached), *(op for op, _ in inner)]),
        parameters=count_parameters(filter(None, [*map(_stored, reached), *(stored for _, stored in inner)])),
        flow=None if boundary is None else _flow(program, boundary),
    )


def _with_functions(graph: GraphDef, roots: Iterable[NodeDef]) -> Iterator[NodeDef]:
    """Each function counts once, however often it is called."""
    pending, seen = list(roots), set[str]()
    while pending:
        node = pending.pop()
        yield node
        with contextlib.suppress(Unsupported):
            for name in {function.name for function in node.functions()} - seen:
                seen.add(name)
                pending += [each for each in graph.function(name).nodes.values() if each.op != ARGUMENT]


def _operations_of(node: NodeDef) -> Iterator[tuple[str, tuple[DType, Sequence[int]] | None]]:
    """Those in a StableHLO module, each with the type of the weight that it is."""
    from graphferry.importer.stablehlo import key_of, operations_in

    with contextlib.suppress(Unsupported):  # importing will say why
        for operation in operations_in(node.attrs["module"]):
            key, value = key_of(operation), operation.attrs.get("value")
            stored = (value.dtype, value.shape) if type(value) is Tensor else None
            yield key if key[0] == "@" or key.startswith("chlo.") else operation.name, stored


def _stored(node: NodeDef) -> tuple[DType, Sequence[int]] | None:
    with contextlib.suppress(Unsupported):
        if node.op == "Const":
            return node.attrs["dtype"], node.attrs["value"].shape
        if node.op == "VarHandleOp" or node.op in REF_VARIABLES:
            return node.attrs["dtype"], [size or 0 for size in node.attrs["shape"] or ()]
    return None


def _signatures(model: Model, names: list[str]) -> dict[str, Ports]:
    return {name: _ports(model.graph, read_signature(model, name)) for name in names}


def _as_signature(boundary: Boundary | None, chosen: Signature | None) -> Signature:
    if boundary is None:
        return chosen or Signature({}, {}, {})
    outputs = dict(zip(boundary.outputs, boundary.schedule.results, strict=True))
    return Signature({feed.name: feed.ref for feed in boundary.inputs}, outputs, chosen.shapes if chosen else {})


def _ports(graph: GraphDef, signature: Signature) -> Ports:
    sides = (signature.inputs, signature.outputs)
    return Ports(*({name: _type(graph, ref, signature.shapes.get(ref)) for name, ref in x.items()} for x in sides))


def _type(graph: GraphDef, ref: Ref, shape: Shape | None) -> str:
    node = graph.nodes.get(ref[0])
    definition = None if node is None else graph.op_def(node.op)
    if node is None or definition is None:
        return "?"
    with contextlib.suppress(Unsupported, IndexError, KeyError):  # a call by name has no attributes to go by
        dtype = [dtype for arg in definition.outputs for dtype in arg.dtypes(node.attrs)][ref[1]]
        if shape is None:
            shape = node.attrs["shape"] if node.op.startswith("Placeholder") else graph.recorded_shape(ref)
        return spelt(tensor_type(dtype, shape))
    return "?"


def _flow(program: Program, boundary: Boundary) -> Flow:
    schedule, fed = boundary.schedule, {feed.placeholder: tensor_name(feed.ref) for feed in boundary.inputs}

    def tensors(refs: Iterable[Ref]) -> list[str]:
        return [fed.get(ref[0]) or tensor_name(ref) for ref in refs if ref is not UNUSED]

    used: dict[str, dict[Ref, None]] = {}
    for ref in (*schedule.results, *(ref for node in schedule.nodes.values() for ref in node.inputs)):
        used.setdefault(ref[0], {})[ref] = None
    nodes = [
        FlowNode({each.name for each in program.walk([node])}, tensors(node.inputs), tensors(used.get(name, ())))
        for name, node in schedule.nodes.items()
    ]
    return Flow(list(fed.values()), tensors(schedule.results), nodes)
