"""Which element types TensorFlow's CPU kernels compute in."""

import functools

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    STRING,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    DType,
)
from graphferry.ir.errors import Unsupported
from graphferry.ir.types import TensorType, Type

VARIANT = np.dtype([("variant", object)])
HALVES = frozenset({FLOAT16, BFLOAT16})
WIDE_FLOATS = frozenset({FLOAT32, FLOAT64})
FLOATS = HALVES | WIDE_FLOATS
COMPLEX = frozenset({COMPLEX64, COMPLEX128})
SIGNED = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED = frozenset({UINT8, UINT16, UINT32, UINT64})
INDICES = frozenset({INT32, INT64})
NATIVE = FLOATS | COMPLEX | SIGNED | UNSIGNED | {BOOL, STRING}
SPECIAL_FUNCTIONS = (
    "Atan2 Betainc Dawsn Digamma Erfc Erfinv Expint FresnelCos FresnelSin Igamma Igammac Lgamma Ndtri Polygamma Spence"
    " Zeta BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e BesselY0"
    " BesselY1"
)

# Ops that lack kernels for some types. Halves are also left out where the kernel would accumulate in them.
_KERNELS = {
    op: types
    for ops, types in (
        ("Neg Pow Sign Square", FLOATS | COMPLEX | SIGNED),
        ("Sum Prod Mean Cumsum Cumprod UnsortedSegmentProd", WIDE_FLOATS | COMPLEX | SIGNED | UNSIGNED),
        ("MatMul BatchMatMulV2", WIDE_FLOATS | COMPLEX | INDICES),
        ("Range TruncateMod", WIDE_FLOATS | INDICES),
        ("Maximum Minimum Less LessEqual Greater GreaterEqual", FLOATS | SIGNED | UNSIGNED),
        ("TopKV2 TensorScatterMax TensorScatterMin", FLOATS | SIGNED | UNSIGNED),
        ("TensorScatterAdd AddV2 Mul", NATIVE - {BOOL, STRING}),
        ("Tile", NATIVE - {UINT16}),
        ("UniqueWithCountsV2", NATIVE - COMPLEX),
        ("Softmax LogSoftmax CumulativeLogsumexp Conv2D Conv3D DepthwiseConv2dNative AvgPool", WIDE_FLOATS),
        ("Conv2DBackpropInput Conv3DBackpropInputV2 Elu Selu Softplus Softsign", WIDE_FLOATS),
        (SPECIAL_FUNCTIONS, WIDE_FLOATS),
        ("MatrixDeterminant", WIDE_FLOATS | COMPLEX),
        ("MaxPool3D AvgPool3D ResizeBilinear", frozenset({FLOAT32})),
        ("Erf Sqrt Exp Log Reciprocal Floor Ceil Round Tanh Sigmoid", FLOATS | COMPLEX),
    )
    for op in ops.split()
}


def kernel_dtype(op: str, dtype: DType) -> DType:
    """`dtype`, or the one to cast to around `op`. Only ops that wrap around alike take uint64 as int64."""
    available = _KERNELS.get(op)
    if available is None or dtype in available:
        return dtype
    if dtype in HALVES:
        wider = [FLOAT32]
    elif dtype.kind in "biu":
        wider = [INT32 if dtype.itemsize < 4 else INT64, FLOAT64]
    else:
        wider = []
    for candidate in wider:
        if candidate in available:
            return candidate
    raise Unsupported(f"TensorFlow has no {op} for {dtypes.name_of(dtype)}")


@functools.cache
def carrier(dtype: DType) -> DType:
    """Types narrower than TensorFlow computes with travel in one that holds each of their values."""
    if dtype in NATIVE:
        return dtype
    return FLOAT32 if dtypes.is_float(dtype) else INT8


def dtype_of(type: Type) -> DType:
    return carrier(type.dtype) if isinstance(type, TensorType) else VARIANT
