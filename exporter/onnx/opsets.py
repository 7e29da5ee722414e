"""Chooses the opset, and explains why none, or the pinned one, can hold a model."""

from collections.abc import Callable, Iterable

from graphferry.exporter.onnx import kernels
from graphferry.exporter.onnx.lowering import lower
from graphferry.exporter.onnx.onnx_runtime import ONNX_RUNTIME
from graphferry.exporter.onnx.targets import OLDEST_OPSET, target_of
from graphferry.ir import dtypes
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node, blocker_of
from graphferry.ir.passes.legalize import Blockers
from graphferry.ir.schemas import OPSET
from graphferry.ir.target import Target
from graphferry.ir.types import TensorType

DEFAULT_OPSET = 18
_DEFAULTS = range(DEFAULT_OPSET, kernels.NEWEST_RUNTIME_OPSET + 1)
# Runtimes have much faster kernels for these than for their parts. Other ops raise the opset only where they must.
_WORTH_A_NEWER_OPSET = frozenset(
    [
        "AffineGrid",
        "Attention",
        "AveragePool",
        "Cast",
        "DFT",
        "DeformConv",
        "DequantizeLinear",
        "Gelu",
        "GridSample",
        "GroupNormalization",
        "Pad",
        "QLinearMatMul",
        "QuantizeLinear",
        "Resize",
        "RMSNormalization",
        "RotaryEmbedding",
        "TensorScatter",
    ]
)
# These decompose into hundreds of nodes, StringConcat among them. Knowing that spares a failed attempt.
_NEEDED_BY_PARTS = {"JoinRows": 20, "StringBytes": 20}


def lower_to_opset(prepare: Callable[[], Graph], pinned: int | None, *, tidies: bool) -> tuple[Graph, int]:
    """`prepare` makes a graph to work on; it is called again if the first choice of opset fails."""
    graph = prepare()
    opset, tried = pinned or _preferred(graph), set()
    while True:
        tried.add(opset)
        blockers = lower(graph, _target(opset), tidies=tidies)
        if not blockers:
            return graph, opset
        untried = [] if pinned else [other for other in _opsets_for(blockers, _DEFAULTS) if other not in tried]
        if not untried:
            raise _refusal(blockers, opset, is_pinned=pinned is not None)
        graph, opset = prepare(), untried[0]


def _target(opset: int) -> Target:
    return target_of(opset, ONNX_RUNTIME if opset in ONNX_RUNTIME.opsets else None)


def _preferred(graph: Graph) -> int:
    opset = DEFAULT_OPSET
    for node in graph.walk():
        opset = max(opset, _NEEDED_BY_PARTS.get(node.op, opset))
        if node.op in _WORTH_A_NEWER_OPSET:
            opset = next((x for x in _DEFAULTS if x >= opset and _target(x).supports(node)), opset)
    return opset


def _opsets_for(nodes: Iterable[Node], candidates: Iterable[int]) -> list[int]:
    """Those in which each of `nodes` can be written, as it is or rewritten."""
    samples = {(node.op, *(value and kernels.spell(value.type) for value in node.inputs)): node for node in nodes}
    return [
        x for x in candidates if not any(lower(_alone(node), _target(x), tidies=False) for node in samples.values())
    ]


def _alone(node: Node) -> Graph:
    graph = Graph()
    inputs = [value and value.copy(None if value.is_literal else graph, None) for value in node.inputs]
    attrs = {name: attr.copy() if isinstance(attr, Graph) else attr for name, attr in node.attrs.items()}
    twin = Node(graph, node.op, inputs, attrs, node.origin)
    twin.outputs = [value.copy(graph, twin) for value in node.outputs]
    for value in twin.outputs:
        graph.add_output(value)
    return graph


def _refusal(blockers: Blockers, opset: int, *, is_pinned: bool) -> Unsupported:
    groups: dict[str, list[Node]] = {}
    for node in blockers:
        groups.setdefault(_describe(node), []).append(node)
    lines, listed, is_curable = [], [], True
    for what, nodes in sorted(groups.items()):
        able = _opsets_for(nodes, range(OLDEST_OPSET, OPSET + 1))
        if able in ([], [OPSET]) and (reason := blockers[nodes[0]]):
            return reason
        lines.append(f"  {what}: {len(nodes)}, such as node {nodes[0]}; {_need(able, opset)}")
        listed.append(blocker_of(nodes, f"opset {opset} cannot express {what}; {_need(able, opset)}"))
        is_curable &= bool(able)
    remedy = "Cut the model before or after them with --inputs and --outputs."
    if is_curable:
        remedy = f"Choose another opset with --opset. Or else c{remedy[1:]}"
    subject = f"opset {opset}" if is_pinned else "ONNX"
    return Unsupported("\n".join([f"{subject} cannot express these ops:", *lines]), remedy=remedy).listing(listed)


def _describe(node: Node) -> str:
    types = (value.type for value in (*node.operands, *node.outputs) if value is not None)
    names = (dtypes.name_of(x.dtype) if isinstance(x, TensorType) else kernels.spell(x) for x in types)
    return f"{node.op} ({', '.join(dict.fromkeys(names))})"


def _need(able: list[int], opset: int) -> str:
    if not able:
        return "no opset has it"
    if able == [OPSET]:
        return f"ONNX Runtime cannot run it, so it needs opset {OPSET}, which is written without regard to that"
    newer = [other for other in able if opset < other < OPSET]
    return f"it needs opset {newer[0]}" if newer else f"ONNX Runtime runs it only up to opset {able[-2]}"
