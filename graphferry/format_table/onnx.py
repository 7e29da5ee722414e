"""ONNX."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from graphferry.formats.files import OpenFile
from graphferry.formats.format import Deployment, Format, Loader, Source, Written
from graphferry.formats.options import Reading, Writing
from graphferry.formats.sniffing import message_in
from graphferry.formats.summary import Summary
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.target import Target
from graphferry.ir.types import TensorType

_WEB = "onnxruntime-web"


class Onnx(Format):
    name = excerpt_format = "ONNX"
    suffix = ".onnx"
    file_suffixes = (".onnx",)
    classes = ("onnx.ModelProto",)
    runtimes = ("onnxruntime", "openvino")
    options = frozenset({"opset", "extensions", "keep_unknown", "precision"})
    deployments = (
        Deployment("onnxruntime"),
        Deployment(
            "onnxruntime-1.N (from 1.16)",
            r"onnxruntime-1\.(1[6-9]|[2-9][0-9])(\.[0-9]+)?",
            to_prove="To check it there, give --target-python an interpreter that has that release.",
        ),
        Deployment(_WEB, runner=_WEB, to_prove=f"To check it there, install Node, and run `npm install {_WEB}`."),
        Deployment("tensorrt", to_prove="It follows the table of TensorRT's parser; check it with trtexec on a GPU."),
    )
    usual_target = "SavedModel"
    has_complex = False
    has_one_namespace = True
    has_maps = True

    def recognise(self, file: OpenFile) -> Source | None:
        return Source(self, file.path) if message_in(file) == (self.name, False) else None

    def parts(self, path: Path) -> list[Path]:
        from graphferry.formats.onnx.records import read_model

        return [path, *read_model(path).external_paths]

    def summarize(self, source: Source, reading: Reading) -> Summary:
        from graphferry.importer.onnx.summary import summarize_onnx

        return summarize_onnx(source.path or source.live, reading.inputs, reading.outputs)

    def read(self, source: Source, reading: Reading) -> Graph:
        from graphferry.importer.onnx import import_onnx

        if reading.signature is not None or reading.tag is not None:
            raise BadArgument("an ONNX model has no signatures or tags")
        return import_onnx(source.path or source.live, reading)

    def tensors(self, source: Source, reading: Reading) -> dict[str, str]:
        from graphferry.formats.onnx.records import read_model
        from graphferry.importer.onnx.tensor_listing import list_tensors

        return list_tensors(read_model(source.path or source.live), reading)

    def write(self, graph: Graph, path: Path, writing: Writing) -> Written:
        from graphferry.exporter.onnx import write_onnx

        return write_onnx(graph, path, writing)

    def dry_run(self, graph: Graph, writing: Writing) -> None:
        from graphferry.exporter.onnx import lowered

        lowered(graph, writing)

    def target(self, writing: Writing) -> Target:
        from graphferry.exporter.onnx import newest_target

        return newest_target(writing)

    def arithmetic(self, writing: Writing) -> Arithmetic:
        from graphferry.exporter.onnx.arithmetic import ONNX_RUNTIME, TENSORRT

        return TENSORRT if writing.runtime == "tensorrt" else ONNX_RUNTIME

    def native_ops(self, runtime: str) -> Mapping[str, str]:
        from graphferry.exporter.onnx.native_ops import native_ops
        from graphferry.exporter.onnx.profiles import profile_of

        return native_ops(profile_of(runtime))

    def loader(
        self, source: Source, reading: Reading, graph: Graph | None, *, runtime: str, device: str | None, trusted: bool
    ) -> Loader:
        from graphferry.executor.devices import CPU
        from graphferry.executor.node import find_package
        from graphferry.executor.openvino_session import OpenVinoSession
        from graphferry.executor.web_session import WebSession
        from graphferry.formats.runtime import Probe, Rejected
        from graphferry.importer.onnx.channel_blocks import local_block_size
        from graphferry.verification.running.onnx_probe import cut_loader, onnx_loader

        model, device = source.path or source.live.SerializeToString(), device or CPU
        if graph is not None and graph.metadata.get("channel_block") not in (None, local_block_size()):
            raise Rejected(
                "ONNX Runtime computes this file wrongly on this kind of processor. For a proof, run graphferry verify"
                " on the model that it was saved from"
            )
        fault = _runtime_fault(graph) if graph is not None and runtime == "onnxruntime" else None
        if graph is not None and (reading.inputs or reading.outputs or reading.shapes):
            fed = {str(x.name): x.dtype for x in graph.inputs if isinstance(x.type, TensorType)}
            return cut_loader(model, fed, [str(x.name) for x in graph.outputs], device)._replace(fault=fault)
        if runtime == "openvino":
            return Loader(partial(OpenVinoSession, model, device), Probe)
        if runtime == _WEB and source.path and (package := find_package(_WEB)):
            return Loader(partial(WebSession, source.path, package))
        return onnx_loader(model, device)._replace(fault=fault)


def _runtime_fault(graph: Graph) -> str | None:
    """How ONNX Runtime departs from the standard in this source."""
    for node in graph.walk():
        is_dilated = max(node.attrs.get("dilations") or [1]) > 1
        if is_dilated and node.attrs.get("ceil_mode") and node.attrs.get("count_include_pad"):
            return f"ONNX Runtime miscounts the last window of {node}, against the standard"
        if is_dilated and str(node.attrs.get("auto_pad")).startswith("SAME"):
            return f"ONNX Runtime leaves the dilation out of the SAME padding of {node}, against the standard"
        if node.op == "StringSplit" and not node.attrs.get("delimiter"):
            return f"ONNX Runtime splits at spaces alone in {node}, where the standard splits at any white space"
    return None


ONNX = Onnx()
