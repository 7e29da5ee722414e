"""The summary of a TensorFlow Lite model."""

from collections import Counter

from graphferry.formats.lite.names import default_first
from graphferry.formats.lite.records import DTYPES, OMITTED, LiteModel, LiteTensor
from graphferry.formats.options import Reading
from graphferry.formats.summary import Flow, FlowNode, Ports, Summary, count_parameters
from graphferry.importer.lite.boundary import LiteBoundary, find_boundary, own_ports
from graphferry.importer.lite.program import LiteProgram
from graphferry.importer.lite.tensors import declared_shape
from graphferry.ir.dtypes import FLOAT32, decode
from graphferry.ir.types import spelt, tensor_type


def summarize_lite(model: LiteModel, reading: Reading) -> Summary:
    program = LiteProgram(model)
    boundary = find_boundary(program, reading)
    operators = list(program.walk(boundary.subgraph, boundary.operators))
    read = {(subgraph, index) for subgraph, x in operators for index in x.inputs if index != OMITTED}
    constants = [x for x in (model.subgraphs[at].tensors[index] for at, index in read) if x.content is not None]
    keys = default_first(signature.key for signature in model.signatures)
    oldest = decode(model.metadata.get("min_runtime_version", b"")).partition("\0")[0]
    return Summary(
        producer="; ".join(filter(None, [model.description.rstrip("."), oldest and f"needs runtime {oldest}"])) or None,
        opsets={},
        signatures={"": {key: _ports(model, *own_ports(program, key)) for key in keys}} if keys else {},
        signature=boundary.signature,
        declared=_ports(model, boundary.subgraph, boundary.inputs, boundary.outputs),
        ops=Counter(operator.op for _, operator in operators),
        parameters=count_parameters((FLOAT32 if x.quantization else DTYPES[x.type], x.shape) for x in constants),
        flow=_flow(program, boundary),
    )


def _ports(model: LiteModel, subgraph: int, *sides: dict[str, int]) -> Ports:
    tensors = model.subgraphs[subgraph].tensors
    return Ports(*({name: _spelt(tensors[index]) for name, index in side.items()} for side in sides))


def _spelt(tensor: LiteTensor) -> str:
    if tensor.type not in DTYPES:
        return tensor.type.lower()
    return spelt(tensor_type(DTYPES[tensor.type], declared_shape(tensor)))


def _flow(program: LiteProgram, boundary: LiteBoundary) -> Flow:
    names = dict(enumerate(program.names(boundary.subgraph)))
    names |= {index: name for name, index in (*boundary.outputs.items(), *boundary.inputs.items())}
    nodes = [
        FlowNode(
            {program.node_name(*each) for each in program.walk(boundary.subgraph, [operator])},
            *([names[index] for index in side if index != OMITTED] for side in (operator.inputs, operator.outputs)),
        )
        for operator in boundary.operators
    ]
    return Flow(list(boundary.inputs), list(boundary.outputs), nodes)
