"""If and Loop, as TensorFlow's functional control flow."""

from collections.abc import Sequence

from graphferry.ir.dtypes import BOOL, INT32, INT64, DType
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.ops.control_flow.if_and_loop import runs_every_turn
from graphferry.ir.types import OptionalType, SequenceType, TensorType
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.kernels import carrier
from graphferry.mappings.to_tf.program import TfFunction, TfTensor, shape_of
from graphferry.mappings.to_tf.registry import to_tf
from graphferry.mappings.to_tf.sequences import element_shape, empty_list, stack_list


def _is_well_shaped(graph: Graph) -> bool:
    """A subgraph may be ill-shaped for the inputs at hand and never run. TensorFlow must then not learn its shapes."""
    return all(
        value.maybe_shape is not None or not isinstance(value.type, TensorType)
        for node in graph.walk()
        for value in node.outputs
    )


def _close(t: TfBuilder, functions: Sequence[TfFunction], bodies: Sequence[Body]) -> list[TfTensor]:
    """Give functions that one op calls the same captures."""
    captures = list(dict.fromkeys(tensor for function in functions for tensor in function.outer_tensors()))
    tells_shapes = all(_is_well_shaped(body.graph) for body in bodies)
    for function in functions:
        function.captures = captures
        function.shapes = {x: t.shapes.get(x) for x in (*function.parameters, *captures)} if tells_shapes else {}
    return captures


def _kind(op: str, functions: Sequence[TfFunction]) -> str:
    return op if any(node.is_stateful for function in functions for node in function.nodes()) else f"Stateless{op}"


def _as_type_of(t: TfBuilder, result: TfTensor, given: Value, wanted: Value) -> TfTensor:
    """A value that is optional on one path only."""
    is_wrapped = isinstance(wanted.type, OptionalType) and not isinstance(given.type, OptionalType)
    return t.OptionalFromValue([result]) if is_wrapped else result


@to_tf("If")
def choose(t: TfBuilder, condition: Value, *, then_branch: Body, else_branch: Body, node: Node) -> list[TfTensor]:
    branches = []
    for name, body in (("then", then_branch), ("else", else_branch)):
        with t.inside(name) as branch:
            triples = zip(t.translate(body.graph, body.captured), body.graph.results, node.outputs, strict=True)
            branch.results = [t.Identity(_as_type_of(t, *triple)) for triple in triples]
        branches.append(branch)
    captures = _close(t, branches, [then_branch, else_branch])
    return t.many(
        _kind("If", branches),
        t.scalar(condition),
        captures,
        Tout=[result.dtype for result in branches[0].results],
        then_branch=branches[0],
        else_branch=branches[1],
        output_shapes=[shape_of(output.type) for output in node.outputs],
    )


def _new_list(t: TfBuilder, dtype: DType, shape: list[int] | int, length: TfTensor | None) -> TfTensor:
    return empty_list(t, dtype, shape) if length is None else t.TensorListReserve(shape, length, element_dtype=dtype)


@to_tf("Loop")
def repeat(
    t: TfBuilder, trips: Value | None, condition: Value | None, *initial: Value, body: Body, node: Node
) -> list[TfTensor]:
    """The state is the turn, a limit, the condition, ONNX's state, and a list for each stacked output.

    TensorFlow's gradient expects the first two; -1 is no limit.
    """
    graph, count = body.graph, len(initial)
    carried, stacked = graph.inputs[2:], graph.results[1 + count :]
    shapes = [element_shape(value.maybe_shape) for value in stacked]
    lists = [SequenceType(value.dtype) for value in stacked]
    types = [TensorType(INT32, ()), TensorType(INT32, ()), TensorType(BOOL, ()), *(x.type for x in carried), *lists]
    limit = None if trips is None else t.cast(t.scalar(trips), INT64)
    length = t.cast(t.Maximum(limit, 0), INT32) if limit is not None and runs_every_turn(condition, graph) else None
    with t.inside("condition") as test:
        turn, _, again, *_ = [t.parameter(type) for type in types]
        test.results = [t.Identity(again) if limit is None else t.LogicalAnd(t.Less(t.cast(turn, INT64), limit), again)]
    with t.inside("body") as step:
        turn, most, again, *state = [t.parameter(type) for type in types]
        again, *results = t.translate(graph, [t.cast(turn, INT64), again, *state[:count], *body.captured])
        again = again if graph.results[0].maybe_shape == () else t.Reshape(again, [])
        following = [_as_type_of(t, *triple) for triple in zip(results, graph.results[1:], carried, strict=False)]
        grown = [
            t.TensorListPushBack(items, item) if length is None else t.TensorListSetItem(items, turn, item)
            for items, item in zip(state[count:], results[count:], strict=True)
        ]
        step.results = [t.Identity(result) for result in (t.AddV2(turn, 1), most, again, *following, *grown)]
    captures = _close(t, [test, step], [body])
    step.results += captures
    start = [t.constant(0), t.constant(-1), t.constant(True) if condition is None else t.scalar(condition)]
    start += [_as_type_of(t, t.tensor(x), x, parameter) for x, parameter in zip(initial, carried, strict=True)]
    start += [_new_list(t, carrier(value.dtype), shape, length) for value, shape in zip(stacked, shapes, strict=True)]
    output_shapes = [*map(shape_of, types), *map(t.shapes.get, captures)]
    final = t.many(_kind("While", [step]), [*start, *captures], cond=test, body=step, output_shapes=output_shapes)[3:]
    stacks = [
        stack_list(t, items, value.dtype, value.maybe_shape)
        for items, value in zip(final[count:], stacked, strict=False)
    ]
    return [*final[:count], *stacks]
