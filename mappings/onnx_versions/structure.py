"""Constants and the ops with subgraphs, which the builder expresses in its own way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64, STRING
from graphferry.ir.errors import InvalidModel
from graphferry.ir.types import Ints, SequenceType, Type, axis_in
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.registry import Subgraph, upgrade

_CONSTANT_DTYPES = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}


@upgrade("Constant")
def constant(b: Builder, *, op: str, outputs: int, **attrs: Any) -> Value:
    if len(attrs) != 1:
        raise InvalidModel(f"Constant needs exactly one value, but has {len(attrs)}")
    ((name, content),) = attrs.items()
    dtype = _CONSTANT_DTYPES.get(name.removesuffix("s"))
    return b.constant(content if dtype is None else np.array(content, dtype))


@upgrade("If")
def if_(b: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return b.if_(condition, then_branch.trace, else_branch.trace)


@upgrade("Loop")
def loop(
    b: Builder, trips: Value | None = None, condition: Value | None = None, *initial: Value, body: Subgraph
) -> list[Value]:
    """Some exporters declare the turn and the condition as vectors of one element, and runtimes oblige."""

    def step(*arguments: Value) -> list[Value]:
        counters = [b.Unsqueeze(x, [0]) if body.declared_rank(at) else x for at, x in enumerate(arguments[:2])]
        again, *results = body.trace(*counters, *arguments[2:])
        return [_scalar(b, again), *results]

    return b.loop(trips and _scalar(b, trips), condition and _scalar(b, condition), initial, step)


def _scalar(b: Builder, x: Value) -> Value:
    return b.Reshape(x, b.constant([], INT64)) if x.maybe_shape else x


@upgrade("Scan")
def scan(b: Builder, *inputs: Value, body: Subgraph, op: str, outputs: int, **attrs: Any) -> list[Value]:
    count = attrs["num_scan_inputs"]
    if not 0 < count <= len(inputs):
        raise InvalidModel(f"Scan has {len(inputs)} inputs, so it cannot scan {count}")
    axes = attrs.get("scan_input_axes") or [0] * count
    slices = [_without_axis(x, axis) for x, axis in zip(inputs[-count:], axes, strict=True)]
    traced = body.body(b, [*(x.type for x in inputs[:-count]), *slices])
    return b.many("Scan", *inputs, body=traced, outputs=len(traced.graph.outputs), **attrs)


def _without_axis(x: Value, axis: int) -> Type:
    if x.maybe_shape is None:
        return x.type
    return x.typed(dim for at, dim in enumerate(x.shape) if at != axis_in(axis, x.rank))


@upgrade("Scan", before=9)
def batched_scan(
    b: Builder, lengths: Value | None, *inputs: Value, body: Subgraph, num_scan_inputs: int, directions: Ints = ()
) -> list[Value]:
    """Every input has a batch axis in front, and each row is scanned by itself, up to its length."""
    states = len(inputs) - num_scan_inputs
    attrs = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions or None}

    def scan_row(turn: Value, condition: Value) -> Sequence[Value]:
        row = [b.Gather(x, turn) for x in inputs]
        if lengths is not None:
            row[states:] = (b.narrow(x, 0, 0, b.Gather(lengths, turn)) for x in row[states:])
        results = scan(b, *row, body=body, op="Scan", outputs=0, **attrs)
        if lengths is not None:
            results[states:] = (b.Pad(y, [0, b.dim(inputs[-1], 1) - b.dim(y, 0)], None, [0]) for y in results[states:])
        return [condition, *results]

    return b.loop(b.dim(inputs[0], 0), None, [], scan_row)


@upgrade("SequenceMap")
def sequence_map(b: Builder, *inputs: Value, body: Subgraph) -> list[Value]:
    traced = body.body(b, [x.type.element() if isinstance(x.type, SequenceType) else x.type for x in inputs])
    return b.many("SequenceMap", *inputs, body=traced, outputs=len(traced.graph.outputs))


@upgrade("SequenceAt")
def item_at(b: Builder, sequence: Value, position: Value) -> Value:
    """graphferry passes an input of unknown rank through a sequence, which would hide what becomes of it."""
    made, at = sequence.produced_by("SequenceConstruct"), position.ints() if position.maybe_shape == () else None
    if made is not None and at and -len(made.inputs) <= at[0] < len(made.inputs):
        return made.input(at[0] % len(made.inputs))
    return b.SequenceAt(sequence, position)
