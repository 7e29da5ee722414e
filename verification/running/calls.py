"""Samples for a model that keeps state: successive calls, as its framework would answer them after loading it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from graphferry.formats.runtime import Feeds, Rejected
from graphferry.ir.graph import Graph
from graphferry.verification.running.process import RuntimeProcess
from graphferry.verification.running.runners import Runner

CALLS = 3


def successive_calls(graph: Graph, source: Runner, feeds: Feeds) -> Iterator[dict[str, Any]]:
    """`feeds` with the state that the model was saved with, and then with the state that each call leaves."""
    if not graph.state:
        return
    state: dict[str, Any] = {}
    with contextlib.suppress(Rejected):  # where the session cannot tell it, the first call starts from that in `feeds`
        state = source.call("saved_state") if isinstance(source, RuntimeProcess) else {}
    with contextlib.suppress(Rejected):
        for _ in range(CALLS):
            given = {**feeds, **state}
            state = dict(zip(graph.state, source.run(given, [f"{name}_next" for name in graph.state]), strict=True))
            yield given
