"""Recovers Gelu, HardSigmoid and HardSwish from their formulas."""

import math
from collections.abc import Iterator

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import keeps_shape, scalar_of
from graphferry.ir.passes.polynomials import expand, is_close, operands_below, producers_below, term
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value

ACTIVATION_FUSIONS = Rules("recover activations")
_TANH_SLOPE = math.sqrt(2 / math.pi)


def _gated_values(node: Node, gate: Node) -> Iterator[Value]:
    """Candidates for x in x * gate(x)."""
    inside = {*operands_below(gate, 6)}
    if node.output.dtype == FLOAT32:  # runtimes have no kernels for float64, and constants in float16 are too coarse
        yield from (x for x in operands_below(node) if x in inside and keeps_shape(node, x))


def _is_gelu_curve(node: Node) -> bool:
    return node.op in ("Erf", "Erfc") or (node.op == "Tanh" and node.input(0).produced_by("Add", "Mul") is not None)


@ACTIVATION_FUSIONS.rule("Mul", "Div")
def recover_gelu(b: Builder, node: Node) -> Replacement:
    for curve in producers_below(node, _is_gelu_curve):
        for x in _gated_values(node, curve):
            inner, outer = {term(x): math.sqrt(0.5)}, {term(x): 0.5, term(x, curve.output): 0.5}
            if curve.op == "Erfc":
                inner, outer = {term(x): -math.sqrt(0.5)}, {term(x, curve.output): 0.5}
            elif curve.op == "Tanh":
                inner = {term(x): _TANH_SLOPE, term(x, x, x): 0.044715 * _TANH_SLOPE}
            if is_close(expand(curve.input(0), [x]), inner) and is_close(expand(node.output, [x]), outer):
                return b.Gelu(x, approximate="tanh" if curve.op == "Tanh" else "none")
    return None


def _ceiling(node: Node) -> float | None:
    """Where a ramp from 0 levels off."""
    if node.op == "Clip" and scalar_of(node.optional_input(1)) == 0:
        return scalar_of(node.optional_input(2))
    return 1 if node.op == "HardSigmoid" else None


@ACTIVATION_FUSIONS.rule("Mul", "Div")
def recover_hard_swish(b: Builder, node: Node) -> Replacement:
    for ramp in producers_below(node, lambda each: _ceiling(each) in (1, 6)):
        top = _ceiling(ramp) or 1
        for x in _gated_values(node, ramp):
            line = expand(ramp.input(0), [x])
            if ramp.op == "HardSigmoid":
                line = {term(x): ramp.attrs["alpha"], term(): ramp.attrs["beta"]} if x is ramp.input(0) else {}
            is_ramp = is_close(line, {term(x): top / 6, term(): top / 2})
            if is_ramp and is_close(expand(node.output, [x]), {term(x, ramp.output): 1 / top}):
                return b.HardSwish(x)
    return None


@ACTIVATION_FUSIONS.rule("Mul", "Div")
def recover_hard_sigmoid(b: Builder, node: Node) -> Replacement:
    ramp = next((x.producer for x in node.inputs if x and x.producer and _ceiling(x.producer) == 6), None)
    shift = ramp and ramp.input(0).produced_by("Add")
    if ramp is None or shift is None or node.output.dtype != FLOAT32:
        return None
    for x in operands_below(shift, 1):
        is_ramp = keeps_shape(node, x) and is_close(expand(shift.output, [x]), {term(x): 1, term(): 3})
        if is_ramp and is_close(expand(node.output, ()), {term(ramp.output): 1 / 6}):
            return b.HardSigmoid(x, alpha=1 / 6, beta=0.5)
    return None
