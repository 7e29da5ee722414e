"""Rows that lead to each leaf of a forest."""

import numpy as np

from graphferry.ir.dtypes import FLOAT32, Array
from graphferry.ir.graph import Node
from graphferry.ir.ops.ml.forest import LEAF, MEMBER, Forest
from graphferry.ir.ops.ml.trees import forest_of

_LEQ, _LT, _GTE, _GT, _EQ, _NEQ = range(6)
_Ranges = dict[int, tuple[float, float]]  # by feature, with both ends


def leaf_rows(node: Node, width: int, rng: np.random.Generator) -> Array:
    """A row for each leaf, and one with a missing value for each split.

    A feature lies on an edge of what its path allows, which tells < from <=.
    """
    forest = forest_of(node.op, node.attrs)
    rows = []
    pending: list[tuple[int, _Ranges]] = [(root, {}) for root in forest.roots.tolist()]
    seen: set[int] = set()
    while pending:
        at, ranges = pending.pop()
        if at in seen:
            continue
        seen.add(at)
        if forest.modes[at] == LEAF:
            rows.append(ranges)
            continue
        feature = int(forest.features[at])
        rows.append(ranges | {feature: (np.nan, np.nan)})
        low, high = ranges.get(feature, (-np.inf, np.inf))
        for child, options in zip(forest.children[at].tolist(), _sides(forest, at), strict=True):
            narrowed = [(max(low, a), min(high, b)) for a, b in options]
            pending += [(child, ranges | {feature: x}) for x in narrowed if x[0] <= x[1]][:1]
    table = rng.standard_normal((len(rows), width))
    for row, ranges in zip(table, rows, strict=True):
        for feature, ends in ranges.items():
            bounds = [end for end in ends if not np.isinf(end)]
            if feature < width and bounds:
                row[feature] = bounds[int(row[feature] > 0) % len(bounds)]
    return table


def _sides(forest: Forest, at: int) -> tuple[list[tuple[float, float]], list[tuple[float, float]]]:
    """The ranges in which a node's test is false, and those in which it is true."""
    mode, split = forest.modes[at], FLOAT32.type(forest.splits[at])
    if mode == MEMBER:
        members = forest.members[np.count_nonzero(forest.modes[:at] == MEMBER)]
        return [(float(np.nanmax(members)) + 1, np.inf)], [(x, x) for x in members.tolist() if x == x]
    below, above = (float(np.nextafter(split, FLOAT32.type(end))) for end in (-np.inf, np.inf))
    less, equal, more = (-np.inf, below), (float(split), float(split)), (above, np.inf)
    at_most, at_least = (-np.inf, float(split)), (float(split), np.inf)
    return {
        _LEQ: ([more], [at_most]),
        _LT: ([at_least], [less]),
        _GTE: ([less], [at_least]),
        _GT: ([at_most], [more]),
        _EQ: ([less, more], [equal]),
        _NEQ: ([equal], [less, more]),
    }[int(mode)]
