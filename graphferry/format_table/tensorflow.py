"""TensorFlow's own files: the GraphDef, the SavedModel and the TF1 checkpoint."""

from collections.abc import Iterable
from pathlib import Path

from graphferry.formats.files import OpenFile
from graphferry.formats.format import Format, Loader, Source, Written
from graphferry.formats.options import Reading, Writing
from graphferry.formats.sniffing import message_in
from graphferry.formats.summary import Summary
from graphferry.formats.tf.checkpoint_state import checkpoint_of, latest_checkpoint
from graphferry.ir.graph import Graph


class _TensorFlowFormat(Format):
    """Its name is that of its protobuf message."""

    runtimes = ("tensorflow",)

    def recognise(self, file: OpenFile) -> Source | None:
        message, is_text = message_in(file)
        return Source(self, file.path, is_text) if message == self.name else None

    def signatures(self, source: Source) -> dict[str, list[str]]:
        from graphferry.importer.tf.signatures import list_signatures

        return list_signatures(source)

    def summarize(self, source: Source, reading: Reading) -> Summary:
        from graphferry.importer.tf.summary import summarize_tensorflow

        return summarize_tensorflow(source, reading)

    def read(self, source: Source, reading: Reading) -> Graph:
        from graphferry.importer.tf.importing import import_tensorflow
        from graphferry.importer.tf.model import open_model

        return import_tensorflow(open_model(source, reading.tag), reading)

    def tensors(self, source: Source, reading: Reading) -> dict[str, str]:
        from graphferry.importer.tf.model import open_model
        from graphferry.importer.tf.tensor_listing import list_tensors

        return list_tensors(open_model(source, reading.tag), reading)

    def dry_run(self, graph: Graph, writing: Writing) -> None:
        from graphferry.exporter.tf.translation import try_ops

        try_ops(graph)

    def faults(self, graph: Graph) -> list[str]:
        from graphferry.exporter.tf.translation import interface_faults

        return interface_faults(graph)

    def loader(
        self, source: Source, reading: Reading, graph: Graph | None, *, runtime: str, device: str | None, trusted: bool
    ) -> Loader:
        from graphferry.importer.tf.decoding.forms import source_inputs
        from graphferry.importer.tf.hazards import refuse_hazards
        from graphferry.importer.tf.model import open_model
        from graphferry.importer.tf.signatures import choose_signature
        from graphferry.plugin_files import LOADED
        from graphferry.verification.running.tensorflow_loader import tensorflow_loader

        model = open_model(source, reading.tag)
        if not trusted:
            if graph is not None:  # under their full names
                inputs = [name for name in source_inputs(graph) if name not in graph.state]
                later = {f"{name}_next" for name in graph.state}
                outputs = [str(x.name) for x in graph.outputs if x.name not in later]
                reading = reading._replace(inputs=inputs, outputs=outputs)
            refuse_hazards(model, reading, source.path)
        return tensorflow_loader(source, model, choose_signature(model, reading.signature), graph, device, LOADED)


class _GraphDefFormat(_TensorFlowFormat):
    name = "GraphDef"
    suffix = ".pb"
    file_suffixes = (".pb", ".graphdef")
    classes = ("tensorflow.GraphDef",)
    lists_outputs = False
    has_one_namespace = True

    def explicit(self, source: Source, reading: Reading, outputs: Iterable[str]) -> Reading:
        return reading._replace(outputs=list(outputs))

    def write(self, graph: Graph, path: Path, writing: Writing) -> Written:
        from graphferry.exporter.tf.graph_def import write_graph

        return write_graph(graph, path, writing)

    def faults(self, graph: Graph) -> list[str]:
        from graphferry.exporter.tf.graph_def import size_faults

        return super().faults(graph) + size_faults(graph)


class _SavedModelFormat(_TensorFlowFormat):
    name = "SavedModel"
    suffix = ""

    def recognise_folder(self, folder: Path) -> Path | None:
        """Of numbered versions, as TensorFlow Serving keeps them, the highest."""
        versions = sorted(
            (x for x in folder.iterdir() if x.name.isdecimal() and x.is_dir()), key=lambda x: -int(x.name)
        )
        entries = (entry for candidate in (folder, *versions) for entry in sorted(candidate.iterdir()))
        return next(
            (x for x in entries if x.name.lower() in ("saved_model.pb", "saved_model.pbtxt") and x.is_file()), None
        )

    def parts(self, path: Path) -> list[Path]:
        return [path, path.with_name("variables"), path.with_name("assets")]

    def home(self, path: Path) -> Path:
        return path.parent if path.stem == "saved_model" else path

    def explicit(self, source: Source, reading: Reading, outputs: Iterable[str]) -> Reading:
        from graphferry.importer.tf.model import open_model
        from graphferry.importer.tf.signatures import choose_signature

        model = open_model(source, reading.tag)
        tag = ",".join(sorted(model.meta.meta_info_def.tags))
        return reading._replace(signature=choose_signature(model, reading.signature), tag=tag)

    def write(self, graph: Graph, path: Path, writing: Writing) -> Written:
        from graphferry.exporter.tf.saved_model import write_folder

        return write_folder(graph, path, writing)


class _CheckpointFormat(_TensorFlowFormat):
    name = "MetaGraphDef"

    def recognise_folder(self, folder: Path) -> Path | None:
        metas = [entry for entry in folder.iterdir() if entry.suffix.lower() == ".meta" and entry.is_file()]
        if len(metas) < 2:
            return next(iter(metas), None)
        latest = Path(f"{latest_checkpoint(folder)}.meta")
        return latest if latest in metas else None

    def parts(self, path: Path) -> list[Path]:
        prefix = f"{checkpoint_of(path).name}."
        beside = (file for file in sorted(path.parent.iterdir()) if file.name.startswith(prefix))
        return [path, *(file for file in beside if file.name.removeprefix(prefix).startswith(("index", "data-")))]


GRAPH_DEF, SAVED_MODEL, META_GRAPH = _GraphDefFormat(), _SavedModelFormat(), _CheckpointFormat()
