"""The builtin ops that are written: the dtypes and ranks that their kernels take, and the versions that those need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import FLOAT32, INT8, DType
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Rewrite
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import SAME, BuiltinCall, Operand, Scaled

QUANTIZED = "quantized"  # int8 with a scale. Most kernels that have it crash on int8 without one.
_NUMBERS = "float32 int32 int64"
_ANY = f"{_NUMBERS} bool float16 bfloat16 float64 int8 int16 uint8 uint16 uint32 uint64 complex64 complex128"
_ANY += " quantized string"
_MOVED = f"{_NUMBERS} uint8 int8:2 quantized:2"
_ANY_RANK = 64
MOST_DELEGATED_AXES = 6  # XNNPACK takes some ops of more axes, and then fails


class BuiltinKernel(NamedTuple):
    versions: Mapping[str, int]  # by the dtype of the operand at `data`
    options: str | None = None  # the table of the schema that holds its options
    highest_rank: int = _ANY_RANK
    data: int = 0


def _kernel(spelt: str, options: str | None = None, rank: int = _ANY_RANK, data: int = 0) -> BuiltinKernel:
    pairs = (word.partition(":") for word in spelt.split())
    return BuiltinKernel(
        {name: int(version or 1) for name, _, version in pairs}, options and f"{options}Options", rank, data
    )


def _each(ops: str, spelt: str, options: str | None = None, rank: int = _ANY_RANK) -> dict[str, BuiltinKernel]:
    return dict.fromkeys(ops.split(), _kernel(spelt, options, rank))


_FLOAT_OR_QUANTIZED = "float32 quantized:2"
KERNELS: dict[str, BuiltinKernel] = {
    SAME: _kernel(_ANY),
    **_each("CEIL COS ELU EXP FLOOR LOG ROUND RSQRT SIN SQRT SQUARE ATAN2 LOG_SOFTMAX", "float32"),
    **_each("LOGISTIC RELU RELU6 TANH", _FLOAT_OR_QUANTIZED),
    **_each("HARD_SWISH RELU_N1_TO_1", "float32 quantized"),
    **_each("LOGICAL_AND LOGICAL_NOT LOGICAL_OR", "bool", rank=8),
    **_each("GREATER GREATER_EQUAL LESS LESS_EQUAL FLOOR_MOD", _NUMBERS, rank=8),
    **_each("EQUAL NOT_EQUAL", f"{_NUMBERS} bool string:3", rank=8),
    **_each("MAXIMUM MINIMUM", _NUMBERS, rank=8),
    **_each("BITWISE_XOR RIGHT_SHIFT", "int32", rank=8),
    **_each("POW SQUARED_DIFFERENCE", "float32", rank=8),
    **_each("REDUCE_MAX REDUCE_MIN REDUCE_PROD", _NUMBERS, "Reducer", MOST_DELEGATED_AXES),
    **_each("REDUCE_ALL REDUCE_ANY", "bool", "Reducer"),
    **_each("AVERAGE_POOL_2D MAX_POOL_2D", _FLOAT_OR_QUANTIZED, "Pool2D"),
    **_each("PAD PADV2", _MOVED, rank=5),
    **_each("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM", "float32 int32"),
    **_each("RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", "int32", "Random"),
    "ABS": _kernel("float32 int32:5"),
    "ADD": _kernel("float32 int32 int64:4 quantized:2", "Add", 8),
    "ARG_MAX": _kernel("float32 int32", "ArgMax"),
    "ARG_MIN": _kernel("float32 int32", "ArgMin"),
    "BATCH_MATMUL": _kernel(_FLOAT_OR_QUANTIZED, "BatchMatMul", 5),
    "BITCAST": _kernel(_ANY.replace(" string", "")),
    "BROADCAST_ARGS": _kernel("int32"),
    "BROADCAST_TO": _kernel("float32:2 int32:2 int64:2 bool:2 uint8:2 int8:3", rank=8),
    "CAST": _kernel(f"{_NUMBERS} bool uint8 int16 uint32:2 int8:3 uint16:4 float16:5 float64:5 bfloat16:7"),
    "CONCATENATION": _kernel(f"{_MOVED} bool", "Concatenation", MOST_DELEGATED_AXES),
    "CONV_2D": _kernel("float32 quantized:3", "Conv2D"),
    "CONV_3D": _kernel("float32", "Conv3D"),
    "CUMSUM": _kernel(_NUMBERS, "Cumsum"),
    "DEPTHWISE_CONV_2D": _kernel("float32 quantized:3", "DepthwiseConv2D"),
    "DEPTH_TO_SPACE": _kernel(_FLOAT_OR_QUANTIZED, "DepthToSpace"),
    "DEQUANTIZE": _kernel("uint8 quantized:2 int16:3 float16:3 int4:6"),
    "DIV": _kernel("float32 int32", "Div", 8),
    "DYNAMIC_UPDATE_SLICE": _kernel(f"{_NUMBERS} bool int8", rank=8),
    "EXPAND_DIMS": _kernel(_ANY),
    "FILL": _kernel(f"{_NUMBERS} bool:2 int8:3", data=1),
    "FULLY_CONNECTED": _kernel("float32 quantized:4", "FullyConnected"),
    "GATHER": _kernel(f"{_MOVED} string bool:3 float16", "Gather"),
    "GATHER_ND": _kernel(f"{_NUMBERS} uint8 int8"),
    "GELU": _kernel(_FLOAT_OR_QUANTIZED, "Gelu"),
    "HASHTABLE_FIND": _kernel("string"),
    "IF": _kernel("bool", "If"),
    "LEAKY_RELU": _kernel("float32 quantized", "LeakyRelu"),
    "LOCAL_RESPONSE_NORMALIZATION": _kernel("float32", "LocalResponseNormalization"),
    "MEAN": _kernel(_FLOAT_OR_QUANTIZED, "Reducer", MOST_DELEGATED_AXES),
    "MIRROR_PAD": _kernel(_MOVED, "MirrorPad", 5),
    "MUL": _kernel("float32 int32 int64:5 quantized:2", "Mul", 8),
    "NEG": _kernel(_NUMBERS),
    "NON_MAX_SUPPRESSION_V4": _kernel("float32"),
    "PRELU": _kernel("float32", rank=4),
    "QUANTIZE": _kernel("float32 quantized uint8"),
    "RANGE": _kernel("float32 int32 int64:2"),
    "RESHAPE": _kernel(_ANY),
    "RESIZE_BILINEAR": _kernel(_FLOAT_OR_QUANTIZED, "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": _kernel(_FLOAT_OR_QUANTIZED, "ResizeNearestNeighbor"),
    "RFFT2D": _kernel("float32"),
    "SCATTER_ND": _kernel("int64", data=1),
    "SELECT_V2": _kernel(f"{_NUMBERS} bool uint8 int8", rank=8, data=1),
    "SHAPE": _kernel(_ANY, "Shape"),
    "SIGN": _kernel("float32 int32:2"),
    "SLICE": _kernel(f"{_MOVED} bool string:3", rank=5),
    "SOFTMAX": _kernel(_FLOAT_OR_QUANTIZED, "Softmax", MOST_DELEGATED_AXES),
    "SPACE_TO_DEPTH": _kernel(_FLOAT_OR_QUANTIZED, "SpaceToDepth"),
    "SPLIT": _kernel("float32 uint8 int8:2 int32:3", "Split", MOST_DELEGATED_AXES, data=1),
    "SPLIT_V": _kernel(_MOVED, "SplitV"),
    "SQUEEZE": _kernel(f"{_ANY}:2", "Squeeze", 8),
    "STABLEHLO_ADD": _kernel("float64"),
    "STRIDED_SLICE": _kernel(f"{_MOVED} bool:3 string:5", "StridedSlice"),
    "SUB": _kernel("float32 int32 int64:4 quantized:2", "Sub", 8),
    "SUM": _kernel(_NUMBERS, "Reducer", MOST_DELEGATED_AXES),
    "TILE": _kernel(f"{_NUMBERS} uint8 bool string:2 int8:3 quantized:3"),
    "TOPK_V2": _kernel(_NUMBERS),
    "TRANSPOSE": _kernel(f"{_MOVED} bool:3", rank=8),
    "TRANSPOSE_CONV": _kernel(_FLOAT_OR_QUANTIZED, "TransposeConv", data=2),
    "UNIQUE": _kernel("int32 int64", "Unique"),
    "WHERE": _kernel("bool"),
    "WHILE": _kernel("bool", "While"),
}
_TENSOR_TYPES = frozenset(dtype for dtype in dtypes.ALL if dtypes.name_of(dtype) in _ANY.split())


def carrier(dtype: DType) -> DType:
    """Types narrower than LiteRT computes with travel in one that holds each of their values."""
    return dtype if dtype in _TENSOR_TYPES else FLOAT32 if dtypes.is_float(dtype) else INT8


_KINDS = {dtype: dtypes.name_of(carrier(dtype)) for dtype in dtypes.ALL}


def kind_of(operand: Operand) -> str:
    """Its key among a kernel's versions."""
    if isinstance(operand, Scaled):
        return QUANTIZED if operand.levels.dtype == INT8 else operand.levels.dtype.name
    assert operand is not None
    return _KINDS[operand.dtype]


