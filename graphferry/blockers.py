"""Finds all that stands between a model and each target.

A conversion stops at its first refusal. Here the nodes that were refused are cut out, and the rest is tried again.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from graphferry.exporting import fitted_to
from graphferry.formats.format import Format, Source
from graphferry.formats.options import Reading, Writing
from graphferry.formats.summary import Flow
from graphferry.importing import import_graph
from graphferry.ir.errors import Blocker, Error, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.value import RankUnknown

_MOST_ROUNDS = 12
_NODE = re.compile(r"'(.*)' \((.*)\)", re.DOTALL)


@dataclass(frozen=True)
class Findings:
    blockers: list[Blocker] = field(default_factory=list)
    is_complete: bool = True  # if not, a part of the model could not be examined
    removed: frozenset[str] = frozenset()  # the nodes that were cut out
    graph: Graph | None = None  # what passed in the end


class BlockerSearch:
    def __init__(self, source: Source, reading: Reading, flow: Flow | None) -> None:
        self._source, self._reading, self._flow = source, reading, flow
        self.on_reading = self._search(Findings(), lambda _: None)
        self.graph = None if self.on_reading.blockers else self.on_reading.graph  # of the whole model

    def by_target(self, formats: Iterable[Format], writing: Writing) -> dict[str, Findings]:
        """Less what stops reading, which blocks them all."""
        return {format.name: self._for(format, writing) for format in formats}

    def _for(self, format: Format, writing: Writing) -> Findings:
        findings = self._on(lambda graph: format.dry_run(fitted_to(format, graph)[0], writing))
        return _with(findings, format.faults(fitted_to(format, self.graph)[0]) if self.graph else [])

    def _on(self, attempt: Callable[[Graph], None]) -> Findings:
        start = replace(self.on_reading, blockers=[])
        return start if start.graph is None else self._search(start, attempt)

    def _search(self, found: Findings, attempt: Callable[[Graph], None]) -> Findings:
        for _ in range(_MOST_ROUNDS):
            try:
                cut = self._cut(found.removed)
                if cut is None or cut.outputs == []:
                    return replace(found, is_complete=cut is not None)
                graph = found.graph or import_graph(self._source, **cut._asdict())
                attempt(graph)
                return replace(found, graph=graph)
            except Error as error:
                if not found.removed and not isinstance(error, Unsupported):
                    raise
                blockers = _blockers_in(error)
                nodes = {name for blocker in blockers for name in blocker.nodes}
                # A cut tensor may have lost its shape, and that is no fault of the model.
                if found.removed and (
                    not nodes or isinstance(error, RankUnknown) or not isinstance(error, Unsupported)
                ):
                    found, blockers = replace(found, is_complete=False), []
                elif found.removed and not (isinstance(error, Unsupported) and error.blockers):
                    blockers = [blocker._replace(is_certain=False) for blocker in blockers]
                found = replace(found, blockers=_merged([*found.blockers, *blockers]), graph=None)
                if nodes <= found.removed:
                    break
                found = replace(found, removed=found.removed | nodes)
        return replace(found, is_complete=False)

    def _cut(self, removed: frozenset[str]) -> Reading | None:
        if not removed:
            return self._reading
        ends = self._flow and self._flow.without(set(removed))
        return None if ends is None else self._reading._replace(inputs=ends[0], outputs=ends[1])


def _blockers_in(error: Error) -> list[Blocker]:
    if isinstance(error, Unsupported) and error.blockers:
        return list(error.blockers)
    node = _NODE.fullmatch(error.node or "")
    return [Blocker(node[2], [node[1]], error.cause) if node else Blocker(None, [], error.cause)]


def _merged(blockers: list[Blocker]) -> list[Blocker]:
    merged: dict[tuple[str | None, str], Blocker] = {}
    for blocker in blockers:
        first = merged.get((blocker.op, blocker.reason), blocker)
        merged[blocker.op, blocker.reason] = first._replace(nodes=[*dict.fromkeys([*first.nodes, *blocker.nodes])])
    return list(merged.values())


def _with(findings: Findings, faults: list[str]) -> Findings:
    return replace(findings, blockers=[*(Blocker(None, [], fault) for fault in faults), *findings.blockers])
