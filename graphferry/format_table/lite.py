"""TensorFlow Lite."""

from functools import partial
from pathlib import Path

from graphferry.formats.files import OpenFile
from graphferry.formats.format import Format, Loader, Source, Written
from graphferry.formats.options import Reading, Writing
from graphferry.ir.graph import Graph


class _LiteFormat(Format):
    name = "TFLite"
    suffix = ".tflite"
    runtimes = ("ai_edge_litert",)

    def recognise(self, file: OpenFile) -> Source | None:
        return Source(self, file.path) if file.peek(4, 4) == b"TFL3" else None

    def write(self, graph: Graph, path: Path, writing: Writing) -> Written:
        from graphferry.exporter.tf.lite import write_lite

        return write_lite(graph, path, writing)

    def dry_run(self, graph: Graph, writing: Writing) -> None:
        from graphferry.exporter.tf.translation import try_ops
        from graphferry.mappings.to_tf.registry import TENSORFLOW_LITE

        try_ops(graph, TENSORFLOW_LITE)

    def faults(self, graph: Graph) -> list[str]:
        from graphferry.exporter.tf.translation import interface_faults

        return interface_faults(graph)

    def loader(
        self, source: Source, reading: Reading, graph: Graph | None, *, runtime: str, device: str | None, trusted: bool
    ) -> Loader:
        from graphferry.executor.lite_session import LiteSession
        from graphferry.verification.running.lite_probe import LiteProbe

        assert source.path is not None
        return Loader(partial(LiteSession, source.path, device, reading.signature), LiteProbe)


LITE = _LiteFormat()
