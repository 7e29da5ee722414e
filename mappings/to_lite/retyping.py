"""Computes an op in one of the few dtypes that kernels have: float32, int32 and int64."""

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, STRING, UINT32, UINT64, Array, DType
from graphferry.ir.errors import InvalidModel
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.registry import definition, has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BUILTIN_OP

HALF_RANGE = -(2**63)  # shifted by this, uint64 has the order of int64
IN_FLOAT32 = "TensorFlow Lite has no float64 kernels, so float64 is computed in float32: precision is lost."
_COMPUTED = (FLOAT32, INT32, INT64, BOOL, STRING)
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_NO_ROUNDING = {"stands for": "its input"}  # the metadata of a Cast that only gives a result its declared dtype


def unrounded(x: Value) -> Value | None:
    """The float32 that `x` is a cast of, if the source did not ask for that rounding or it changes nothing."""
    cast = x.produced_by("Cast")
    is_formal = (
        cast is not None and cast.input(0).dtype == FLOAT32 and (cast.metadata is _NO_ROUNDING or x.dtype == FLOAT64)
    )
    return cast.input(0) if cast is not None and is_formal else None


def _can_retype(node: Node) -> bool:
    values = [x for x in (*node.inputs, *node.outputs) if x is not None]
    is_bound = node.op == BUILTIN_OP or node.subgraphs or has_trait(node.op, Trait.BOUND_TO_DTYPE)
    return not is_bound and all(isinstance(x.type, TensorType) for x in values)


def _stand_in(node: Node, dtype: DType) -> DType | None:
    is_composite, moves = definition(node.op).decompose is not None, has_trait(node.op, Trait.MOVES_DATA)
    if dtype == FLOAT64 and moves and not any(unrounded(x) for x in node.inputs if x):
        return None if is_composite else INT64  # its bits, so that nothing is lost
    if dtype == FLOAT64 and node.op == "Log1p" and not unrounded(node.input(0)):
        return None  # its restatement adds the 1 first
    if dtypes.is_float(dtype):
        return FLOAT32
    if node.op == "MaxPool" and dtype.itemsize < 4:
        return FLOAT32
    if not dtypes.is_integer(dtype) or is_composite:  # a decomposition may ask for the dtype's range
        return None
    if dtype == UINT64:
        return INT64 if has_trait(node.op, Trait.MOVES_DATA | Trait.MODULAR) or _orders(node) else None
    return INT64 if dtype == UINT32 else INT32


def _orders(node: Node) -> bool:
    return has_trait(node.op, Trait.ORDERS) or node.op in _COMPARISONS


def _within_float32(x: Array) -> Array:
    """A bound such as the least float64 must not become zero, nor the largest infinite."""
    info = np.finfo(FLOAT32)
    return np.where(np.isfinite(x), np.sign(x) * np.clip(np.abs(x), float(info.tiny), float(info.max)), x).astype(
        FLOAT32
    )


def _converted(b: Builder, node: Node, x: Value, dtype: DType) -> Value:
    pair = {x.dtype, dtype}
    if pair == {FLOAT64, INT64}:
        return b.BitCast(x, to=dtype)
    if pair == {UINT64, INT64} and _orders(node):
        return b.cast(x, INT64) + HALF_RANGE if dtype == INT64 else b.cast(x + HALF_RANGE, UINT64)
    if dtype == FLOAT32 and (wide := unrounded(x)):
        return wide
    if (x.dtype, dtype) == (FLOAT64, FLOAT32) and x.tensor is not None and x.tensor.size == 1:
        return b.constant(_within_float32(x.tensor.numpy()))
    y = b.cast(x, dtype)
    if x.dtype == FLOAT32 and dtypes.is_float(dtype) and y is not x and y.producer is not None:
        y.producer.metadata = _NO_ROUNDING
    return y


def _retyped(b: Builder, node: Node, old: DType, new: DType) -> Replacement:
    inputs = [_converted(b, node, x, new) if x and x.dtype == old else x for x in node.inputs]
    try:
        results = b.repeat(node, inputs)
    except InvalidModel:  # an attribute is of the old dtype too
        return None
    if (old, new) == (FLOAT64, FLOAT32):
        b.note(IN_FLOAT32)
    if node.op in ("ReduceMax", "ReduceMin") and dtypes.is_integer(old) and old != UINT64:
        results = [b.Clip(results[0], dtypes.lowest(old), dtypes.highest(old))]  # that of nothing is the type's end
    return [_converted(b, node, y, given.dtype) for y, given in zip(results, node.outputs, strict=True)]


def in_computed_dtype(b: Builder, node: Node) -> Replacement:
    is_table = node.op == "Gather" and node.input(0).is_literal and node.input(1).dtype in _COMPUTED
    if is_table and node.input(0).dtype.name in ("float16", "int8", "uint8"):
        return None  # it is the indices that need work, and the table must stay small
    for x in node.inputs if _can_retype(node) else ():
        if x and x.dtype not in _COMPUTED and (dtype := _stand_in(node, x.dtype)) is not None:
            return _retyped(b, node, x.dtype, dtype)
    return None


def halves_in_float32(b: Builder, node: Node) -> Replacement:
    """Before the optimiser runs, so that it sees layers and no casts. A table is still looked up as it is stored."""
    x = node.inputs[0] if node.inputs else None
    if x is None or not isinstance(x.type, TensorType) or x.dtype.itemsize != 2 or not dtypes.is_float(x.dtype):
        return None
    if node.op == "Cast":
        return (wide := unrounded(x)) and b.repeat(node, [wide])
    return None if node.op == "Gather" and x.is_literal else in_computed_dtype(b, node)


def booleans_as_numbers(b: Builder, node: Node) -> Replacement:
    is_boolean = _can_retype(node) and node.inputs and node.input(0).dtype == BOOL
    return (
        _retyped(b, node, BOOL, INT32) if is_boolean and node.op not in ("And", "Not", "Or", "Where", "Xor") else None
    )
