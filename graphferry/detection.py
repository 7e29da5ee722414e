"""Tell what a source is from its content, whatever it is called."""

import os
import re
from pathlib import Path

from graphferry.format_table import FORMATS
from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile, refuse_lfs_pointer
from graphferry.formats.foreign import refuse_foreign
from graphferry.formats.format import Format, Source
from graphferry.formats.sniffing import HEAD_SIZE, binary_message_in
from graphferry.ir.errors import BadArgument, InvalidModel

_BESIDE_THE_GRAPH = ("fingerprint.pb", "keras_metadata.pb")
_FORMATS_READ = "graphferry reads ONNX, SavedModel, GraphDef, TF1 checkpoints (.meta) and Keras files."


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
    names = {f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in type(source).__mro__}
    names.add(getattr(getattr(source, "DESCRIPTOR", None), "full_name", ""))
    for format in FORMATS.values():
        if not names.isdisjoint(format.classes):
            return format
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
    for format in FORMATS.values():
        if found := format.recognise_folder(folder):
            return found if isinstance(found, Source) else _detect_file(found)
    suffixes = {".pbtxt", ".meta", *(suffix for format in FORMATS.values() for suffix in format.file_suffixes)}
    models = [entry.name for entry in sorted(folder.iterdir()) if entry.suffix.lower() in suffixes]
    models += [found.parent.name for found in sorted(folder.glob("*/saved_model.pb"))]
    remedy = f"Give one of the models in it: {', '.join(models[:10])}." if models else _FORMATS_READ
    raise InvalidModel("this folder is not a SavedModel: it has no saved_model.pb", remedy=remedy, file=folder)


def _detect_file(path: Path) -> Source:
    file = OpenFile(path)
    if not file.size:
        raise InvalidModel("the file is empty", remedy=DOWNLOAD_AGAIN, file=path)
    refuse_lfs_pointer(file)
    for format in FORMATS.values():
        if found := format.recognise(file):
            return found
    refuse_foreign(file, file.peek(0, HEAD_SIZE))  # only now: a sound model may hold any bytes, a signature's too
    if damaged := binary_message_in(file):  # its reader tells best what is wrong
        return Source(FORMATS[damaged], path)
    raise InvalidModel("this is not a model, or it is truncated or damaged", remedy=_FORMATS_READ, file=path)
