"""`export_graph`, and the steps of it that `convert` shares."""

import os
from collections.abc import Mapping
from pathlib import Path

from graphferry.exporter.staging import Staging
from graphferry.format_table import WRITTEN, find_deployment, format_of_target
from graphferry.formats.format import Format, Written
from graphferry.formats.options import Writing
from graphferry.ir.collector import collector_paused
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.passes.zip_maps import without_zip_maps

# What it takes of a target, for each option that not all have.
_NEEDS = {
    "opset": "has an opset",
    "extensions": "can use extensions",
    "keep_unknown": "can hold custom nodes",
    "precision": "can be written in lower precision",
}


def export_graph(
    graph: Graph,
    target: str | os.PathLike[str],
    *,
    opset: int | None = None,
    optimize: bool = True,
    extensions: bool = False,
    runtime: str | None = None,
) -> None:
    """Write `graph` as ONNX (.onnx), a GraphDef (.pb), TensorFlow Lite (.tflite) or a SavedModel (no suffix).

    `opset` pins the ONNX opset, and `extensions` allows the ops of onnxruntime-extensions.
    `runtime` names the runtime that is to load the file, such as "onnxruntime-1.17".
    The target appears whole or not at all, and is not verified.
    """
    format, writing = format_of_target(target), Writing(opset, optimize, extensions, runtime)
    check_options(format, writing._asdict(), target)
    with Staging(target, graph.source) as staging:
        write(graph, format, staging.path, writing)
        staging.publish()


def unsuited_options(format: Format, options: Mapping[str, object]) -> list[str]:
    """Those that are set, though `format` does not have them."""
    return [x for x in _NEEDS if x not in format.options and options.get(x) is not None and options[x] is not False]


def check_options(format: Format, options: Mapping[str, object], target: str | os.PathLike[str]) -> None:
    for option in unsuited_options(format, options):
        able = " or ".join(other.name for other in WRITTEN.values() if option in other.options)
        remedy = f"Leave --{option.replace('_', '-')} out."
        raise BadArgument(f"only an {able} target {_NEEDS[option]}", remedy=remedy, file=target)
    if (runtime := options.get("runtime")) is not None and (loaded := find_deployment(str(runtime))[0]) is not format:
        remedy = f"End the target in {loaded.suffix}, or leave --runtime out."
        raise BadArgument(f"{runtime} loads {loaded}, not {format}", remedy=remedy, file=target)


@collector_paused()
def write(graph: Graph, format: Format, path: Path, writing: Writing) -> Written:
    graph, notes = fitted_to(format, graph)
    try:
        written = format.write(graph, path, writing)
    except Error as error:
        from graphferry.importer.tf.decoding.forms import suggest_decoding

        suggest_decoding(error)
        error.locate(file=graph.source)
        raise
    return written._replace(notes=[*notes, *written.notes])


def fitted_to(format: Format, graph: Graph) -> tuple[Graph, list[str]]:
    """`graph` with the outputs that it has in `format`, and notes on what changed."""
    if not (edits := InterfaceEdits().fitted(graph, has_one_namespace=format.has_one_namespace)).is_empty:
        graph = edits.applied_to(graph)
    return (graph, []) if format.has_maps else without_zip_maps(graph)
