"""Where a rounding error may rightly become a large difference: ties, thresholds and quantisation steps."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Node
from graphferry.verification.judging.comparison import Tolerance, compare, is_inexact, widened

CHOOSERS = frozenset({"ArgMax", "ArgMin", "NonMaxSuppression", "TopK"})
_THRESHOLDS = frozenset(
    {"Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less", "LessOrEqual", "Round", "Sign"}
)
_MOST_STEPPED = 0.1  # of the elements; another rounding rule moves about half of them


class Choice(NamedTuple):
    """One run of an op in CHOOSERS."""

    node: Node
    inputs: Sequence[Any]
    indices: Array


def quantises(node: Node) -> bool:
    names = (node.op, node.origin.op if node.origin else "")
    return any(("Quant" in name and not name.startswith("Dequant")) or name.startswith("QLinear") for name in names)


def may_tie(nodes: Iterable[Node]) -> bool:
    """Whether floats are compared or rounded to whole numbers in `nodes`."""
    for node in nodes:
        if node.op in CHOOSERS or node.op in _THRESHOLDS:
            if is_inexact(node.input(0).dtype):
                return True
        elif node.op == "Cast" and is_inexact(node.input(0).dtype) and not is_inexact(node.output.dtype):
            return True
    return False


def chooses_equals(choice: Choice, got: Array) -> bool:
    """Whether the indices `got` pick values that equal those at the op's own indices."""
    node, inputs, own = choice
    if not dtypes.is_integer(got.dtype) or not got.size:
        return False
    try:
        if node.op == "NonMaxSuppression":
            scores, boxes = inputs[1], got[:, -1] if got.ndim == 2 else got
            picked = [scores[own[:, 0], own[:, 1], each] for each in (own[:, 2], boxes)]
            is_distinct = len(set(zip(own[:, 0], own[:, 1], boxes, strict=True))) == len(own)
        else:
            values, axis = inputs[0], node.attrs["axis"]
            own = own if own.ndim == values.ndim else np.expand_dims(own, axis)
            got = got.reshape(own.shape)
            picked = [np.take_along_axis(values, each, axis) for each in (own, got)]
            is_distinct = bool(np.diff(np.sort(got, axis), axis=axis).all())
    except (IndexError, ValueError):  # `got` is no set of indices for this op
        return False
    return is_distinct and got.min() >= 0 and compare(picked[0], picked[1], Tolerance(1e-6, 0)).fault is None


def is_one_step_off(own: Array, got: Array) -> bool:
    """Whether few of the quantised values differ, and those by a single step."""
    if own.shape != got.shape or own.dtype != got.dtype or own.dtype == dtypes.STRING:
        return False
    mine, theirs = widened(own), widened(got)
    errors, noise = np.abs(mine - theirs), 1e-5 * np.abs(mine).max(initial=0)
    gaps = np.diff(np.unique([mine, theirs]))
    step = gaps[gaps > noise].min(initial=np.inf) if is_inexact(own.dtype) else 1
    return bool((errors <= 1.01 * step).all() and (errors > noise).mean() <= _MOST_STEPPED)
