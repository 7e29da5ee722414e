"""`import_graph`, and the steps of it that other commands share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphferry.detection import detect
from graphferry.formats.format import Deployment, Source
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
def imported(source: Source, reading: Reading, deployment: Deployment | None = None) -> Iterator[tuple[Source, Graph]]:
    """`source` as `opened` gives it, and its graph. That has a batch of 1 if `deployment` asks for that."""
    if reading.keep_unknown is not None:
        check_domain(reading.keep_unknown)
    inputs, outputs = ([names] if isinstance(names, str) else names for names in (reading.inputs, reading.outputs))
    with opened(source, reading) as readable:
        try:
            with collector_paused():
                reading = reading._replace(inputs=inputs, outputs=outputs)
                graph = readable.read(reading)
                if deployment and deployment.fixes_batch and (pinned := with_batch_of_one(reading, graph)):
                    graph = readable.read(pinned)
                    graph.notes.append(f"{deployment.name} needs fixed sizes, so the batch is 1. --shape sets another.")
        except MemoryError:
            raise Unsupported("reading it takes more memory than there is") from None
        graph.source = None if source.stored is None else str(source.stored)
        graph.notes[:0] = source.notes
        yield readable, graph


def with_batch_of_one(reading: Reading, graph: Graph) -> Reading | None:
    """None unless the first axis is all that is dynamic about the inputs of `graph`, which `reading` gave."""
    shapes = {str(x.name): x.maybe_shape or () for x in graph.inputs if x.static_shape is None}
    rests = {name: [n for n in shape[1:] if isinstance(n, int)] for name, shape in shapes.items()}
    if not rests or any(not rest or len(rest) < len(shapes[name]) - 1 for name, rest in rests.items()):
        return None
    given = {name: shape for name, shape in (reading.shapes or {}).items() if not rests.keys() & {name, f"{name}:0"}}
    return reading._replace(shapes=given | {name: [1, *rest] for name, rest in rests.items()})
