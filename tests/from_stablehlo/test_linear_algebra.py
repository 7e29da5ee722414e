"""LAPACK's routines, and random bits."""

import jax
import jax.numpy as jnp
from jax import lax

from harness.stablehlo import case, floats, given, jax_function

ROUTINES = {"real": "potrf trsm getrf geqrf gtsv orgqr", "complex": "potrf trsm getrf geqrf gtsv ungqr"}


def _names(kinds, routines):
    return [f"@lapack_{kind}{name}_ffi" for kind in kinds for name in routines.split()]


def _solvers(x):
    square = x[:, :3]
    positive = square @ square.conj().mT + jnp.eye(3, dtype=x.dtype)
    options = [{"left_side": True, "lower": True}, {"transpose_a": True, "conjugate_a": True, "unit_diagonal": True}]
    bands = x[:, 0].at[:, 0].set(0), x[:, 1] + 5, x[:, 2].at[:, -1].set(0)
    return (
        [lax.linalg.triangular_solve(positive, square, **each) for each in options],
        *(jnp.linalg.cholesky(positive), lax.linalg.lu(x), lax.linalg.lu(x.mT), jnp.linalg.qr(x)),
        lax.linalg.tridiagonal_solve(*bands, square),
    )


def _spectra(x):
    """Vectors are multiplied together, as their signs are open."""
    values, vectors = jnp.linalg.eigh(x.conj().mT @ x)
    u, sizes, vh = jnp.linalg.svd(x, full_matrices=False)
    alone = jnp.linalg.svdvals(x)
    return values, vectors * values[:, None] @ vectors.conj().mT, sizes, u @ vh, alone


@case(*_names("s", f"{ROUTINES['real']} syevd gesdd"), rtol=2e-3)
def test_real_matrices():
    def functions(x):
        square = x[:, :3]
        failed = jnp.linalg.cholesky(-square @ square.mT)
        return _solvers(x), _spectra(x), jnp.linalg.inv(square), jnp.linalg.qr(x.mT, "complete"), failed

    return jax_function(functions, floats("b", 4, 3))


@case(
    *_names("d", f"{ROUTINES['real']} syevd gesdd"),
    *_names("cz", f"{ROUTINES['complex']} heevd gesdd"),
    x64=True,
    is_written=False,
    rtol=1e-3,
)
def test_other_dtypes():
    def functions(x, y):
        return [(_solvers(z), _spectra(z)) for z in (x, x + 1j * y, (x + 1j * y).astype("complex64"))]

    return jax_function(functions, floats(1, 4, 3, dtype="float64"), floats(1, 4, 3, dtype="float64"))


@case("rng_bit_generator", "@stablehlo.dynamic_rng_bit_generator")
def test_random_numbers_have_the_bits_of_jax():
    def functions(x, seed, state):
        key = jax.random.key(seed)
        first, second = jax.random.split(key)
        drawn = jax.random.normal(first, x.shape), jax.random.bernoulli(second, 0.3, (7,))
        bits = [lax.rng_bit_generator(state, *each) for each in (((3, 3),), (x.shape, "uint8"), ((5,), "uint16"))]
        return drawn, bits

    return jax_function(functions, floats("b", 2), given(42, "int32"), given([1, 2, 2**32 - 1, 2**32 - 1], "uint32"))
