"""TensorFlow Lite."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from graphferry.formats.files import OpenFile
from graphferry.formats.format import Deployment, Format, Loader, Source, Written
from graphferry.formats.options import Reading, Writing
from graphferry.formats.summary import Summary
from graphferry.ir.graph import Graph
from graphferry.ir.precision.arithmetic import Arithmetic

if TYPE_CHECKING:
    from graphferry.formats.lite.records import LiteModel

_GPU, _MICRO = "litert-gpu", "litert-micro"


class _LiteFormat(Format):
    name = excerpt_format = "TFLite"
    suffix = ".tflite"
    file_suffixes = (".tflite", ".lite")
    runtimes = ("ai_edge_litert", "tensorflow")
    options = frozenset({"precision"})
    has_fixed_point = holds_signatures = True
    deployments = (
        Deployment("litert"),
        Deployment(_GPU, runner=_GPU, to_prove="To check it there, use a GPU, or install Debian's package chromium."),
        Deployment(
            _MICRO, runner=_MICRO, to_prove="To check it there: pip install --pre tflite-micro.", fixes_batch=True
        ),
    )

    def recognise(self, file: OpenFile) -> Source | None:
        return Source(self, file.path) if file.peek(4, 4) == b"TFL3" else None

    def signatures(self, source: Source) -> dict[str, list[str]]:
        from graphferry.formats.lite.names import default_first

        keys = default_first(signature.key for signature in _records(source).signatures)
        return {"": keys} if keys else {}

    def summarize(self, source: Source, reading: Reading) -> Summary:
        from graphferry.importer.lite.summary import summarize_lite
        from graphferry.verification.running.lite_probe import delegation_of

        assert source.path is not None
        return replace(summarize_lite(_records(source), reading), delegation=delegation_of(source.path))

    def read(self, source: Source, reading: Reading) -> Graph:
        from graphferry.importer.lite.importing import import_lite

        return import_lite(_records(source), reading)

    def explicit(self, source: Source, reading: Reading, outputs: Iterable[str]) -> Reading:
        from graphferry.importer.lite.boundary import choose_signature

        return reading._replace(signature=choose_signature(_records(source), reading.signature))

    def write(self, graph: Graph, path: Path, writing: Writing) -> Written:
        from graphferry.exporter.lite import write_lite

        return write_lite(graph, path, writing)

    def join(self, parts: Mapping[str, Path], path: Path) -> None:
        from graphferry.formats.lite.merging import merged
        from graphferry.formats.lite.writing import write_lite_model

        write_lite_model(path, merged({key: _records(Source(self, part)) for key, part in parts.items()}))

    def dry_run(self, graph: Graph, writing: Writing) -> None:
        from graphferry.exporter.lite import try_ops

        try_ops(graph, writing)

    def arithmetic(self, writing: Writing) -> Arithmetic:
        from graphferry.exporter.lite.arithmetic import LITERT_ARITHMETIC

        return LITERT_ARITHMETIC

    def native_ops(self, runtime: str) -> Mapping[str, str]:
        from graphferry.exporter.lite.runtimes import kernels_of
        from graphferry.formats.lite.schema import ENUMS

        kernels = sorted(kernels_of(runtime).kernels.items())
        return {op: ", ".join(kernel.versions) for op, kernel in kernels if op in ENUMS["BuiltinOperator"]}

    def faults(self, graph: Graph) -> list[str]:
        from graphferry.exporter.lite.interface import interface_faults

        return [fault.cause for fault in interface_faults(graph)]

    def loader(
        self, source: Source, reading: Reading, graph: Graph | None, *, runtime: str, device: str | None, trusted: bool
    ) -> Loader:
        from graphferry.executor.lite_session import LITERT, LiteSession
        from graphferry.executor.worker.lite_tools import open_cut
        from graphferry.verification.running.lite_probe import LiteProbe
        from graphferry.verification.running.lite_runtimes import gpu_loader, micro_loader

        assert source.path is not None
        package = runtime if runtime in self.runtimes else LITERT
        if reading.inputs or reading.outputs or reading.state:
            from graphferry.formats.lite.records import TYPE_NAMES
            from graphferry.importer.lite.boundary import find_boundary
            from graphferry.importer.lite.program import LiteProgram

            cut = find_boundary(LiteProgram(_records(source)), reading)
            state = graph.metadata.get("lite_state", {}) if graph else {}
            dtypes = {str(x.name): TYPE_NAMES[x.dtype] for x in (graph.inputs if graph else ()) if x.name in state}
            opening = partial(open_cut, source.path, cut.signature, package, cut.inputs, cut.outputs, state, dtypes)
            return Loader(opening, LiteProbe)
        on_gpu = (device or "").lower() == "gpu"
        session = partial(LiteSession, source.path, None if on_gpu else device, reading.signature, package)
        on_cpu = Loader(session, LiteProbe)
        if on_gpu or runtime == _GPU:
            return gpu_loader(source.path, reading.signature, None if on_gpu else on_cpu)
        return micro_loader(source.path, on_cpu) if runtime == _MICRO else on_cpu


def _records(source: Source) -> "LiteModel":
    from graphferry.formats.lite.reading import read_lite_model

    assert source.path is not None
    return read_lite_model(source.path)


LITE = _LiteFormat()
