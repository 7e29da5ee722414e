"""Branches, loops, calls and variables."""

from collections.abc import Collection, Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.value import Value
from graphferry.mappings.from_lite.registry import Operands, from_lite
from graphferry.mappings.from_tf.control_flow import branches, loops
from graphferry.mappings.from_tf.control_flow.branches import Function
from graphferry.mappings.from_tf.state.resources import Variable


def _scalar(b: Builder, x: Value) -> Value:
    """A condition has one element, in any shape."""
    return x if x.maybe_shape == () else b.reshape(x, [])


@from_lite("IF", takes=Operands.LEVELS)
def if_(b: Builder, condition: Value, *inputs: Any, then_subgraph: Function, else_subgraph: Function) -> list[Any]:
    return branches.if_(b, _scalar(b, condition), list(inputs), then_branch=then_subgraph, else_branch=else_subgraph)


@from_lite("STABLEHLO_CASE", takes=Operands.LEVELS)
def case(b: Builder, index: Value, *inputs: Any, branch_subgraphs: Sequence[Function]) -> list[Any]:
    return branches.case(b, _scalar(b, index), list(inputs), branches=branch_subgraphs)


@from_lite("WHILE", takes=Operands.LEVELS)
def while_(
    b: Builder, *inputs: Any, cond_subgraph: Function, body_subgraph: Function, unchanged: Collection[int]
) -> list[Any]:
    def holds(*state: Any) -> list[Value]:
        return [_scalar(b, x) for x in cond_subgraph(*state)]

    return loops.while_(b, list(inputs), cond=holds, body=body_subgraph, unchanged=unchanged)


@from_lite("STABLEHLO_COMPOSITE", takes=Operands.LEVELS)
def composite(b: Builder, *inputs: Any, decomposition_subgraph: Function) -> list[Any]:
    return decomposition_subgraph(*inputs)


@from_lite("READ_VARIABLE", takes=Operands.LEVELS)
def read(b: Builder, variable: Variable) -> Value:
    return variable.value


@from_lite("ASSIGN_VARIABLE", takes=Operands.LEVELS)
def assign(b: Builder, variable: Variable, value: Value) -> None:
    variable.dtype, variable.value = value.dtype, value


@from_lite("VAR_HANDLE", "HASHTABLE")
def handle(b: Builder, *, resource: object) -> object:
    """The importer keeps the resources, which all subgraphs share."""
    return resource


@from_lite("CALL_ONCE")
def call_once(b: Builder) -> None:
    """The importer runs the initialisers before all else."""
