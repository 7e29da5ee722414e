"""The tree ensembles: their two encodings, and how their scores become predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT64, Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.ml.forest import LEAF, MEMBER, MODES, Forest
from graphferry.ir.ops.ml.scores import (
    best_label,
    binary_label,
    chosen,
    feature_rows,
    regressed,
    transformed,
    with_other_class,
    words_or_ints,
    zero_and_one,
)
from graphferry.ir.registry import decomposition
from graphferry.ir.value import Value

Attrs = Mapping[str, Any]
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


def _ints(attrs: Attrs, name: str) -> Array:
    return np.array(attrs.get(name, ()), INT64)


def _reals(attrs: Attrs, name: str) -> Array:
    """An attribute that is a list of floats or, for more precision, a tensor."""
    tensor = attrs.get(f"{name}_as_tensor")
    return np.array(attrs.get(name, ()), FLOAT32) if tensor is None else np.ravel(tensor)


def _follows_nan(attrs: Attrs, count: int) -> Array:
    return np.array(attrs.get("nodes_missing_value_tracks_true") or [0] * count, bool)


def _member_table(sets: Sequence[Array]) -> Array:
    table = np.full((len(sets), max(map(len, sets), default=0)), np.nan)
    for row, members in zip(table, sets, strict=True):
        row[: len(members)] = members
    return table


def _positional_forest(attrs: Attrs) -> Forest:
    """TreeEnsemble's encoding: branches and leaves are numbered apart, by position."""
    modes, weights = np.ravel(attrs["nodes_modes"]).astype(INT64), np.ravel(attrs["leaf_weights"])
    if modes.max(initial=0) > MEMBER:
        raise InvalidModel(f"a tree node cannot have the mode {modes.max()}")
    listed = np.ravel(attrs.get("membership_values", ())).astype(FLOAT64)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)[: np.count_nonzero(modes == MEMBER)]
    if len(sets) < np.count_nonzero(modes == MEMBER):
        raise InvalidModel("membership_values holds fewer sets than there are BRANCH_MEMBER nodes")
    branches = [
        _ints(attrs, f"nodes_{side}nodeids") + len(modes) * (_ints(attrs, f"nodes_{side}leafs") != 0)
        for side in ("false", "true")
    ]
    targets = _ints(attrs, "leaf_targetids")

    def then_leaves(column: Array, fill: int = 0) -> Array:
        return np.concatenate([column, np.full((len(weights), *column.shape[1:]), fill, column.dtype)])

    return Forest(
        roots=_ints(attrs, "tree_roots"),
        modes=then_leaves(modes, LEAF),
        features=then_leaves(_ints(attrs, "nodes_featureids")),
        splits=then_leaves(np.ravel(attrs["nodes_splits"])),
        follows_nan=then_leaves(_follows_nan(attrs, len(modes))),
        children=then_leaves(np.stack(branches, 1)),
        members=_member_table(sets),
        leaves=len(modes) + np.arange(len(weights)),
        targets=targets,
        weights=weights,
        target_count=attrs.get("n_targets") or int(targets.max(initial=0)) + 1,
    )


def _labelled_forest(attrs: Attrs, prefix: str, target_count: int) -> Forest:
    """The older encoding: a node is known by its tree's id and its own, and a tree's first node is its root."""
    trees, names = attrs.get("nodes_treeids", ()), attrs.get("nodes_modes", ())
    positions = {key: at for at, key in enumerate(zip(trees, attrs.get("nodes_nodeids", ()), strict=True))}
    if len(positions) < len(trees):
        raise InvalidModel("two nodes of a tree have one id")
    if strays := set(names) - {*MODES[:MEMBER], "LEAF"}:
        raise InvalidModel(f"a tree node cannot have the mode {min(strays)!r}")

    def located(tree_ids: str, node_ids: str) -> Array:
        keys = zip(attrs.get(tree_ids, ()), attrs.get(node_ids, ()), strict=True)
        return np.array([positions.get(key, -1) for key in keys], INT64)

    return Forest(
        roots=np.unique(_ints(attrs, "nodes_treeids"), return_index=True)[1],
        modes=np.array(list(map(MODES.index, names)), INT64),
        features=_ints(attrs, "nodes_featureids"),
        splits=_reals(attrs, "nodes_values"),
        follows_nan=_follows_nan(attrs, len(names)),
        children=np.stack([located("nodes_treeids", f"nodes_{side}nodeids") for side in ("false", "true")], 1),
        members=_member_table([]),
        leaves=located(f"{prefix}_treeids", f"{prefix}_nodeids"),
        targets=_ints(attrs, f"{prefix}_ids"),
        weights=_reals(attrs, f"{prefix}_weights"),
        target_count=target_count,
    )


