"""Another Python than graphferry's own, which has the user's framework."""

import os
import shutil
from pathlib import Path

from graphferry.ir.errors import BadArgument

GIVE_AN_INTERPRETER = "Give the interpreter of an environment, such as venv/bin/python."


def find_python(given: str | os.PathLike[str] | None) -> Path | None:
    """`given` is an interpreter, a command on the PATH, or the folder of an environment."""
    if given is None:
        return None
    inside = [Path(given, place) for place in ("bin/python", "Scripts/python.exe", "python.exe")]
    found = next(filter(None, map(shutil.which, (given, *inside))), None)
    if found is None:
        raise BadArgument("there is no Python interpreter here", remedy=GIVE_AN_INTERPRETER, file=given)
    return Path(os.path.abspath(found))  # not resolved: a venv's python is a link out of it
