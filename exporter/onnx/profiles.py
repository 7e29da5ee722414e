"""The runtimes that an ONNX file can be written for, by the names that `--runtime` takes."""

from graphferry.exporter.onnx.runtimes.onnx_runtime import onnx_runtime, onnx_runtime_web
from graphferry.exporter.onnx.targets import Profile


def profile_of(runtime: str | None) -> Profile:
    match (runtime or "onnxruntime").split("-"):
        case ["tensorrt"]:
            from graphferry.exporter.onnx.runtimes.tensorrt import TENSORRT

            return TENSORRT
        case [_, "web"]:
            return onnx_runtime_web()
        case [_, version]:
            return onnx_runtime(int(version.split(".")[1]))
    return onnx_runtime()
