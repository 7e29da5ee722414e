"""Hidden folders to write in. One that a killed process left behind goes when the next is made beside it."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform != "win32":
    import fcntl

SET_ASIDE = "replaced.old"  # a folder that holds this may hold the only copy of a model
_PREFIX, _SUFFIX = ".graphferry-", ".partial"


@contextmanager
def scratch_folder(home: Path) -> Iterator[Path]:
    for other in home.iterdir():
        if re.fullmatch(rf"{re.escape(_PREFIX)}\w{{8}}{re.escape(_SUFFIX)}", other.name):
            with _locked(other) as is_abandoned:
                # An empty one may be so new that its maker has not locked it yet.
                if is_abandoned and any(other.glob("*")) and not (other / SET_ASIDE).exists():
                    shutil.rmtree(other, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, home))
    with _locked(folder, waits=True):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path, *, waits: bool = False) -> Iterator[bool]:
    """Tells whether the lock was had. The system releases it when its process dies."""
    descriptor, is_held = None, False
    try:
        if sys.platform != "win32":
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            is_held = True
    except OSError:  # in use, or a file system without locks
        pass
    try:
        yield is_held
    finally:
        if descriptor is not None:
            os.close(descriptor)
