"""BitCast between floats and integers, in arithmetic. It is exact, but that all NaNs are alike to it."""

import ml_dtypes
import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, DType
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.matching import either_order, scalar_of
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value

SIGN_TESTS = Rules("test signs without BitCast")
_FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
_NAN_NOTE = "The bits of a float are found without BitCast, so every NaN reads as the positive, quiet one."


@SIGN_TESTS.rule("Less")
def sign_bit(b: Builder, node: Node) -> Replacement:
    """`bitcast(x) & sign < 0`, which is Keras's `signbit`, and so part of its `argmax`."""
    bits = node.input(0)
    if bits.dtype.kind != "i" or scalar_of(node.input(1)) != 0 or node.input(1).maybe_shape != ():
        return None
    if masking := bits.produced_by("BitwiseAnd"):
        masked = (x for x, mask in either_order(masking) if mask.maybe_shape == () and (scalar_of(mask) or 0) < 0)
        bits = next(masked, bits)
    while (cast := bits.produced_by("Cast")) and cast.input(0).dtype == f"u{bits.dtype.itemsize}":
        bits = cast.input(0)
    if not (source := bits.produced_by("BitCast")) or (x := source.input(0)).dtype not in _FLOATS:
        return None
    if not _matters_only_at_zero(node.output, x):
        b.note(_NAN_NOTE)
    return _is_negative(b, x)


def _matters_only_at_zero(sign: Value, x: Value) -> bool:
    both = sign.only_user
    tests = [value.produced_by("Equal") for value in both.inputs if value] if both and both.op == "And" else []
    return any(left is x and scalar_of(right) == 0 for test in tests if test for left, right in either_order(test))


def _is_negative(b: Builder, x: Value) -> Value:
    return (x < 0) | (b.Reciprocal(x) < 0)


def only_steps_or_tests_bits(graph: Graph) -> bool:
    """Whether floats are read as bits only to be compared, or to become floats again, as in `nextafter`."""
    pending = [x.output for x in graph.walk() if x.op == "BitCast" and x.input(0).dtype in _FLOATS]
    seen = set(pending)
    while pending:
        for user in pending.pop().users:
            if user is user.graph.sink or user.subgraphs:
                return False
            is_end = user.op == "BitCast" and user.output.dtype in _FLOATS
            fresh = [x for x in user.outputs if not is_end and x.dtype != BOOL and x not in seen]
            seen.update(fresh)
            pending += fresh
    return bool(seen)


def reinterpret(b: Builder, node: Node) -> Replacement:
    x, dtype = node.input(0), node.output.dtype
    if x.dtype == dtype or (x.dtype.kind in "biu" and dtype.kind in "iu"):
        return b.cast(x, dtype)
    if not all(each in _FLOATS or dtypes.is_integer(each) for each in (x.dtype, dtype)):
        return None
    signed = np.dtype(f"i{dtype.itemsize}")
    bits = _bits_of(b, x) if x.dtype in _FLOATS else b.cast(b.cast(x, signed), INT64)
    return _float_of(b, bits, dtype) if dtype in _FLOATS else b.cast(bits, dtype)


class _FloatLayout:
    def __init__(self, dtype: DType) -> None:
        info = ml_dtypes.finfo(dtype)
        self.wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
        self.unit = 1 << int(info.nmant)  # of the exponent, in the bits
        self.sign = -(1 << 8 * dtype.itemsize - 1)
        self.lowest_exponent = int(info.minexp)
        self.powers = np.ldexp(1.0, np.arange(info.minexp, info.maxexp)).astype(self.wide)
        self.infinity = (len(self.powers) + 1) * self.unit
        self.largest = float(info.max)


def _bits_of(b: Builder, x: Value) -> Value:
    """As a signed number, in int64."""
    b.note(_NAN_NOTE)
    layout = _FloatLayout(x.dtype)
    x, powers = b.cast(x, layout.wide), layout.powers
    is_finite = b.Abs(x) <= layout.largest
    size = b.Where(is_finite, b.Abs(x), 0)
    normal = b.Max(size, powers[0])
    # The logarithm is rounded to the nearest power, which is right or one too high.
    nearest = b.Min(b.cast(b.Log(normal) / np.log(2) + (0.5 - layout.lowest_exponent), INT64), len(powers) - 1)
    exponent = nearest - b.cast(b.Gather(powers, nearest) > normal, INT64)
    # The leading 1 of a normal number carries into the exponent.
    finite = exponent * layout.unit + b.cast(size / b.Gather(powers, exponent) * layout.unit, INT64)
    special = b.cast(b.IsNaN(x), INT64) * (layout.unit // 2) + layout.infinity
    return b.Where(is_finite, finite, special) + b.cast(_is_negative(b, x), INT64) * layout.sign


def _float_of(b: Builder, bits: Value, dtype: DType) -> Value:
    layout = _FloatLayout(dtype)
    is_negative = bits < 0
    size = bits - b.cast(is_negative, INT64) * layout.sign
    exponent = b.Max(size / layout.unit - 1, 0)
    powers = np.append(layout.powers, layout.wide.type(np.inf))
    number = b.cast(size - exponent * layout.unit, layout.wide) / layout.unit * b.Gather(powers, exponent)
    return b.cast(b.Where(size > layout.infinity, np.nan, number) * (1 - 2 * b.cast(is_negative, layout.wide)), dtype)
