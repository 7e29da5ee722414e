"""An ONNX file in onnxruntime-web, on WebAssembly, under Node."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from graphferry.executor.node import NodeScript, from_json, to_json


class WebSession:
    def __init__(self, model: Path, package: Path) -> None:
        self._script = NodeScript(Path(__file__).with_suffix(".js"), package)
        loaded = self._script.ask(model=str(model))
        self.runtime = f"ONNX Runtime Web {loaded['version']} (WebAssembly, under Node)"
        self.inputs: list[str] = loaded["inputs"]
        self.outputs: list[str] = loaded["outputs"]

    def run(self, feeds: Mapping[str, np.ndarray], outputs: Sequence[str]) -> list[np.ndarray]:
        fed = {name: to_json(feed) for name, feed in feeds.items()}
        results = self._script.ask(feeds=fed, outputs=list(outputs))["results"]
        return [from_json(results[name]) for name in outputs]
