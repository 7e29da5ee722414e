"""Elementwise ops."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from harness.stablehlo import case, floats, given, jax_function

EDGES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 300.7, -3e9, 3e9, 1e-3, np.inf, -np.inf, np.nan]
LOWEST = -(2**31)


@case(
    *("abs", "add", "atan2", "cbrt", "cosine", "divide", "exponential", "exponential_minus_one", "log", "log_plus_one"),
    *("multiply", "negate", "power", "rsqrt", "sine", "sqrt", "subtract", "tan", "tanh", "remainder"),
    *("chlo.acos", "chlo.acosh", "chlo.asin", "chlo.asinh", "chlo.atanh", "chlo.cosh", "chlo.sinh", "chlo.erf"),
)
def test_functions():
    def functions(x, y):
        unary = (lax.abs, lax.cbrt, lax.cos, lax.exp, lax.expm1, lax.neg, lax.sin, lax.tan, lax.tanh, lax.asinh)
        unary += (lax.acos, lax.asin, lax.atan, lax.atanh, lax.cosh, lax.sinh, lax.erf, lax.erfc, lax.erf_inv)
        positive = (lax.log, lax.log1p, lax.rsqrt, lax.sqrt, lax.acosh, lax.lgamma, lax.digamma, special.i1e)
        binary = (lax.add, lax.sub, lax.mul, lax.div, lax.atan2, lax.rem)
        return [f(x) for f in unary], [f(y) for f in positive], [f(x, y) for f in binary], y**x

    return jax_function(functions, floats("b", 4, low=-0.9, high=0.9), floats("b", 4, low=1.1, high=3))


@case(
    *("ceil", "floor", "round_nearest_afz", "round_nearest_even", "sign", "is_finite", "maximum", "minimum", "clamp"),
    *("convert", "compare", "select", "reduce_precision"),
)
def test_edge_values():
    def functions(x, y):
        unary = (lax.ceil, lax.floor, lax.round, jnp.round, lax.sign, lax.is_finite, jnp.isnan, jnp.isinf)
        binary = (lax.max, lax.min, lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)
        casts = [x.astype(dtype) for dtype in ("int32", "uint8", "int8", "uint32", "bool", "float16", "bfloat16")]
        casts.append(x.astype("int4").astype("int32"))
        narrowed = [lax.reduce_precision(x, *bits) for bits in ((5, 10), (8, 7), (4, 2))]
        bounded = [lax.clamp(-1.0, x, 2.0), lax.clamp(y, x, y + 1), jnp.maximum(x, 0), jnp.where(x > y, x, 1)]
        return [f(x) for f in unary], [f(x[:, None], y[:, None][::-1]) for f in binary], casts, narrowed, bounded

    return jax_function(functions, given(EDGES), given(np.roll(EDGES, 3)))


@case(
    *("and", "or", "xor", "not", "shift_left", "shift_right_logical", "shift_right_arithmetic", "popcnt"),
    *("count_leading_zeros", "bitcast_convert", "chlo.mulhi"),
)
def test_integers():
    def functions(x, y):
        binary = (
            lax.div,
            lax.rem,
            jnp.floor_divide,
            jnp.mod,
            lax.bitwise_and,
            lax.bitwise_or,
            lax.bitwise_xor,
            lax.max,
        )
        binary += (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, lax.mulhi)
        unary = (lax.bitwise_not, lax.population_count, lax.clz, lax.neg, lax.sign)
        pairs = [(x, y), (x.astype("uint8"), y.astype("uint8"))]
        bytes_ = lax.bitcast_convert_type(x, "uint8")
        casts = [bytes_, lax.bitcast_convert_type(bytes_, "uint32"), lax.bitcast_convert_type(x * 1.5, "int32")]
        return [f(*pair) for f in binary for pair in pairs], [f(z) for f in unary for z, _ in pairs], casts

    x, y = [7, -7, 7, -7, 0, 5, LOWEST, 123456789, -1, 200], [2, 2, -2, -2, 3, 0, -1, 31, 32, 9]
    return jax_function(functions, given(x, "int32"), given(y, "int32"))


@case()
def test_booleans():
    def functions(x, y):
        return x & y, x | y, x ^ y, ~x, x + y, x * y, x < y, x == y, jnp.maximum(x, y), jnp.where(x, y, ~y)

    return jax_function(functions, given([0, 0, 1, 1], "bool"), given([0, 1, 0, 1], "bool"))


@case("complex", "real", "imag", "fft")
def test_complex_numbers():
    def functions(x, y):
        z = lax.complex(x, y) * np.array([1 + 2j, -1, 0.5j, 3, 1, 2], "complex64") + 1j
        transforms = (jnp.fft.fft, jnp.fft.ifft, jnp.fft.fft2, jnp.fft.irfft, lambda z: jnp.fft.irfft2(z, (4, 7)))
        results = [z.conj() / z, jnp.exp(z), jnp.fft.rfft(x), jnp.fft.rfft2(x), *(f(z) for f in transforms)]
        return [(each.real, each.imag) for each in results], abs(z), jnp.angle(z), z == z.conj()

    return jax_function(functions, floats("b", 4, 6), floats("b", 4, 6))


@case("broadcast_in_dim", "dynamic_broadcast_in_dim", "iota", "dynamic_iota", "constant", "get_dimension_size")
def test_broadcasts():
    def functions(x, row):
        grid = lax.broadcasted_iota("float32", x.shape, 1)
        swapped = lax.broadcast_in_dim(row[:, None] * jnp.ones(2), (4, x.shape[0], 2), (0, 2))
        narrow = jnp.asarray(np.arange(120).reshape(30, 4), "bfloat16"), jnp.asarray([1.5, 2], "bfloat16")
        return x + row, grid * row, jnp.zeros_like(x) + 1, swapped, jnp.arange(4) > row, narrow, x.shape[1] * row

    return jax_function(functions, floats("b", "n", 4), floats(4))


@case("reshape", "dynamic_reshape", "transpose", "reverse", "concatenate", "pad", "dynamic_pad", "slice")
def test_arrangements():
    def functions(x, y):
        pads = [lax.pad(y, 7.0, each) for each in ([(1, 2, 0), (0, 0, 2)], [(-1, 2, 1), (3, -4, 0)], [(-3, 4, 0)] * 2)]
        grown = lax.pad(x, -1.0, [(0, x.shape[1], 1), (1, -1, 0), (0, 0, 0)])
        halved = x[:, : x.shape[1] // 2 * 2].reshape(x.shape[0], -1, 8)
        moved = x.reshape(-1, 2), x[:, None], x.T, x[:, ::-1], jnp.concatenate([x, x * 2], 1), y.ravel(), y[1:, ::2]
        return pads, grown, halved, moved

    return jax_function(functions, floats("b", "n", 4), floats(2, 3))


@case("dynamic_slice", "real_dynamic_slice", "dynamic_update_slice")
def test_windows_move_back_inside():
    def functions(x, y, starts):
        found = [lax.dynamic_slice(y, (i, i - 1), (2, 3)) for i in starts]
        found += [lax.dynamic_slice_in_dim(x, i, 2, 1) for i in starts]
        found += [lax.dynamic_update_slice(y, y[:2, :2] * 9, (i, i)) for i in starts]
        return found, lax.dynamic_update_slice_in_dim(x, -x[:, :2], starts[1], 1), x[:, 1:-1], x[:, -1], x[:, ::2]

    return jax_function(functions, floats("b", "n"), floats(4, 5), given([-9, 1, 9], "int32"))
