"""What a target's fast kernels want. Each format that takes lower precision has a value of this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from graphferry.ir.dtypes import DType
from graphferry.ir.graph import Node

NodeTest = Callable[[Node], bool]


def no_node(_: Node) -> bool:
    return False


@dataclass(frozen=True)
class Arithmetic:
    activations: DType  # int8 or uint8
    has_integer_kernel: NodeTest
    convolves_only_planes: bool = False  # so a convolution along one axis is given a second
    gives_float: NodeTest = no_node  # its integer kernel need not round its result
    clamps_by_range: bool = False  # a kernel takes in a Relu only if its result has no level below zero
    keeps_scale: NodeTest = no_node  # it computes, yet its integer kernel takes one scale for input and output
    fixed_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of results, by op
    sums_pairs_in_16_bits: NodeTest = no_node  # so two neighbouring weights together must stay within 128
    reads_integer_weights: NodeTest = no_node  # on a float input, and from a DequantizeLinear
    is_symmetric: bool = False  # every zero point is 0, and biases stay floats
    prefers_float_gemm: bool = False  # to such a kernel, where a MatMul, an Add and an activation could be one
    folds_casts: bool = False  # on loading, whereas it runs a DequantizeLinear of a constant every time
    computes_in_half: bool = False
