"""Rewrites a graph until each of its nodes is one builtin op."""

from dataclasses import replace

from graphferry.exporter.lite.interface import compute_on_parts, require_optional_inputs
from graphferry.exporter.lite.refusals import refusal
from graphferry.formats.options import Writing
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT8, UINT8
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.duplicates import merge_duplicates
from graphferry.ir.passes.folding import FOLDING
from graphferry.ir.passes.legalize import guard, lower
from graphferry.ir.passes.linear_fusions import LINEAR_FUSIONS
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.passes.quantization_pairs import QUANTIZATION_PAIRS
from graphferry.ir.passes.rewriter import Replacement, apply, recount_users, rewrite
from graphferry.ir.passes.shape_arithmetic import rebuild_shapes
from graphferry.ir.passes.simplify import SIMPLIFY
from graphferry.ir.passes.transposes import sink_transposes
from graphferry.ir.registry import definition, has_trait
from graphferry.ir.target import Target
from graphferry.ir.traits import Trait
from graphferry.mappings.to_lite.arrays.shapes import copy
from graphferry.mappings.to_lite.calls import SAME
from graphferry.mappings.to_lite.control_flow.branches import LATE_SHAPES
from graphferry.mappings.to_lite.control_flow.sequences import lower_sequences
from graphferry.mappings.to_lite.kernels import KernelSet
from graphferry.mappings.to_lite.math.matrices import skip_empty_products
from graphferry.mappings.to_lite.quantized.kernels import BLOCK_LAYERS
from graphferry.mappings.to_lite.quantized.operators import DYNAMIC_RANGE, INTEGER_OPERATORS
from graphferry.mappings.to_lite.quantized.pairs import INT8_FORMS, PAIRS, SIGNED_WEIGHTS
from graphferry.mappings.to_lite.quantized.weights import NARROW_WEIGHTS
from graphferry.mappings.to_lite.retyping import halves_in_float32
from graphferry.mappings.to_lite.selection import plain_call
from graphferry.mappings.to_lite.target import lite_target
from graphferry.mappings.to_lite.tidying import FOR_SPEED, FOR_XNNPACK, PRECOMPUTING

_QUANTIZED_OPS = ("ConvInteger", "DequantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul", "QuantizeLinear")
_KNOWN_TO_PASSES = ("Clip", "DequantizeLinear", "Flatten", "Gemm", "Pad", "QuantizeLinear")


def lowered(source: Graph, writing: Writing, kernels: KernelSet) -> Graph:
    """A copy of `source` that can be assembled."""
    graph, target = source.copy(), lite_target(kernels)
    require_optional_inputs(graph)
    compute_on_parts(graph)
    lower_sequences(graph)
    rewrite(graph, "float16", lambda b, node: halves_in_float32(b, node) or NARROW_WEIGHTS(b, node))
    if writing.optimize:
        optimize(graph, *[QUANTIZATION_PAIRS] * any(has_trait(node.op, Trait.LAYER) for node in graph.walk()))
    has_integer_kernels = _open_quantized_ops(graph)
    _to_channels_last(graph, target)
    if not kernels.is_static:
        skip_empty_products(graph)
    _lower(graph, target)
    rebuild_shapes(graph)
    merge_duplicates(graph)
    apply(
        graph,
        NARROW_WEIGHTS,
        PRECOMPUTING,
        FOR_SPEED,
        *[PAIRS] * has_integer_kernels,
        *[FOR_XNNPACK] * (not kernels.is_static),
    )
    _finish(graph, target, kernels)
    return graph


def _open_quantized_ops(graph: Graph) -> bool:
    """Tells whether activations are quantised, so that integer kernels can pass them on."""
    nodes = [node for node in graph.walk() if node.op in _QUANTIZED_OPS]
    if not nodes:
        return False
    if any(node.input(0).produced_by("DynamicQuantizeLinear") for node in nodes):
        graph.metadata[DYNAMIC_RANGE] = True
    apply(graph, INTEGER_OPERATORS, SIGNED_WEIGHTS, NARROW_WEIGHTS)
    if graph.metadata.get(DYNAMIC_RANGE):
        apply(graph, BLOCK_LAYERS)
    sources = sum(node.op == "QuantizeLinear" for node in graph.walk()) + sum(
        x.dtype in (INT8, UINT8) for x in graph.inputs
    )
    if sources > 1 and any(node.op == "DequantizeLinear" for node in graph.walk()):
        apply(graph, INT8_FORMS)
        return True

    def round_as_the_source_does(b: Builder, node: Node) -> Replacement:
        return b.decompose(node.op, node.operands, node.attrs, 1) if node.op == "QuantizeLinear" else None

    rewrite(graph, "quantise exactly", round_as_the_source_does)
    return False


def _to_channels_last(graph: Graph, target: Target) -> None:
    """Opens the composites, and cancels the transposes that this puts around convolutions and pools."""

    def stays(node: Node) -> bool:
        is_primitive = definition(node.op).decompose is None and node.op != "Loop"
        return is_primitive or node.op in _KNOWN_TO_PASSES or target.supports(node)

    lower(graph, replace(target, supports=stays))
    lower_sequences(graph)
    merge_duplicates(graph)
    apply(graph, NARROW_WEIGHTS, FOLDING, SIMPLIFY, LINEAR_FUSIONS)
    rebuild_shapes(graph)
    sink_transposes(graph)


def _lower(graph: Graph, target: Target) -> None:
    if blockers := lower(graph, target):
        error = refusal(blockers, target)
        error.locate(file=graph.source)
        raise error


def _finish(graph: Graph, target: Target, kernels: KernelSet) -> None:
    _lower(graph, target)
    apply(graph, PRECOMPUTING, FOR_SPEED)
    _lower(graph, target)
    merge_duplicates(graph)
    nodes = list(graph.walk())
    has_changed = guard(graph, replace(target, guards=LATE_SHAPES), nodes)
    if guard(graph, target, graph.walk() if has_changed else nodes) or has_changed:
        _lower(graph, target)
    if _separate_results(graph, kernels):
        _lower(graph, target)
    recount_users(graph)


def _separate_results(graph: Graph, kernels: KernelSet) -> bool:
    """Gives each output an op of its own to write it, and tells whether any lacked one."""
    has_changed = False
    for part in [graph, *(subgraph for node in graph.walk() for subgraph in node.subgraphs)]:
        claimed = set()
        for at, (result, output) in enumerate(zip(part.results, part.outputs, strict=True)):
            call = result.producer and plain_call(result.producer, kernels)
            is_passed_through = part is graph and result.name == output.name and result in graph.inputs
            if (call is None or call.op == SAME or result in claimed) and not is_passed_through:
                with Builder(part) as b:
                    part.sink.inputs[at] = copy(b, result)
                has_changed = True
            claimed.add(result)
    return has_changed
