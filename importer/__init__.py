"""Models to IR."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphferry.importer.detection import detect
from graphferry.ir.collector import collector_paused
from graphferry.ir.errors import BadArgument, Error, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.ops.custom import check_domain


@collector_paused()
def import_graph(
    source: Any,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    tag: str | None = None,
    state: bool = False,
    keep_unknown: str | None = None,
) -> Graph:
    """Read a model. Its format is told from its content.

    `source` is a path, or in memory a GraphDef, a ModelProto, a keras.Model or a tf.function.
    `inputs` and `outputs` cut the graph at the tensors they name. `shapes` fixes or names the dims of inputs.
    `signature` and `tag` choose among those of a SavedModel. With `state`, each variable or table that a call changes
    becomes a further input NAME and a further output NAME_next. `keep_unknown` passes unsupported ops through, as
    custom nodes of that ONNX domain.
    """
    if keep_unknown is not None:
        check_domain(keep_unknown)
    found = detect(source)
    inputs, outputs = ([names] if isinstance(names, str) else names for names in (inputs, outputs))
    try:
        if found.format == "ONNX":
            from graphferry.importer.onnx import import_onnx

            if signature is not None or tag is not None:
                raise BadArgument("an ONNX model has no signatures or tags")
            graph = import_onnx(
                found.path or found.live, inputs=inputs, outputs=outputs, shapes=shapes, keep_unknown=keep_unknown
            )
        else:
            from graphferry.importer.tf.importing import import_tensorflow
            from graphferry.importer.tf.model import open_model
            from graphferry.importer.tf.through_tensorflow import as_files

            with as_files(found) as readable:
                model = open_model(readable, tag)
                graph = import_tensorflow(
                    model,
                    inputs=inputs,
                    outputs=outputs,
                    signature=signature,
                    shapes=shapes or {},
                    state=state,
                    keep_unknown=keep_unknown,
                )
    except Error as error:
        error.locate(file=found.path)
        raise
    except MemoryError:
        raise Unsupported("reading it takes more memory than there is", file=found.path) from None
    graph.source = None if found.path is None else str(found.path)
    return graph
