"""IR to TensorFlow's files."""

from pathlib import Path
from typing import NamedTuple

from graphferry.exporter.tf.graph_def import write_frozen
from graphferry.exporter.tf.lite import write_lite
from graphferry.exporter.tf.saved_model import write_folder
from graphferry.exporter.tf.translation import Translation
from graphferry.ir.graph import Graph


class Written(NamedTuple):
    tensors: dict[str, str]  # of a GraphDef, by input or output name; the other formats have a signature
    notes: list[str]


def write_tensorflow(graph: Graph, path: Path, *, optimize: bool = True) -> Written:
    """Write a GraphDef (.pb), a TensorFlow Lite file (.tflite) or else a SavedModel at `path`, where nothing is yet."""
    suffix = path.suffix.lower()
    translation = Translation(graph, optimizes=optimize, is_lite=suffix == ".tflite")
    if suffix == ".pb":
        return Written(write_frozen(translation, path), translation.notes)
    (write_lite if suffix == ".tflite" else write_folder)(translation, path)
    return Written({}, translation.notes)
