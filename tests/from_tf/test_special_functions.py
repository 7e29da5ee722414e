"""Special functions, element by element and in relative terms."""

import numpy as np

from harness.differential import case
from harness.draw import WIDE_FLOATS
from harness.tensorflow import tf


def spread(draw, dtype, least, most, count=40):
    """Positive numbers over several orders of magnitude."""
    return np.exp(draw.array([count], "float64", low=np.log(least), high=np.log(most))).astype(dtype)


def signed(draw, values):
    return values * np.where(draw.array(values.shape, "bool"), 1, -1).astype(values.dtype)


def digits(y):
    """The logarithm turns a relative error into an absolute one, so that a small result cannot hide."""
    return y < 0, tf.math.log(tf.abs(y) + 1e-30)


@case(
    *("Erfc", "Erfinv", "Ndtri", "Lgamma", "Digamma", "Dawsn", "Expint", "Spence", "FresnelSin", "FresnelCos"),
    *(f"Bessel{kind}" for kind in ("I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1")),
    unranked=True,
)
def test_edges_and_shapes(draw):
    dtype = "float64" if draw.op == "BesselY1" else draw.choice(WIDE_FLOATS)  # in float32, its pole is a NaN
    return draw.call(draw.tensor(None, dtype, edges=True))


@case("Erfc", "Dawsn", "FresnelSin", "FresnelCos", "BesselI0", "BesselI0e", "BesselI1", "BesselI1e")
def test_on_the_whole_line(draw):
    return digits(draw.call(draw.input(signed(draw, spread(draw, draw.choice(WIDE_FLOATS), 1e-5, 25)))))


@case("Lgamma", "Digamma", "Spence", "Expint", "BesselJ0", "BesselJ1", "BesselY0", "BesselY1", "BesselK0e", "BesselK1e")
def test_on_positive_numbers(draw):
    return draw.call(draw.input(spread(draw, draw.choice(WIDE_FLOATS), 0.01, draw.choice([3, 10, 60]))))


@case("Ndtri", "Erfinv")
def test_quantiles(draw):
    dtype = draw.choice(WIDE_FLOATS)
    if draw.op == "Ndtri":
        return draw.call(draw.input(spread(draw, dtype, draw.choice([1e-3, 1e-12, np.finfo(dtype).tiny]), 1)))
    return draw.call(draw.input(signed(draw, 1 - spread(draw, dtype, 1e-3, 1))))


@case("Igamma", "Igammac", "Betainc")
def test_incomplete_integrals(draw):
    dtype, most = draw.choice(WIDE_FLOATS), draw.choice([3, 30])
    inputs = [spread(draw, dtype, 0.05, most) for _ in range(2)]
    inputs += [draw.array([40], dtype, low=0, high=1)] * (draw.op == "Betainc")
    return draw.call(*map(draw.input, inputs))


@case("Zeta", "Polygamma")
def test_zeta(draw):
    dtype = draw.choice(WIDE_FLOATS)
    order = draw.array([40], "int32", low=1, high=7).astype(dtype)
    order = order + draw.array([40], dtype, low=0, high=1) if draw.op == "Zeta" else order
    return digits(draw.call(draw.input(order), draw.input(spread(draw, dtype, 0.05, 500))))


@case("Igamma", "Igammac", "Zeta", "Polygamma", "Betainc", unranked=True)
def test_outside_the_domain(draw):
    shape, count = draw.shape(), 3 if draw.op == "Betainc" else 2
    values = np.array([np.nan, -2, -1.3, 0, 0.25, 1, 2, 3, 4.5])
    shapes = [shape] + [draw.choice([shape, []]) for _ in range(count - 1)]
    return draw.call(*(draw.input(draw.rng.choice(values, each), "float64") for each in shapes))
