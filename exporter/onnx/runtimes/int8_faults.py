"""Guards for signed quantised activations. On x86, ONNX Runtime turns those of 8 bits into unsigned ones."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT8, INT16, UINT8, Array
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.tensors import Tensor
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

INT8_GUARDS = Rules("guard against ONNX Runtime's faults in int8")
_PASSED = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")  # it moves a DequantizeLinear past these
_FARTHEST_LOOK = 8  # nodes
_SAFE_WEIGHT = 64  # two products with 255 then fit in 16 bits


def _signed_source(x: Value) -> Node | None:
    """The DequantizeLinear of int8 activations that `x` comes from."""
    for _ in range(_FARTHEST_LOOK):
        if node := x.produced_by(*_PASSED):
            x = node.input(0)
    node = x.produced_by("DequantizeLinear")
    is_signed = node is not None and node.input(0).dtype == INT8 and not node.input(0).is_literal
    return node if node is not None and is_signed and node.input(1).maybe_shape == () else None


def _shifted(levels: Array) -> Array:
    return levels.view(UINT8) ^ np.uint8(0x80)


@INT8_GUARDS.rule(Trait.LAYER)
def keep_sums_from_saturating(b: Builder, node: Node) -> Replacement:
    """Without VNNI, pairs of products of uint8 and int8 are added in 16 bits. Those of two uint8 are exact."""
    weights = node.input(1).produced_by("DequantizeLinear") if len(node.inputs) > 1 else None
    if weights is None or weights.input(0).dtype != INT8 or _signed_source(node.input(0)) is None:
        return None
    stored, zero = weights.input(0).tensor, weights.optional_input(2)
    zeros = np.zeros(weights.input(1).static_shape or (), INT8) if zero is None else zero.constant()
    if stored is None or zeros is None or np.abs(stored.numpy().astype(np.int16)).max(initial=0) <= _SAFE_WEIGHT:
        return None
    unsigned = b.constant(Tensor(UINT8, stored.shape, lambda: _shifted(stored.numpy())), name=weights.input(0).name)
    (reals,) = b.repeat(weights, [unsigned, weights.input(1), b.constant(_shifted(zeros))])
    return b.repeat(node, [node.input(0), reals, *node.inputs[2:]])


@INT8_GUARDS.rule("MatMul")
def keep_sixteen_bits(b: Builder, node: Node) -> Replacement:
    """It would round the input to 8 bits for a MatMulNBits, or after a DequantizeLinear round float weights."""
    x, weights = (value.produced_by("DequantizeLinear") for value in (node.input(0), node.input(1)))
    if x is None or weights is None or x.input(0).dtype != INT16 or not weights.input(0).is_literal:
        return None
    return b.MatMul(*(b.decompose(each.op, each.inputs, each.attrs, 1)[0] for each in (x, weights)))


@INT8_GUARDS.rule(*_PASSED)
def quantize_after_move(b: Builder, node: Node) -> Replacement:
    """It adds this pair itself, but from opset 21 on in a form that it then fails to load."""
    source = _signed_source(node.input(0))
    if source is None or len(node.outputs) > 1 or all(user.op == "QuantizeLinear" for user in node.output.users):
        return None
    scale, zero = source.input(1), source.optional_input(2) or b.constant(0, INT8)
    return b.DequantizeLinear(b.QuantizeLinear(node.output, scale, zero), scale, zero)


@INT8_GUARDS.rule("Add")
def keep_bias_apart(b: Builder, node: Node) -> Replacement:
    """With a vector for a bias, it would make a Gemm between reshapes, and add such a pair there."""
    product, bias = node.input(0).produced_by("MatMul"), node.input(1)
    if product is None or bias.rank != 1 or node.output.rank == 2 or node.output.static_shape is None:
        return None
    return _signed_source(product.input(0)) and product.output + b.Unsqueeze(bias, [0])
