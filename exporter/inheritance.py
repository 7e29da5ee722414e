"""What a new target takes over from the one that it replaces: its permissions, and the user's files in its folder."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from graphferry.ir.errors import Error

_OF_THE_MODEL = (
    "saved_model.pb",
    "saved_model.pbtxt",
    "fingerprint.pb",
    "keras_metadata.pb",
    "debug/saved_model_debug_info.pb",
    "variables/variables.index",
    "variables/variables.data-*-of-*",
)


def inherit_access(old: Path, new: Path) -> None:
    """In a folder, each entry gets those of the old entry of its name."""
    if not old.exists() or old.is_dir() != new.is_dir() or new.is_symlink() or old.samefile(new):
        return
    for entry in new.iterdir() if new.is_dir() else ():
        inherit_access(old / entry.name, entry)
    status = old.stat()
    if sys.platform != "win32":
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):  # few users may give a file away
                os.chown(new, *owner)
    with contextlib.suppress(OSError):  # some file systems have no modes
        shutil.copymode(old, new)


def inherit_other_files(old: Path, new: Path) -> None:
    """`old` and `new` are SavedModels. The old one stays whole, so the two can then be exchanged in one step."""
    own = {path for pattern in _OF_THE_MODEL for path in old.glob(pattern)} | _assets(old)
    _carry(old, new, own)


def _carry(old: Path, new: Path, own: set[Path]) -> None:
    for entry in set(old.iterdir()) - own:
        twin = new / entry.name
        if entry.is_dir() and not entry.is_symlink():
            twin.mkdir(exist_ok=True)
            _carry(entry, twin, own)
        elif entry.is_symlink() and not twin.exists():
            shutil.copy2(entry, twin, follow_symlinks=False)
        elif not twin.exists():
            try:
                os.link(entry, twin)
            except OSError:
                shutil.copy2(entry, twin)


def _assets(folder: Path) -> set[Path]:
    """Those that the model names. If it cannot be read, all count as the user's."""
    from graphferry.formats.files import OpenFile
    from graphferry.formats.tf import schemas

    if (folder / "assets").is_dir() and (folder / "saved_model.pb").is_file():
        with contextlib.suppress(Error):
            metas = schemas.parse_file("SavedModel", OpenFile(folder / "saved_model.pb"), text=False).meta_graphs
            return {folder / "assets" / asset.filename for meta in metas for asset in meta.asset_file_def}
    return set()
