"""Stand-ins for nodes that an opset has and a target cannot run, where casts and decompositions do not serve."""

import functools
import math

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, STRING, UINT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.nn.windows import explicit_pads, pad_spatially, sizes_of, windows_of
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.types import SequenceType
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.exact_integers import power_by_squaring
from graphferry.mappings.onnx_versions.float_bits import reinterpret

SUBSTITUTES = Rules("substitute")
SUBSTITUTES.rule("BitCast")(reinterpret)


@SUBSTITUTES.rule("Identity")
def copy_of_sequence(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    if not isinstance(x.type, SequenceType) or x.dtype.name not in ("object", *np.sctypeDict):
        return None
    longer = b.add_node("SequenceInsert", [x, b.constant([], x.dtype)], {}, [SequenceType(x.dtype)])
    return b.add_node("SequenceErase", longer, {}, [x.type])


@SUBSTITUTES.rule("Tan")
def tangent_in_double(b: Builder, node: Node) -> Replacement:
    """In float32, a large angle would lose all its digits."""
    return b.Sin(node.input(0)) / b.Cos(node.input(0)) if node.output.dtype == FLOAT64 else None


@SUBSTITUTES.rule("Size")
def size_from_shape(b: Builder, node: Node) -> Value:
    return b.ReduceProd(b.Shape(node.input(0)), keepdims=0)


@SUBSTITUTES.rule("NonZero")
def non_zero_of_mask(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    if x.dtype == BOOL or dtypes.is_complex(x.dtype):
        return None
    return b.NonZero(~b.Equal(x, "") if x.dtype == STRING else b.cast(x, BOOL))


@SUBSTITUTES.rule("Range")
def range_of_steps(b: Builder, node: Node) -> Replacement:
    if node.output.dtype != UINT64:
        return None
    start, stop, step = map(node.input, range(3))
    return start + step * b.cast(b.arange(b.Where(stop > start, (stop - start - 1) / step + 1, 0)), UINT64)


@SUBSTITUTES.rule("RandomNormalLike")
def normal_by_box_muller(b: Builder, node: Node) -> Value:
    dtype = node.output.dtype
    pairs = b.full([2, b.Shape(node.input(0))], 0, FLOAT64 if dtype == FLOAT64 else FLOAT32)
    draws = b.RandomUniformLike(pairs, seed=node.attrs.get("seed"))
    normal = b.Sqrt(-2 * b.Log(1 - b.Gather(draws, 0))) * b.Cos(2 * math.pi * b.Gather(draws, 1))
    return b.cast(normal * node.attrs["scale"] + node.attrs["mean"], dtype)


@SUBSTITUTES.rule("Pow")
def power_of_other_dtypes(b: Builder, node: Node) -> Replacement:
    base, exponent = node.input(0), node.input(1)
    if dtypes.is_float(base.dtype) and base.dtype == exponent.dtype:
        return None
    if dtypes.is_integer(base.dtype) and dtypes.is_integer(exponent.dtype):
        return power_by_squaring(b, base, exponent)
    return b.cast(b.Pow(b.cast(base, FLOAT64), b.cast(exponent, FLOAT64)), base.dtype)


@SUBSTITUTES.rule("AveragePool", "Conv", "MaxPool")
def same_as_explicit_padding(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    if not node.attrs["auto_pad"].startswith("SAME") or len(node.outputs) > 1 or not dtypes.is_float(x.dtype):
        return None
    windows = windows_of(node.attrs, sizes_of(b, node.input(1))[2:] if node.op == "Conv" else None)
    pairs, attrs = explicit_pads(b, x, windows), node.attrs | {"auto_pad": "NOTSET", "pads": None}
    attrs.pop("ceil_mode", None)
    amounts = [amount for side in zip(*pairs, strict=True) for amount in side]
    is_static = all(isinstance(amount, int) for amount in amounts)
    if is_static and (node.op == "Conv" or all(max(pair) < w.size for pair, w in zip(pairs, windows, strict=True))):
        return b.emit(node.op, node.inputs, attrs | {"pads": amounts})
    if node.op == "AveragePool" and not node.attrs["count_include_pad"]:
        return None
    padded = pad_spatially(b, x, pairs, -np.inf if node.op == "MaxPool" else 0)
    return b.emit(node.op, [padded, *node.inputs[1:]], attrs)


@SUBSTITUTES.rule("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare_uint64(b: Builder, node: Node) -> Replacement:
    """Shifted by half the range, int64 has the same order."""
    if node.input(0).dtype != UINT64:
        return None
    return b.emit(node.op, [b.cast(node.input(at), INT64) + -(2**63) for at in range(2)], {})


@SUBSTITUTES.rule("Div")
def divide_uint64(b: Builder, node: Node) -> Replacement:
    """Half the dividend fits int64, and twice its quotient is one short at most."""
    x, y = node.input(0), node.input(1)
    if x.dtype != UINT64:
        return None
    half, signed = b.cast(b.BitShift(x, 1, direction="RIGHT"), INT64), b.cast(y, INT64)
    rough = b.cast(half / signed * b.cast(signed > 0, INT64), UINT64) * 2
    return rough + b.cast(x - rough * y >= y, UINT64)


@SUBSTITUTES.rule("BitShift")
def shift_uint16(b: Builder, node: Node) -> Replacement:
    if node.output.dtype != np.uint16:
        return None
    x, amount = (b.cast(node.input(at), np.uint32) for at in range(2))
    return b.cast(b.BitShift(x, b.Min(amount, 16), **node.attrs), np.uint16)


@SUBSTITUTES.rule("Max", "Min")
def extreme_by_comparing(b: Builder, node: Node) -> Replacement:
    beats, inputs = b.Greater if node.op == "Max" else b.Less, [x for x in node.inputs if x is not None]
    if not dtypes.is_integer(node.output.dtype):
        return None
    return functools.reduce(lambda x, y: b.Where(beats(x, y), x, y), inputs)


@SUBSTITUTES.rule("ArgMax", "ArgMin")
def place_of_extreme(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    if x.dtype not in (INT64, UINT64):
        return None
    extreme = b.many(node.op.replace("Arg", "Reduce"), x, [node.attrs["axis"]])[0]
    return b.ArgMax(b.cast(b.Equal(x, extreme), FLOAT32), **node.attrs)
