"""Finds, before any translation, all that stands in its way: unknown ops and opsets, and runaway functions."""

from collections.abc import Mapping, Sequence

from graphferry.formats.onnx.records import FunctionKey, GraphRecord, ModelRecord, NodeRecord, check_depth
from graphferry.formats.onnx.signatures import signature_of
from graphferry.importer.onnx.custom import can_keep, plugged_op
from graphferry.importer.onnx.ordering import Planner
from graphferry.ir.errors import Blocker, InvalidModel, Unsupported
from graphferry.ir.ops.custom import UNKNOWN_OPS_REMEDY
from graphferry.ir.registry import OPS
from graphferry.ir.schemas import DOMAIN_VERSIONS
from graphferry.mappings.onnx_runtime.registry import runtime_op_for
from graphferry.mappings.onnx_versions.registry import upgrade_for

OLDEST_OPSET = 7
MOST_INLINED_NODES = 1_000_000


def survey(model: ModelRecord, nodes: Sequence[NodeRecord], planner: Planner, *, keeps_unknown: bool = False) -> int:
    """Returns the number of nodes once functions are inlined."""
    surveyor = _Surveyor(model, planner, keeps_unknown)
    size = surveyor.visit(nodes, model.opsets, ())
    if size - surveyor.written > MOST_INLINED_NODES:
        raise Unsupported(f"its functions expand to more than {MOST_INLINED_NODES:,} nodes")
    if surveyor.unsupported:
        found = sorted(surveyor.unsupported.items())
        lines = [f"  {op}: {len(nodes)}, such as node {next(iter(nodes)).origin}" for op, nodes in found]
        listed = [Blocker(op, [node.origin.name for node in nodes], "the op is not supported") for op, nodes in found]
        raise Unsupported("\n".join(["these ops are not supported:", *lines]), remedy=UNKNOWN_OPS_REMEDY).listing(
            listed
        )
    return size


def check_opsets(opsets: Mapping[str, int]) -> None:
    for domain, newest in DOMAIN_VERSIONS.items():
        if opsets.get(domain, 0) > newest:
            cause = (
                f"opset {opsets[domain]} of {domain or 'ONNX'} is newer than {newest}, the last that graphferry knows"
            )
            raise Unsupported(cause, remedy="Upgrade graphferry, or export the model at an older opset.")


def _is_too_old(op: str, version: int) -> bool:
    """An older opset will do for an op that has not changed since."""
    oldest = signature_of(op, "", OLDEST_OPSET) if version < OLDEST_OPSET else None
    return oldest is not None and oldest.schema.since > version


def _is_known(node: NodeRecord, opsets: Mapping[str, int]) -> bool:
    version = opsets.get(node.domain, 0)
    if signature_of(node.op, node.domain, version) is None:
        return plugged_op(node) is not None or runtime_op_for(node.domain, node.op) is not None
    return OPS.get(node.op) is not None or upgrade_for(node.domain, node.op, version) is not None


def _label(node: NodeRecord, opsets: Mapping[str, int]) -> str:
    name, version = f"{node.domain}.{node.op}".lstrip("."), opsets.get(node.domain, 0)
    newest = DOMAIN_VERSIONS.get(node.domain, 0)
    is_later = signature_of(node.op, node.domain, newest) and not signature_of(node.op, node.domain, version)
    return f"{name} (not in the model's opset, {version})" if is_later else name


class _Surveyor:
    def __init__(self, model: ModelRecord, planner: Planner, keeps_unknown: bool) -> None:
        self.keeps_unknown = keeps_unknown
        self.model = model
        self.planner = planner
        self.unsupported: dict[str, dict[NodeRecord, None]] = {}
        self.written = 0  # nodes as the file lists them
        self.sizes: dict[tuple[FunctionKey, int], int] = {}

    def visit(self, nodes: Sequence[NodeRecord], opsets: Mapping[str, int], calls: tuple[object, ...]) -> int:
        """The number of nodes once functions are inlined."""
        check_depth(len(calls))
        self.written += len(nodes)
        size = len(nodes)
        for node in nodes:
            if node.function_key in self.model.functions:
                size += self.function(node, opsets, calls)
            else:
                self.op(node, opsets)
            for graph in node.subgraphs:
                size += self.visit(self.planner.whole(graph).nodes, opsets, (*calls, graph))
        return size

    def op(self, node: NodeRecord, opsets: Mapping[str, int]) -> None:
        if node.domain == "" and _is_too_old(node.op, opsets.get("", 0)):
            cause = f"opset {opsets.get('', 0)} is older than {OLDEST_OPSET}, the first that graphferry reads"
            raise Unsupported(cause, remedy="Export the model at a newer opset.")
        if not _is_known(node, opsets) and not (self.keeps_unknown and can_keep(node)):
            self.unsupported.setdefault(_label(node, opsets), {})[node] = None

    def function(self, node: NodeRecord, opsets: Mapping[str, int], calls: tuple[object, ...]) -> int:
        key = node.function_key
        if key in calls:
            raise InvalidModel(f"the function {node.op!r} is recursive", node=str(node.origin))
        if (key, len(calls)) not in self.sizes:
            function = self.model.functions[key]
            check_opsets(function.opsets)
            graphs = [x.value for x in function.defaults.values() if isinstance(x.value, GraphRecord)]
            nodes = [node for graph in (function.graph, *graphs) for node in self.planner.whole(graph).nodes]
            self.sizes[key, len(calls)] = self.visit(nodes, {**opsets, **function.opsets}, (*calls, key))
        return self.sizes[key, len(calls)]
