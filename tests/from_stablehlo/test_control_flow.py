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
