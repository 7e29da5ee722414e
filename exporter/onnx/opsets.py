"""Chooses the opset, and explains why none, or the pinned one, can hold a model."""

import functools
from collections.abc import Callable, Iterable, Iterator

from graphferry.exporter.onnx.bindings import spell
from graphferry.exporter.onnx.lowering import lower
from graphferry.exporter.onnx.targets import OLDEST_OPSET, Profile, target_of
from graphferry.ir import dtypes
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node, blocker_of
from graphferry.ir.passes.legalize import Blockers
from graphferry.ir.schemas import OPSET, schema_of
from graphferry.ir.target import Target
from graphferry.ir.types import TensorType
from graphferry.mappings.onnx_versions.float_bits import only_steps_or_tests_bits

USUAL_OPSET = 18  # the first that is tried; a graph that it holds may then fit an older one as it stands
_LOWEST_DEFAULT = 13
# Runtimes have much faster kernels for these than for their parts. Other ops raise the opset only where they must.
_WORTH_A_NEWER_OPSET = frozenset(
    {"AffineGrid", "Attention", "AveragePool", "Cast", "DFT", "DeformConv", "DequantizeLinear", "Gelu", "GridSample"}
    | {"GroupNormalization", "Pad", "QLinearMatMul", "QuantizeLinear", "Resize", "RMSNormalization"}
    | {"RotaryEmbedding", "TensorScatter"}
)
# These decompose into hundreds of nodes, StringConcat among them. Knowing that spares a failed attempt.
_NEEDED_BY_PARTS = {"JoinRows": 20, "StringBytes": 20}


class OpsetSearch:
    """Among the opsets of a runtime. Unless the user named that, one beyond it may be pinned."""

    def __init__(self, profile: Profile, *, is_named: bool) -> None:
        self._profile, self._is_named = profile, is_named
        self.writable = profile.opsets if is_named else range(OLDEST_OPSET, OPSET + 1)
        self._defaults = range(min(USUAL_OPSET, profile.opsets[-1]), profile.opsets.stop)

    def target(self, opset: int) -> Target:
        return target_of(opset, self._profile if opset in self._profile.opsets else None)

    def lower(self, prepare: Callable[[], Graph], pinned: int | None, *, tidies: bool) -> tuple[Graph, int]:
        """`prepare` makes a graph to work on; it is called again if the first choice of opset fails."""
        graph = prepare()
        opset, tried = pinned or self._preferred(graph), set()
        while True:
            tried.add(opset)
            repairs = self._profile.repairs if opset in self._profile.opsets else None
            blockers = lower(graph, self.target(opset), repairs, tidies=tidies)
            if not blockers:
                return graph, pinned or self._lowest(graph, opset)
            untried = [] if pinned else self._able(blockers, [x for x in self._defaults if x not in tried])
            if not untried:
                raise self._refusal(blockers, opset, is_pinned=pinned is not None)
            graph, opset = prepare(), untried[0]

    def needing(self, nodes: Iterable[Node], opset: int) -> Iterator[Node]:
        """Those of `nodes`, which `opset` holds, that the one before does not."""
        older = self.target(opset - 1)

        @functools.cache
        def has_changed(op: str) -> bool:
            return (schema := schema_of(op, opset)) is not None and schema.since == opset

        return (node for node in nodes if has_changed(node.op) and not older.supports(node))

    def _lowest(self, graph: Graph, opset: int) -> int:
        nodes = list(graph.walk())
        while opset > max(_LOWEST_DEFAULT, self._profile.opsets[0]) and not any(self.needing(nodes, opset)):
            opset -= 1
        return opset

    def _preferred(self, graph: Graph) -> int:
        opset = self._defaults[0]
        needs_bits = functools.cache(lambda: not only_steps_or_tests_bits(graph))
        for node in graph.walk():
            opset = min(max(opset, _NEEDED_BY_PARTS.get(node.op, opset)), self._defaults[-1])
            if node.op in _WORTH_A_NEWER_OPSET or (_casts_float_bits(node) and needs_bits()):
                opset = next((x for x in self._defaults if x >= opset and self.target(x).supports(node)), opset)
        return opset

    def _able(self, nodes: Iterable[Node], opsets: Iterable[int]) -> list[int]:
        """Those in which each of `nodes` can be written, as it is or rewritten."""
        samples = {(node.op, *(value and spell(value.type) for value in node.inputs)): node for node in nodes}.values()
        return [x for x in opsets if not any(lower(_alone(node), self.target(x), tidies=False) for node in samples)]

    def _refusal(self, blockers: Blockers, opset: int, *, is_pinned: bool) -> Unsupported:
        groups: dict[str, list[Node]] = {}
        for node in blockers:
            groups.setdefault(_describe(node), []).append(node)
        subject = f"opset {opset}" if is_pinned else self._profile.title if self._is_named else "ONNX"
        lines, listed, is_curable = [], [], True
        for what, nodes in sorted(groups.items()):
            able = self._able(nodes, self.writable)
            if able in ([], [OPSET]) and (reason := blockers[nodes[0]]):
                return reason
            need = self._need(able, opset)
            lines.append(f"  {what}: {len(nodes)}, such as node {nodes[0]}; {need}")
            who = subject if self._is_named else f"opset {opset}"
            listed.append(blocker_of(nodes, f"{who} cannot express {what}; {need}"))
            is_curable &= bool(able)
        remedy = "Cut the model before or after them with --inputs and --outputs."
        if is_curable:
            remedy = f"Choose another opset with --opset. Or else c{remedy[1:]}"
        return Unsupported("\n".join([f"{subject} cannot express these ops:", *lines]), remedy=remedy).listing(listed)

    def _need(self, able: list[int], opset: int) -> str:
        title = self._profile.title
        if not able:
            return f"{title} has it in none of its opsets" if self._is_named else "no opset has it"
        if not (runnable := [x for x in able if x in self._profile.opsets]):
            return f"{title} cannot run it, so it needs opset {OPSET}, which is written without regard to that"
        newer = [other for other in runnable if other > opset]
        return f"it needs opset {newer[0]}" if newer else f"{title} runs it only up to opset {runnable[-1]}"


def _casts_float_bits(node: Node) -> bool:
    return node.op == "BitCast" and any(dtypes.is_float(x.dtype) for x in (node.input(0), node.output))


def _alone(node: Node) -> Graph:
    graph = Graph()
    inputs = [value and value.copy(None if value.is_literal else graph, None) for value in node.inputs]
    graph.inputs = [value for value in inputs if value and not value.is_literal]
    attrs = {name: attr.copy() if isinstance(attr, Graph) else attr for name, attr in node.attrs.items()}
    twin = Node(graph, node.op, inputs, attrs, node.origin)
    twin.outputs = [value.copy(graph, twin) for value in node.outputs]
    for value in twin.outputs:
        graph.add_output(value)
    return graph


def _describe(node: Node) -> str:
    types = (value.type for value in (*node.operands, *node.outputs) if value is not None)
    names = (dtypes.name_of(x.dtype) if isinstance(x, TensorType) else spell(x) for x in types)
    return f"{node.op} ({', '.join(dict.fromkeys(names))})"
