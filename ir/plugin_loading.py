"""The plug-ins that installed packages declare. They load when a table is first read, so `--help` never waits."""

import importlib
import importlib.metadata
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from graphferry.ir.errors import Error

GROUP = "graphferry.plugins"
_PLUMBING = ("graphferry", "importlib", "contextlib")
_lock = threading.RLock()
_has_begun = False


def load_installed() -> None:
    global _has_begun
    with _lock:
        if _has_begun:  # a plug-in that is loading comes back here
            return
        _has_begun = True
        try:
            for entry in sorted(importlib.metadata.entry_points(group=GROUP), key=lambda entry: entry.name):
                remedy = f"Mend or uninstall the package {entry.dist and entry.dist.name}."
                with blamed(f"the plug-in {entry.name!r} cannot be loaded", remedy):
                    importlib.import_module(entry.module)
        except BaseException:
            _has_begun = False
            raise


@contextmanager
def blamed(what: str, remedy: str | None = None) -> Iterator[None]:
    """Report a fault of a plug-in as its own, with the line that it is on."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as fault:
        frames = traceback.walk_tb(fault.__traceback__)
        foreign = (x for x in frames if x[0].f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING)
        place = next((f" ({frame.f_code.co_filename}, line {line})" for frame, line in foreign), "")
        raise Error(f"{what}: {type(fault).__name__}: {fault}{place}", remedy=remedy) from fault
