"""TensorFlow Lite Micro, by the reference kernels of its Python package."""

import functools

from graphferry.exporter.lite.runtimes.fixed import SIMPLER, in_floats, kernels_for
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT8, INT32, INT64, is_integer
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.mappings.to_lite.calls import SAME, BuiltinCall
from graphferry.mappings.to_lite.kernels import KERNELS, KernelSet

_OPS = {
    "float32": "ABS BATCH_MATMUL CEIL COS CUMSUM ELU EXP FLOOR FLOOR_MOD LOG LOG_SOFTMAX NEG PRELU REDUCE_MAX"
    " REDUCE_MIN ROUND RSQRT SIN SQRT SQUARE SQUARED_DIFFERENCE SUM ARG_MAX ARG_MIN",
    "float32 quantized": "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE FULLY_CONNECTED HARD_SWISH"
    " LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SPACE_TO_DEPTH"
    " TANH TRANSPOSE_CONV",
    "float32 int8 quantized": "GATHER MIRROR_PAD PAD PADV2 SELECT_V2 TRANSPOSE",
    "float32 int32": "DIV GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM",
    "float32 int32 quantized": "ADD MUL SUB",
    "float32 int32 bool": "EQUAL NOT_EQUAL",
    "float32 int32 int8 quantized": "DYNAMIC_UPDATE_SLICE SPLIT SPLIT_V",
    "float32 int32 bool int8 int16 quantized": "BROADCAST_TO CAST CONCATENATION RESHAPE SLICE STRIDED_SLICE",
    "float32 int16 uint8 quantized int4 float16": "DEQUANTIZE QUANTIZE",
    "bool": "IF LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL WHILE",
}
_MOST_CONCATENATED = 10
_REWRITES = Rules("suit TensorFlow Lite Micro")


def _admits(call: BuiltinCall, node: Node) -> bool:
    if call.op == "CONCATENATION":
        return len(call.inputs) <= _MOST_CONCATENATED
    if call.op == "CAST":
        return node.output.dtype in (INT32, INT64, FLOAT32, INT8) or node.output.dtype.name in ("bool", "int16")
    return call.op != "DEQUANTIZE" or node.input(0).tensor is not None or node.input(1).maybe_shape in ((), (1,))


@_REWRITES.rule("Concat")
def concat_in_groups(b: Builder, node: Node) -> Replacement:
    parts, most = node.inputs, _MOST_CONCATENATED
    if len(parts) <= most:
        return None
    groups = [parts[start : start + most] for start in range(0, len(parts), most)]
    return b.Concat(*(b.Concat(*group, **node.attrs) if group[1:] else group[0] for group in groups), **node.attrs)


@_REWRITES.rule("Tile")
def tile_by_broadcasting(b: Builder, node: Node) -> Replacement:
    x, repeats = node.input(0), node.input(1).ints()
    for axis, count in enumerate(repeats or ()):
        if count != 1 and (sizes := x.static_shape) is not None:
            rows = b.reshape(x, [b.ReduceProd(b.vector([1, *sizes[:axis]])), 1, -1])
            x = b.reshape(b.Expand(rows, [1, count, 1]), [*sizes[:axis], count * sizes[axis], *sizes[axis + 1 :]])
    return x if x.static_shape is not None and x.static_shape == node.output.static_shape else None


@_REWRITES.rule("Neg")
def subtract_from_zero(b: Builder, node: Node) -> Replacement:
    return 0 - node.input(0) if is_integer(node.output.dtype) else None


@_REWRITES.rule("Where")
def select_integers(b: Builder, node: Node) -> Replacement:
    condition, x, y = map(node.input, range(3))
    if x.dtype not in (INT32, INT64):
        return None
    chosen = b.cast(condition, x.dtype)
    return x * chosen + y * (1 - chosen)


@_REWRITES.rule("Pow")
def constant_power(b: Builder, node: Node) -> Replacement:
    x, exponent = node.input(0), scalar_of(node.input(1))
    if (
        exponent is None
        or x.dtype != FLOAT32
        or x.maybe_shape != node.output.maybe_shape
        or not 0 < abs(exponent) <= 16
    ):
        return None
    if exponent != int(exponent):
        return b.Exp(b.Log(x) * exponent)
    y = functools.reduce(b.Mul, [x] * abs(int(exponent)))
    return y if exponent > 0 else b.Reciprocal(y)


LITERT_MICRO = KernelSet(
    "TensorFlow Lite Micro",
    {SAME: KERNELS[SAME]} | kernels_for(_OPS),
    highest_rank=4,
    is_static=True,
    has_int64=False,
    ports=frozenset({"float32", "int8", "uint8", "int16", "int32"}),
    admits=_admits,
    rewrites=(_REWRITES, SIMPLER),
    last_resorts=(in_floats,),
)
