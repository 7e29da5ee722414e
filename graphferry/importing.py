"""`import_graph`, and the steps of it that other commands share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphferry.detection import detect
from graphferry.formats.format import Source
from graphferry.formats.options import Reading, Shapes
from graphferry.ir.collector import collector_paused
from graphferry.ir.errors import Error, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.ops.custom import check_domain


def import_graph(
    source: object,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    shapes: Shapes | None = None,
    tag: str | None = None,
    state: bool = False,
    keep_unknown: str | None = None,
    trust: bool = False,
    decoded_inputs: bool = False,
) -> Graph:
    """Read a model. Its format is told from its content.

    `source` is a path, or in memory a GraphDef, a ModelProto, a keras.Model or a tf.function.
    `inputs` and `outputs` cut the graph at the tensors they name. `shapes` fixes or names the dims of inputs.
    `signature` and `tag` choose among those of a SavedModel. With `state`, each variable or table that a call changes
    becomes a further input NAME and a further output NAME_next. `keep_unknown` passes unsupported ops through, as
    custom nodes of that ONNX domain. `trust` lets a Keras file run the Python code in it. With `decoded_inputs`, a
    model that takes serialised tf.Examples or image files takes their features or pixels instead.
    """
    reading = Reading(inputs, outputs, signature, tag, shapes, state, keep_unknown, trust, decoded_inputs)
    with imported(detect(source), reading) as (_, graph):
        return graph


@contextmanager
def opened(source: Source, reading: Reading) -> Iterator[Source]:
    """`source` in a form that can be read and run. An error in the block names it, and never a scratch copy."""
    readable = source
    try:
        with source.format.opened(source, reading) as readable:
            yield readable
    except Error as error:
        if readable is not source and readable.path and str(error.file).startswith(str(readable.path.parent)):
            error.file = None
        error.locate(file=source.path)
        if source.archive is not None:
            source.archive.relabel(error)
        raise


@contextmanager
def imported(source: Source, reading: Reading) -> Iterator[tuple[Source, Graph]]:
    """`source` as `opened` gives it, and its graph."""
    if reading.keep_unknown is not None:
        check_domain(reading.keep_unknown)
    inputs, outputs = ([names] if isinstance(names, str) else names for names in (reading.inputs, reading.outputs))
    with opened(source, reading) as readable:
        try:
            with collector_paused():
                graph = readable.read(reading._replace(inputs=inputs, outputs=outputs))
        except MemoryError:
            raise Unsupported("reading it takes more memory than there is") from None
        graph.source = None if source.stored is None else str(source.stored)
        graph.notes[:0] = source.notes
        yield readable, graph
