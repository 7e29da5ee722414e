"""The ops that the optimiser recovers from JAX's formulas."""

from collections import Counter

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from harness.stablehlo import floats, given, jax_function

SLOPES = np.array([0.1, -0.2, 0.3, 1.5], "float32")


def test_activations():
    functions = {
        "Softmax": lambda x: nn.softmax(x, 0),
        "LogSoftmax": nn.log_softmax,
        "Gelu": lambda x: nn.gelu(x, approximate=False),
        "Sigmoid": nn.sigmoid,
        "Softplus": nn.softplus,
        "Softsign": nn.soft_sign,
        "Elu": lambda x: nn.elu(x, 0.5),
        "Selu": nn.selu,
        "LeakyRelu": nn.leaky_relu,
        "PRelu": lambda x: jnp.where(x >= 0, x, SLOPES * x),
        "HardSwish": nn.hard_swish,
        "Relu": nn.relu,
        "Clip": lambda x: jnp.clip(x, -1, 1),
        "LayerNormalization": lambda x: (x - x.mean(1, keepdims=True)) * lax.rsqrt(x.var(1, keepdims=True) + 1e-3),
        "ReduceMean": lambda x: (x * x).mean(1),
    }
    x = given([[0, -0.5, 3, 30], [-30, 1e-3, -1e-3, 100], [1, 2, -3, -100]])._replace(shape=("b", 4))
    assert Counter(jax_function(lambda x: [f(x) for f in functions.values()], x).check()) == Counter(
        [*functions, "Mul"]
    )


def test_formulas_that_are_only_alike_stay():
    def functions(x):
        shifted = jnp.exp(x - x.max(1, keepdims=True))
        return (
            shifted / shifted.sum(0, keepdims=True),
            shifted / shifted.sum(1),
            jnp.exp(x * 60) / jnp.exp(x * 60).sum(1, keepdims=True),
            x.sum(1) / 4,
            2 / (1 + jnp.exp(-x)),
            jnp.where(x > 1, x, 0.1 * x),
            jnp.where(x < 0, x, 0.1 * x),
        )

    ops = jax_function(functions, floats(3, 3, low=-1, high=1)).check()
    assert {"Softmax", "ReduceMean", "Sigmoid", "LeakyRelu"}.isdisjoint(ops)


@pytest.mark.parametrize("height", [5, "n"])
def test_average_pools(height):
    def total(x, size=3):
        return lax.reduce_window(x, 0.0, lax.add, (1, size, size, 1), (1, 1, 1, 1), "SAME")

    def pools(x):
        return total(total(x) / total(jnp.ones((1, *x.shape[1:3], 1))), 2) / 4

    ops = jax_function(pools, floats("b", height, 6, 2)).check()
    assert ops == ["Transpose", "AveragePool", "AveragePool", "Transpose"]
    assert "Div" in jax_function(lambda x: total(x) / total(x[..., :1] + 3), floats(1, 5, 6, 2)).check()


def test_attention():
    """One query sees no key."""

    def by_hand(q, k, v, mask, fill):
        scores = jnp.where(mask, 5 * jnp.tanh(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 5), fill)
        return nn.softmax(scores + q[:, None, None, :, 0, 0])

    def functions(q, k, v, mask):
        mask = mask.at[:, :, 0].set(False)
        bias = jnp.tile(q[:, None, :, :1, 0], (1, 4, 1, 1)) * k[:, None, None, :, 0, 0]
        return (
            nn.dot_product_attention(q, k, v, is_causal=True),
            nn.dot_product_attention(q * 2, k[:, :, :2], v[:, :, :2], bias, mask),
            jnp.einsum("bhqk,bkhd->bqhd", by_hand(q * 3, k, v, mask, -1e9), v),
            nn.softmax(q[:, :, 0] @ k[:, :, 0].mT) @ v[:, :, 0],
        )

    mask = floats("b", 1, "n", "n")
    program = jax_function(functions, *(floats("b", "n", 4, 2) for _ in "qkv"), mask._replace(array=mask.array > -1))
    ops = program.check(opset=23)
    assert (ops.count("Attention"), ops.count("Softmax")) == (4, 0)


def test_same_padding_of_dynamic_sizes():
    w = floats(3, 2, 2).array

    def layers(x):
        y = lax.conv_general_dilated(x, w, (2,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))
        return lax.reduce_window(y, -np.inf, lax.max, (1, 2, 1), (1, 2, 1), "SAME")

    def lower(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 1), (1, 2, 1), "SAME_LOWER")

    assert jax_function(layers, floats("b", "n", 2)).check() == ["Transpose", "Conv", "MaxPool", "Transpose"]
    assert "Pad" in jax_function(lower, floats("b", "n", 2)).check()
