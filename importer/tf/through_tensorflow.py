"""Keras models and tf.functions. Only TensorFlow can make a graph of these, so it is asked for a SavedModel."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from graphferry.formats.format import Source
from graphferry.importer.tf import trace_keras
from graphferry.importer.tf.trace_keras import KerasRefusal
from graphferry.ir import errors
from graphferry.ir.errors import BadArgument, Unsupported


def save_keras(source: Source, folder: Path, *, trusted: bool, plugins: Sequence[str]) -> None:
    """With `plugins` a file is loaded in a new process, as `tf.keras` must lead to the file's Keras from the start."""
    with as_own_errors():
        if source.path is not None and (plugins or source.python):
            _run_script(str(source.python or sys.executable), source.path, folder, trusted, plugins)
            return
        _import_tensorflow()
        if source.path is None:
            trace_keras.trace_model(source.live, folder)
        else:
            trace_keras.trace_file(source.path, folder, trusted=trusted)


def save_function(function: Any, folder: Path) -> None:
    tf = _import_tensorflow()
    try:
        if not isinstance(function, tf.types.experimental.ConcreteFunction):
            function = function.get_concrete_function()
        trace_keras.save_function(function, folder)
    except Exception as error:  # tracing runs the model's own Python, which may raise anything
        if isinstance(error, TypeError) and getattr(function, "input_signature", ()) is None:
            remedy = "Give it an input_signature, or give function.get_concrete_function(tf.TensorSpec(...), ...)."
            raise BadArgument("the tf.function does not say what its inputs are", remedy=remedy) from None
        raise Unsupported(f"TensorFlow cannot make a graph of it: {trace_keras.summary(error)}") from None


@contextmanager
def as_own_errors() -> Iterator[None]:
    try:
        yield
    except KerasRefusal as refusal:
        raise getattr(errors, refusal.kind)(refusal.cause, remedy=refusal.remedy) from None


def _import_tensorflow() -> ModuleType:
    try:
        import tensorflow
    except ImportError:
        remedy = "Install it: pip install 'graphferry[tensorflow]'. Or give --source-python a Python that has it."
        raise Unsupported("a Keras model can be read only through TensorFlow", remedy=remedy) from None
    return tensorflow


def _run_script(python: str, file: Path, folder: Path, trusted: bool, plugins: Sequence[str]) -> None:
    flags = ["--trust"] * trusted + [f"--plugin={name}" for name in plugins]
    command = [python, trace_keras.__file__, *flags, str(file.absolute()), str(folder)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if not done.stdout:
        last_line = done.stderr.strip().rpartition("\n")[2]
        if last_line.startswith("ModuleNotFoundError"):
            raise BadArgument(f"{python} cannot load a Keras file: {last_line}", remedy="Install TensorFlow there.")
        raise Unsupported(f"Keras crashed while it loaded the file (exit code {done.returncode}): {last_line}")
    if answer := json.loads(done.stdout):
        raise KerasRefusal(**answer)
