"""Loads what `--plugin` names."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphferry.ir.errors import BadArgument
from graphferry.ir.plugin_loading import blamed

LOADED: list[str] = []  # TensorFlow's side loads them again, for their custom layers and ops


def load_plugins(names: Iterable[str], *, may_be_foreign: bool = False) -> None:
    """Each is a Python file's path, or a module's name. One that `may_be_foreign` may need the source's Python."""
    for name in names:
        with blamed(f"the plug-in {name!r} cannot be loaded"), suppress(*[ModuleNotFoundError] * may_be_foreign):
            _load_file(Path(name)) if is_file(name) else importlib.import_module(name)
        LOADED.append(name)


def is_file(name: str) -> bool:
    return name.endswith(".py") or Path(name).name != name


def _load_file(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(f"graphferry_plugin_{len(sys.modules)}", path)
    if spec is None or not path.is_file():
        raise BadArgument("there is no such Python file", file=path, remedy="Give --plugin a .py file or a module.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Not through the bytecode cache, which misses an edit that keeps the file's size within one second.
    exec(compile(path.read_bytes(), str(spec.origin), "exec"), module.__dict__)
