"""The forms that runtimes turn into fast kernels as they load an ONNX file."""

from graphferry.ir.dtypes import INT8, UINT8
from graphferry.ir.graph import Node
from graphferry.ir.precision.arithmetic import Arithmetic

_PRODUCTS = {"Conv", "Gemm", "MatMul"}
_FUSED = {"Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid"}
_MOVED = {"Flatten", "Gather", "MaxPool", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}


def _has_integer_kernel(node: Node) -> bool:
    if node.op == "Resize" and node.attrs["mode"] != "nearest":
        return False
    return node.op in _PRODUCTS or node.op in _FUSED or node.op in _MOVED


def _sums_pairs(node: Node) -> bool:
    """The kernels for one filter on each channel widen to 16 bits first."""
    return node.op != "Conv" or node.input(1).shape[:2] != (node.attrs["group"], 1) or node.attrs["group"] == 1


ONNX_RUNTIME = Arithmetic(
    activations=UINT8,
    has_integer_kernel=_has_integer_kernel,
    gives_float=lambda node: node.op != "Conv",
    clamps_by_range=True,
    keeps_scale=lambda node: node.op == "Resize",
    sums_pairs_in_16_bits=_sums_pairs,
    reads_integer_weights=lambda node: node.op == "MatMul" and node.input(1).is_literal and node.input(1).rank == 2,
    prefers_float_gemm=True,
    folds_casts=True,
    computes_in_half=True,
)
TENSORRT = Arithmetic(
    activations=INT8,
    has_integer_kernel=lambda node: node.op in _PRODUCTS,
    gives_float=lambda _: True,
    is_symmetric=True,
    computes_in_half=True,
)
