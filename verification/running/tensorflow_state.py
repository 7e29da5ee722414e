"""With --state, a variable or a table is an input and an output. Further nodes let TensorFlow take it, and show it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.executor.worker.tensorflow_graph import Carried
from graphferry.formats.runtime import Feeds, Rejected
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.graph_writer import graph_message
from graphferry.formats.tf.records import Attrs, NodeDef
from graphferry.formats.tf.schemas import Message
from graphferry.importer.tf.effects import REF_VARIABLES
from graphferry.ir.graph import Graph
from graphferry.ir.value import Value
from graphferry.verification.running.runners import ExecutorRunner


def carried_state(graph: Graph, records: GraphDef) -> tuple[list[Carried], Message]:
    """For `graph`, which was imported from `records`. Also returns a GraphDef of the nodes to add."""
    carried: list[Carried] = []
    nodes: list[NodeDef] = []
    for handle in dict.fromkeys(graph.state.values()):
        parts = [value for value in graph.inputs if graph.state.get(str(value.name)) == handle]
        if handle not in records.nodes or "Dense" in records.nodes[handle].op:
            raise Rejected(f"it cannot be fed the state {parts[0].name!r}")
        stem = f"graphferry_state_{len(carried)}"
        fed = [f"{stem}/given_{index}" for index in range(len(parts))]
        for name, part in zip(fed, parts, strict=True):  # the variable would else keep the feed's own buffer
            nodes.append(NodeDef(name, "Placeholder", (), {"dtype": part.dtype}))
            nodes.append(NodeDef(f"{name}/copy", "DeepCopy", [(name, 0)], {"T": part.dtype}))
        writing, reading = _accessors(records.nodes[handle].op, parts)
        nodes.append(NodeDef(f"{stem}/write", writing[0], [(handle, 0), *((f"{x}/copy", 0) for x in fed)], writing[1]))
        nodes.append(NodeDef(f"{stem}/read", reading[0], [(handle, 0)], reading[1]))
        read = [f"{stem}/read:{index}" for index in range(len(parts))]
        carried.append(Carried([str(x.name) for x in parts], [f"{name}:0" for name in fed], f"{stem}/write", read))
    return carried, graph_message(nodes, [])


def _accessors(op: str, parts: Sequence[Value]) -> tuple[tuple[str, Attrs], tuple[str, Attrs]]:
    """The ops that write and read what a node of `op` holds, with their attributes."""
    first, last = parts[0].dtype, parts[-1].dtype
    if op in REF_VARIABLES:
        return ("Assign", {"T": first, "validate_shape": False}), ("DeepCopy", {"T": first})
    if len(parts) == 1:
        return ("AssignVariableOp", {"dtype": first}), ("ReadVariableOp", {"dtype": first})
    version = "V2" * op.endswith("V2")
    writing, reading = {"Tin": first, "Tout": last}, {"Tkeys": first, "Tvalues": last}
    return (f"LookupTableImport{version}", writing), (f"LookupTableExport{version}", reading)


def in_our_order(
    graph: Graph, carried: Sequence[Carried], feeds: Feeds, outputs: Sequence[str], results: list[Any]
) -> list[Any]:
    """A table's entries have no order. The session sorts them by key; here they get the order that `graph` gives."""
    keys = {f"{name}_next": f"{x.inputs[0]}_next" for x in carried if len(x.inputs) > 1 for name in x.inputs}
    if keys.keys().isdisjoint(outputs):
        return results
    ours = dict(zip(keys, ExecutorRunner(graph).run(feeds, list(keys.values())), strict=True))
    return [
        x[np.argsort(np.argsort(ours[name]))] if name in ours and len(ours[name]) == len(x) else x
        for name, x in zip(outputs, results, strict=True)
    ]
