"""What the inputs and outputs of a TensorFlow Lite model can be."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import is_complex
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.passes.complex_values import lower_complex
from graphferry.ir.passes.rewriter import recount_users
from graphferry.ir.types import OptionalType, TensorType, Type
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import builtin
from graphferry.mappings.to_lite.kernels import carrier


def interface_faults(graph: Graph) -> list[Unsupported]:
    faults = []
    for side, verb, values in (("input", "take", graph.inputs), ("output", "give", graph.outputs)):
        for value in values:
            type = value.type.content if side == "input" and isinstance(value.type, OptionalType) else value.type
            if not isinstance(type, TensorType) or carrier(type.dtype) != type.dtype:
                cause = f"the {side} {value.name!r} is {type}, which a TensorFlow Lite model cannot {verb}"
                faults.append(Unsupported(cause, remedy=f"Cut the model at plain tensors with --{side}s."))
    return faults


def retype_input(graph: Graph, index: int, type: Type) -> tuple[Value, Value]:
    """The old input, whose users `hand_over` gives another value, and the new one."""
    old = graph.inputs[index]
    graph.inputs[index] = Value(type, graph, name=old.name)
    return old, graph.inputs[index]


def hand_over(old: Value, new: Value) -> None:
    for user in old.users:
        user.inputs = [new if x is old else x for x in user.inputs]


def require_optional_inputs(graph: Graph) -> None:
    recount_users(graph)
    with Builder(graph) as b:
        for index, x in enumerate(graph.inputs):
            if isinstance(x.type, OptionalType):
                old, new = retype_input(graph, index, x.type.content)
                hand_over(old, b.Optional(new))
                b.note(f"TensorFlow Lite has no optional inputs, so {x.name!r} must always be given")


def compute_on_parts(graph: Graph) -> None:
    """Complex inputs and outputs stay complex: their bytes are those of pairs of floats."""
    inputs, outputs, notes = [x.type for x in graph.inputs], [x.type for x in graph.outputs], list(graph.notes)
    lower_complex(graph)
    graph.notes[:] = notes
    changed = [index for index, type in enumerate(inputs) if type != graph.inputs[index].type]
    if changed:
        recount_users(graph)
    with Builder(graph) as b:
        for index in changed:
            pairs, new = retype_input(graph, index, inputs[index])
            hand_over(pairs, builtin(b, "BITCAST", [new], pairs.dtype, pairs.maybe_shape))
        for index, (type, output) in enumerate(zip(outputs, graph.outputs, strict=True)):
            if isinstance(type, TensorType) and is_complex(type.dtype):
                output.type = type
                graph.sink.inputs[index] = builtin(b, "BITCAST", [graph.results[index]], type.dtype, type.shape)
