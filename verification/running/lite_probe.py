"""Looks inside a TensorFlow Lite model. `executor.worker.lite_tools` does the work, in LiteRT's process."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from graphferry.executor.worker import lite_tools
from graphferry.formats.runtime import Feeds, Probe
from graphferry.ir.dtypes import Array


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
