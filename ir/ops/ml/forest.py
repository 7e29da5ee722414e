"""Decision trees as flat arrays. All rows walk all trees at once, one level at a time."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, INT64, Array, DType
from graphferry.ir.errors import InvalidModel
from graphferry.ir.value import Value

# In the order of TreeEnsemble's codes.
MODES = (*(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")), "LEAF")
NOT_EQUAL, MEMBER, LEAF = 5, 6, 7
DEEPEST_TREE = 10_000
_COMPARISONS = ("LessOrEqual", "Less", "GreaterOrEqual", "Greater", "Equal", "Equal")


@dataclass
class Forest:
    roots: Array
    # One element for each node, leaves included:
    modes: Array
    features: Array
    splits: Array
    follows_nan: Array  # whether a missing feature takes the true branch
    children: Array  # [nodes, 2]: the false branch, then the true one
    members: Array  # [MEMBER nodes, the largest set], filled up with NaN
    # One element for each weight:
    leaves: Array
    targets: Array
    weights: Array
    target_count: int

    def __post_init__(self) -> None:
        count = len(self.modes)
        if {len(self.features), len(self.splits), len(self.follows_nan), len(self.children)} != {count}:
            raise InvalidModel("the attributes that describe the trees' nodes differ in length")
        if not len(self.leaves) == len(self.targets) == len(self.weights):
            raise InvalidModel("the attributes that describe the trees' leaves differ in length")
        is_leaf = self.modes == LEAF
        self.children = np.where(is_leaf[:, None], np.arange(count)[:, None], self.children)  # a walk stays there
        self.features = np.where(is_leaf, 0, self.features)
        _check_range("node", count, self.roots, self.children, self.leaves)
        _check_range("target", self.target_count, self.targets)
        _check_range("feature", 2**31, self.features)
        self.depth, self.leaf_trees, self.tree_leaves = self._explore()

    def _explore(self) -> tuple[int, Array, Array]:
        """The greatest depth, and each pair of a tree and a leaf that it reaches. Trees may share nodes."""
        count, ends = len(self.modes), []
        trees, nodes = np.arange(len(self.roots)), self.roots
        for depth in range(min(count, DEEPEST_TREE) + 1):
            goes_on = self.modes[nodes] != LEAF
            ends.append(np.stack([trees, nodes])[:, ~goes_on])
            if not goes_on.any():
                leaf_trees, tree_leaves = np.concatenate(ends, axis=1)
                return depth, leaf_trees, tree_leaves
            trees, nodes = np.divmod(np.unique(trees[goes_on, None] * count + self.children[nodes[goes_on]]), count)
        raise InvalidModel(f"a tree has a cycle, or more than {DEEPEST_TREE} levels")

    def walk(self, b: Builder, rows: Value) -> Value:
        """The leaf that each row reaches in each tree, `[rows, trees]`."""
        if isinstance(width := rows.shape[1], int) and self.depth:
            _check_range("feature", width, self.features)

        def descend(_turn: Value, again: Value, nodes: Value) -> list[Value]:
            x = b.GatherElements(rows, b.Gather(self.features, nodes), axis=1)
            return [again, b.Gather(self.children.ravel(), nodes * 2 + b.cast(self._test(b, x, nodes), INT64))]

        start = b.Expand(self.roots, [b.dim(rows, 0), len(self.roots)])
        return b.loop(self.depth, None, [start], descend)[0] if self.depth else start

    def _test(self, b: Builder, x: Value, nodes: Value) -> Value:
        modes = np.unique(self.modes[self.modes != LEAF]).tolist()
        splits, outcomes = b.Gather(self.splits.astype(x.dtype), nodes), []
        for mode in modes:
            holds = self._is_member(b, x, nodes) if mode == MEMBER else b.many(_COMPARISONS[mode], x, splits)[0]
            holds = ~holds if mode == NOT_EQUAL else holds
            outcomes.append(holds & b.Gather(self.modes == mode, nodes) if len(modes) > 1 else holds)
        if self.follows_nan.any():
            outcomes.append(b.IsNaN(x) & b.Gather(self.follows_nan.astype(BOOL), nodes))
        return functools.reduce(b.Or, outcomes)

    def _is_member(self, b: Builder, x: Value, nodes: Value) -> Value:
        set_numbers = np.maximum(np.cumsum(self.modes == MEMBER) - 1, 0)
        members = b.Gather(self.members.astype(x.dtype), b.Gather(set_numbers, nodes))
        return b.ReduceSum(b.cast(b.Equal(b.Unsqueeze(x, [2]), members), FLOAT32), [2], keepdims=0) > 0

    def _table(self, weights: Array, combine: np.ufunc, absent: float) -> Array:
        """`[nodes, targets]`"""
        table = np.full((len(self.modes), self.target_count), absent, weights.dtype)
        combine.at(table, (self.leaves, self.targets), weights)
        return table

    def _counts(self) -> Array:
        """How many leaves of each tree have a weight for each target."""
        counts = np.zeros((len(self.roots), self.target_count), int)
        np.add.at(counts, self.leaf_trees, self._has_weight()[self.tree_leaves])
        return counts

    def _has_weight(self) -> Array:
        return self._table(np.ones(len(self.leaves), BOOL), np.logical_or, False)

    def _total(self, b: Builder, leaves: Value, table: Array) -> Value:
        serves = self._counts() > 0
        if serves.sum(1).max(initial=0) <= 1 and np.isfinite(table).all():  # as boosting gives: a tree has one target
            return b.Gather(table.sum(1), leaves) @ serves.astype(table.dtype)
        return b.ReduceSum(b.Gather(table, leaves), [1], keepdims=0)

    def is_scored(self, b: Builder, leaves: Value) -> Value:
        """Whether any leaf that a row reaches has a weight for a target. It broadcasts to `[rows, targets]`."""
        counts = self._counts()
        always = (counts == np.bincount(self.leaf_trees, minlength=len(self.roots))[:, None]).any(0)
        if np.array_equal(always, counts.any(0)):
            return b.constant(always[None])
        return self._total(b, leaves, self._has_weight().astype(FLOAT32)) > 0

    def scores(self, b: Builder, leaves: Value, aggregate: str, dtype: DType) -> Value:
        """`[rows, targets]`. A target without a weight scores 0."""
        weights = self.weights.astype(dtype)
        if aggregate in ("SUM", "AVERAGE"):
            total = self._total(b, leaves, self._table(weights, np.add, 0))
            return total if aggregate == "SUM" else total / len(self.roots)
        is_max = aggregate == "MAX"
        reduce: Callable[..., Value] = b.ReduceMax if is_max else b.ReduceMin
        table = self._table(weights, np.maximum if is_max else np.minimum, -np.inf if is_max else np.inf)
        return b.Where(self.is_scored(b, leaves), reduce(b.Gather(table, leaves), [1], keepdims=0), 0)


def _check_range(what: str, count: int, *arrays: Array) -> None:
    for numbers in arrays:
        if (strays := numbers[(numbers < 0) | (numbers >= count)]).size:
            raise InvalidModel(f"a tree refers to {what} {strays[0]}, which does not exist")
