"""`grad`: the graph that computes another one's gradients."""

from collections.abc import Collection, Sequence

import graphferry.ir.passes.flow_gradients  # noqa: F401 (it tells the tape about If and Loop)
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import is_float, is_integer
from graphferry.ir.errors import BadArgument, Error, suggest
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.ops.gradient_parts import carries_gradient
from graphferry.ir.passes.tape import Tape, no_gradient
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.ir.weights import IDLE, Inventory, constant_named, unused_name, with_weights_as_inputs


def grad(graph: Graph, of: str, wrt: str | Sequence[str]) -> Graph:
    """A graph with the same inputs, whose outputs are the gradients of the sum of the output `of`.

    `wrt` names inputs and weights; the output for each is `NAME_grad`, in that order. `graph` stays as it is.
    """
    if not isinstance(graph, Graph):
        raise BadArgument(f"grad takes a Graph, not {type(graph).__name__}", remedy="Get one from import_graph.")
    try:
        return _differentiate(graph, of, [wrt] if isinstance(wrt, str) else list(wrt))
    except Error as error:
        error.locate(file=graph.source)
        raise


def _differentiate(graph: Graph, of: str, wrt: list[str]) -> Graph:
    tensors = Inventory(graph).tensors
    inputs, outputs = ([str(value.name) for value in side] for side in (graph.inputs, graph.outputs))
    of = _spelt(of, outputs, "no output")
    wrt = [_spelt(name, [*inputs, *tensors], "neither an input nor a float weight") for name in wrt]
    if not wrt or len(set(wrt)) < len(wrt):
        raise BadArgument("wrt must name at least one input or weight, and each only once")
    weights = [name for name in wrt if name not in inputs]
    source = with_weights_as_inputs(graph, weights)
    index = outputs.index(of)
    source.sink.inputs, source.sink.outputs = [source.sink.inputs[index]], [source.outputs[index]]

    result = Graph(graph.name)
    result.source, result.notes = graph.source, list(graph.notes)
    result.metadata[IDLE] = tensors  # a gradient need not use each weight, but a training loop sets them all
    with Builder(result) as b:
        values = {name: b.typed_input(name, value.type) for name, value in zip(inputs, graph.inputs, strict=True)}
        for name in weights:  # behind a node with no known content, nothing is folded into a weight
            weight = constant_named(name, tensors[name])
            values[name] = b.add_node("Identity", [weight], {}, [weight.type])[0]
        tape = Tape(b, [_float_tensor(name, values[name]) for name in wrt])
        y = _float_tensor(of, tape.trace(Body(source, ()), list(values.values()))[0])
        totals = tape.gradients([(y, b.full_like(y, 1))])
        taken: set[str | None] = set(inputs)
        for name in wrt:
            x = values[name]
            if x not in totals:
                _refuse_discrete_path(x, y, name)
                b.note(f"The gradient for {name!r} is zero: small changes to it do not reach {of!r}.")
            b.output(unused_name(f"{name.removesuffix(':0')}_grad", taken), totals.get(x) or b.full_like(x, 0))
    return result


def _spelt(name: str, known: Collection[str], what: str) -> str:
    """TensorFlow's names may come with or without `:0`."""
    for spelling in (name, f"{name}:0", str(name).removesuffix(":0")):
        if spelling in known:
            return spelling
    raise BadArgument(f"{name!r} is {what}", remedy=suggest(str(name), known))


def _float_tensor(name: str, value: Value) -> Value:
    if not isinstance(value.type, TensorType) or not is_float(value.dtype):
        raise BadArgument(f"{name!r} is {value.type}, but only tensors of real floats have gradients")
    return value


def _refuse_discrete_path(x: Value, y: Value, name: str) -> None:
    """A result that follows `x` only by way of integers, such as a class's index, is no flat function of it."""
    view = Graph()
    view.sink.inputs = [y]
    culprits: dict[Value | None, Node | None] = {x: None}
    for node in view.nodes:
        reaching = [culprits[value] for value in node.inputs if value in culprits]
        if reaching and not has_trait(node.op, Trait.IGNORES_ELEMENTS):
            culprit = next(filter(None, reaching), None)
            is_discrete = any(value in culprits and value and carries_gradient(value) for value in node.inputs) and all(
                isinstance(each.type, TensorType) and is_integer(each.dtype) for each in node.outputs
            )
            culprits.update(dict.fromkeys(node.outputs, culprit or (node if is_discrete else None)))
    if culprit := culprits.get(y):
        raise no_gradient(culprit, f", and {name!r} has no other way to the output")
