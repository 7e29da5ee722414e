"""Changes of element type, to types that TensorFlow lacks too."""

import ml_dtypes
import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT32, INT64, STRING, UINT8, UINT64, DType
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.kernels import NATIVE
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

_EXPONENT_BITS = 0x7F800000  # of a float32
_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)  # its smallest value is one that TensorFlow flushes to zero


@to_tf("Cast", when=lambda node: node.output.dtype != _POWERS_OF_TWO)
def cast(t: TfBuilder, x: Value, *, to: int, saturate: int) -> TfTensor:
    target, y = dtypes.from_onnx(to), t.tensor(x)
    if target == x.dtype:
        return y
    if target == STRING:
        return _spelt(t, y)
    if x.dtype == STRING:
        is_whole = dtypes.is_integer(target)
        y = t.StringToNumber(y, out_type=UINT64 if target == UINT64 else INT64 if is_whole else FLOAT64)
    if target in NATIVE:
        return t.NotEqual(y, 0) if target == BOOL else t.cast(y, target)
    if dtypes.is_integer(target):
        return _wrapped(t, t.cast(y, INT64), target)
    return _rounded(t, t.cast(y, FLOAT32), target, saturate)


def _spelt(t: TfBuilder, x: TfTensor) -> TfTensor:
    if not dtypes.is_float(x.dtype):
        return t.AsString(t.cast(x, INT32) if x.dtype == BOOL else x)
    wide = t.cast(x, FLOAT64)
    infinity = t.SelectV2(t.Less(wide, 0), "-INF", "INF")
    return t.SelectV2(
        t.IsNan(wide), "NaN", t.SelectV2(t.IsInf(wide), infinity, t.AsString(wide, precision=8, shortest=True))
    )


def _wrapped(t: TfBuilder, x: TfTensor, target: DType) -> TfTensor:
    info = ml_dtypes.iinfo(target)
    return t.cast(t.AddV2(t.FloorMod(t.Sub(x, info.min), 2**info.bits), info.min), INT8)


def _leading_power(t: TfBuilder, x: TfTensor) -> TfTensor:
    """The largest power of two that the magnitude reaches."""
    return t.Bitcast(t.BitwiseAnd(t.Bitcast(x, type=INT32), _EXPONENT_BITS), type=FLOAT32)


def _rounded(t: TfBuilder, x: TfTensor, target: DType, saturate: int) -> TfTensor:
    """The nearest value of a narrow float, as float32."""
    info = ml_dtypes.finfo(target)
    largest = float(info.max)
    bound = largest if saturate else 2 * largest
    x = t.Minimum(t.Maximum(x, -bound), bound)
    step = t.Mul(t.Maximum(_leading_power(t, x), float(info.smallest_normal)), 2.0**-info.nmant)
    y = t.Mul(t.Round(t.RealDiv(x, step)), step)
    too_large, nan = np.array([np.inf, np.nan], FLOAT32).astype(target).astype(FLOAT32)
    y = y if saturate else t.SelectV2(t.Greater(t.Abs(y), largest), t.Mul(t.Sign(y), too_large), y)
    return y if np.isnan(nan) else t.SelectV2(t.IsNan(x), nan, y)


@to_tf("BitCast", when=lambda node: node.input(0).dtype in NATIVE and node.output.dtype in NATIVE)
def bit_cast(t: TfBuilder, x: Value, *, to: int) -> TfTensor:
    target = dtypes.from_onnx(to)
    source = t.cast(x, UINT8) if x.dtype == BOOL else x
    return t.NotEqual(source, 0) if target == BOOL else t.Bitcast(source, type=target)
