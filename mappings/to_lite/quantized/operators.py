"""ONNX's integer operators, as float layers between QuantizeLinear and DequantizeLinear, which have kernels."""

import functools
import math
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import either_order, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.registry import restatement

INTEGER_OPERATORS = Rules("open integer operators")
DYNAMIC_RANGE = "dynamic_range"  # in `Graph.metadata`: layers with integer weights may quantise their inputs in the run
_EXACT_TERMS = 256  # products of two bytes that float32 sums exactly


def _is_single(x: Value | None) -> bool:
    return x is None or (x.tensor is not None and x.tensor.size == 1)


def _weights(b: Builder, w: Value, scale: Value, zero: Value | None, axis: int) -> Value:
    scale = b.Reshape(scale, [-1])
    if zero is not None:
        zero = b.Expand(b.Reshape(zero, [-1]), b.Shape(scale))
        scale = b.Expand(scale, b.Shape(zero))
    return b.DequantizeLinear(w, scale, zero, axis=axis)


@INTEGER_OPERATORS.rule("QLinearConv", "QLinearMatMul")
def open_layer(b: Builder, node: Node) -> Replacement:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = map(node.input, range(8))
    bias, is_conv = node.optional_input(8), node.op == "QLinearConv"
    if not all(map(_is_single, (x_scale, x_zero, scale, zero))) or w_scale.tensor is None or w_zero.tensor is None:
        return None
    if x_scale.dtype != FLOAT32 or w_scale.rank > 1:
        return None
    inputs = [b.DequantizeLinear(x, x_scale, x_zero), _weights(b, w, w_scale, w_zero, 0 if is_conv else -1)]
    if bias is not None:
        inputs.append(b.cast(bias, FLOAT32) * (b.reshape(x_scale, []) * w_scale))
    return b.QuantizeLinear(b.emit("Conv" if is_conv else "MatMul", inputs, node.attrs)[0], scale, zero)


def _scale_of(levels: Value) -> Value | None:
    while node := producer_with(levels, Trait.REARRANGES):
        levels = node.input(0)
    source = levels.produced_by("QuantizeLinear")
    return source.input(1) if source and _is_single(source.input(1)) else None


def _rescaled(b: Builder, sums: Value, factor: Value) -> Value | None:
    add = sole_producer(sums, "Add")
    bias = add.input(1) if add and add.input(1).tensor is not None else None
    layer = sole_producer(add.input(0) if add and bias else sums, "MatMulInteger", "ConvInteger")
    if layer is None or layer.input(1).tensor is None or layer.input(1).rank < 2:
        return None
    x, w, x_zero, w_zero = layer.input(0), layer.input(1), layer.optional_input(2), layer.optional_input(3)
    dynamic, product = x.produced_by("DynamicQuantizeLinear"), factor.produced_by("Mul")
    if dynamic and product and bias is None and len(dynamic.outputs) == 3 and x_zero is dynamic.outputs[2]:
        w_scale = next((other for one, other in either_order(product) if one is dynamic.outputs[1]), factor)
        real = dynamic.input(0)
    elif (x_scale := _scale_of(x)) and _is_single(x_zero):
        w_scale, real = factor / b.reshape(x_scale, []), b.DequantizeLinear(x, x_scale, x_zero)
    else:
        return None
    is_conv = layer.op == "ConvInteger"
    by_channel = (w.shape[0], *[1] * (w.rank - 2)) if is_conv else w.shape[-1:]
    if w_scale.tensor is None or (w_scale.tensor.size > 1 and w_scale.shape != by_channel) or w_scale.rank > sums.rank:
        return None
    if w_zero is not None and (w_zero.tensor is None or w_zero.rank > 1):
        return None
    y = b.emit(
        "Conv" if is_conv else "MatMul", [real, _weights(b, w, w_scale, w_zero, 0 if is_conv else -1)], layer.attrs
    )[0]
    return y if bias is None else y + b.cast(bias, FLOAT32) * factor


@INTEGER_OPERATORS.rule("Mul")
def open_rescaled_sums(b: Builder, node: Node) -> Replacement:
    for sums, factor in either_order(node) if node.output.dtype == FLOAT32 else ():
        if (cast := sole_producer(sums, "Cast")) and (y := _rescaled(b, cast.input(0), factor)):
            return y
    return None


def _centred(b: Builder, x: Value, zero: Value | None, shape: list[int] | None = None) -> Value:
    if zero is None:
        return b.cast(x, FLOAT32)
    offset = b.cast(zero, FLOAT32)
    if zero.static_shape in ((), (1,)):
        return b.cast(x, FLOAT32) - b.reshape(offset, [])
    return b.cast(x, FLOAT32) - (b.Reshape(offset, shape) if shape and zero.rank == 1 else offset)


def _summed_in_parts(b: Builder, op: str, x: Value, w: Value, axes: tuple[int, int], step: int, attrs: Any) -> Value:
    """Each part is exact in float32. Failing that, the op is computed on int32, which is far slower."""
    depth = w.shape[axes[1]]
    if not isinstance(depth, int) or step < 1 or (depth > step and attrs.get("group", 1) > 1):
        return b.emit(op, [b.cast(x, INT32), b.cast(w, INT32)], attrs)[0]
    if depth <= step:
        return b.cast(b.emit(op, [x, w], attrs)[0], INT32)
    parts = (
        [b.narrow(y, axis, at, at + step) for y, axis in zip((x, w), axes, strict=True)] for at in range(0, depth, step)
    )
    return functools.reduce(b.Add, (b.cast(b.emit(op, part, attrs)[0], INT32) for part in parts))


@restatement("MatMulInteger")
def exact_product(b: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None) -> Value:
    left, right = _centred(b, x, x_zero, [-1, 1]), _centred(b, w, w_zero)
    return _summed_in_parts(b, "MatMul", left, right, (-1, -min(w.rank, 2)), _EXACT_TERMS, {})


@restatement("ConvInteger")
def exact_convolution(
    b: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, *, node: Node
) -> Value:
    data, filters = _centred(b, x, x_zero), _centred(b, w, w_zero, [-1, *[1] * (w.rank - 1)])
    step = 0 if w.static_shape is None else _EXACT_TERMS // max(math.prod(w.static_shape[2:]), 1)
    return _summed_in_parts(b, "Conv", data, filters, (1, 1), step, node.attrs)
