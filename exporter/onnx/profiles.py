"""The runtimes that an ONNX file can be written for, by the names that `--runtime` takes."""

from graphferry.exporter.onnx.runtimes.onnx_runtime import onnx_runtime
from graphferry.exporter.onnx.targets import Profile


def profile_of(runtime: str | None) -> Profile:
    _, _, version = (runtime or "").partition("-")
    return onnx_runtime(int(version.split(".")[1])) if version else onnx_runtime()
