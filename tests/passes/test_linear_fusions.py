import numpy as np
import pytest

from harness.rewrites import ops_left

IMAGE = "(float[n, 4, 6, 6] x) => (float[] y)"
IMAGE_AND_RAW = "(float[n, 4, 6, 6] x) => (float[] y, float[] c)"
ROWS = "(float[n, 4] x) => (float[] y)"
NORM = {"g": (4,), "b": (4,), "m": (4,), "v": (4,)}
KERNEL = {"w": (4, 4, 3, 3)}

CASES = {
    "batch norm": (IMAGE + "{c = Conv(x, w, b) y = BatchNormalization(c, g, b, m, v)}", KERNEL | NORM, "Conv"),
    "raw output also used": (
        IMAGE_AND_RAW + "{c = Conv(x, w) y = BatchNormalization(c, g, b, m, v)}",
        KERNEL | NORM,
        "Conv BatchNormalization",
    ),
    "scale and shift": (
        IMAGE + "{c = Conv<group=2>(x, w) s = Mul(k, c) d = Div(s, k) t = Sub(d, k) y = Add(t, h)}",
        {"w": (4, 2, 3, 3), "k": (4, 1, 1), "h": ()},
        "Conv",
    ),
    "shift along the width": (IMAGE + "{c = Conv(x, w) y = Add(c, k)}", KERNEL | {"k": (4,)}, "Conv Add"),
    "constant minus output": (IMAGE + "{c = Conv(x, w) y = Sub(k, c)}", KERNEL | {"k": (4, 1, 1)}, "Conv Sub"),
    "infinite scale": (IMAGE + "{c = Conv(x, w) y = Mul(c, k)}", KERNEL | {"k": np.float32(np.inf)}, "Conv Mul"),
    "shared kernel": (IMAGE + "{c = Conv(x, w) s = Mul(c, k) y = Conv(s, w)}", KERNEL | {"k": ()}, "Conv Mul Conv"),
    "transposed convolution": (
        IMAGE + "{c = ConvTranspose(x, w) y = BatchNormalization(c, g, b, m, v)}",
        KERNEL | NORM,
        "ConvTranspose",
    ),
    "grouped transposed convolution": (
        IMAGE + "{c = ConvTranspose<group=2>(x, w) y = Mul(c, k)}",
        {"w": (4, 2, 3, 3), "k": (4, 1, 1)},
        "ConvTranspose Mul",
    ),
    "dense": (
        ROWS + "{p = MatMul(x, w) a = Add(p, b) y = BatchNormalization(a, g, b, m, v)}",
        {"w": (4, 4)} | NORM,
        "Gemm",
    ),
    "transposed dense": (ROWS + "{p = Gemm<transB=1>(x, w) y = Mul(p, k)}", {"w": (4, 4), "k": (4,)}, "Gemm"),
    "scaled gemm": (ROWS + "{p = Gemm<beta=2.0>(x, w, k) y = Add(p, k)}", {"w": (4, 4), "k": (4,)}, "Gemm Add"),
    "transposed operand": (ROWS + "{t = Transpose(x) y = Gemm(t, x, k)}", {"k": (4,)}, "Gemm"),
    "zero padding": (
        IMAGE + "{p = Pad(x, a) y = Conv<pads=[1, 0, 0, 1]>(p, w)}",
        KERNEL | {"a": [0, 0, 0, 1, 0, 0, 2, 3]},
        "Conv",
    ),
    "reflected padding": (
        IMAGE + '{p = Pad<mode="reflect">(x, a) y = Conv(p, w)}',
        KERNEL | {"a": [0, 0, 1, 1, 0, 0, 1, 1]},
        "Pad Conv",
    ),
    "padding with ones": (
        IMAGE + "{p = Pad(x, a, f) y = Conv(p, w)}",
        KERNEL | {"a": [0, 0, 1, 1, 0, 0, 1, 1], "f": np.float32(1)},
        "Pad Conv",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_ops_left(name):
    text, weights, expected = CASES[name]
    assert ops_left(text, **weights) == expected


@pytest.mark.parametrize(("before", "left"), [("Relu", "Relu MaxPool"), ("Tanh", "Tanh Pad MaxPool")])
def test_zero_padding_joins_a_max_pool_only_when_nothing_is_below_zero(before, left):
    text = f"""(float[n, 2, 5, 5] x) => (float[n, 2, 3, 3] y) {{
        a = {before}(x)  p = Pad(a, widths)  y = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (p) }}"""
    assert ops_left(text, widths=[0, 0, 1, 1] * 2) == left
