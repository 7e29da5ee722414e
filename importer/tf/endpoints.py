"""Find the outputs of a graph that does not declare any."""

import re
from collections.abc import Mapping

from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import NodeDef, Ref
from graphferry.importer.tf.effects import is_writer
from graphferry.ir.errors import InvalidModel

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
# What these give comes from an input pipeline, which is no part of the model.
BATCH_READERS = frozenset(
    {"IteratorGetNext", "IteratorGetNextSync"}
    | {f"QueueDequeue{kind}{version}" for kind in ("", "Many", "UpTo") for version in ("", "V2")}
)

_TRAINING = re.compile(r"(.*/)?gradients(_\d+)?/")
_BOOKKEEPING = re.compile(
    r"Placeholder|Const$|Switch$|.*Summary|Save|Restore|MergeV2Checkpoints|.*IsInitialized"
    r"|.*Iterator|Queue|.*Dataset"
)
_ONE_REAL_OUTPUT = re.compile(r"FusedBatchNorm|(Ref)?Merge$")


def infer_outputs(graph: GraphDef, fed: set[str]) -> list[Ref]:
    """The tensors that nothing uses, less those that only serve saving, training and control flow.

    Where some depend on an input, that is a placeholder or a node in `fed`, only those count.
    """
    nodes = {name: node for name, node in graph.nodes.items() if not _TRAINING.match(name)}
    users: dict[str, list[str]] = {}
    for node in nodes.values():
        if not node.op.endswith("Summary"):
            for name in node.sources():
                users.setdefault(name, []).append(node.name)
    ended = {_loop_of(node, nodes) for node in nodes.values() if node.op == "Exit" and node.name in users}
    ends = [
        node
        for node in nodes.values()
        if node.name not in users
        and not (_BOOKKEEPING.match(node.op) or is_writer(node.op) or _is_pivot(node, nodes))
        and not (node.op == "Exit" and _loop_of(node, nodes) in ended)
    ]
    sources = {name for name, node in nodes.items() if node.op in PLACEHOLDERS and name != "saver_filename"}
    readers = {name for name, node in nodes.items() if node.op in BATCH_READERS}
    reached = _descendants(sources | readers | fed, users)
    chosen = [node for node in ends if node.name in reached] or ends
    refs = [(node.name, index) for node in chosen for index in range(_output_count(graph, node))]
    if not refs:
        cause = "nothing in the graph looks like an output" if nodes else "the graph is empty"
        if nodes and all(name in users for name in nodes):
            cause = "the graph has a cycle, and no output"
        raise InvalidModel(cause, remedy="Name the outputs: --outputs, or outputs= in Python." if nodes else None)
    return refs


def _descendants(roots: set[str], users: Mapping[str, list[str]]) -> set[str]:
    seen, pending = set(roots), list(roots)
    while pending:
        fresh = set(users.get(pending.pop(), ())) - seen
        seen |= fresh
        pending += fresh
    return seen


def _first_source(node: NodeDef, nodes: Mapping[str, NodeDef]) -> NodeDef | None:
    return nodes.get(node.inputs[0][0]) if node.inputs else None


def _is_pivot(node: NodeDef, nodes: Mapping[str, NodeDef]) -> bool:
    """TF1 marks each side of a condition, and each turn of a loop, with an Identity that may stay unused."""
    source = _first_source(node, nodes) if node.op == "Identity" else None
    return source is not None and (source.op == "Switch" or node.name.endswith("/pred_id"))


def _loop_of(exit: NodeDef, nodes: Mapping[str, NodeDef]) -> Ref | None:
    switch = _first_source(exit, nodes)
    return switch.inputs[-1] if switch and switch.inputs else None


def _output_count(graph: GraphDef, node: NodeDef) -> int:
    definition = graph.op_def(node.op)
    if definition is None or _ONE_REAL_OUTPUT.match(node.op):
        return 1
    return sum(arg.count(node.attrs) for arg in definition.outputs)
