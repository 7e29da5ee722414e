"""Tell what a source is from its content, whatever it is called."""

import os
import re
from dataclasses import replace
from pathlib import Path

from graphferry.format_table import FORMATS
from graphferry.format_table.tensorflow import META_GRAPH, SAVED_MODEL
from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile, refuse_lfs_pointer
from graphferry.formats.foreign import refuse_foreign, refuse_foreign_zip
from graphferry.formats.format import Format, Source
from graphferry.formats.paths import files_in
from graphferry.formats.sniffing import HEAD_SIZE, binary_message_in
from graphferry.formats.tf.checkpoint_state import refuse_v1_checkpoint
from graphferry.ir.errors import BadArgument, Error, InvalidModel, Unsupported
from graphferry.model_search import ARCHIVE_ENDING, find_models, is_model_file

_BESIDE_THE_GRAPH = ("fingerprint.pb", "keras_metadata.pb")
_FORMATS_READ = (
    "graphferry reads ONNX, SavedModel, GraphDef, TF1 checkpoints (.meta), Keras, TensorFlow Lite and TensorFlow.js,"
    " and archives of them."
)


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
    if archive := next((x for x in path.parents if x.is_file() and ARCHIVE_ENDING.search(x.name)), None):
        return _detect_archive(OpenFile(archive), path.relative_to(archive))
    if Path(f"{prefix}.index").exists():
        remedy = "Give the SavedModel that it belongs to, or put its .meta file beside it."
        raise InvalidModel("this checkpoint holds weights but no graph", remedy=remedy, file=path)
    raise InvalidModel("this is not a regular file" if path.exists() else "there is no such file or folder", file=path)


def _detect_folder(folder: Path) -> Source:
    for format in FORMATS.values():
        if found := format.recognise_folder(folder):
            if isinstance(found, Source):
                return found
            notes = [f"Version {found.parent.name} was read, the highest in the folder."] * (found.parent != folder)
            return replace(_detect_file(found), notes=tuple(notes))
    models = [x.name for x in sorted(folder.iterdir()) if x.name[0] != "." and is_model_file(x)]
    models += [found.parent.name for found in sorted(folder.glob("[!.]*/saved_model.pb"))]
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
    from graphferry.formats.archives import is_tar, is_zip

    if is_zip(file) or is_tar(file):
        return _detect_archive(file)
    refuse_v1_checkpoint(path)
    refuse_foreign(file, file.peek(0, HEAD_SIZE))  # only now: a sound model may hold any bytes, a signature's too
    if damaged := binary_message_in(file):  # its reader tells best what is wrong
        return Source(FORMATS[damaged], path)
    raise InvalidModel("this is not a model, or it is truncated or damaged", remedy=_FORMATS_READ, file=path)


def _detect_archive(file: OpenFile, inner: Path | None = None) -> Source:
    """`inner` chooses among several models."""
    from graphferry.formats.archives import Unpacked, is_zip, member_names

    if Unpacked.holds(file.path):
        raise Unsupported(
            "this archive is inside another", remedy="Unpack the outer one, and give this.", file=file.path
        )
    if inner is not None and ".." in inner.parts:
        raise BadArgument(f"{str(inner)!r} leads out of the archive", file=file.path)
    if is_zip(file):
        refuse_foreign_zip(file, list(member_names(file)))
    archive = Unpacked(file)
    try:
        path, notes = _model_among(archive.folder) if inner is None else (archive.folder / inner, [])
        found = _detect_path(path)
    except Error as error:
        archive.relabel(error)
        raise
    return replace(found, archive=archive, notes=(*notes, *found.notes))


def _model_among(folder: Path) -> tuple[Path, list[str]]:
    """The one model of an unpacked archive, and notes on the choice. A SavedModel goes before its other forms."""
    models = list(dict.fromkeys(_series_of(path) for path in find_models(folder)))
    if not models and len(files := files_in([folder])) == 1:  # whatever it is called
        return files[0], []
    if not models:
        raise InvalidModel("there is no model in this archive", remedy=_FORMATS_READ, file=folder)
    preferred = [path for path in models if path.is_dir() and SAVED_MODEL.recognise_folder(path)] or models
    if len(preferred) > 1:
        remedy = f"Give one of them: {', '.join(map(str, models[:10]))}."
        raise BadArgument(f"the archive holds {len(models)} models", remedy=remedy, file=folder)
    note = f"Of the {len(models)} models in the archive, the SavedModel {preferred[0].relative_to(folder)}/ was read."
    return preferred[0], [note] * (len(models) > 1)


def _series_of(model: Path) -> Path:
    """The folder that holds the versions of a SavedModel, or the checkpoints of a run; else `model`."""
    if model.is_dir():
        return model.parent if model.name.isdecimal() else model
    return (model.suffix == ".meta" and META_GRAPH.recognise_folder(model.parent)) or model
