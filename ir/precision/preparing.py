"""Brings a graph's products into the few forms that the schemes know."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.matching import either_order, sole_producer
from graphferry.ir.passes.optimize import optimize
from graphferry.ir.passes.quantization_pairs import QUANTIZATION_PAIRS
from graphferry.ir.passes.rewriter import Replacement, Rules, apply, recount_users
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.precision.layers import is_plain
from graphferry.ir.precision.options import Precision
from graphferry.ir.precision.ports import retype_ports
from graphferry.ir.precision.recasting import data_dtype, recast
from graphferry.ir.registry import has_trait, producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

_PROJECTIONS = Rules("open projections")
_FORMS = Rules("give products their usual forms")
_PLANES = Rules("convolve along two axes")
_NO_GEMM = Rules("subtract biases")
_BARE_PRODUCTS = Rules("part dense layers from their biases")


def prepared(source: Graph, precision: Precision, arithmetic: Arithmetic, *, may_optimize: bool) -> Graph:
    """A copy that computes the same. Where integers are to come, it has float32 for the source's 16-bit floats."""
    graph, kind = source.copy(), precision.kind
    recast(graph, lambda node: _working_dtype(node, widens=kind != "float16"))
    if precision.has_integer_ports:
        retype_ports(graph, FLOAT32)
    apply(graph, _PROJECTIONS, QUANTIZATION_PAIRS)
    if may_optimize:
        optimize(graph, QUANTIZATION_PAIRS, _PROJECTIONS)
    is_planar = kind == "int8" and arithmetic.convolves_only_planes
    apply(graph, _FORMS, *[_BARE_PRODUCTS] * kind.endswith("-weights"), *[_PLANES] * is_planar)
    if kind.endswith("-weights") and arithmetic.prefers_float_gemm:
        apply(graph, _NO_GEMM)
    recount_users(graph)
    return graph


def _working_dtype(node: Node, widens: bool) -> DType | None:
    dtype = data_dtype(node)
    if dtype == FLOAT64:
        return FLOAT32 if has_trait(node.op, Trait.LAYER) and node.input(1).tensor is not None else None
    return FLOAT32 if widens and dtype in (FLOAT16, BFLOAT16) else None


@_PROJECTIONS.rule("Einsum")
def open_projection(b: Builder, node: Node) -> Replacement:
    """The weight goes last, so that it becomes the second input of a MatMul."""
    if len(node.inputs) != 2 or (node.input(0).tensor is None) == (node.input(1).tensor is None):
        return None
    equation, inputs = node.attrs["equation"], node.inputs
    if node.input(0).tensor is not None:
        terms, arrow, result = equation.partition("->")
        equation, inputs = ",".join(reversed(terms.split(","))) + arrow + result, inputs[::-1]
    return b.decompose("Einsum", inputs, {"equation": equation}, 1)


def _stored(x: Value) -> Value | None:
    """The constant that `x` is a rearrangement of."""
    whole = x
    while (node := producer_with(whole, Trait.REARRANGES)) is not None:
        whole = node.input(0)
    is_whole = x.tensor is not None and whole.tensor is not None and whole.tensor.size >= x.tensor.size
    return whole if is_whole and whole.is_literal else None


@_FORMS.rule(Trait.REARRANGES)
def store_rearranged_weight(b: Builder, node: Node) -> Replacement:
    """Folding leaves it where the weight is shared, as by an embedding and the last layer."""
    y = node.output
    stored = _stored(y) if len(node.outputs) == 1 and any(has_trait(x.op, Trait.LAYER) for x in y.users) else None
    return stored and b.constant(y.tensor, name=stored.name)


@_FORMS.rule("Gemm")
def fold_factors(b: Builder, node: Node) -> Replacement:
    x, weight, bias = node.input(0), node.input(1), node.optional_input(2)
    if not weight.is_literal or (bias is not None and not bias.is_literal):
        return None
    width = weight.shape[1 - node.attrs["transB"]]
    if is_plain(node) and (bias is None or bias.shape not in ((), (1,), (1, 1), (1, width)) or bias.shape == (width,)):
        return None
    x = b.Transpose(x, perm=[1, 0]) if node.attrs["transA"] else x
    if node.attrs["alpha"] != 1:
        weight = b.constant((weight * node.attrs["alpha"]).tensor, name=weight.name)
    if bias is not None:
        addend = bias.require_constant("a bias") * node.attrs["beta"]
        is_row = addend.ndim < 2 or len(addend) == 1
        bias = b.constant(np.broadcast_to(addend.ravel(), width) if is_row else addend, bias.dtype, name=bias.name)
    return b.Gemm(x, weight, bias, transB=node.attrs["transB"])


@_FORMS.rule("AveragePool")
def pool_globally(b: Builder, node: Node) -> Replacement:
    """Its integer kernels may give the mean a finer scale than its input has."""
    is_padded = any(node.attrs.get("pads", ())) or node.attrs["auto_pad"].startswith("SAME")
    is_whole = tuple(node.attrs["kernel_shape"]) == node.input(0).shape[2:]
    return b.GlobalAveragePool(node.input(0)) if is_whole and not is_padded else None


@_BARE_PRODUCTS.rule("Gemm")
def part_from_bias(b: Builder, node: Node) -> Replacement:
    """Kernels for packed weights take the place of a MatMul."""
    weight, bias = node.input(1), node.optional_input(2)
    if not weight.is_literal or not is_plain(node) or (node.attrs["transB"] and weight.only_user is None):
        return None
    if node.attrs["transB"]:
        weight = b.constant(b.Transpose(weight, perm=[1, 0]).tensor, name=weight.name)
    product = node.input(0) @ weight
    return product if bias is None else product + bias


@_NO_GEMM.rule("Add")
def subtract_bias(b: Builder, node: Node) -> Replacement:
    user = node.output.only_user
    if user is None or not has_trait(user.op, Trait.ELEMENTWISE) or node.output.rank != 2:
        return None
    for product, bias in either_order(node):
        if product.produced_by("MatMul") and bias.is_literal:
            return product - b.constant(-bias.require_constant("a bias"), name=bias.name)
    return None


@_PLANES.rule("Conv", "ConvTranspose")
def convolve_a_plane(b: Builder, node: Node) -> Replacement:
    x, weight, attrs = node.input(0), node.input(1), dict(node.attrs)
    if x.rank != 3 or not weight.is_literal or weight.only_user is None or attrs.get("output_shape"):
        return None
    for name, first in (("dilations", 1), ("kernel_shape", 1), ("output_padding", 0), ("strides", 1)):
        attrs |= {name: [first, *attrs[name]]} if attrs.get(name) else {}
    attrs |= {"pads": [0, attrs["pads"][0], 0, attrs["pads"][1]]} if attrs.get("pads") else {}
    filters = b.constant(b.Unsqueeze(weight, [2]).tensor, name=weight.name)
    return b.Squeeze(b.emit(node.op, [b.Unsqueeze(x, [2]), filters, *node.inputs[2:]], attrs)[0], [2])


@_PLANES.rule("Clip", "Relu")
def clamp_the_plane(b: Builder, node: Node) -> Replacement:
    """So that the kernel can take it in."""
    squeeze = sole_producer(node.input(0), "Squeeze")
    if squeeze is None or producer_with(squeeze.input(0), Trait.LAYER) is None:
        return None
    return b.repeat(squeeze, [b.repeat(node, [squeeze.input(0), *node.inputs[1:]])[0], *squeeze.inputs[1:]])
