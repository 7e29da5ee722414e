"""Finds the values of a tensor that what follows cannot tell apart, so that no range is spent on them."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, Array
from graphferry.ir.graph import Node
from graphferry.ir.precision.grids import STEPS, Observed
from graphferry.ir.precision.placement import is_float32
from graphferry.ir.registry import has_trait, may_be_random
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

_POINTS = 1024
_LONGEST_FORMULA = 8  # nodes
_FLAT = 0.05 / STEPS  # of the curve's range


def without_flat_ends(x: Value, spread: Observed) -> Observed:
    """`x` may go only into a curve, such as HardSwish or x * Sigmoid(x), that is flat beyond some point."""
    points = np.linspace(float(spread.low.min()), float(spread.high.max()), _POINTS).astype(FLOAT32)
    curve = _curve(x, points)
    if curve is None or not np.isfinite(curve).all() or not np.ptp(curve):
        return spread
    first, last = (np.argmax(np.abs(side - side[0]) > _FLAT * np.ptp(curve)) - 1 for side in (curve, curve[::-1]))
    return spread.clipped(min(points[first], 0), max(points[-1 - last], 0))


def _curve(x: Value, points: Array) -> Array | None:
    """At `points`, the first value that is a function of `x` alone, and through which all its uses go."""
    with Builder() as b:
        known = {x: b.constant(points)}
        waiting = dict(x.users)
        for _ in range(_LONGEST_FORMULA):
            node = next((each for each in waiting if _is_function_of(each, known)), None)
            if node is None:
                return None
            del waiting[node]
            inputs = [each and (known.get(each) or b.constant(_scalar(each))) for each in node.inputs]
            known[node.output] = b.repeat(node, inputs)[0]
            if not waiting:
                return known[node.output].constant()
            waiting |= node.output.users
    return None


def _scalar(x: Value) -> Array:
    return x.require_constant("a parameter").reshape(())


def _is_function_of(node: Node, known: dict[Value, Value]) -> bool:
    if not has_trait(node.op, Trait.ELEMENTWISE) or may_be_random(node.op) or not is_float32(node.output):
        return False
    return all(x is None or x in known or (x.tensor is not None and x.tensor.size == 1) for x in node.inputs)
