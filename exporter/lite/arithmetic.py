"""What LiteRT computes on integers."""

from graphferry.ir.dtypes import INT8
from graphferry.ir.graph import Node
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait

_RESCALING = {"Add", "GlobalAveragePool", "HardSigmoid", "HardSwish", "LeakyRelu", "Mul", "ReduceMean", "Relu", "Sub"}
_AVERAGING = {"AveragePool", "Resize"}
_FIXED_RANGES = {"Sigmoid": (0, 255 / 256), "Softmax": (0, 255 / 256), "Tanh": (-1, 127 / 128)}


def _has_integer_kernel(node: Node) -> bool:
    if node.op in ("AveragePool", "Conv", "ConvTranspose", "MaxPool"):
        return node.input(0).rank <= 4
    is_listed = node.op in _RESCALING or node.op in _AVERAGING or node.op in _FIXED_RANGES
    return is_listed or node.op in ("Concat", "Pad") or has_trait(node.op, Trait.LAYER | Trait.REARRANGES)


LITERT_ARITHMETIC = Arithmetic(
    activations=INT8,
    has_integer_kernel=_has_integer_kernel,
    convolves_only_planes=True,
    keeps_scale=lambda node: node.op in _AVERAGING,
    fixed_ranges=_FIXED_RANGES,
    reads_integer_weights=lambda node: node.op in ("Conv", "Gemm", "MatMul"),
)
