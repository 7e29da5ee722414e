"""Write a TensorFlow Lite file, by way of a SavedModel and TensorFlow's own converter.

The converter runs in a process of its own: it logs without restraint, and aborts on some models.
"""

import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from graphferry.exporter.tf.saved_model import write_folder
from graphferry.formats.format import Written
from graphferry.formats.options import Writing
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph
from graphferry.mappings.to_tf.registry import TENSORFLOW_LITE

_CONVERT = """
import pathlib, sys, tensorflow
pathlib.Path(sys.argv[2]).write_bytes(tensorflow.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())
"""
_MISSING_OP = re.compile(r"'tf\.(\w+)' op is neither a custom op nor a flex op")


def write_lite(graph: Graph, path: Path, writing: Writing) -> Written:
    if importlib.util.find_spec("tensorflow") is None:
        raise Unsupported("a .tflite target needs TensorFlow", remedy="Run: pip install 'graphferry[tensorflow]'")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        written = write_folder(graph, Path(scratch), writing, TENSORFLOW_LITE)
        command = [sys.executable, "-P", "-c", _CONVERT, scratch, str(path)]
        converter = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if converter.returncode:
        raise Unsupported(
            _cause(converter.stderr),
            remedy="Pin dynamic sizes with --shape NAME=DIMS, or write a SavedModel: give a target with no suffix.",
        )
    return written


def _cause(log: str) -> str:
    if missing := sorted(set(_MISSING_OP.findall(log))):
        return f"TensorFlow Lite has no builtin op for {', '.join(missing)}, at this model's dtypes and shapes"
    errors = re.findall(r"error: (.*)", log) or log.strip().splitlines()[-1:] or ["it crashed"]
    return f"TensorFlow's converter refused the model: {errors[0][:300]}"
