"""Activations that have a builtin op, and forms of the others that XNNPACK takes."""

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BuiltinCall, call
from graphferry.mappings.to_lite.registry import restatement, to_lite

# Those that a layer can apply to its own result, by their bounds.
CLAMPS: dict[tuple[float | None, float | None], str] = {(0, None): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}


def bounds_of(node: Node) -> tuple[float | None, float | None] | None:
    """Of a Relu, or of a Clip whose bounds are constant."""
    if node.op == "Relu":
        return 0, None
    low, high = node.optional_input(1), node.optional_input(2)
    is_constant = all(bound is None or scalar_of(bound) is not None for bound in (low, high))
    return (scalar_of(low), scalar_of(high)) if is_constant else None


@to_lite("Relu", "Clip")
def clamp(x: Value, *_: Value | None, node: Node) -> BuiltinCall | None:
    bounds = bounds_of(node)
    return call(CLAMPS[bounds], x) if bounds in CLAMPS else None


@restatement("Relu")
def relu(b: Builder, x: Value) -> Value:
    return b.Max(x, 0)


@to_lite("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> BuiltinCall:
    return call("LEAKY_RELU", x, alpha=alpha)


@to_lite("PRelu")
def prelu(x: Value, slope: Value, *, node: Node) -> BuiltinCall | None:
    is_per_channel = slope.tensor is not None and slope.rank > 0 and slope.tensor.size == slope.shape[-1] == x.shape[-1]
    return call("PRELU", x, slope) if is_per_channel and node.output.shape == x.shape else None


@restatement("PRelu")
def prelu_by_parts(b: Builder, x: Value, slope: Value) -> Value | None:
    return b.Relu(x) + b.Min(x, 0) * slope if x.dtype == FLOAT32 else None


@to_lite("Elu")
def elu(x: Value, *, alpha: float) -> BuiltinCall | None:
    return call("ELU", x) if alpha == 1 else None


@restatement("Elu")
def scaled_elu(b: Builder, x: Value, *, alpha: float) -> Value | None:
    return None if alpha == 1 else b.Relu(x) + b.Elu(b.Min(x, 0)) * alpha


@to_lite("HardSwish")
def hard_swish(x: Value) -> BuiltinCall:
    return call("HARD_SWISH", x)


@to_lite("Gelu")
def gelu(x: Value, *, approximate: str) -> BuiltinCall | None:
    return call("GELU", x, approximate=approximate == "tanh") if approximate in ("none", "tanh") else None


def _is_along_last_axis(x: Value, axis: int) -> bool:
    return x.maybe_shape is not None and axis in (-1, x.rank - 1)


@to_lite("Softmax", "LogSoftmax")
def softmax(x: Value, *, axis: int, node: Node) -> BuiltinCall | None:
    """The kernels crash on rows of no elements. In attention, the product before them has failed by then."""
    if not _is_along_last_axis(x, axis) or not (dims.is_nonnegative(x.shape[-1] - 1) or _follows_product(x)):
        return None
    return call("SOFTMAX", x, beta=1.0) if node.op == "Softmax" else call("LOG_SOFTMAX", x)


def _follows_product(x: Value, steps: int = 6) -> bool:
    node = x.producer
    if node is None or not steps:
        return False
    return node.op == "MatMul" or any(
        y and y.maybe_shape == x.shape and _follows_product(y, steps - 1) for y in node.inputs
    )


@restatement("Softmax")
def softmax_along_last_axis(b: Builder, x: Value, *, axis: int) -> Value | None:
    """Where it is quantised. In floats, the decomposition is faster than two transposes."""
    if not x.produced_by("DequantizeLinear") or _is_along_last_axis(x, axis) or not isinstance(x.shape[axis], int):
        return None
    return b.move_axis(b.Softmax(b.move_axis(x, axis, -1)), -1, axis)
