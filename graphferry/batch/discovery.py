"""Gives each model of a folder a place in another."""

import os
import zlib
from collections import Counter
from pathlib import Path

from graphferry.detection import detect
from graphferry.formats.format import Format
from graphferry.ir.errors import Error
from graphferry.model_search import ARCHIVE_ENDING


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
        stem = ARCHIVE_ENDING.sub("", own.name) if not attempt and ARCHIVE_ENDING.search(own.name) else stem
        stem += f"_{zlib.crc32(os.fsencode(own)):08x}" * (attempt > 1)
        return own.with_name((stem if suffixes[model] else stem.replace(".", "_")) + suffixes[model])

    targets = {model: target(model, 0) for model in suffixes}
    for attempt in (1, 2):
        uses = Counter(str(x).casefold() for path in targets.values() for x in (path, *path.parents))
        targets |= {model: target(model, attempt) for model, path in targets.items() if uses[str(path).casefold()] > 1}
    return targets
