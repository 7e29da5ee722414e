"""Quantised ops and packed formats."""

import math

import numpy as np
import onnx
import pytest

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.quantized.gguf import FORMATS
from harness.single_op import Draw, Fixed, drawn, reference


def codes(draw, dtype, *shape):
    limits = np.iinfo(dtype)
    return draw.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(draw, *shape):
    return draw.floats(*shape, low=0.01, high=0.05)


@drawn("QuantizeLinear", "DequantizeLinear")
def test_linear_quantization(draw):
    shape, dtype = draw.integers(2, 5, draw.integer(1, 3)), draw.choice("u1", "i1", "u2", "i2")
    axis, block = draw.integer(-len(shape), len(shape) - 1), draw.choice(0, 0, 2)
    blocked = [math.ceil(size / 2) if at == axis % len(shape) else size for at, size in enumerate(shape)]
    spread = blocked if block and blocked != [1] else draw.choice([], [shape[axis]])
    x = draw.floats(*shape) * 3 if draw.op == "QuantizeLinear" else codes(draw, dtype, *shape)
    zero = draw.maybe(codes(draw, dtype, *spread))
    draw.check(x, scales(draw, *spread), zero, axis=axis, block_size=block if spread == blocked else 0)


@drawn("DynamicQuantizeLinear")
def test_dynamic_quantization(draw):
    draw.check(draw.floats(3, 4) * draw.choice(0, 1, 1, 9) + draw.choice(0, 5, -5), outputs=3)


@drawn("MatMulInteger", "QLinearMatMul")
def test_quantized_product(draw):
    dtype, columns = draw.choice("u1", "i1"), draw.choice([], [3])
    x, w = codes(draw, dtype, *draw.choice([2], [2, 2]), 4), codes(draw, dtype, 4, 3)
    x_zero, w_zero = codes(draw, dtype), codes(draw, dtype, *columns)
    if draw.op == "MatMulInteger":
        draw.check(x, w, draw.maybe(x_zero), draw.maybe(w_zero))
    else:
        draw.check(x, scales(draw), x_zero, w, scales(draw, *columns), w_zero, scales(draw) * 9, codes(draw, dtype))


@drawn("ConvInteger", "QLinearConv")
def test_quantized_convolution(draw):
    group = draw.integer(1, 2)
    x, w, zeros = codes(draw, "u1", 2, 2, 5, 4), codes(draw, "u1", 4, 2 // group, 2, 3), codes(draw, "u1", 3)
    attrs = {"group": group, "pads": draw.integers(0, 1, 4), "strides": draw.integers(1, 2, 2)}
    if draw.op == "ConvInteger":
        draw.check(x, w, draw.maybe(zeros[0]), draw.maybe(zeros[1]), **attrs)
    else:
        w_scale, bias = scales(draw, *draw.choice([], [4])), draw.maybe(codes(draw, "i2", 4).astype("i4"))
        draw.check(x, scales(draw), zeros[0], Fixed(w), w_scale, zeros[1], scales(draw) * 20, zeros[2], bias, **attrs)


@pytest.mark.parametrize("format", FORMATS)
def test_packed_format_decodes_exactly(format):
    """ONNX Runtime lacks the op, so ONNX's reference decides. Random bytes hold infinite, NaN and tiny scales too."""
    draw, layout = Draw("DequantizePacked", 0), FORMATS[format]
    x, attrs = codes(draw, "u1", 60 * layout.bytes), {"format": format, "shape": [30, 2 * layout.elements]}
    with np.errstate(all="ignore"):
        draw.check(x, expected=reference(draw.op, x, **attrs), tolerance=0, **attrs)


def test_every_packed_format_is_known():
    documented = {word for word in onnx.defs.get_schema("DequantizePacked").doc.split() if word.startswith("gguf:")}
    assert documented == FORMATS.keys()


@pytest.mark.parametrize(
    ("format", "shape", "message"),
    [("gguf:q9", [32], "no format"), ("gguf:q4_0", [16], "whole blocks"), ("gguf:q4_0", [64], "bytes")],
)
def test_ill_formed_packing_is_refused(format, shape, message):
    with Builder() as b, pytest.raises(InvalidModel, match=message):
        b.DequantizePacked(b.input("x", "uint8", [18]), format=format, shape=shape)
