"""Files that get mistaken for models that graphferry reads, and what to do about each."""

import re
from collections.abc import Sequence

from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile
from graphferry.ir.errors import Unsupported

_UNPACK = "Unpack it, and give the model inside."
_TO_ONNX = "Export it to ONNX with the framework that wrote it."
_FROM_TORCH = "Export it with torch.onnx.export."
_WEIGHTS_ONLY = "It holds weights but no graph: load it in its framework, and export the model from there."
_ORIGINAL = "Give the model that it was made from."
_TEXT = rb"(?:\xef\xbb\xbf)?\s*"
# (how the file starts, what it is, the remedy)
_SIGNATURES = [
    (_TEXT + rb"(?i:<!doctype html|<html|<head|<body|<!--)", "an HTML page", "Download the raw file, not its page."),
    (rb"\x1f\x8b", "one file compressed with gzip", _UNPACK),
    (rb"BZh\d", "one file compressed with bzip2", _UNPACK),
    (rb"\xfd7zXZ\0", "one file compressed with xz", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "a PyTorch checkpoint", _FROM_TORCH),
    (rb"\x80[\x02-\x05]", "a Python pickle, as PyTorch and scikit-learn write", _TO_ONNX),
    (rb".{4}\0\0\0\0\{", "a safetensors file", _WEIGHTS_ONLY),
    (rb".{4}ORTM", "an ONNX Runtime (.ort) model", _ORIGINAL),
    (rb".{4}ET\d\d", "an ExecuTorch program", _ORIGINAL),
    (rb"ftrt|ptrt", "a TensorRT engine", _ORIGINAL),
    (_TEXT + rb'(?:#[^\n]*\n\s*)*name\s*:\s*".*\blayers?\s*\{', "a Caffe network", _TO_ONNX),
    (rb"\xff\xfe|\xfe\xff", "text in UTF-16", "If it is a text GraphDef, save it as UTF-8."),
    (rb".{12}\x09.{8}\x1a.brain\.Event", "a TensorBoard log", "Give the checkpoint or SavedModel of that run."),
    (rb"GGUF", "a GGUF model", _ORIGINAL),
    (rb"\x93NUMPY", "a NumPy array", "Sample data goes with --data."),
    (_TEXT + rb"(?:<\?xml[^>]*>\s*)?<net\b", "an OpenVINO model", _ORIGINAL),
    (_TEXT + rb"<\?xml", "an XML document, perhaps a server's error page", DOWNLOAD_AGAIN),
    (_TEXT + rb"(?:<\s*)?ir_version\s*:", "an ONNX model as text", "Save it in binary form with onnx.save."),
    (_TEXT + rb"[{\[]\s*[\"{]", "a JSON document", "Give the model's own file."),
]


def refuse_foreign(file: OpenFile, head: bytes) -> None:
    """Raise if `head`, the start of `file`, shows a format that graphferry does not read."""
    for pattern, what, remedy in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            raise Unsupported(f"this is {what}, not a model that graphferry reads", remedy=remedy, file=file.path)


def refuse_foreign_zip(file: OpenFile, names: Sequence[str]) -> None:
    """Raise if the `names` in the zip archive `file` show a format that graphferry does not read."""
    if any(name.endswith(("/data.pkl", "/archive_format")) for name in names):
        what, remedy = "a PyTorch checkpoint", _FROM_TORCH
    elif names and all(name.endswith(".npy") for name in names):
        what, remedy = "a NumPy archive", "Sample data goes with --data."
    else:
        return
    raise Unsupported(f"this is {what}, not a model that graphferry reads", remedy=remedy, file=file.path)
