"""Finds the models in a folder and in those below it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from graphferry.format_table import FORMATS
from graphferry.formats.files import OpenFile
from graphferry.formats.sniffing import binary_message_in
from graphferry.ir.errors import Error, InvalidModel

ARCHIVE_ENDING = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)

_SAVED_MODEL_FILES = {"saved_model.pb", "saved_model.pbtxt"}
_KERAS_FOLDER_FILES = {"config.json", "model.weights.h5"}
_MODEL_SUFFIXES = {suffix for format in FORMATS.values() for suffix in format.file_suffixes}
_SHARED_SUFFIXES = {".pbtxt", ".meta", ".json"}  # configs and label maps have them too, so the content decides
_NO_MODEL = re.compile(r"(input|output)_\d+\.pb|.*\.weights\.h5")  # ONNX's test data, and Keras's weights
_PART_OF_A_MODEL = re.compile(r"saved_model\.pbtxt|model\.json|model\.weights\.h5|.*\.data-\d+-of-\d+")


def find_models(folder: Path, out: Path | None = None, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """But for those in `out`, which is resolved. A folder that cannot be listed is given, so that its job says why."""
    real = folder.resolve()
    if real in above or (out is not None and real.is_relative_to(out)):  # a link that leads back
        return
    try:
        entries = sorted((x for x in folder.iterdir() if not x.name.startswith(".")), key=_natural)
    except OSError:
        yield folder
        return
    names = {entry.name.lower() for entry in entries}
    if names & _SAVED_MODEL_FILES or names >= _KERAS_FOLDER_FILES:
        yield folder
        entries = [entry for entry in entries if entry.suffix.lower() == ".onnx" or entry.name.isdecimal()]
    for entry in entries:
        if os.path.isdir(entry):
            yield from find_models(entry, out, above | {real})
        elif is_model_file(entry):
            yield entry


def _natural(path: Path) -> list[int | str]:
    """Sorts version 2 before version 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


def is_model_file(path: Path) -> bool:
    if ARCHIVE_ENDING.search(path.name):
        return path.is_file() and _holds_a_model(path)
    if path.suffix.lower() not in _SHARED_SUFFIXES:
        return _is_model_name(path.name)
    try:
        file = OpenFile(path) if path.is_file() else None
        return file is not None and bool(any(x.recognise(file) for x in FORMATS.values()) or binary_message_in(file))
    except Error:
        return False


def _is_model_name(name: str) -> bool:
    name = name.lower()
    return PurePosixPath(name).suffix in _MODEL_SUFFIXES - _SHARED_SUFFIXES and not _NO_MODEL.fullmatch(name)


def _holds_a_model(archive: Path) -> bool:
    """Going by names, so that a data set is passed over. A damaged archive counts, so that its job says why."""
    from graphferry.formats.archives import member_names

    try:
        names = (PurePosixPath(name).name for name in member_names(OpenFile(archive)))
        return any(_is_model_name(name) or _PART_OF_A_MODEL.fullmatch(name) for name in names)
    except Error as error:
        return isinstance(error, InvalidModel)
