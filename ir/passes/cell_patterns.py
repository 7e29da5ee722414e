"""Recognises one time step of an LSTM, a GRU or a plain RNN, and gives its weights as ONNX orders them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.ops.nn.recurrent_cells import FAMILIES
from graphferry.ir.passes.affine_forms import Affine, AffineReader, NoMatch, columns_of, row_of, width_of
from graphferry.ir.passes.matching import either_order, scalar_of
from graphferry.ir.value import Value

_ACTIVATIONS = ("HardSigmoid", "Relu", "Sigmoid", "Softsign", "Tanh")


class ActivationMatch(NamedTuple):
    op: str
    alpha: float | None
    beta: float | None


class CellMatch(NamedTuple):
    op: str
    x: Value
    states: tuple[Value, ...]  # h, and c for an LSTM
    w: Array
    r: Array
    biases: Array
    peepholes: Array | None
    attrs: dict[str, Any]


def find_cell(updates: Mapping[Value, Value], projected: dict[Value, Affine]) -> CellMatch | None:
    """`updates` gives each state's next value, and `projected` what was multiplied before the loop."""
    reader = AffineReader(projected)
    for h in updates:
        for pattern in (_lstm, _gru, _rnn):
            for attempt in pattern(reader, h, updates):
                with contextlib.suppress(NoMatch):
                    return attempt()
    return None


Attempts = Iterator[Callable[[], CellMatch]]


def _operands(x: Value, op: str) -> Iterator[tuple[Value, Value]]:
    node = x.produced_by(op)
    return either_order(node) if node else iter(())


def _other_factor(product: Value, factor: Value) -> Value | None:
    return next((other for one, other in _operands(product, "Mul") if one is factor), None)


def _activated(x: Value) -> tuple[ActivationMatch, Value]:
    node = x.produced_by(*_ACTIVATIONS)
    if node is None:
        raise NoMatch
    return ActivationMatch(node.op, node.attrs.get("alpha"), node.attrs.get("beta")), node.input(0)


def _gates(read: AffineReader, *gates: Value) -> tuple[ActivationMatch, list[Affine]]:
    """Gates that have one activation in common."""
    wholes, columns = zip(*map(columns_of, gates), strict=True)  # TF1's GRU splits after the activation
    activations, sums = zip(*map(_activated, wholes), strict=True)
    if len({*activations}) > 1:
        raise NoMatch
    return activations[0], [
        read(x) if part == slice(None) else read(x).columns(part) for x, part in zip(sums, columns, strict=True)
    ]


def _lstm(read: AffineReader, h: Value, updates: Mapping[Value, Value]) -> Attempts:
    def cell(c: Value, i: Value, o: Value, f: Value, candidate: Value, squashed: Value) -> CellMatch:
        gating, gates = _gates(read, i, o, f)
        squashing, (new,) = _gates(read, candidate)
        peepholes = np.concatenate([_peephole(*each) for each in zip(gates, (c, updates[c], c), strict=True)])
        gates = [Affine(gate.weights, gate.bias) for gate in gates]
        found = _assembled("LSTM", (h, c), [*gates, new], [gating, squashing, _activated(squashed)[0]])
        return found._replace(peepholes=peepholes if peepholes.any() else None)

    for o, squashed in _operands(updates[h], "Mul"):
        for c in [c for c in updates if squashed.producer and squashed.producer.inputs == [updates[c]]]:
            for kept, admitted in _operands(updates[c], "Add"):
                if f := _other_factor(kept, c):
                    for i, candidate in _operands(admitted, "Mul"):
                        yield functools.partial(cell, c, i, o, f, candidate, squashed)


def _peephole(gate: Affine, c: Value) -> Array:
    if not gate.others:
        return np.zeros_like(gate.bias)
    weight = _other_factor(gate.others[0], c)
    if weight is None or len(gate.others) > 1:
        raise NoMatch
    return row_of(weight, len(gate.bias))


def _gru(read: AffineReader, h: Value, updates: Mapping[Value, Value]) -> Attempts:
    def cell(z: Value, candidate: Value, r: Value, new: Affine, late: Affine | None) -> CellMatch:
        gating, gates = _gates(read, z, r)
        if late is not None:
            new += Affine(late.weights, np.zeros_like(late.bias))
        found = _assembled("GRU", (h,), [*gates, new], [gating, _activated(candidate)[0]])
        if late is not None:
            found.biases[-len(late.bias) :] = late.bias
            found.attrs["linear_before_reset"] = 1
        return found

    def with_reset(z: Value, candidate: Value) -> CellMatch:
        new = read(_activated(candidate)[1])
        if h in new.weights:
            raise NoMatch
        for source in new.weights:
            if r := _other_factor(source, h):
                weights = {h if x is source else x: weight for x, weight in new.weights.items()}
                return cell(z, candidate, r, Affine(weights, new.bias, new.others), None)
        for r, recalled in _operands(new.others[0], "Mul") if len(new.others) == 1 else ():
            if [*(late := read(recalled)).weights] == [h] and not late.others:
                return cell(z, candidate, r, Affine(new.weights, new.bias), late)
        raise NoMatch

    for kept, admitted in _operands(updates[h], "Add"):
        for rest, candidate in _operands(admitted, "Mul"):
            z, complement = _other_factor(kept, h), rest.produced_by("Sub")
            if z and complement and scalar_of(complement.input(0)) == 1 and complement.input(1) is z:
                yield functools.partial(with_reset, z, candidate)


def _rnn(read: AffineReader, h: Value, updates: Mapping[Value, Value]) -> Attempts:
    def cell() -> CellMatch:
        activation, gates = _gates(read, updates[h])
        return _assembled("RNN", (h,), gates, [activation])

    yield cell


def _assembled(
    op: str, states: tuple[Value, ...], gates: Sequence[Affine], activations: Sequence[ActivationMatch]
) -> CellMatch:
    h, size = states[0], width_of(states[0])
    sources = gates[0].weights.keys()
    fits = all(gate.weights.keys() == sources and not gate.others and len(gate.bias) == size for gate in gates)
    if not fits or len(sources) != 2 or h not in sources or any(width_of(state) != size for state in states):
        raise NoMatch
    (x,) = sources - {h}
    w, r = (np.concatenate([gate.weights[source].T for gate in gates]) for source in (x, h))
    biases = np.concatenate([*(gate.bias for gate in gates), np.zeros(len(w), w.dtype)])
    attrs: dict[str, Any] = {"hidden_size": size}
    if tuple(each.op for each in activations) != FAMILIES[op].default_activations:
        attrs["activations"] = [each.op for each in activations]
    if tuned := [each for each in activations if each.alpha is not None]:
        attrs.update(activation_alpha=[each.alpha for each in tuned], activation_beta=[each.beta for each in tuned])
    return CellMatch(op, x, states, w, r, biases, None, attrs)
