"""Scan and SequenceMap, as loops."""

import itertools
from collections.abc import Iterator

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel
from graphferry.ir.graph import Body
from graphferry.ir.registry import declare, decomposition
from graphferry.ir.traits import Trait
from graphferry.ir.types import Ints, SequenceType
from graphferry.ir.value import Value

declare(Trait.BOUND_TO_DTYPE, "Scan", "SequenceMap")


def _or_zeros(flags: Ints) -> Iterator[int]:
    return itertools.chain(flags, itertools.repeat(0))


@decomposition("Scan")
def scan(
    b: Builder,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise InvalidModel(f"Scan cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    count = len(inputs) - num_scan_inputs
    scanned = list(zip(inputs[count:], _or_zeros(scan_input_axes), _or_zeros(scan_input_directions), strict=False))

    def step(turn: Value, again: Value, *state: Value) -> list[Value]:
        items = [b.Gather(x, -1 - turn if backwards else turn, axis=axis) for x, axis, backwards in scanned]
        return [again, *b.inline(body, [*state, *items])]

    results = b.loop(b.dim(*scanned[0][:2]), None, inputs[:count], step)
    stacks = []
    for x, axis, backwards in zip(
        results[count:], _or_zeros(scan_output_axes), _or_zeros(scan_output_directions), strict=False
    ):
        ordered = b.flip(x, [0]) if backwards else x
        stacks.append(b.move_axis(ordered, 0, axis) if axis else ordered)
    return results[:count] + stacks


@decomposition("SequenceMap")
def sequence_map(b: Builder, *inputs: Value, body: Body) -> list[Value]:
    def step(turn: Value, again: Value, *sequences: Value) -> list[Value]:
        items = [b.SequenceAt(x, turn) if isinstance(x.type, SequenceType) else x for x in inputs]
        return [again, *map(b.SequenceInsert, sequences, b.inline(body, items))]

    empty = [b.SequenceEmpty(dtype=result.dtype) for result in body.graph.results]
    return b.loop(b.SequenceLength(inputs[0]), None, empty, step)
