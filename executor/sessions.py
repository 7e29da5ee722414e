"""Model files in their own runtimes, in this process. Each runtime is imported only when a session is opened."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphferry.executor.worker.onnx_runtime import OnnxRuntimeSession as OnnxRuntimeSession
from graphferry.executor.worker.tensorflow_python import PythonEngine


class TensorFlowSession:
    """A GraphDef or a SavedModel that graphferry wrote. A name is a key of the signature, or a tensor's name."""

    def __init__(self, format: str, model: Path, device: str | None = None) -> None:
        self._engine = engine = PythonEngine(device=device)
        self.runtime, self._feeds, self._fetches = engine.runtime, {}, {}
        if format == "SavedModel":
            with engine.building():
                meta = engine.tf.saved_model.load(engine.session, ["serve"], str(model.parent))
            signature = meta.signature_def["serving_default"]
            self._feeds = {key: info.name for key, info in signature.inputs.items()}
            self._fetches = {key: info.name for key, info in signature.outputs.items()}
        else:
            engine.extend(model.read_bytes())
        placeholders = [op.outputs[0].name for op in engine.session.graph.get_operations() if op.type == "Placeholder"]
        self.inputs = list(self._feeds) if format == "SavedModel" else placeholders
        self.outputs = list(self._fetches)

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        fed = {self._feeds.get(name, name): feed for name, feed in feeds.items()}
        return self._engine.run(fed, {}, [self._fetches.get(name, name) for name in outputs], [])
