"""Looks inside a TensorFlow Lite model. `executor.worker.lite_tools` does the work, in LiteRT's process."""

import contextlib
import importlib.util
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from graphferry.executor.lite_session import LiteSession
from graphferry.executor.worker import lite_tools
from graphferry.formats.runtime import Feeds, Loader, Probe, Rejected, RuntimeLost
from graphferry.formats.summary import Delegation
from graphferry.ir.dtypes import Array
from graphferry.verification.running.process import RuntimeProcess


def delegation_of(model: Path) -> Delegation | None:
    """Of the first subgraph, at the sizes that the file declares. None if LiteRT is missing, or cannot load it."""
    if importlib.util.find_spec("ai_edge_litert") is None:
        return None
    with contextlib.suppress(Rejected, RuntimeLost), RuntimeProcess("ai_edge_litert") as process:
        process.open(Loader(partial(LiteSession, model)))
        process.wait()
        return Delegation("XNNPACK", *process.call(lite_tools.plan))
    return None


class LiteProbe(Probe):
    @cached_property
    def _names(self) -> set[str]:
        return set(self.host.call(lite_tools.tensor_names))

    def has(self, name: str) -> bool:
        return name in self._names

    def _tensors(self, feeds: Feeds, names: Sequence[str], budget: int) -> dict[str, Array]:
        return dict(self.host.call(lite_tools.tensors, feeds, names, budget))

    def run_part(self, feeds: Feeds, outputs: Sequence[str]) -> list[Any]:
        return list(self.host.call(lite_tools.run_part, feeds, outputs))

    def attributes(self, tensor: str) -> dict[str, str]:
        return dict(self.host.call(lite_tools.attributes, tensor))

    def excerpt(self, feeds: Feeds, inputs: Mapping[str, Array], output: str, result: Array) -> bytes:
        return bytes(self.host.call(lite_tools.excerpt, inputs, output))
