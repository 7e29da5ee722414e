"""TensorRT 10, by the table of ops that is published with its ONNX parser (onnx-tensorrt, release 10.15).

The file must suit ONNX Runtime too, which verifies it.
"""

from dataclasses import replace

import numpy as np

from graphferry.exporter.onnx.bindings import Binding
from graphferry.exporter.onnx.runtimes.faults import GUARDS
from graphferry.exporter.onnx.runtimes.onnx_runtime import onnx_runtime
from graphferry.exporter.onnx.runtimes.tensorrt_limits import LIMITS, REWRITES, WIDER, in_float32
from graphferry.exporter.onnx.targets import OLDEST_OPSET, Profile
from graphferry.ir.dtypes import FLOAT32, FLOAT64
from graphferry.ir.schemas import Schema
from graphferry.ir.target import Target

_TITLE = "TensorRT"
_NEWEST_OPSET = 24
_TWO_FLOATS, _INTEGERS = "float float16", "int32 int64"
_FLOATS = f"{_TWO_FLOATS} bfloat16"
_NUMBERS = f"{_FLOATS} {_INTEGERS}"
_QUANTIZED = "int8 int4 float8e4m3fn float4e2m1"
# The ops that take each set of dtypes, for their first input.
_OPS = {
    "bool": "And Not Or Xor",
    "float": "STFT",
    _TWO_FLOATS: "DeformConv GridSample Mish NonMaxSuppression NonZero RoiAlign",
    _FLOATS: "Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Celu Clip Conv"
    " ConvTranspose Cos Cosh CumSum Dropout Einsum Elu Erf Exp Floor Gelu Gemm GlobalAveragePool GlobalLpPool"
    " GlobalMaxPool GroupNormalization GRU HardSigmoid HardSwish Hardmax InstanceNormalization IsInf"
    " LayerNormalization LeakyRelu Log LogSoftmax LpNormalization LpPool LRN LSTM MatMul MaxPool"
    " MeanVarianceNormalization PRelu QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
    " Reciprocal Resize RMSNormalization RNN RotaryEmbedding Round Scan Selu Sigmoid Sin Sinh Softmax Softplus Softsign"
    " Sqrt Tan Tanh ThresholdedRelu",
    f"{_FLOATS} int32": "TensorScatter",
    _INTEGERS: "BlackmanWindow ConstantOfShape HammingWindow HannWindow",
    _NUMBERS: "Abs Add ArgMax ArgMin DepthToSpace Div Equal Greater GreaterOrEqual IsNaN Less LessOrEqual Max Mean Min"
    " Mod Mul Neg Pad Pow Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin"
    " ReduceProd ReduceSum ReduceSumSquare Relu ScatterElements ScatterND Shrink Sign SpaceToDepth Sub Sum TopK",
    f"{_NUMBERS} bool": "Concat Expand EyeLike Flatten Gather GatherElements GatherND Identity If Loop OneHot Reshape"
    " ReverseSequence Shape Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where",
    f"{_NUMBERS} bool uint8": "Cast",
    _QUANTIZED: "DequantizeLinear",
}


def _spelt(names: str) -> frozenset[str]:
    return frozenset(f"tensor({name})" for name in names.split())


_FIRST = {op: _spelt(names) for names, ops in _OPS.items() for op in ops.split()}
_COMPUTED = _spelt(f"{_NUMBERS} bool")
_ONNX_RUNTIME = onnx_runtime()


def _has_layer(op: str, schema: Schema, binding: Binding) -> bool:
    first = _FIRST.get(op, frozenset())
    others = _COMPUTED | (_spelt(_QUANTIZED) if op == "QuantizeLinear" else first)
    is_listed = binding[0][1] in first and all(type in others for _, type in binding[1:])
    return is_listed and _ONNX_RUNTIME.kernels(op, schema, binding)


def _narrow(opset: Target) -> Target:
    both = replace(_ONNX_RUNTIME.narrow(opset), guards=GUARDS)  # its guards for int8 would bring in zero points
    return both.narrowed(_TITLE, LIMITS.admit, rewrites=[REWRITES, in_float32])


TENSORRT: Profile = replace(
    _ONNX_RUNTIME,
    title=_TITLE,
    opsets=range(OLDEST_OPSET, _NEWEST_OPSET + 1),
    kernels=_has_layer,
    narrow=_narrow,
    ports={FLOAT64: FLOAT32} | {narrow: wide for narrow, wide in WIDER.items() if narrow != np.uint8},
    has_only_tensors=True,
    needs_ranks=True,
)
