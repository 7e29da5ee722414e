"""Lets a target be run with the source's names and layouts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphferry.executor.pairs import from_pairs, to_pairs
from graphferry.ir import dtypes
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import BadArgument
from graphferry.ir.passes.interface import OUT, InterfaceEdits
from graphferry.verification.judging.counterparts import name_key
from graphferry.verification.running.ports import Interface, Port
from graphferry.verification.running.runners import Runner


class BoundTarget:
    def __init__(
        self,
        runner: Runner,
        inputs: Sequence[str],
        outputs: Sequence[str],
        source: Interface,
        edits: InterfaceEdits,
        *,
        has_complex: bool,
        retyped: Mapping[str, tuple[DType, DType]] = {},
        padded: Mapping[str, tuple[int, str]] = {},
    ) -> None:
        """`inputs` and `outputs` are the target's own. Without `has_complex`, it takes and gives real pairs.

        `retyped` has the source's dtype and the target's, for each of the target's names where they differ. `padded`
        has, for each of its outputs that is longer than the source's, that axis and the output that gives its length.
        """
        self.runtime = runner.runtime
        self.notes: list[str] = []
        self._padded = padded
        self.runner, self._edits = runner, edits
        self.own_names = inputs, outputs
        self.inputs = self._match("input", source.inputs, inputs)
        self.outputs = self._match("output", source.outputs, outputs)
        paired = () if has_complex else (*source.inputs, *source.outputs)
        self._labels = {port.name: port.labels for port in source.outputs if port.labels}
        self._pairs = {port.name for port in paired if port.is_complex}
        names = self.inputs | self.outputs
        self._retyped = {own: retyped[theirs] for own, theirs in names.items() if theirs in retyped}

    def _match(self, kind: str, ports: Sequence[Port], offered: Sequence[str]) -> dict[str, str]:
        """By name, even if respelt to suit a format; then, if that leaves exactly one on each side, those two."""
        keys = [name_key(name) for name in offered]
        stems = {key: name for key, name in zip(keys, offered, strict=True) if keys.count(key) == 1}
        stems |= {name.removesuffix(":0"): name for name in offered}
        renamed = self._edits.name_of if kind == "input" else self._edits.output_name
        wanted = {port.name: renamed(port.name) for port in ports}
        if kind == "output":  # as it is written where an input has its name
            wanted |= {own: x + OUT for own, x in wanted.items() if x not in offered and x + OUT in offered}
        found = {
            own: x if x in offered else stems.get(x.removesuffix(":0")) or stems.get(name_key(x))
            for own, x in wanted.items()
        }
        matched = {own: name for own, name in found.items() if name is not None}
        missing = [own for own in wanted if own not in matched]
        spare = [name for name in offered if name not in matched.values()]
        if len(missing) == len(spare) == 1:
            self.notes.append(f"The source's {kind} {missing[0]!r} is taken to be the target's {spare[0]!r}.")
            return matched | {missing[0]: spare[0]}
        if missing and (spare or kind == "output"):  # other converters drop the inputs that nothing uses
            remedy = f"Its {kind}s are {', '.join(map(repr, offered))}. Pair them with --rename SOURCE=TARGET."
            raise BadArgument(f"the target has no {kind} {wanted[missing[0]]!r}", remedy=remedy)
        return matched

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        theirs = [self.outputs[name] for name in outputs]
        counts = list(dict.fromkeys(self._padded[name][1] for name in theirs if name in self._padded))
        results = self.runner.run(self.feeds_for(feeds), [*theirs, *counts])
        lengths = {name: int(x.item()) for name, x in zip(counts, results[len(theirs) :], strict=True)}
        for at, name in enumerate(theirs):
            if name in self._padded:
                axis, count = self._padded[name]
                results[at] = results[at][(slice(None),) * axis + (slice(lengths[count]),)]
        return list(map(self.inward, outputs, results))

    def feeds_for(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The source's feeds as the target takes them."""
        return {theirs: self._outward(name, feeds[name]) for name, theirs in self.inputs.items()}

    def _outward(self, name: str, feed: Any) -> Any:
        if not isinstance(feed, np.ndarray):
            return feed
        perm = self._edits.permutation(name, feed.ndim)
        feed = feed if perm is None else np.ascontiguousarray(feed.transpose(perm))
        feed = feed.astype(self._retyped[name][1]) if name in self._retyped else feed
        return to_pairs(feed) if name in self._pairs else feed

    def inward(self, name: str, result: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        if name in self._retyped:  # a result that the source's dtype cannot hold keeps its own, and so differs
            back = result.astype(self._retyped[name][0])
            result = back if np.array_equal(back.astype(result.dtype), result, equal_nan=True) else result
        if (labels := self._labels.get(name)) and result.ndim in (1, 2) and result.shape[-1] == len(labels):
            return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(result).tolist()]
        if name in self._pairs and result.shape[-1:] == (2,) and result.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
            result = from_pairs(result)
        perm = self._edits.permutation(name, result.ndim) if result.ndim >= 3 else None
        return result if perm is None else result.transpose(np.argsort(perm))
