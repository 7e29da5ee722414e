"""Changes of element type, to types that the kernel lacks too."""

import ml_dtypes
import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT32, INT64, STRING, UINT32, UINT64, DType
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import SAME, BuiltinCall, builtin, call
from graphferry.mappings.to_lite.kernels import KERNELS, carrier
from graphferry.mappings.to_lite.registry import restatement, to_lite
from graphferry.mappings.to_lite.retyping import HALF_RANGE, unrounded

_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_MANTISSA = 1 << 23  # of a float32


def _saturates(source: DType, target: DType) -> bool:
    """Where other runtimes wrap around, as they go by way of a wider integer."""
    return dtypes.is_float(source) and dtypes.is_integer(target) and target not in (INT32, INT64)


@to_lite("Cast")
def cast(x: Value, *, node: Node) -> BuiltinCall | None:
    target = node.output.dtype
    if target in (x.dtype, carrier(x.dtype)):
        return call(SAME, x)
    if {x.dtype, target} == {INT64, UINT64}:
        return call("BITCAST", x)
    if target.name not in KERNELS["CAST"].versions or _saturates(x.dtype, target) or unrounded(x):
        return None
    shape = x.produced_by("Shape")
    if target == INT32 and shape and not shape.attrs["start"] and shape.attrs.get("end") is None:
        return call("SHAPE", shape.input(0), out_type=INT32)
    return call("CAST", x)


@restatement("Cast")
def cast_in_steps(b: Builder, x: Value, *, saturate: int, node: Node) -> Value | None:
    target = node.output.dtype
    if STRING in (x.dtype, target) or target == _POWERS_OF_TWO:
        return None
    if wide := unrounded(x):
        return b.repeat(node, [wide])[0]
    if x.dtype == UINT64:
        signed = b.cast(x, INT64)
        if not dtypes.is_float(target):
            return b.cast(signed, target)
        real = b.cast(signed, FLOAT64 if target == FLOAT64 else FLOAT32)
        return b.cast(b.Where(signed < 0, real + 2.0**64, real), target)
    if target == UINT64 and dtypes.is_float(x.dtype):
        upper = b.cast(b.cast(x, FLOAT32) - 2.0**63, INT64) + HALF_RANGE
        return b.cast(b.Where(b.cast(x, FLOAT32) >= 2.0**63, upper, b.cast(x, INT64)), UINT64)
    if carrier(target) != target:
        y = _wrapped(b, x, target) if dtypes.is_integer(target) else _rounded(b, b.cast(x, FLOAT32), target, saturate)
        return builtin(b, SAME, [y], target, x.maybe_shape)
    if target == UINT64 or _saturates(x.dtype, target):
        return b.cast(b.cast(x, INT64 if target in (UINT32, UINT64) else INT32), target)
    return None


def _wrapped(b: Builder, x: Value, target: DType) -> Value:
    info = ml_dtypes.iinfo(target)
    return b.cast(b.Mod(b.cast(x, INT32) - info.min, 2**info.bits) + info.min, INT8)


def _rounded(b: Builder, x: Value, target: DType, saturate: int) -> Value:
    """The nearest value of a narrow float, as float32."""
    info = ml_dtypes.finfo(target)
    largest = float(info.max)
    bound = largest if saturate else 2 * largest
    x = b.Clip(x, -bound, bound)
    leading_power = b.BitCast(b.BitCast(b.Abs(x), to=INT32) / _MANTISSA * _MANTISSA, to=FLOAT32)
    step = b.Max(leading_power, float(info.smallest_normal)) * 2.0**-info.nmant
    y = b.Round(x / step) * step
    too_large, nan = np.array([np.inf, np.nan], FLOAT32).astype(target).astype(FLOAT32).tolist()
    y = y if saturate else b.Where(b.Abs(y) > largest, b.Where(y < 0, -too_large, b.constant(too_large)), y)
    return b.Where(b.IsNaN(x), nan, y)


@to_lite("BitCast")
def bit_cast(x: Value, *, node: Node) -> BuiltinCall | None:
    target = node.output.dtype
    return (
        call("BITCAST", x) if all(carrier(dtype) == dtype for dtype in (x.dtype, target)) and target != BOOL else None
    )


@restatement("BitCast")
def bits_as_booleans(b: Builder, x: Value, *, node: Node) -> Value | None:
    return b.cast(x, BOOL) if node.output.dtype == BOOL and dtypes.is_integer(x.dtype) else None
