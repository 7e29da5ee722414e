"""The formats. A new one is a module here and a row below."""

import os

from graphferry.format_table.keras import FUNCTION, KERAS
from graphferry.format_table.lite import LITE
from graphferry.format_table.onnx import ONNX
from graphferry.format_table.tensorflow import GRAPH_DEF, META_GRAPH, SAVED_MODEL
from graphferry.format_table.tfjs import TFJS
from graphferry.formats.format import Deployment, Format
from graphferry.formats.paths import suffix_of
from graphferry.ir.errors import BadArgument

# A file or folder belongs to the first that recognises it.
_ROWS = (ONNX, SAVED_MODEL, GRAPH_DEF, KERAS, META_GRAPH, LITE, TFJS, FUNCTION)
FORMATS: dict[str, Format] = {format.name: format for format in _ROWS}
WRITTEN: dict[str, Format] = {format.suffix: format for format in _ROWS if format.suffix is not None}


def format_of_target(path: str | os.PathLike[str]) -> Format:
    suffix = suffix_of(path)
    if suffix.lower() not in WRITTEN:
        remedy = "End the target in .onnx, .pb (GraphDef) or .tflite, or give a SavedModel no suffix, or a last /."
        raise BadArgument(f"the suffix {suffix!r} names no format that can be written", remedy=remedy, file=path)
    return WRITTEN[suffix.lower()]


def find_deployment(runtime: str) -> tuple[Format, Deployment]:
    """What `--runtime` names, with the format that it loads."""
    known = [(format, deployment) for format in WRITTEN.values() for deployment in format.deployments]
    for format, deployment in known:
        if deployment.answers_to(runtime):
            return format, deployment
    remedy = f"Choose one of {', '.join(deployment.name for _, deployment in known)}."
    raise BadArgument(f"no file can be written for the runtime {runtime!r}", remedy=remedy)
