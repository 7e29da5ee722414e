"""A TensorFlow.js model in TensorFlow.js itself, under Node. No other files than its `shards` are read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from graphferry.executor.node import NodeScript, from_json, to_json
from graphferry.ir.dtypes import Array


class _TfJsSession:
    def __init__(self, package: Path, path: Path, shards: Sequence[Path], *, is_graph: bool) -> None:
        self._script = NodeScript(Path(__file__).with_suffix(".js"), package)
        self._loaded = self._script.ask(path=str(path), shards=list(map(str, shards)), isGraph=is_graph)
        self.runtime = f"TensorFlow.js {self._loaded['version']}"

    def _results(self, feeds: Mapping[str, Array], tensors: Sequence[str] = ()) -> list[Array]:
        fed = {name: to_json(feed) for name, feed in feeds.items()}
        return list(map(from_json, self._script.ask(feeds=fed, outputs=list(tensors))["results"]))


class GraphModelSession(_TfJsSession):
    def __init__(
        self, package: Path, path: Path, shards: Sequence[Path], inputs: Mapping[str, str], outputs: Mapping[str, str]
    ) -> None:
        """`inputs` and `outputs` give the tensor of each name."""
        super().__init__(package, path, shards, is_graph=True)
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._feeds, self._fetches = inputs, outputs

    def run(self, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
        return self._results(self._fed(feeds), [self._fetches[name] for name in outputs])

    def tensors(self, feeds: Mapping[str, Array], names: Sequence[str], budget: int) -> dict[str, Array]:
        shown = {}
        for name, array in zip(names, self._results(self._fed(feeds), names) if names else (), strict=True):
            if (budget := budget - array.nbytes) >= 0:
                shown[name] = array
        return shown

    def _fed(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return {self._feeds[name].removesuffix(":0"): feed for name, feed in feeds.items()}


class LayersModelSession(_TfJsSession):
    def __init__(self, package: Path, path: Path, shards: Sequence[Path]) -> None:
        """The further outputs of one layer are numbered, as in Keras."""
        super().__init__(package, path, shards, is_graph=False)
        self.inputs: list[str] = self._loaded["inputs"]
        names = self._loaded["outputs"]
        self.outputs = [f"{x}_{n}" if (n := names[:at].count(x)) else x for at, x in enumerate(names)]

    def run(self, feeds: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
        results = dict(zip(self.outputs, self._results(feeds), strict=True))
        return [results[name] for name in outputs]
