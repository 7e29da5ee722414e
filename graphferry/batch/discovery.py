"""Finds the models in a folder, and gives each a place in another."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from graphferry.detection import detect
from graphferry.format_table import FORMATS
from graphferry.formats.format import Format
from graphferry.ir.errors import Error

_SAVED_MODEL_FILES = {"saved_model.pb", "saved_model.pbtxt"}
_KERAS_FOLDER_FILES = {"config.json", "model.weights.h5"}
_MODEL_SUFFIXES = {suffix for format in FORMATS.values() for suffix in format.file_suffixes}
_SHARED_SUFFIXES = {".pbtxt", ".meta"}  # configs and label maps have them too, so the content decides
_NO_MODEL = re.compile(r"(input|output)_\d+\.pb|.*\.weights\.h5")  # ONNX's test data, and Keras's weights


def find_models(folder: Path, out: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """A folder that cannot be listed is given as a model, so that its job says why. `out` is resolved."""
    real = folder.resolve()
    if real in above or real.is_relative_to(out):  # a link that leads back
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
        elif _is_model_file(entry):
            yield entry


def _natural(path: Path) -> list[int | str]:
    """Sorts version 2 before version 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


def _is_model_file(path: Path) -> bool:
    if path.suffix.lower() in _SHARED_SUFFIXES:
        return format_of(path) is not None
    return path.suffix.lower() in _MODEL_SUFFIXES and not _NO_MODEL.fullmatch(path.name.lower())


def format_of(path: Path) -> Format | None:
    try:
        return detect(path).format
    except Error:
        return None


def name_targets(folder: Path, suffixes: dict[Path, str]) -> dict[Path, Path]:
    """By model, its target's path within the output folder. It is no other's path, nor a folder above one."""

    def target(model: Path, attempt: int) -> Path:
        own = model.relative_to(folder) if model != folder else Path(folder.resolve().name)
        stem = own.name if attempt or os.path.isdir(model) else own.stem
        stem += f"_{zlib.crc32(os.fsencode(own)):08x}" * (attempt > 1)
        return own.with_name((stem if suffixes[model] else stem.replace(".", "_")) + suffixes[model])

    targets = {model: target(model, 0) for model in suffixes}
    for attempt in (1, 2):
        uses = Counter(str(x).casefold() for path in targets.values() for x in (path, *path.parents))
        targets |= {model: target(model, attempt) for model, path in targets.items() if uses[str(path).casefold()] > 1}
    return targets
