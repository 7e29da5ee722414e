"""Products, convolutions, reductions and windows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness.stablehlo import case, floats, given, integers, jax_function


@case("dot_general")
def test_products():
    def functions(x, y, w, i):
        equations = ("bij,bjk->bik", "bij,bji->b", "bij,bjk->kib", "bij,cjk->bick", "bij,bjk->bjik")
        widened = lax.dot_general(i, i, (([1], [1]), ([], [])), preferred_element_type="int32")
        outer = lax.dot_general(w[0], w[1], (([], []), ([], [])))
        return [jnp.einsum(each, x, y) for each in equations], x @ w, x @ w[:, 0], w[0] @ w[1], widened, outer

    return jax_function(functions, floats("b", 2, 4), floats("b", 4, 2), floats(4, 3), integers(2, 9, dtype="int8"))


@case("convolution", "dynamic_conv")
def test_convolutions():
    def functions(x, w):
        def conv(x, w, strides=(1, 1), padding="VALID", layout=("NHWC", "HWIO", "NHWC"), **options):
            return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=layout, **options)

        return (
            conv(x, w, (2, 1), "SAME"),
            conv(x, w, padding=[(2, 0), (-1, 1)], rhs_dilation=(1, 2)),
            conv(x, w[:, :, :2], feature_group_count=2),
            conv(jnp.concatenate([x, -x * x]), w, batch_group_count=2),
            conv(x, w, padding=[(1, 3), (4, 6)], lhs_dilation=(2, 3), layout=("NHWC", "HWIO", "CWNH")),
            conv(x, w[:, :, :2], padding=[(0, 1), (2, 2)], lhs_dilation=(2, 2), feature_group_count=2),
            conv(x, w, (2, 1), [(1, 1), (0, -1)], lhs_dilation=(3, 2)),
            lax.conv_transpose(x, w, (2, 2), "SAME"),
            conv(x[:, 0], w[0], (2,), "SAME", ("NWC", "WIO", "NWC")),
            conv(x[:, 0, 0], w[0, 0], (), "VALID", ("NC", "IO", "NC")),
            conv((x * 5).astype("int8"), (w * 5).astype("int8"), preferred_element_type="int32"),
            jax.grad(lambda w: conv(x[:1, :4], w, (2, 2), "SAME").sum())(w),
        )

    return jax_function(functions, floats("b", "n", 6, 4), floats(3, 2, 4, 6))


@case("reduce")
def test_reductions():
    def functions(x, i, edges):
        def product_of_matrices(p, q):  # associative, but not commutative
            return p[0] * q[0], p[1] * q[0] + q[1]

        plain = [f(x, axis) for f in (jnp.sum, jnp.max, jnp.min, jnp.prod, jnp.mean) for axis in (1, (0, 2), None)]
        logic = (x > 0).any(1), (x > -1.9).all((0, 2)), i.sum(), i.max(0), x[:, :0].sum(1)
        best = [f(z, axis) for f in (jnp.argmax, jnp.argmin) for z in (x, edges, i, i > 0) for axis in (0, 1)]
        bitwise = [lax.reduce(i, 0, lax.bitwise_xor, axes) for axes in ([0], [1], [0, 1])]
        others = lax.reduce(x, 0.5, lax.max, [1]), lax.reduce(x, -np.inf, jnp.logaddexp, [1, 2])
        return plain, logic, best, bitwise, others, lax.reduce((x, x / 2), (1.0, 0.0), product_of_matrices, [2])

    edges = given([[1, np.nan, np.inf], [np.inf, 2, np.nan], [-np.inf, -np.inf, -np.inf]])
    return jax_function(functions, floats("b", "n", 3), integers("b", 7, low=-2, high=3), edges)


@case("reduce_window", "@stablehlo.dynamic_reduce_window")
def test_windows():
    def functions(x, i):
        pairs = (lax.max, -np.inf), (lax.min, np.inf), (lax.add, 0.0), (lax.mul, 1.0)
        pools = [lax.reduce_window(x, first, f, (1, 3, 2, 1), (1, 2, 1, 1), "SAME") for f, first in pairs]
        pools += [
            lax.reduce_window(x, 0.0, lax.add, (1, 1, 3, 1), (1, 1, 2, 1), [(0, 0), (0, 0), (4, 1), (0, 0)]),
            lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 2), (1, 1, 1, 1), "VALID", None, (1, 2, 2, 1)),
            lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 1, 2, 1), "VALID", (1, 2, 2, 1)),
            lax.reduce_window(x[0, 0], 0.0, lax.add, (2, 2), (1, 1), "SAME"),
            lax.reduce_window(i, 0, lax.add, (1, 3), (1, 2), "SAME"),
            lax.reduce_window(i, 0, lax.bitwise_or, (1, 2), (1, 1), "VALID"),
        ]
        running = (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp)
        return pools, [f(x, axis, reverse) for f in running for axis, reverse in ((1, False), (2, True))], i.cumsum(1)

    return jax_function(functions, floats("b", "n", 6, 2), integers("b", 7))


@case("select_and_scatter")
def test_gradient_of_a_pool():
    def pooled(x):
        return (lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2, 1), (1, 2, 1, 1), "SAME") ** 2).sum()

    return jax_function(lambda x: (jax.grad(pooled)(x), jax.grad(pooled)(x.round())), floats("b", 5, 4, 2))
