"""The XLA ops that stand in ordinary graphs."""

import jax.numpy as jnp
from jax.experimental import jax2tf

from harness.differential import case
from harness.draw import FLOATS, INDICES


def window(draw):
    """A tensor, the sizes of a window in it, and starts that may put the window outside."""
    shape, dtype = draw.shape((1, 3), empty=False), draw.choice((*FLOATS, *INDICES, "bool"))
    starts = draw.operand(draw.integers(-1, 4, len(shape)))
    return draw.tensor(shape, dtype), [draw.integer(0, size) for size in shape], starts


@case("XlaDynamicSlice")
def test_dynamic_slice(draw):
    x, sizes, starts = window(draw)
    return draw.call(x, starts, sizes)


@case("XlaDynamicUpdateSlice")
def test_dynamic_update(draw):
    x, sizes, starts = window(draw)
    return draw.call(x, draw.tensor(sizes, x.dtype.name), starts)


@case("XlaSharding", "XlaOptimizationBarrier")
def test_hints(draw):
    return draw.call(draw.tensor() if draw.op == "XlaSharding" else [draw.tensor(), draw.tensor()])


@case("XlaEinsum")
def test_einsum(draw):
    rows, inner, columns = draw.shape(3, empty=False)
    return draw.call(draw.tensor([rows, inner]), draw.tensor([columns, inner]), equation="ab,cb->ca")


@case("XlaCallModule")
def test_module(draw):
    """tests/from_stablehlo has a case for each op inside."""
    x = draw.tensor(draw.shape((1, 3), empty=False))
    shapes = [", ".join(f"d{axis}" if size is None else str(size) for axis, size in enumerate(x.shape))]
    return jax2tf.convert(lambda x: jnp.tanh(x).sum(-1), polymorphic_shapes=shapes, with_gradient=False)(x)
