"""Chooses the form of a Fourier transform that ONNX Runtime computes accurately and fast.

Unless the length is a power of two, its DFT is several times slower than a product with a small matrix, and loses up
to four digits of float32. Its inverse divides by the length in float32, whatever the dtype.
"""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64
from graphferry.ir.graph import Node
from graphferry.ir.value import Value

LONGEST_BY_MATRIX = 512


def accurate_transform(b: Builder, node: Node) -> Value | None:
    if node.op != "DFT":
        return None
    x, length, axis = map(node.optional_input, range(3))
    if x is None or length is None or axis is None:
        return None
    known = length.ints()
    count = known[0] if known else None
    if x.dtype == FLOAT32 and (count is None or count & (count - 1)):
        if count is not None and count <= LONGEST_BY_MATRIX and x.maybe_shape is not None:
            return b.decompose("DFT", node.operands, node.attrs, 1)[0]
        return b.cast(b.repeat(node, [b.cast(x, FLOAT64), length, axis])[0], FLOAT32)
    (at,) = axis.ints() or [0]
    if not node.attrs["inverse"] or at >= 0:
        return None
    conjugation = b.constant([1, -1], x.dtype)
    if not node.attrs["onesided"]:
        return b.DFT(x * conjugation, length, axis) * (conjugation / b.cast(length, x.dtype))
    # Each bin stands for its mirror image too, but for the two that are their own.
    copies = b.cast(b.Mod(2 * b.arange(b.dim(x, at)), length) > 0, x.dtype) + 1
    weights = b.Unsqueeze(copies / b.cast(length, x.dtype), list(range(1, -at))) * conjugation
    return b.narrow(b.DFT(x * weights, length, axis), -1, 0, 1)