def forest_of(op: str, attrs: Attrs) -> Forest:
    if op == "TreeEnsemble":
        return _positional_forest(attrs)
    prefix = "target" if op == "TreeEnsembleRegressor" else "class"
    return _labelled_forest(attrs, prefix, max(attrs.get(f"{prefix}_ids") or [0]) + 1)


def _evaluate(b: Builder, x: Value, forest: Forest, aggregate: str | int) -> tuple[Value, Value]:
    """The leaves that the rows reach, and their scores."""
    dtype = FLOAT64 if FLOAT64 in (x.dtype, forest.splits.dtype) else FLOAT32
    leaves = forest.walk(b, feature_rows(b, x, dtype))
    return leaves, forest.scores(b, leaves, chosen(aggregate, _AGGREGATES, "aggregate_function"), dtype)


@decomposition("TreeEnsemble")
def tree_ensemble(b: Builder, x: Value, *, aggregate_function: int, post_transform: int, **attrs: Any) -> Value:
    _, scores = _evaluate(b, x, _positional_forest(attrs), aggregate_function)
    return b.cast(transformed(b, scores, post_transform), x.dtype)


@decomposition("TreeEnsembleRegressor")
def tree_regressor(b: Builder, x: Value, *, aggregate_function: str, post_transform: str, **attrs: Any) -> Value:
    forest = _labelled_forest(attrs, "target", attrs.get("n_targets") or max(attrs.get("target_ids") or [0]) + 1)
    _, scores = _evaluate(b, x, forest, aggregate_function)
    base = _reals(attrs, "base_values")
    if len(base) not in (0, forest.target_count):
        raise InvalidModel(f"there are {len(base)} base values for {forest.target_count} targets")
    return regressed(b, b.cast(scores + base if len(base) else scores, FLOAT32), post_transform)


@decomposition("TreeEnsembleClassifier")
def tree_classifier(b: Builder, x: Value, *, post_transform: str, **attrs: Any) -> list[Value]:
    labels = words_or_ints(attrs.get("classlabels_strings"), attrs.get("classlabels_int64s"), "class labels")
    forest, base = _labelled_forest(attrs, "class", len(labels)), _reals(attrs, "base_values")
    if len(base) > len(labels):
        raise InvalidModel(f"there are {len(base)} base values for {len(labels)} classes")
    leaves, scores = _evaluate(b, x, forest, "SUM")
    is_scored = forest.is_scored(b, leaves)
    if len(base):
        scores = scores + np.pad(base, (0, len(labels) - len(base)))
    if len(labels) == 2:
        return _binary_prediction(b, forest, labels, base, scores, is_scored, post_transform)
    competing = b.Where(is_scored | (np.arange(len(labels)) < len(base)), scores, -np.inf)
    return [best_label(b, labels, competing), transformed(b, b.cast(scores, FLOAT32), post_transform)]


def _binary_prediction(
    b: Builder, forest: Forest, labels: Array, base: Array, scores: Value, is_scored: Value, post_transform: str
) -> list[Value]:
    """Converters give a binary classifier weights for the first class alone, and mean the second by them."""
    has_one_class = len(np.unique(forest.targets)) == 1
    is_chance = has_one_class and bool((forest.weights >= 0).all())
    first, second, has_second = b.narrow(scores, 1, 0, 1), b.narrow(scores, 1, 1), b.narrow(is_scored, 1, 1)
    both = scores
    if len(base) == 2:
        second = b.Where(has_second, first + (base[1] - base[0]), second)
        both = b.Concat(b.Where(has_second, -second, first), second, axis=1)
    result = transformed(b, b.cast(b.Where(is_scored, both, 0), FLOAT32), post_transform)
    if len(base) < 2:
        implied = with_other_class(b, b.cast(first, FLOAT32), post_transform, is_chance=is_chance)
        result = b.Where(has_second, result, implied)
    is_second = b.Where(has_second, second, first) > (0.5 if is_chance else 0)
    is_named = has_one_class or labels.dtype != INT64
    return [binary_label(b, labels if is_named else zero_and_one(INT64), is_second), result]