def rank_of(operand: Operand) -> int:
    """0 where it is unknown."""
    x = operand.levels if isinstance(operand, Scaled) else operand
    return x.ndim if isinstance(x, np.ndarray) else len(x.maybe_shape or ()) if x else 0


@dataclass(frozen=True)
class KernelSet:
    """What one runtime of TensorFlow Lite files can run."""

    name: str  # as in "NAME cannot express these ops"
    kernels: Mapping[str, BuiltinKernel] = field(default_factory=lambda: KERNELS)
    highest_rank: int = _ANY_RANK
    is_static: bool = False  # every shape must be known beforehand
    has_int64: bool = True  # else such tensors are written as int32
    keeps_float16: bool = False  # of a runtime with static shapes: else float16 weights are stored as float32
    copies_constants: bool = True  # else each output must depend on an input
    ports: frozenset[str] = frozenset()  # the dtypes of numbers that it takes and gives, if not all
    admits: Callable[[BuiltinCall, Node], bool] = lambda call, node: True  # further limits of its kernels
    rewrites: Sequence[Rewrite] = ()  # for what those leave out; they come before the restatements
    last_resorts: Sequence[Rewrite] = ()

    def takes(self, call: BuiltinCall, node: Node) -> bool:
        kernel = self.kernels.get(call.op)
        values = [*(x for x in call.inputs if isinstance(x, Value)), *node.outputs]
        if kernel is None or not all(isinstance(x.type, TensorType) for x in values):
            return False
        if self.is_static and any(x.static_shape is None for x in values):
            return False
        rank = max(map(rank_of, (*call.inputs, *node.outputs)))
        most = min(self.highest_rank, kernel.highest_rank)
        return self.kind_of(call.inputs[kernel.data]) in kernel.versions and rank <= most and self.admits(call, node)

    def kind_of(self, operand: Operand) -> str:
        kind = kind_of(operand)
        return "int32" if kind == "int64" and not self.has_int64 else kind


LITERT = KernelSet("TensorFlow Lite")
