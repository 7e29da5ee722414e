"""Tell what a source is from its content, whatever it is called."""

import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from google.protobuf.message import DecodeError

from graphferry.formats import wire
from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile, refuse_lfs_pointer
from graphferry.formats.tf.checkpoint_state import latest_checkpoint
from graphferry.importer.foreign import refuse_foreign, require_keras_archive
from graphferry.ir.errors import BadArgument, InvalidModel

Format = Literal["ONNX", "GraphDef", "SavedModel", "MetaGraphDef", "Keras", "tf.function"]

_HEAD_SIZE = 65536
_BESIDE_THE_GRAPH = ("fingerprint.pb", "keras_metadata.pb")
_MESSAGES: dict[str, Format] = {"onnx.ModelProto": "ONNX", "tensorflow.GraphDef": "GraphDef"}
_CLASSES: dict[tuple[str, str], Format] = {
    ("keras", "Model"): "Keras",
    ("tf_keras", "Model"): "Keras",
    ("tensorflow", "Function"): "tf.function",
    ("tensorflow", "ConcreteFunction"): "tf.function",
}
_FIRST_TEXT_FIELDS: dict[bytes, Format] = {
    b"node": "GraphDef",
    b"library": "GraphDef",
    b"versions": "GraphDef",
    b"saved_model_schema_version": "SavedModel",
    b"meta_graphs": "SavedModel",
    b"meta_info_def": "MetaGraphDef",
    b"graph_def": "MetaGraphDef",
}
_FIRST_TEXT_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*+(\w+)\s*[:{<]")
_FORMATS_READ = "graphferry reads ONNX, SavedModel, GraphDef, TF1 checkpoints (.meta) and Keras files."


@dataclass(frozen=True, slots=True)
class Source:
    """A model on disk or in memory."""

    format: Format
    path: Path | None = None  # the file with the graph: of a SavedModel, its saved_model.pb
    is_text: bool = False
    live: Any = None  # the object, if there is no path


def detect(source: object) -> Source:
    if isinstance(source, Source):
        return source
    if not isinstance(source, str | os.PathLike):
        return Source(_format_of_object(source), live=source)
    try:
        return _detect_path(Path(source))
    except OSError as error:
        raise InvalidModel(f"cannot be read: {error.strerror}", file=source) from None


def _format_of_object(source: object) -> Format:
    """Goes by names, so that no framework has to be imported."""
    if (message := getattr(getattr(source, "DESCRIPTOR", None), "full_name", None)) in _MESSAGES:
        return _MESSAGES[message]
    for base in type(source).__mro__:
        if found := _CLASSES.get((base.__module__.partition(".")[0], base.__name__)):
            return found
    remedy = "Give a path, a GraphDef, a ModelProto, a keras.Model or a tf.function."
    raise BadArgument(f"a {type(source).__name__} is not a model", remedy=remedy)


def _detect_path(path: Path) -> Source:
    if path.is_dir():
        return _detect_folder(path)
    # A checkpoint goes by its prefix, or by any one of its files.
    prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", str(path))
    if (prefix != str(path) or not path.exists()) and Path(f"{prefix}.meta").is_file():
        return _detect_file(Path(f"{prefix}.meta"))
    if path.name in _BESIDE_THE_GRAPH:
        raise InvalidModel("this part of a SavedModel holds no graph", remedy="Give the model's folder.", file=path)
    if path.is_file() and (prefix == str(path) or not Path(f"{prefix}.index").exists()):
        return _detect_file(path)
    if Path(f"{prefix}.index").exists():
        remedy = "Give the SavedModel that it belongs to, or put its .meta file beside it."
        raise InvalidModel("this checkpoint holds weights but no graph", remedy=remedy, file=path)
    raise InvalidModel("this is not a regular file" if path.exists() else "there is no such file or folder", file=path)


def _detect_folder(folder: Path) -> Source:
    entries = sorted(folder.iterdir())
    versions = sorted((e for e in entries if e.name.isdecimal() and e.is_dir()), key=lambda e: -int(e.name))
    for candidate in (folder, *versions):
        for entry in sorted(candidate.iterdir()):
            if entry.name.lower() in ("saved_model.pb", "saved_model.pbtxt") and entry.is_file():
                return _detect_file(entry)
    if {"config.json", "model.weights.h5"} <= {entry.name for entry in entries}:
        return Source("Keras", folder)
    metas = [entry for entry in entries if entry.suffix.lower() == ".meta" and entry.is_file()]
    if len(metas) == 1:
        return _detect_file(metas[0])
    if metas and Path(f"{latest_checkpoint(folder)}.meta") in metas:
        return _detect_file(Path(f"{latest_checkpoint(folder)}.meta"))
    models = [e.name for e in entries if e.suffix.lower() in (".onnx", ".pb", ".pbtxt", ".meta", ".keras", ".h5")]
    models += [found.parent.name for found in sorted(folder.glob("*/saved_model.pb"))]
    remedy = f"Give one of the models in it: {', '.join(models[:10])}." if models else _FORMATS_READ
    raise InvalidModel("this folder is not a SavedModel: it has no saved_model.pb", remedy=remedy, file=folder)


def _detect_file(path: Path) -> Source:
    file = OpenFile(path)
    head = file.peek(0, _HEAD_SIZE)
    if not head:
        raise InvalidModel("the file is empty", remedy=DOWNLOAD_AGAIN, file=path)
    refuse_lfs_pointer(file)
    if head.startswith(b"\x89HDF\r\n\x1a\n"):
        return Source("Keras", path)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        require_keras_archive(file)
        return Source("Keras", path)
    if (word := _FIRST_TEXT_FIELD.match(head)) and word[1] in _FIRST_TEXT_FIELDS:
        return Source(_FIRST_TEXT_FIELDS[word[1]], path, is_text=True)
    found = _binary_format(file)
    if found is None or not _is_whole_message(file):  # a sound model may hold any bytes, a signature's too
        refuse_foreign(file, head)
    if found is None:
        raise InvalidModel("this is not a model, or it is truncated or damaged", remedy=_FORMATS_READ, file=path)
    return Source(found, path)


def _first_fields(file: OpenFile, start: int, end: int) -> dict[int, tuple[int, int, int]]:
    """The wire type, start and end of the first few fields of a message, by number, as far as they can be read."""
    found: dict[int, tuple[int, int, int]] = {}
    try:
        for number, kind, value_start, value_end in islice(wire.fields(file, start, min(end, file.size)), 16):
            found.setdefault(number, (kind, value_start, value_end))
    except DecodeError:
        pass
    return found


def _is_whole_message(file: OpenFile) -> bool:
    try:
        return all(end <= file.size for *_, end in islice(wire.fields(file, 0, file.size), 16))
    except DecodeError:
        return False


def _binary_format(file: OpenFile) -> Format | None:
    top = _first_fields(file, 0, file.size)
    kinds = {number: kind for number, (kind, _, _) in top.items()}

    def inside(number: int) -> dict[int, tuple[int, int, int]]:
        return _first_fields(file, *top[number][1:]) if kinds.get(number) == wire.DELIMITED else {}

    if kinds.get(1) == wire.DELIMITED:  # a node with its op, or a meta graph's header
        kind, start, end = inside(1).get(2, (wire.VARINT, 0, 0))
        if kind == wire.DELIMITED and re.fullmatch(rb"[\w>./-]+", file.peek(start, min(end - start, 256))):
            return "GraphDef"
        return "MetaGraphDef" if kinds.get(2) == wire.DELIMITED or {2, 4, 5} & inside(1).keys() else None
    if kinds.get(4) == wire.DELIMITED and kinds.keys() <= {2, 4} and 1 in inside(4):  # its version, but no nodes
        return "GraphDef"
    if wire.DELIMITED in (kinds.get(7), kinds.get(8)) and kinds.get(1, wire.VARINT) == wire.VARINT:
        return "ONNX"
    if kinds.keys() <= {1, 2} and inside(2) and all(kind == wire.DELIMITED for kind, _, _ in inside(2).values()):
        return "SavedModel" if {1, 2} & inside(2).keys() else None
    return None
