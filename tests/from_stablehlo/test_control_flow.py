"""Calls, branches and loops."""

import jax
import jax.numpy as jnp
from jax import lax

from harness.stablehlo import case, floats, given, jax_function


@case("case", "func.call", "optimization_barrier", "@shape_assertion")
def test_branches_and_calls():
    def functions(x, indices):
        branches = [jnp.sin, lambda z: z * x, jnp.zeros_like]
        same = lax.optimization_barrier(x)
        chosen = [lax.cond(index > 0, lambda: x + 1, lambda: -x) for index in indices[:2]]
        return [lax.switch(index, branches, x) for index in indices], same, chosen

    return jax_function(functions, floats("b", 2), given([-1, 1, 2, 7], "int32"))


@case("composite")
def test_a_composite_is_its_decomposition():
    return jax_function(lax.composite(lambda x: jnp.tanh(x) * 2, "my.squash"), floats(3))


@case("while")
def test_loops():
    def functions(x, count):
        def step(total, row):
            total = jnp.tanh(total + row)
            return total, (total, row.sum())

        def running(i, y):  # reads what earlier turns wrote
            return y.at[i].set(y[i - 1] * 0.5 + x[i])

        def swap(i, pair):
            return pair[1], lax.dynamic_update_index_in_dim(pair[0], x[i], i, 0)

        start = jnp.zeros_like(x[0])
        scans = [lax.scan(step, start, x, reverse=reverse) for reverse in (False, True)]
        nested = lax.scan(lambda total, row: lax.scan(step, total, row), 0.0, x)
        counted = [lax.fori_loop(1, x.shape[0], running, x), lax.fori_loop(0, count, lambda i, y: y + x[i], start)]
        shrunk = lax.while_loop(lambda y: abs(y).max() > 0.1, lambda y: y / 2, x)
        never = lax.fori_loop(count, 0, lambda i, y: y + 1, x), lax.scan(step, start, x[:0])
        slope = jax.grad(lambda x: lax.scan(step, start, x)[0].sum())(x)
        return scans, nested, counted, shrunk, never, slope, lax.fori_loop(0, x.shape[0], swap, (x, -x))

    return jax_function(functions, floats("n", "b"), given(7, "int32"))


def test_a_scan_stacks_its_outputs_and_an_rnn_is_recovered():
    w, r = floats(4, 3).array, floats(3, 3).array

    def rnn(x, reverse):
        return lax.scan(lambda h, row: (jnp.tanh(row @ w + h @ r),) * 2, jnp.zeros((x.shape[1], 3)), x, reverse=reverse)

    ops = jax_function(lambda x: [rnn(x, False)[1], rnn(x * 2, True)[1]], floats(6, "b", 4)).check()
    assert ops.count("RNN") == 2
    assert "Loop" not in ops


def test_the_gru_and_the_masked_step_of_keras_are_recovered():
    w, r, bias = floats(4, 6).array, floats(2, 6).array, floats(2, 6).array

    def gru(h, projected):
        (xz, xr, xh), (hz, hr, hh) = jnp.split(projected, 3, -1), jnp.split(h @ r + bias[1], 3, -1)
        z = jax.nn.sigmoid(xz + hz)
        return (z * h + (1 - z) * jnp.tanh(xh + jax.nn.sigmoid(xr + hr) * hh),) * 2

    def masked(h, step):
        is_masked = jnp.all(~step[1], -1, keepdims=True)
        return (jnp.where(is_masked, h, jnp.tanh(step[0] @ w[:, :2] + h @ r[:, :2])),) * 2

    def both(x):
        start, steps = jnp.zeros((x.shape[0], 2)), x.swapaxes(0, 1)
        return lax.scan(gru, start, (x @ w + bias[0]).swapaxes(0, 1)), lax.scan(
            masked, start, (steps, steps[..., :1] > 0)
        )

    ops = jax_function(both, floats("b", "n", 4)).check()
    assert (ops.count("GRU"), ops.count("RNN"), ops.count("Loop")) == (1, 1, 0)
