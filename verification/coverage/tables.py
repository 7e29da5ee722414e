"""Weights of which a sample uses only a few: rows of embeddings, and entries of tables."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.ops.ml.categories import label_column, label_outcomes
from graphferry.verification.coverage.paths import row_axis
from graphferry.verification.judging.bounds import gaps
from graphferry.verification.judging.counterparts import Counterparts
from graphferry.verification.judging.rounding import unit_of, working
from graphferry.verification.sampling.usage import table_key


@dataclass(eq=False)
class TableUse:
    node: Node  # that looks things up in it
    count: int  # of entries
    width: int  # elements in each
    open: Array  # the keys or row numbers that were neither used nor found equal to the target's

    def use(self, keys: Iterable[Array]) -> None:
        used = {key for array in keys for key in array.tolist()}
        self.open = self.open[[key not in used for key in self.open.tolist()]] if self.open.size else self.open


def lookups(graph: Graph) -> dict[Hashable, Node]:
    """The tables of the model's own. Those that a mapper made up have no name."""
    found: dict[Hashable, Node] = {}
    for node in graph.walk():
        key = table_key(node)
        if key is not None and (node.op == "LabelEncoder" or node.input(0).name or node.input(0).origin):
            found.setdefault(key, node)
    return found


def compared(ours: dict[Hashable, Node], target: Graph | None) -> dict[Hashable, TableUse]:
    """Each table, less the entries that its counterpart in `target` has too."""
    theirs = [node for node in target.walk() if table_key(node) is not None] if target is not None else []
    maps = [_entries(node) for node in theirs if node.op == "LabelEncoder"]
    arrays = [node for node in theirs if node.op != "LabelEncoder"]
    return {
        key: _of_map(node, maps) if node.op == "LabelEncoder" else _of_rows(node, arrays) for key, node in ours.items()
    }


def _entries(node: Node) -> dict[Any, Any]:
    keys, values = label_column(node.attrs, "keys").tolist(), label_outcomes(node.attrs).tolist()[1:]
    return {key: value if value == value else None for key, value in zip(keys, values, strict=True) if key == key}


def _of_map(node: Node, theirs: list[dict[Any, Any]]) -> TableUse:
    own, dtype, absent = _entries(node), label_column(node.attrs, "keys").dtype, object()
    options = [list(own)]
    for other in theirs:
        if not other.keys().isdisjoint(own):  # a key that only the target has must be tried too
            options.append([key for key in own | other if own.get(key, absent) != other.get(key, absent)])
    return TableUse(node, len(own), 1, np.array(min(options, key=len), dtype))


def _of_rows(node: Node, theirs: list[Node]) -> TableUse:
    tensor, axis = node.input(0).tensor, row_axis(node)
    assert tensor is not None
    count = tensor.shape[axis]
    open_rows = np.arange(count if tensor.size else 0)
    candidates = {x: None for each in theirs if (x := each.input(0).tensor) is not None and x.size == tensor.size}
    own = tensor.numpy() if candidates and tensor.size else None
    for candidate in candidates if own is not None else ():
        assert own is not None
        other = Counterparts({"": candidate.numpy()}).nearest("", own).array
        if other.dtype == own.dtype:
            open_rows = min(open_rows, *_unequal_rows(own, other, axis), key=len)
        if not open_rows.size:
            break
    return TableUse(node, count, tensor.size // max(count, 1), open_rows)


def _unequal_rows(own: Array, other: Array, axis: int) -> Iterator[Array]:
    def rows(differs: Array) -> Array:
        return np.flatnonzero(np.moveaxis(differs, axis, 0).reshape(own.shape[axis], -1).any(1))

    yield (unequal := rows(np.asarray(own != other)))
    if unequal.size and dtypes.is_float(own.dtype):
        # A factor that follows the lookup may have been folded in. Any sample shows whether that is the right one.
        ours, theirs = working(own), working(other)
        with np.errstate(all="ignore"):
            ratios = (theirs.flat[:: own.size // 1024 | 1] / ours.flat[:: own.size // 1024 | 1]).astype(float)
            for factor in (
                {1.0, *np.median(ratios[np.isfinite(ratios)], keepdims=True).tolist()}
                if np.isfinite(ratios).any()
                else {1.0}
            ):
                if factor:
                    yield rows(
                        gaps(ours * factor, theirs)
                        > 8 * unit_of(own.dtype) * np.abs(np.nan_to_num(theirs, posinf=0, neginf=0))
                    )
