"""Ways around the kernels that ONNX Runtime lacks or limits."""

import ml_dtypes
import numpy as np

from graphferry.exporter.onnx.runtimes.limits import inverse_to_real_numbers, past_without_present
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT64
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement, Rules

REWRITES = Rules("rewrite for ONNX Runtime")


@REWRITES.rule("RandomUniformLike")
def uniform_from_coin_flips(b: Builder, node: Node) -> Replacement:
    """From opset 22 on, Dropout is ONNX Runtime's only source of chance."""
    dtype, seed = node.output.dtype, node.attrs.get("seed")
    wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
    digits = ml_dtypes.finfo(dtype).nmant + 1
    ones = b.full([b.Size(node.input(0)), digits], 1, wide)
    whole_seed = None if seed is None else int(np.float32(seed).view(np.uint32))
    _, bits = b.many("Dropout", ones, b.constant(0.5), b.constant(True), seed=whole_seed, outputs=2)
    unit = b.reshape(b.cast(bits, wide) @ 0.5 ** np.arange(1, digits + 1), b.Shape(node.input(0)))
    low, high = node.attrs["low"], node.attrs["high"]
    return b.cast(unit if (low, high) == (0, 1) else unit * (high - low) + low, dtype)


@REWRITES.rule("Attention")
def attention_with_present(b: Builder, node: Node) -> Replacement:
    return b.emit(node.op, node.inputs, node.attrs, 3)[: len(node.outputs)] if past_without_present(node) else None


@REWRITES.rule("DFT")
def real_part_of_full_inverse(b: Builder, node: Node) -> Replacement:
    if not inverse_to_real_numbers(node):
        return None
    x, given, chosen = node.input(0), node.optional_input(1), node.optional_input(2)
    axis = b.Mod(b.constant(-2) if chosen is None else chosen, b.rank(x))
    size = b.Gather(b.Shape(x), axis)
    length = 2 * (size - 1) if given is None else b.cast(given, INT64)
    count = b.Min(size, length / 2 + 1)
    # Each bin stands for its mirror image too, but for the two that are their own.
    copies = b.cast(b.Mod(2 * b.arange(count), length) > 0, x.dtype) + 1
    bins = b.Slice(x, [0], [count], [axis]) * b.reshape(copies, [count, b.full([b.rank(x) - 1 - axis], 1, INT64)])
    return b.narrow(b.DFT(bins, length, chosen, inverse=1), -1, 0, 1)
