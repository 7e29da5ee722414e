"""The backends that are another project's runtime: the graph is written to a scratch file, which that loads."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphferry.executor.compiled import Compiled, Compiler
from graphferry.executor.openvino_limits import check_types, fit_to_openvino
from graphferry.executor.openvino_session import OpenVinoSession
from graphferry.executor.pairs import from_pairs, to_pairs
from graphferry.executor.sessions import OnnxRuntimeSession, TensorFlowSession
from graphferry.exporter.onnx import write_onnx
from graphferry.exporter.tf.graph_def import write_graph
from graphferry.exporter.tf.saved_model import write_folder
from graphferry.formats.format import Written
from graphferry.formats.options import Writing
from graphferry.formats.runtime import Session
from graphferry.ir import dtypes
from graphferry.ir.errors import Error, ExecutionFailed, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.passes.complex_values import lower_complex
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.ir.weights import stored_bytes

LARGEST_FROZEN_BYTES = 1 << 30  # of weights; a GraphDef cannot exceed 2 GB, so more go into a SavedModel
_LONGEST_MESSAGE = 500


def _onnxruntime(graph: Graph, device: str) -> Compiled:
    return _through_onnx(graph, "ONNX Runtime", lambda path: OnnxRuntimeSession(path, device))


def _openvino(graph: Graph, device: str) -> Compiled:
    check_types(graph)
    return _through_onnx(graph, "OpenVINO", lambda path: OpenVinoSession(path, device, is_strict=True), fit_to_openvino)


def _tensorflow(graph: Graph, device: str) -> Compiled:
    is_frozen = stored_bytes(graph) <= LARGEST_FROZEN_BYTES
    format, write = ("GraphDef", write_graph) if is_frozen else ("SavedModel", write_folder)

    def open_session(path: Path) -> Session:
        return TensorFlowSession(format, path if is_frozen else path / "saved_model.pb", device=device)

    return _load(graph, "TensorFlow", lambda path: write(graph, path, Writing()), open_session)


COMPILERS: dict[str, Compiler] = {"onnxruntime": _onnxruntime, "openvino": _openvino, "tensorflow": _tensorflow}


def _through_onnx(
    graph: Graph, runtime: str, open_session: Callable[[Path], Session], fit: Callable[[Graph], None] | None = None
) -> Compiled:
    fed, given = ([str(x.name) for x in side if _is_complex(x)] for side in (graph.inputs, graph.outputs))
    lower_complex(graph)
    if fit is not None:
        fit(graph)
    compiled = _load(graph, runtime, lambda path: write_onnx(graph, path, Writing(optimize=fit is None)), open_session)

    def call(feeds: dict[str, Any]) -> dict[str, Any]:
        results = dict(compiled(feeds | {name: to_pairs(feeds[name]) for name in fed}))
        return results | {name: from_pairs(results[name]) for name in given}

    return call


def _load(
    graph: Graph, runtime: str, write: Callable[[Path], Written], open_session: Callable[[Path], Session]
) -> Compiled:
    inputs, outputs = _renamed(graph.inputs, "input"), _renamed(graph.outputs, "output")
    graph.notes.clear()
    # Once loaded, the file can go, even where the runtime has mapped it into memory.
    with tempfile.TemporaryDirectory(prefix="graphferry-", ignore_cleanup_errors=True) as folder:
        written = write(path := Path(folder, "model"))
        remedy = "Choose another backend, or give this one a kernel for the op: see docs/plugins.md."
        with _reported(Unsupported, f"{runtime} cannot load the model", remedy):
            session = open_session(path)
    for note in written.notes:
        warnings.warn(f"on {runtime}: {note}", stacklevel=2)
    fetches = [written.tensors.get(name, name) for name in outputs.values()]

    def call(feeds: dict[str, Any]) -> dict[str, Any]:
        fed = {written.tensors.get(inputs[name], inputs[name]): x for name, x in feeds.items() if x is not None}
        with _reported(ExecutionFailed, f"{runtime} failed"):
            return dict(zip(outputs, session.run(fed, fetches), strict=True))

    return call


def _renamed(values: list[Value], stem: str) -> dict[str, str]:
    """Give `values` names that every runtime takes; returns the new by the old."""
    names = {str(value.name): f"{stem}_{index}" for index, value in enumerate(values)}
    for value in values:
        value.name = names[str(value.name)]
    return names


def _is_complex(value: Value) -> bool:
    return isinstance(value.type, TensorType) and dtypes.is_complex(value.dtype)


@contextmanager
def _reported(kind: type[Error], what: str, remedy: str | None = None) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as fault:  # each runtime has its own classes
        text = " ".join(str(getattr(fault, "message", None) or fault).split())
        raise kind(f"{what}: {text[:_LONGEST_MESSAGE]}", remedy=remedy) from fault
