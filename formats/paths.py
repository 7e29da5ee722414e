"""The paths of models, and those that a model names, which may not lead out of its folder."""

import os
import re
from pathlib import Path, PureWindowsPath

from graphferry.ir.errors import InvalidModel


def file_inside(folder: Path, name: str, *, what: str) -> Path:
    """The regular file `name` in `folder`; `what` says in errors what it is, such as "asset"."""
    spelled = PureWindowsPath(name)  # knows both separators, and drives
    if "\0" in name or spelled.anchor or ".." in spelled.parts:
        raise InvalidModel(f"the {what} {name!r} points outside the model's folder")
    path = folder / name
    try:
        target = path.resolve(strict=True)
    except (OSError, RuntimeError, ValueError):  # RuntimeError is a loop of links
        remedy = "Copy or download the model again, with all of its files."
        raise InvalidModel(f"the {what} {name!r} is missing", remedy=remedy) from None
    home = folder.resolve()
    if not target.is_relative_to(home) and not _is_cached_blob(target, home):
        remedy = "If you trust the link, replace it with a copy of the file (cp -L)."
        raise InvalidModel(f"the {what} {name!r} links to a file outside the model's folder", remedy=remedy)
    if not target.is_file():
        raise InvalidModel(f"the {what} {name!r} is not a regular file")
    return path


def _is_cached_blob(target: Path, home: Path) -> bool:
    """The Hugging Face cache links REPO/snapshots/REVISION/NAME to REPO/blobs/HASH."""
    return target.parent.name == "blobs" and home.is_relative_to(target.parent.with_name("snapshots"))


def suffix_of(target: str | os.PathLike[str]) -> str:
    """A version, as in resnet_v1.5, is no suffix, and a path that ends in a slash is a folder's."""
    suffix = Path(target).suffix
    return "" if re.match(r"\.v?\d", suffix) or os.fspath(target).endswith(("/", os.sep)) else suffix


def files_in(parts: list[Path]) -> list[Path]:
    return sorted({file for path in parts for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()})
