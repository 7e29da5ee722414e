"""Gather, scatter and sorting."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness.stablehlo import case, floats, given, integers, jax_function


@case("gather", "dynamic_gather")
def test_gather():
    def functions(x, i):
        def windows(mode):
            numbers = lax.GatherDimensionNumbers(offset_dims=(0, 2, 3), collapsed_slice_dims=(), start_index_map=(2, 1))
            return lax.gather(x, i, numbers, (1, 2, 3), mode=mode)

        rows, columns = i[:, 0], i[:, 1]
        return (
            x[i], x[:, i], x[:, rows, columns], x[rows, :, columns], x[:, 1:3, rows], x[i[0, 0]], x[..., :1],
            jnp.take(x, i, 1), jnp.take(x, i.astype("uint8"), 2, mode="clip"), windows("clip"), windows("fill"),
            jnp.take_along_axis(x[:, 0], i, 1), jnp.take_along_axis(x, i[:, :, None], 1),
            jax.vmap(lambda each, at: lax.dynamic_slice(each, at, (2, 4)))(x, i), jax.vmap(lambda z, at: z[at])(x, i),
        )  # fmt: skip

    return jax_function(functions, floats("b", "n", 4), integers("b", 2, low=-6, high=7))


@case("scatter")
def test_scatter():
    def functions(x, i, unique):
        rows, columns, update = i[:, 0], i[:, 1], x[:, :2] * 3
        numbers = lax.ScatterDimensionNumbers((1, 2), (0,), (1, 2))
        return (
            x.at[:, unique].set(update), x.at[rows].add(x), x.at[:, i].multiply(2.0), x.at[:, rows, columns].max(0.5),
            x.at[rows, :, columns].min(x[:, :, 0]), x.at[:, 1:3].set(update), x.at[:, 0, 1].subtract(1.0),
            x.at[:, i].add(1.0, mode="clip"), (x > 0).at[:, rows].max(True), x.at[:, unique].apply(jnp.sin),
            lax.scatter_add(x, i, update[:, :, :3], numbers), jax.ops.segment_sum(x, rows, 4),
            jnp.bincount(rows, length=5),
            jax.vmap(lambda z, at: z.at[at].add(1.0))(x, i), jax.grad(lambda z: (z[:, i] ** 2).sum())(x),
        )  # fmt: skip

    return jax_function(
        functions,
        floats("b", "n", 4),
        given([[1, 0], [1, 3], [7, -1]], "int32")._replace(shape=("b", 2)),
        given([3, 9], "int32"),
    )


@case("sort", "chlo.top_k", "@stablehlo.dynamic_top_k", "@ApproxTopK", "@stablehlo.dynamic_approx_top_k")
def test_sorting():
    def functions(x, i, edges):
        plain = [f(z, axis) for f in (jnp.sort, jnp.argsort) for z in (x, i, i > 0) for axis in (0, 1)]
        keyed = lax.sort((i, x.round(), x), num_keys=2), jnp.argsort(edges), jnp.sort(edges, descending=True)
        tops = lax.top_k(x, 2), lax.top_k(i, x.shape[1] - 1), lax.top_k(x, 1, axis=0)
        z = lax.sort(lax.complex(i * 1.0, x))
        return plain, keyed, tops, z.real, z.imag, lax.approx_max_k(x, 2), lax.approx_min_k(x, x.shape[1] - 2)

    edges = given([np.nan, 1, np.inf, 0.0, -0.0, -np.inf, np.nan, 0.0, np.inf])
    return jax_function(functions, floats("b", "n"), integers("b", "n", low=-1, high=2), edges)
