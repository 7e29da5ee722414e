"""Imports a source in such a way that its framework can load it too."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from graphferry.importer import import_graph
from graphferry.importer.detection import Source
from graphferry.importer.tf.through_tensorflow import as_files
from graphferry.ir.errors import Error
from graphferry.ir.graph import Graph
from graphferry.verification.settings import Reading


@contextmanager
def imported(
    stack: ExitStack, source: Source, reading: Reading, keep_unknown: str | None = None
) -> Iterator[tuple[Source, Graph]]:
    """The source as files, which last as long as `stack`, and its graph. Errors in the block name the source."""
    try:
        readable = stack.enter_context(as_files(source))
        graph = import_graph(readable, **reading._asdict(), keep_unknown=keep_unknown)
        graph.source = None if source.path is None else str(source.path)
        yield readable, graph
    except Error as error:
        error.file = None if source.format in ("Keras", "tf.function") else error.file  # that was a scratch copy
        error.locate(file=source.path)
        raise
