"""Turns 8-bit simulated quantisation into QuantizeLinear and DequantizeLinear, for which runtimes have kernels."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT8, UINT8
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import permutation
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

QUANTIZATION_PAIRS = Rules("recover quantisation")
_AFTER_LAYERS = ("Add", "BatchNormalization", "Clip", "Mul", "Relu", "Transpose")
_TIE_BREAK = 2**-22  # of the value: more than dividing it by the step can round away


@QUANTIZATION_PAIRS.rule("OnGrid")
def recover_pair(b: Builder, node: Node) -> Replacement:
    rounded, x, step, zero = map(node.input, range(4))
    first, last = node.attrs["first"], node.attrs["last"]
    steps, zeros = step.constant(), zero.constant()
    if steps is None or zeros is None or x.dtype != FLOAT32 or last - first not in (254, 255):
        return rounded
    if not steps.size or not (np.isfinite(steps) & (steps > 1e-30)).all() or (steps.size > 1 and x.maybe_shape is None):
        return rounded
    dtype, shape = INT8 if first < 0 else UINT8, [-1] if steps.size > 1 else []
    scale, zero_point = steps.reshape(shape), np.broadcast_to(zeros, steps.shape).reshape(shape).astype(dtype)
    per_axis = {"axis": x.rank - steps.ndim + int(np.argmax(steps.shape))} if shape else {}
    if rounded.tensor is not None:  # a weight keeps exactly the levels that TensorFlow gives it
        levels = b.cast(b.Round(rounded / step) + zero, dtype)
        assert levels.tensor is not None
        return b.DequantizeLinear(b.constant(levels.tensor, name=x.name), scale, zero_point, **per_axis)
    if last - first == 254:
        x = b.Max(x, (first - zero) * step)
    if node.attrs["ties_up"] and not _follows_layer(x):
        x = x * (1 + _TIE_BREAK) if (zeros == first).all() else x + b.Abs(x) * _TIE_BREAK
    b.note("Fake quantisation became QuantizeLinear pairs: a value between two levels may round to the other one.")
    return b.DequantizeLinear(b.QuantizeLinear(x, scale, zero_point, **per_axis), scale, zero_point, **per_axis)


def _follows_layer(x: Value) -> bool:
    """A layer's sums hit no tie but by chance, and a runtime fuses it only with a QuantizeLinear right after it."""
    for _ in range(8):
        if node := x.produced_by(*_AFTER_LAYERS):
            x = node.input(0)
    return producer_with(x, Trait.LAYER) is not None


@QUANTIZATION_PAIRS.rule("Reshape", "Transpose")
def rearrange_stored_levels(b: Builder, node: Node) -> Replacement:
    source = node.input(0).produced_by("DequantizeLinear")
    if source is None or not source.input(0).is_literal or node.output.tensor is None or source.attrs["block_size"]:
        return None
    attrs, shape = dict(source.attrs), node.output.tensor.shape
    if source.input(1).rank:
        axis = attrs["axis"] % source.output.rank
        if node.op == "Transpose":
            attrs["axis"] = permutation(node).index(axis)
        elif axis == source.output.rank - 1 and shape[-1:] == source.output.shape[-1:]:
            attrs["axis"] = len(shape) - 1
        else:
            return None
    levels = b.repeat(node, [source.input(0), *node.inputs[1:]])[0]
    assert levels.tensor is not None
    return b.emit(
        "DequantizeLinear", [b.constant(levels.tensor, name=source.input(0).name), *source.inputs[1:]], attrs
    )[0]
