"""Arithmetic, comparisons and logic."""

import functools
from collections.abc import Sequence

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64, STRING, is_float
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import either_order, scalar_of, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BuiltinCall, call
from graphferry.mappings.to_lite.registry import restatement, to_lite

_SAME_NAME = "Abs Add Ceil Cos Div Equal Exp Floor Greater Less Log Mul Neg Round Sign Sin Sqrt Sub Tanh"
_SAME_OPS = {op: op.upper() for op in _SAME_NAME.split()} | {
    "And": "LOGICAL_AND",
    "BitwiseXor": "BITWISE_XOR",
    "GreaterOrEqual": "GREATER_EQUAL",
    "LessOrEqual": "LESS_EQUAL",
    "Not": "LOGICAL_NOT",
    "Or": "LOGICAL_OR",
    "Sigmoid": "LOGISTIC",
    "Where": "SELECT_V2",
    "Xor": "NOT_EQUAL",
}
_LARGEST = float(np.finfo(FLOAT32).max)
GUARDS = Rules("guard against faults of kernels")


@to_lite("Not")
def not_equal(x: Value) -> BuiltinCall | None:
    equal = sole_producer(x, "Equal")
    return equal and call("NOT_EQUAL", *equal.inputs)


@to_lite(*_SAME_OPS)
def same_op(*inputs: Value, node: Node) -> BuiltinCall:
    return call(_SAME_OPS[node.op], *inputs)


def _constant_first(inputs: Sequence[Value]) -> list[Value]:
    """MAXIMUM and MINIMUM give their second operand where either is NaN."""
    return sorted(inputs, key=lambda x: x.tensor is None)


@to_lite("Max", "Min")
def extreme(*inputs: Value, node: Node) -> BuiltinCall | None:
    return call("MAXIMUM" if node.op == "Max" else "MINIMUM", *_constant_first(inputs)) if len(inputs) == 2 else None


@restatement("Max", "Min")
def extreme_of_many(b: Builder, *inputs: Value, node: Node) -> Value | None:
    return None if len(inputs) == 2 else functools.reduce(getattr(b, node.op), inputs)


def _is_positive(x: Value) -> bool:
    """As a variance with its epsilon is."""
    add = x.produced_by("Add")
    return add is not None and any((scalar_of(term) or 0) > 0 for term, _ in either_order(add))


@to_lite("Reciprocal")
def reciprocal_root(x: Value) -> BuiltinCall | None:
    root = sole_producer(x, "Sqrt")
    return call("RSQRT", root.input(0)) if root and _is_positive(root.input(0)) else None  # XNNPACK's fails on zero


@to_lite("Reciprocal")
def reciprocal(x: Value) -> BuiltinCall:
    return call("DIV", np.ones((), x.dtype), x)


@restatement("Pow")
def power_of_floats(b: Builder, x: Value, exponent: Value) -> Value | None:
    known = scalar_of(exponent) if exponent.maybe_shape == () else None
    if known in (2, 3):
        return x * x if known == 2 else x * x * x
    if x.dtype == exponent.dtype or not (is_float(x.dtype) or is_float(exponent.dtype)):
        return None
    y = b.Pow(b.cast(x, FLOAT32), b.cast(exponent, FLOAT32))
    if is_float(x.dtype):
        return b.cast(y, x.dtype)
    whole = b.cast(exponent, INT64)  # float32 would lose the last digits of a whole power
    return b.Where(b.Equal(b.Floor(exponent), exponent), b.Pow(x, whole), b.cast(y, x.dtype))


@to_lite("Pow")
def power(x: Value, exponent: Value) -> BuiltinCall | None:
    is_product = exponent.maybe_shape == () and scalar_of(exponent) in (2, 3)  # XNNPACK has no POW
    return call("POW", x, exponent) if x.dtype == exponent.dtype and not is_product else None


@to_lite("Mod")
def modulo(x: Value, y: Value, *, fmod: int) -> BuiltinCall | None:
    return None if fmod else call("FLOOR_MOD", x, y)


@restatement("Mod")
def remainder(b: Builder, x: Value, y: Value, *, fmod: int) -> Value | None:
    if not fmod or x.dtype.kind == "u":
        return None
    if is_float(x.dtype):
        size = b.Mod(b.Abs(x), b.Abs(y))
        return b.Where(x < 0, -size, size)
    rest = b.Mod(x, y)
    return b.Where(b.Xor(x < 0, y < 0) & ~b.Equal(rest, 0), rest - y, rest)


@restatement("Abs")
def absolute(b: Builder, x: Value) -> Value:
    return x if x.dtype.kind == "u" else b.Max(x, -x)


@restatement("Sign")
def sign(b: Builder, x: Value) -> Value:
    return b.cast(x > 0, x.dtype) - b.cast(x < 0, x.dtype)


@restatement("Ceil", "Floor", "Round")
def whole_already(b: Builder, x: Value) -> Value | None:
    return None if is_float(x.dtype) or x.dtype == STRING else x


# The guards for NaN and infinity are of ops that XNNPACK has, so none of them splits its parts.
@GUARDS.rule("Exp")
def exponential_of_nan(b: Builder, node: Node) -> Replacement:
    """XNNPACK gives 0. A number never exceeds its exponential."""
    return b.Max(node.output, node.input(0))


@GUARDS.rule("Log")
def logarithm_of_infinity(b: Builder, node: Node) -> Replacement:
    """XNNPACK gives 88 for it, and for NaN."""
    return node.output + b.Relu(node.input(0) - _LARGEST)


@GUARDS.rule("Max", "Min")
def extreme_of_nan(b: Builder, node: Node) -> Replacement:
    first, _ = _constant_first([node.input(0), node.input(1)])
    is_at_risk = first.dtype == FLOAT32 and ((known := first.constant()) is None or np.isnan(known).any())
    return node.output + b.Relu(b.Min(0, first)) if is_at_risk else None


@GUARDS.rule("Where")
def shape_of_one_choice(b: Builder, node: Node) -> Replacement:
    """Of single elements, the kernel leaves its result the shape that the file gives it."""
    if node.output.maybe_shape is not None:
        return None
    flags = [b.Expand(b.constant(True), b.Shape(node.input(at))) for at in range(3)]
    return b.reshape(node.output, b.Shape(functools.reduce(b.And, flags)))
