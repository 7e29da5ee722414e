"""Folds biases, scales, batch norms and padding into the convolutions and dense layers beside them.

The new weights are deferred tensors: they are computed when they are written.
"""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, Array
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import either_order, keeps_shape, permutation, scalar_of, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

LINEAR_FUSIONS = Rules("fuse into linear ops")


def _layer_before(x: Value) -> Node | None:
    """The layer that gives `x`, with channels on axis 1, if nothing else needs its raw output."""
    layer = sole_producer(x, Trait.LAYER)
    if layer is None or x.dtype not in (FLOAT32, FLOAT64):  # in narrower floats, the order of rounding shows
        return None
    if layer.op == "MatMul" and (layer.input(0).rank, layer.input(1).rank) != (2, 2):
        return None
    bias = layer.optional_input(2)
    is_plain = layer.attrs.get("alpha", 1) == 1 and layer.attrs.get("beta", 1) == 1
    return layer if is_plain and (bias is None or bias.tensor is not None) and isinstance(x.shape[1], int) else None


def _per_channel(b: Builder, constant: Value, x: Value) -> Value | None:
    """`constant` as a vector over the channels of `x`, if that is all it varies with."""
    if constant.tensor is None or constant.rank > x.rank:
        return None
    batch, channels, *spatial = (1,) * (x.rank - constant.rank) + constant.shape
    if batch != 1 or any(size != 1 for size in spatial) or channels not in (1, x.shape[1]):
        return None
    flat = b.Reshape(constant, [-1])
    return flat if channels == x.shape[1] else b.Expand(flat, b.Shape(x, start=1, end=2))


def _rebuilt(b: Builder, layer: Node, weight: Value, bias: Value | None) -> Value:
    op = "Gemm" if layer.op == "MatMul" and bias is not None else layer.op
    return b.emit(op, [layer.input(0), weight, *([bias] if bias else [])], layer.attrs)[0]


def _affine(b: Builder, layer: Node, scale: Value | None, shift: Value | None) -> Value | None:
    weight, bias = layer.input(1), layer.optional_input(2)
    if scale is not None:
        factors = scale.require_constant("a scale")
        if not weight.is_literal or weight.only_user is None or not np.isfinite(factors).all():
            return None  # scaling a shared weight would store it twice
        if layer.op == "ConvTranspose" and layer.attrs["group"] != 1:
            return None
        axis = 0 if layer.op == "Conv" or layer.attrs.get("transB") else 1
        weight = weight * b.Reshape(scale, [-1 if each == axis else 1 for each in range(weight.rank)])
        bias = bias and bias * scale
    return _rebuilt(b, layer, weight, bias + shift if bias and shift else bias or shift)


@LINEAR_FUSIONS.rule("Add", "Sub", "Mul", "Div")
def fold_constant_operand(b: Builder, node: Node) -> Replacement:
    for x, constant in either_order(node) if node.op in ("Add", "Mul") else [(node.input(0), node.input(1))]:
        layer = _layer_before(x) if constant.tensor is not None and keeps_shape(node, x) else None
        vector = layer and _per_channel(b, constant, x)
        if layer is None or vector is None:
            continue
        if node.op in ("Add", "Sub"):
            return _affine(b, layer, None, vector if node.op == "Add" else -vector)
        return _affine(b, layer, vector if node.op == "Mul" else 1 / vector, None)
    return None


@LINEAR_FUSIONS.rule("BatchNormalization")
def fold_batch_norm(b: Builder, node: Node) -> Replacement:
    x, gamma, beta, mean, variance = map(node.input, range(5))
    is_fixed = all(value.tensor is not None and value.dtype == x.dtype for value in (gamma, beta, mean, variance))
    layer = _layer_before(x) if is_fixed and len(node.outputs) == 1 and not node.attrs["training_mode"] else None
    if layer is None:
        return None
    scale = gamma / b.Sqrt(variance + node.attrs["epsilon"])
    return _affine(b, layer, scale, beta - mean * scale)


@LINEAR_FUSIONS.rule("Gemm")
def fold_transposes_into_gemm(b: Builder, node: Node) -> Replacement:
    for index, flag in enumerate(("transA", "transB")):
        transpose = node.input(index).produced_by("Transpose")
        if transpose is not None and transpose.attrs.get("perm", (1, 0)) == (1, 0):
            inputs = [transpose.input(0) if at == index else value for at, value in enumerate(node.inputs)]
            return b.emit("Gemm", inputs, node.attrs | {flag: not node.attrs[flag]})
    return None


@LINEAR_FUSIONS.rule("Conv", "MaxPool")
def fold_zero_padding(b: Builder, node: Node) -> Replacement:
    transpose = node.input(0).produced_by("Transpose")
    pad = (transpose or node).input(0).produced_by("Pad")
    if pad is None or pad.attrs["mode"] != "constant" or node.attrs["auto_pad"] not in ("NOTSET", "VALID"):
        return None
    rank, amounts, fill, axes = node.input(0).rank, pad.input(1).ints(), pad.optional_input(2), pad.optional_input(3)
    padded = list(range(rank)) if axes is None else axes.ints()
    if amounts is None or padded is None or min(amounts, default=0) < 0 or (fill is not None and scalar_of(fill) != 0):
        return None
    widths = np.zeros((2, rank), int)
    widths[:, padded] = np.reshape(amounts, (2, -1))
    widths = widths[:, permutation(transpose)] if transpose else widths
    if widths[:, :2].any():
        return None
    pads = widths[:, 2:].ravel() + node.attrs.get("pads", 0)
    if node.op == "MaxPool" and not _ignores_zeros(node, pad.input(0), pads):
        return None
    x = b.repeat(transpose, [pad.input(0)])[0] if transpose else pad.input(0)
    return b.emit(node.op, [x, *node.inputs[1:]], node.attrs | {"auto_pad": "NOTSET", "pads": pads.tolist()})


def _ignores_zeros(pool: Node, x: Value, pads: Array) -> bool:
    """Whether every window holds an element of `x`, which is no less than the padding."""
    is_plain = len(pool.outputs) == 1 and not pool.attrs["ceil_mode"] and set(pool.attrs.get("dilations", ())) <= {1}
    return (
        is_plain and x.produced_by("Relu") is not None and bool((pads < np.tile(pool.attrs["kernel_shape"], 2)).all())
    )
