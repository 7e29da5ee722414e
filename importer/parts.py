"""The files that a model consists of."""

from pathlib import Path

from graphferry.formats.onnx.records import read_model
from graphferry.formats.tf.checkpoint_state import checkpoint_of
from graphferry.importer.detection import Source


def parts_of(source: Source) -> list[Path]:
    """Files and folders, the graph's own first."""
    path = source.path
    assert path is not None
    if source.format == "ONNX":
        return [path, *read_model(path).external_paths]
    if source.format == "SavedModel":
        return [path, path.with_name("variables"), path.with_name("assets")]
    if source.format == "MetaGraphDef":
        prefix = f"{checkpoint_of(path).name}."
        beside = (file for file in sorted(path.parent.iterdir()) if file.name.startswith(prefix))
        return [path, *(file for file in beside if file.name.removeprefix(prefix).startswith(("index", "data-")))]
    return [path]


def files_in(parts: list[Path]) -> list[Path]:
    return sorted({file for path in parts for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()})
