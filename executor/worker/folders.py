"""`contextlib.chdir`, which Python 3.9 lacks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def inside(folder: Path | None) -> Iterator[None]:
    if folder is None:
        yield
        return
    start = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(start)
