"""The two sides of a verification: a model in its framework's runtime, or failing that in our executor."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from graphferry.executor import execute
from graphferry.executor.backends import NUMPY, find_backend
from graphferry.executor.devices import CPU, NoSuchDevice, labelled
from graphferry.executor.openvino_session import OpenVinoSession
from graphferry.executor.sessions import LiteSession, Loading, OnnxRuntimeSession, TensorFlowSession
from graphferry.importer.detection import Source, detect
from graphferry.importer.tf.hazards import hazardous_ops
from graphferry.importer.tf.model import open_model
from graphferry.importer.tf.signatures import choose_signature
from graphferry.importer.tf.store import init_ops, restore_ops
from graphferry.ir.deadline import OutOfTime, time_limit
from graphferry.ir.errors import Error, Unsupported
from graphferry.ir.graph import Graph
from graphferry.verification.running.process import TIMEOUT, Rejected, RuntimeProcess

INSTALL_TENSORFLOW = "install graphferry's extra [tensorflow]"


class Runner(Protocol):
    runtime: str

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]: ...


class ExecutorRunner:
    """It shares the importer and the kernels with the conversion, so it can find a fault but not rule one out."""

    def __init__(self, graph: Graph, timeout: float | None = None, backend: str = NUMPY, device: str = CPU) -> None:
        self._graph, self._timeout = graph, timeout or TIMEOUT
        self.backend, self.device = backend, device
        self.runtime = labelled("graphferry's executor" if backend == NUMPY else f"the backend {backend!r}", device)
        self.inputs = [str(value.name) for value in graph.inputs]
        self.outputs = [str(value.name) for value in graph.outputs]

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        try:
            with time_limit(self._timeout):
                results = execute(self._graph, feeds, may_optimize=False, backend=self.backend, device=self.device)
        except (OutOfTime, NoSuchDevice):
            raise
        except Error as error:
            if self.backend != NUMPY and isinstance(error, Unsupported):  # which says nothing about the model
                raise
            raise Rejected(error.cause, node=error.node) from error
        return [results[name] for name in outputs]


@dataclass(frozen=True)
class ModelFile:
    """A model for a runtime to load, and which part of it is to run."""

    source: Source
    tag: str | None = None
    signature: str | None = None
    outputs: Sequence[str] | None = None
    inputs: Sequence[str] | None = None

    def open_in(self, process: RuntimeProcess, *, trusted: bool, device: str | None = None) -> None:
        source = self.source
        content = source.path or source.live.SerializeToString()
        if source.format == "ONNX":
            process.open(
                OpenVinoSession if process.framework == "openvino" else OnnxRuntimeSession, content, device or CPU
            )
            return
        model = open_model(source, self.tag)
        if not trusted and (hazards := hazardous_ops(model, self.signature, self.outputs, self.inputs)):
            listed = ", ".join(f"{op} (node {nodes[0]!r})" for op, nodes in hazards.items())
            raise Unsupported(
                f"running it in TensorFlow would touch files, the network or Python, through {listed}",
                file=source.path,
                remedy="If you trust the model, pass --trust. To convert it without running it, pass --no-verify.",
            )
        tags, signature = list(model.meta.meta_info_def.tags), choose_signature(model, self.signature)
        loading = Loading(model.checkpoint, restore_ops(model), init_ops(model))
        process.open(TensorFlowSession, source.format, content, source.is_text, tags, signature, loading, device)


def open_target(path: Path, process: RuntimeProcess, *, trusted: bool, device: str) -> None:
    if is_lite(path):
        process.open(LiteSession, path, device)
    else:
        ModelFile(detect(path)).open_in(process, trusted=trusted, device=device)


def is_lite(path: Path) -> bool:
    return path.suffix.lower() == ".tflite"


def framework_for(is_onnx: bool, backend: str | None = None) -> str | None:
    """The module that runs a format, if it is installed; or `backend`, if that loads such a file itself."""
    if backend is not None:
        find_backend(backend)
        return backend if backend in (("onnxruntime", "openvino") if is_onnx else ("tensorflow",)) else None
    name = "onnxruntime" if is_onnx else "tensorflow"
    return name if importlib.util.find_spec(name) else None
