"""TensorFlow.js: graph models and layers models. Either is restated as a SavedModel, and read from that."""

import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from graphferry.format_table.tensorflow import SAVED_MODEL
from graphferry.formats.files import OpenFile
from graphferry.formats.format import Format, Source
from graphferry.formats.options import Reading
from graphferry.formats.runtime import Host, Loader, Probe
from graphferry.formats.sniffing import HEAD_SIZE
from graphferry.formats.summary import Summary
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph

_PACKAGE = "@tensorflow/tfjs"
_IN_NODE = "graphferry.executor.tfjs_session"
_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{.*"(?:modelTopology|weightsManifest)"\s*:', re.DOTALL)
_WITHOUT_NODE = (
    "TensorFlow ran the model as graphferry restates it, so how its weights and TensorFlow.js's own ops are read was"
    f" not checked. To have TensorFlow.js run it, install Node, and then: npm install {_PACKAGE}."
)


class _Restated(NamedTuple):
    """What an opened source has as `live`."""

    model: Source
    producer: str
    tensors: tuple[Mapping[str, str], Mapping[str, str]] | None  # of a graph model's inputs and outputs
    nodes: Collection[str]
    notes: list[str]


class _NodeProbe(Probe):
    def __init__(self, host: Host, nodes: Collection[str]) -> None:
        super().__init__(host)
        self._nodes = nodes

    def has(self, name: str) -> bool:
        return name.rpartition(":")[0] in self._nodes


class _TfJsFormat(Format):
    name = "TensorFlow.js"
    file_suffixes = (".json",)

    @property
    def runtimes(self) -> tuple[str, ...]:  # type: ignore[override]
        from graphferry.executor.node import find_package

        return (_IN_NODE,) if find_package(_PACKAGE) else SAVED_MODEL.runtimes

    def recognise(self, file: OpenFile) -> Source | None:
        return Source(self, file.path) if _START.match(file.peek(0, HEAD_SIZE)) else None

    def recognise_folder(self, folder: Path) -> Source | None:
        files = [path for path in sorted(folder.glob("[!.]*.json")) if path.is_file()]
        found = [source for path in files if (source := self.recognise(OpenFile(path)))]
        return found[0] if len(found) == 1 else next((x for x in found if x.path == folder / "model.json"), None)

    def parts(self, path: Path) -> list[Path]:
        from graphferry.formats.tfjs.artifacts import Artifacts

        return [path, *(shard for group in Artifacts.read(path).shards() for shard in group)]

    @contextmanager
    def opened(self, source: Source, reading: Reading) -> Iterator[Source]:
        from graphferry.formats.tfjs.artifacts import Artifacts

        if reading.signature is not None or reading.tag is not None:
            raise BadArgument("a TensorFlow.js model has no signatures or tags")
        assert source.path is not None
        artifacts = Artifacts.read(source.path)
        with tempfile.TemporaryDirectory(prefix="graphferry-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "saved_model")
            restated = partial(_Restated, Source(SAVED_MODEL, folder / "saved_model.pb"), artifacts.producer)
            if artifacts.is_graph:
                from graphferry.importer.tfjs.graph_model import save_graph_model

                tensors = save_graph_model(artifacts, folder)
                live = restated(tensors, {node["name"] for node in artifacts.content["modelTopology"]["node"]}, [])
            else:
                from graphferry.importer.tfjs.layers_model import save_layers_model

                live = restated(None, (), save_layers_model(artifacts, folder))
            yield replace(source, live=live)

    def summarize(self, source: Source, reading: Reading) -> Summary:
        summary = SAVED_MODEL.summarize(source.live.model, reading)
        return replace(summary, producer=source.live.producer, signatures={}, signature=None)

    def read(self, source: Source, reading: Reading) -> Graph:
        if source.live is None:
            with self.opened(source, reading) as readable:
                return self.read(readable, reading)
        graph = SAVED_MODEL.read(source.live.model, reading)
        graph.notes += source.live.notes
        return graph

    def loader(
        self, source: Source, reading: Reading, graph: Graph | None, *, runtime: str, device: str | None, trusted: bool
    ) -> Loader:
        """TensorFlow.js cannot cut a layers model, so TensorFlow runs such a part."""
        from graphferry.executor import node, tfjs_session

        if source.live is None or graph is None:
            raise BadArgument(
                "a TensorFlow.js model can be the source of a check, but not its target", file=source.path
            )
        live: _Restated = source.live
        if runtime != _IN_NODE or (live.tensors is None and (reading.inputs or reading.outputs)):
            graph.notes += [_WITHOUT_NODE] * (runtime != _IN_NODE)
            return SAVED_MODEL.loader(live.model, reading, graph, runtime="tensorflow", device=device, trusted=trusted)
        assert source.path is not None
        package = node.find_package(_PACKAGE)
        assert package is not None
        files = package, source.path, self.parts(source.path)[1:]
        if live.tensors is None:
            return Loader(partial(tfjs_session.LayersModelSession, *files))
        sides = zip(live.tensors, (graph.inputs, graph.outputs), strict=True)
        feeds, fetches = [{str(x.name): known.get(str(x.name), str(x.name)) for x in side} for known, side in sides]
        session = partial(tfjs_session.GraphModelSession, *files, feeds, fetches)
        return Loader(session, partial(_NodeProbe, nodes=live.nodes))


TFJS = _TfJsFormat()
