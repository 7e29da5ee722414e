"""Replaces a loop around an LSTM, GRU or RNN cell by the op itself.

A mask may have holes, which lengths cannot express. So the steps that it keeps are moved to the front of each
sequence, and the outputs are moved back.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, INT64
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.ops.control_flow.if_and_loop import runs_every_turn
from graphferry.ir.passes.affine_forms import Affine, NoMatch, row_of, width_of
from graphferry.ir.passes.cell_patterns import CellMatch, find_cell
from graphferry.ir.passes.directions import FLIPS, join_directions, unflipped
from graphferry.ir.passes.duplicates import merge_duplicates
from graphferry.ir.passes.matching import permutation
from graphferry.ir.passes.rewriter import Replacement, Rules, apply
from graphferry.ir.passes.simplify import SIMPLIFY
from graphferry.ir.value import Value

_LOOPS = Rules("recover recurrent ops")
_LARGEST_BODY = 120  # nodes; no cell needs more, and reading one recurses


class _Live(NamedTuple):
    """Which sequences a turn advances: those that `outer`, a mask or the lengths, allows."""

    outer: Value
    is_lengths: bool


class _Step(NamedTuple):
    """A result of the body: `new`, but `otherwise` where `live` says so."""

    new: Value
    live: _Live | None = None
    otherwise: Value | None = None


def recover_recurrent_ops(graph: Graph) -> None:
    apply(graph, _LOOPS, FLIPS, SIMPLIFY)
    merge_duplicates(graph)
    join_directions(graph)


@_LOOPS.rule("Loop")
def recover_recurrent_op(b: Builder, node: Node) -> Replacement:
    body: Body = node.arguments()["body"]
    if node.inputs[0] is None or not runs_every_turn(node.optional_input(1), body.graph):
        return None
    try:
        return _Sweep(b, node, body).results() if len(body.graph.nodes) <= _LARGEST_BODY else None
    except NoMatch:
        return None


class _Sweep:
    def __init__(self, b: Builder, loop: Node, body: Body) -> None:
        self.b = b
        self.trips = loop.input(0)
        self.turn, _, *states = body.graph.inputs
        self.outer = dict(zip(body.graph.captures, body.captured, strict=True))
        self.initial = {state: loop.input(2 + index) for index, state in enumerate(states)}
        steps = [self._step(result) for result in body.graph.results[1:]]
        self.next = dict(zip(states, steps, strict=False))
        self.stacked = steps[len(states) :]
        self.unprojected: dict[Value, Value] = {}  # by what stands for a row of it
        projected = {x: affine for node in body.graph.nodes if (affine := self._projection(x := node.output))}
        cell = find_cell({state: step.new for state, step in self.next.items() if state.dtype == FLOAT32}, projected)
        if cell is None or len({step.live for step in steps}) > 1:
            raise NoMatch
        self.cell: CellMatch = cell
        self.live = steps[0].live
        if any(self.next[x].otherwise not in (None, x) for x in cell.states):
            raise NoMatch
        batches = {1, cell.x.shape[0], *(x.shape[axis] for x, axis in self._batched())}
        if any(x.otherwise and x.otherwise not in self.next and x.otherwise.shape[0] not in batches for x in steps):
            raise NoMatch

    def results(self) -> list[Value]:
        b, cell, live = self.b, self.cell, self.live
        x, mask, lengths = self._sequence(self.unprojected.get(cell.x) or self._scanned(cell.x)), None, None
        if live is not None and not live.is_lengths:
            mask = self._sequence(live.outer)

        # Keras runs backwards by flipping the input, and the mask with it.
        flips = [unflipped(b, each) for each in (x, mask) if each is not None]
        is_reverse = (
            not (live and live.is_lengths) and None not in flips and all(map(self._has_zero_gaps, self.stacked))
        )
        if is_reverse and flips[0] is not None:
            x, mask = flips[0], mask and flips[-1]

        # The loop broadcasts along the batch, and the op does not.
        for each, axis in self._batched():
            x = _spread(b, x, 1, each, axis)
        mask = mask and _spread(b, mask, 1, x, 1)
        if live is not None and live.is_lengths:
            capped = b.Min(b.Max(live.outer, 0), b.cast(b.dim(x, 0), live.outer.dtype))
            lengths = _spread(b, b.cast(capped, INT32), 0, x, 1)
        if mask is not None:
            ones = b.cast(mask, INT32)
            lengths = b.ReduceSum(ones, [0, 2], keepdims=0)
            x = _moved(b, x, b.many("TopK", ones, b.Shape(ones, end=1), axis=0, outputs=2)[1])

        y, *lasts = self._emit(x, lengths, is_reverse)
        finals = [self._final(state, lasts, lengths) for state in self.next]
        stacks = [self._stack(step, b.Squeeze(y, [1]), mask) for step in self.stacked]
        # What replaces a result takes over its symbols. An Identity does that, and leaves the better ones in place.
        return [b.Identity(each) for each in (*finals, *(b.flip(y, [0] * is_reverse) for y in stacks))]

    def _batched(self) -> list[tuple[Value, int]]:
        """What has a batch besides the input, and on which axis."""
        states = [(self.initial[state], 0) for state in self.cell.states]
        return states if self.live is None else [*states, (self.live.outer, int(not self.live.is_lengths))]

    def _emit(self, x: Value, lengths: Value | None, is_reverse: bool) -> list[Value]:
        b, cell = self.b, self.cell
        name = b.origin.name if b.origin else cell.op
        arrays = {"W": cell.w, "R": cell.r, "B": cell.biases, "P": cell.peepholes}
        w, r, biases, peepholes = (
            None if array is None else b.constant(array[None], name=f"{name}/{key}") for key, array in arrays.items()
        )
        given = map(self.initial.__getitem__, cell.states)
        starts = [None if self._is_zeros(each) else b.Unsqueeze(_spread(b, each, 0, x, 1), [0]) for each in given]
        attrs = cell.attrs | {"direction": "reverse" if is_reverse else "forward"}
        return b.emit(cell.op, [x, w, r, biases, lengths, *starts, peepholes], attrs, 1 + len(starts))

    def _final(self, state: Value, lasts: list[Value], lengths: Value | None) -> Value:
        """Where no step is taken, runtimes give zeros and the loop gives its initial state."""
        b, step, initial = self.b, self.next[state], self.initial[state]
        updates = [self.next[each].new for each in self.cell.states]
        if step.new not in updates or width_of(initial) != width_of(step.new):
            raise NoMatch
        turns = (self.trips.sizes() or [None])[0]
        is_run = turns is not None and dims.is_nonnegative(turns - 1)
        if step.otherwise is not None and step.otherwise is not state:  # a copy of another state
            if self.next.get(step.otherwise) != step:
                raise NoMatch
            final = self._final(step.otherwise, lasts, lengths)
            is_same = self._is_zeros(initial) and self._is_zeros(self.initial[step.otherwise])
            return final if is_run or is_same else b.Where(self.trips > 0, final, initial)
        final = b.Squeeze(lasts[updates.index(step.new)], [0])
        if self._is_zeros(initial) or (lengths is None and is_run):
            return final
        return b.Where(self.trips > 0 if lengths is None else b.Unsqueeze(lengths, [1]) > 0, final, initial)

    def _stack(self, step: _Step, y: Value, mask: Value | None) -> Value:
        b = self.b
        if step.new is not self.next[self.cell.states[0]].new:
            raise NoMatch
        if mask is None and self._has_zero_gaps(step):
            return y
        if mask is None:
            raise NoMatch
        taken = b.CumSum(b.cast(mask, INT32), 0)
        spread = _moved(b, y, b.cast(taken, INT64) - 1)
        if self._has_zero_gaps(step):
            return b.Where(mask, spread, 0)
        if step.otherwise is None or self.next.get(step.otherwise) != step:  # each gap repeats the output before it
            raise NoMatch
        return b.Where(taken > 0, spread, self.initial[step.otherwise])

    def _has_zero_gaps(self, step: _Step) -> bool:
        return step.otherwise is None or self._is_zeros(step.otherwise)

    def _is_zeros(self, x: Value) -> bool:
        x = self.outer.get(x, x)
        content = (expand.input(0) if (expand := x.produced_by("Expand")) else x).constant()
        return content is not None and not content.any()

    def _sequence(self, x: Value) -> Value:
        """The part of `x` that the loop gets to."""
        is_whole = self.trips.sizes() == [x.shape[0]]
        return x if is_whole else self.b.narrow(x, 0, 0, self.b.Max(self.trips, 0))

    def _is_turn(self, x: Value) -> bool:
        while (cast := x.produced_by("Cast")) and x.dtype in (INT32, INT64):
            x = cast.input(0)
        return x is self.turn

    def _outside(self, x: Value) -> Value:
        if not x.is_literal and x not in self.outer:
            raise NoMatch
        return self.outer.get(x, x)

    def _scanned(self, x: Value) -> Value:
        """The tensor of which each turn takes `x` as the next row."""
        gather = x.produced_by("Gather")
        if gather is None or gather.attrs["axis"] != 0 or not self._is_turn(gather.input(1)):
            raise NoMatch
        return self._outside(gather.input(0))

    def _projection(self, row: Value) -> Affine | None:
        """JAX's GRU multiplies all steps by their weights at once, and scans the product."""
        with contextlib.suppress(NoMatch):
            x = self._scanned(row)
            transpose = x.produced_by("Transpose")
            x = transpose.input(0) if transpose and permutation(transpose) == [1, 0, 2] else x
            total = x.produced_by("Add")
            product = (total.input(0) if total else x).produced_by("MatMul")
            weight = product and product.input(1).constant()
            if product is None or weight is None or weight.ndim != 2 or (x.rank, product.output.shape) != (3, x.shape):
                return None
            width = width_of(row)
            bias = row_of(total.input(1), width) if total else np.zeros(width, weight.dtype)
            source = Value(row.typed([row.shape[0], len(weight)]), row.graph)
            self.unprojected[source] = self.b.move_axis(product.input(0), 0, 1 if transpose else 0)
            return Affine({source: weight}, bias)
        return None

    def _step(self, result: Value) -> _Step:
        where = result.produced_by("Where")
        if where is None:
            return _Step(result)
        condition, then, otherwise = map(where.input, range(3))
        while (spread := condition.produced_by("Expand", "Tile")) and spread.input(0).shape[:1] == condition.shape[:1]:
            condition = spread.input(0)
        if condition.shape[1:] != (1,) or any(x.shape[1:] != (width_of(result),) for x in (then, otherwise)):
            raise NoMatch
        column = condition.produced_by("Unsqueeze", "Reshape")
        ended = column and column.input(0).rank == 1 and column.input(0).produced_by("GreaterOrEqual")
        if ended and self._is_turn(ended.input(0)):
            return _Step(otherwise, _Live(self._outside(ended.input(1)), True), then)
        return _Step(then, _Live(self._scanned(condition), False), otherwise)


def _spread(b: Builder, x: Value, axis: int, other: Value, other_axis: int) -> Value:
    """`x`, broadcast along `axis` against one dim of `other`."""
    if dims.broadcast(x.shape[axis], other.shape[other_axis]) == x.shape[axis]:
        return x
    return b.Expand(x, [b.dim(other, other_axis), *[1] * (x.rank - axis - 1)])


def _moved(b: Builder, x: Value, times: Value) -> Value:
    """Each sequence of `x`, read at `times`, which has the shape [time, batch, 1]."""
    return b.GatherElements(x, b.Expand(times, [1, 1, b.dim(x, 2)]), axis=0)
