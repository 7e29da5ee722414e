"""IR to TensorFlow nodes."""

from graphferry.formats.options import Writing
from graphferry.formats.tf.object_graph_writer import Spec
from graphferry.formats.tf.op_defs import op_def
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.passes.legalize import legalize
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.types import OptionalType, TensorType
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.kernels import NATIVE
from graphferry.mappings.to_tf.program import TfTensor, shape_of
from graphferry.mappings.to_tf.registry import TENSORFLOW


class Translation:
    """A model as the function `main`, whose parameters and results match `inputs` and `outputs`."""

    def __init__(self, source: Graph, writing: Writing) -> None:
        self.inputs = [spec_of(value, "input") for value in source.inputs]
        self.outputs = [spec_of(value, "output") for value in source.outputs]
        graph = legalized(source.copy(), writing.optimize)
        self.notes = graph.notes
        builder = TfBuilder(op_def)
        results = builder.translate(graph, [self._argument(builder, value) for value in graph.inputs])
        self.main, self.weights = builder.root, builder.weights
        self.main.shapes = {parameter: builder.shapes[parameter] for parameter in self.main.parameters}
        self.main.results = [builder.Identity(result) for result in results]
        for result, value in zip(self.main.results, graph.results, strict=True):
            result.node.attrs["_output_shapes"] = [shape_of(value.type)]

    def _argument(self, builder: TfBuilder, value: Value) -> TfTensor:
        if not isinstance(value.type, OptionalType):
            return builder.parameter(value.type)
        self.notes.append(f"TensorFlow has no optional inputs, so {value.name!r} must always be given")
        return builder.OptionalFromValue([builder.parameter(value.type.content)])


def legalized(graph: Graph, optimizes: bool) -> Graph:
    if optimizes:
        optimize(graph)
    legalize(graph, TENSORFLOW)
    if optimizes:  # cancels the transposes around channels-last ops, and folds those of weights
        optimize(graph, keeps_loops=True)
        legalize(graph, TENSORFLOW)
    return graph


def try_ops(graph: Graph) -> None:
    """Raises for ops alone."""
    if interface_faults(graph):
        legalized(graph.copy(), True)
    else:
        Translation(graph, Writing())


def interface_faults(graph: Graph) -> list[str]:
    faults = []
    for side, values in (("input", graph.inputs), ("output", graph.outputs)):
        for value in values:
            try:
                spec_of(value, side)
            except Unsupported as error:
                faults.append(error.cause)
    return faults


def spec_of(value: Value, side: str) -> Spec:
    type = value.type.content if side == "input" and isinstance(value.type, OptionalType) else value.type
    if not isinstance(type, TensorType) or type.dtype not in NATIVE:
        verb = "take" if side == "input" else "give"
        raise Unsupported(
            f"the {side} {value.name!r} is {type}, which a TensorFlow model cannot {verb}",
            remedy=f"Cut the model at plain tensors with --{side}s.",
        )
    return Spec(str(value.name), type.dtype, shape_of(type))
