"""IR to files."""

import os
from pathlib import Path
from typing import NamedTuple

from graphferry.exporter.staging import Staging
from graphferry.ir.collector import collector_paused
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph

_IS_ONNX = {".onnx": True, ".pb": False, ".tflite": False, "": False}


class Written(NamedTuple):
    tensors: dict[str, str]  # of a GraphDef, by input or output name; the other formats have a signature
    notes: list[str]
    opset: int | None = None
    is_beyond_runtime: bool = False  # valid, but ONNX Runtime cannot load it


def export_graph(
    graph: Graph,
    target: str | os.PathLike[str],
    *,
    opset: int | None = None,
    optimize: bool = True,
    extensions: bool = False,
) -> None:
    """Write `graph` as ONNX (.onnx), a GraphDef (.pb), TensorFlow Lite (.tflite) or a SavedModel (no suffix).

    `opset` pins the ONNX opset, and `extensions` allows the ops of onnxruntime-extensions.
    The target appears whole or not at all, and is not verified.
    """
    is_onnx_target(target)
    with Staging(target, graph.source) as staging:
        write(graph, staging.path, opset=opset, optimize=optimize, extensions=extensions)
        staging.publish()


def is_onnx_target(path: str | os.PathLike[str]) -> bool:
    """Raises for a suffix that stands for no format."""
    suffix = Path(path).suffix
    if suffix.lower() not in _IS_ONNX:
        remedy = "End the target in .onnx, .pb (GraphDef) or .tflite, or give it no suffix for a SavedModel."
        raise BadArgument(f"the suffix {suffix!r} names no format that can be written", remedy=remedy, file=path)
    return _IS_ONNX[suffix.lower()]


@collector_paused()
def write(
    graph: Graph, path: Path, *, opset: int | None = None, optimize: bool = True, extensions: bool = False
) -> Written:
    """Write at `path`, where nothing is yet. `graph` stays as it is."""
    try:
        if is_onnx_target(path):
            from graphferry.exporter.onnx import write_onnx

            notes, opset, is_beyond_runtime = write_onnx(
                graph, path, opset=opset, optimizes=optimize, extensions=extensions
            )
            return Written({}, notes, opset, is_beyond_runtime)
        if opset is not None:
            raise BadArgument("only an ONNX target has an opset", remedy="Leave the opset out.")
        if extensions:
            raise BadArgument("only an ONNX target can use extensions", remedy="Leave that option out.")
        from graphferry.exporter.tf import write_tensorflow

        return Written(*write_tensorflow(graph, path, optimize=optimize))
    except Error as error:
        error.locate(file=graph.source)
        raise
