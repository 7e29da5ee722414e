"""Makes a target appear whole or not at all, and never at the cost of the source or of an unrelated folder."""

import ctypes
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from graphferry.exporter.inheritance import inherit_access, inherit_other_files
from graphferry.exporter.scratch import SET_ASIDE, scratch_folder
from graphferry.formats.paths import suffix_of
from graphferry.ir.errors import BadArgument, Error

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # macOS has the same number for RENAME_SWAP
_LOCKS_OPEN_FILES = sys.platform == "win32"  # so what a check still has open cannot be moved, and a copy goes instead


class Staging:
    """Write at `path`, check what was written, then `publish`. Leaving the block removes whatever is not published.

    A target that is a link is written through.
    """

    path: Path

    def __init__(self, target: str | os.PathLike[str], source: str | os.PathLike[str] | None = None) -> None:
        self._link = Path(os.path.abspath(target))
        self.target = Path(os.path.realpath(self._link)) if self._link.is_symlink() else self._link
        self._spelt = target
        self._stack = ExitStack()
        self._source = None if source is None else Path(os.path.abspath(source))

    def __enter__(self) -> Self:
        try:
            self._check_source()
            self._check_replaceable()
            home = next(folder for folder in self.target.parents if folder.exists())
            self._scratch = self._stack.enter_context(scratch_folder(home))
        except OSError as fault:
            raise self._failure(fault) from None
        self.path = self._scratch / self.target.name
        return self

    def __exit__(self, _kind: object, fault: BaseException | None, _trace: object) -> None:
        self._stack.close()
        if isinstance(fault, OSError):
            raise self._failure(fault) from None

    def publish(self) -> None:
        self._check_replaceable()  # minutes may have passed
        self.target.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._move()
        except PermissionError:
            if not _LOCKS_OPEN_FILES:
                raise
            spare = self._stack.enter_context(scratch_folder(self._scratch.parent))
            self._scratch = Path(shutil.copytree(self._scratch, spare, symlinks=True, dirs_exist_ok=True))
            self.path = self._scratch / self.path.name
            self._move()

    def _move(self) -> None:
        if not self.path.is_dir():
            self._publish_file()
        elif os.path.lexists(self.target):
            if _is_saved_model(self.target):
                inherit_other_files(self.target, self.path)
            inherit_access(self.target, self.path)
            _exchange(self.path, self.target)
        else:
            self.path.rename(self.target)

    def _publish_file(self) -> None:
        """A data file is named after its content, so the old model stays whole until the new one takes its place."""
        from graphferry.formats.onnx.writing import is_data_file_of

        def data_files(folder: Path) -> list[Path]:
            return [path for path in folder.iterdir() if is_data_file_of(self.target.name, path.name)]

        fresh = {self.target.with_name(path.name): path for path in data_files(self._scratch)}
        stale = set(data_files(self.target.parent)) - fresh.keys()
        if stale:
            stale = (stale & _external_data(self.target)) - _external_data(self._source)
        for destination, path in fresh.items():
            inherit_access(self.target, path)
            path.replace(destination)
            if not os.path.lexists(near_link := self._link.with_name(path.name)):  # a runtime looks beside the link
                near_link.symlink_to(destination)
        inherit_access(self.target, self.path)
        self.path.replace(self.target)
        for path in stale:
            path.unlink(missing_ok=True)
            if (near_link := self._link.with_name(path.name)).is_symlink() and not near_link.exists():
                near_link.unlink()

    def _check_source(self) -> None:
        if self._source is None or not self._source.exists():
            return
        source, remedy = self._source, "Choose another target."
        if source.name.lower() in _SAVED_MODEL_FILES and (source.parent / "variables").is_dir():
            source = source.parent
        if _is_same(self.target, source):
            raise BadArgument("the target is the source", remedy=remedy, file=self._spelt)
        if any(_is_same(folder, source) for folder in self.target.parent.joinpath("_").resolve().parents):
            raise BadArgument("the target is inside the source's folder", remedy=remedy, file=self._spelt)
        if any(_is_same(folder, self.target) for folder in (*source.parents, *source.resolve().parents)):
            raise BadArgument("the source is inside the target's folder", remedy=remedy, file=self._spelt)
        is_near = self.target.is_file() and self.target.parent.resolve().is_relative_to(source.parent.resolve())
        if (
            is_near
            and not _begins_as_onnx(self.target)
            and any(_is_same(path, self.target) for path in _external_data(source))
        ):
            raise BadArgument("the target holds the source's weights", remedy=remedy, file=self._spelt)

    def _check_replaceable(self) -> None:
        target, remedy = self.target, "Choose another target, or remove it yourself."
        if target.is_symlink():
            raise BadArgument("the target is a link that leads in a circle", remedy=remedy, file=self._spelt)
        if not target.exists():
            return
        if suffix_of(self._spelt):
            if not target.is_file():
                raise BadArgument("the target exists, and is not a regular file", remedy=remedy, file=self._spelt)
        elif not target.is_dir() or (any(target.iterdir()) and not _is_saved_model(target)):
            raise BadArgument("the target exists, and is not a SavedModel", remedy=remedy, file=self._spelt)

    def _failure(self, fault: OSError) -> Error:
        remedy = "Check the folder's permissions and free space, or choose another target."
        return Error(f"cannot be written: {fault.strerror or fault}", remedy=remedy, file=self._spelt)


def _is_same(a: Path, b: Path) -> bool:
    return a.exists() and b.exists() and a.samefile(b)


def _is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _SAVED_MODEL_FILES)


def _begins_as_onnx(path: Path) -> bool:
    """Spares the usual rerun a second reading of the source."""
    with path.open("rb") as stream:
        return path.suffix.lower() == ".onnx" and stream.read(1) == b"\x08"  # the key of ir_version


def _external_data(model: Path | None) -> set[Path]:
    """The data files of `model`, if it is an ONNX file."""
    from graphferry.formats.onnx.records import read_model

    try:
        return set(read_model(model).external_paths) if model and model.is_file() else set()
    except Error:
        return set()


def _exchange_at_once(a: Path, b: Path) -> bool:
    if sys.platform == "win32":
        return False
    library, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)
    if hasattr(library, "renameat2"):
        return bool(library.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE) == 0)
    return hasattr(library, "renamex_np") and library.renamex_np(first, second, _RENAME_EXCHANGE) == 0


def _exchange(new: Path, old: Path) -> None:
    """Put a folder in the place of another: in one step where the file system can, else in two."""
    if _exchange_at_once(new, old):
        return
    aside = new.with_name(SET_ASIDE)
    try:
        old.rename(aside)
        new.rename(old)
    finally:
        if not os.path.lexists(old):
            aside.rename(old)
