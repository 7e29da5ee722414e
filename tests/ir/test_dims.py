import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphferry.ir import dims
from graphferry.ir.errors import ShapeMismatch

n, m = dims.named("n"), dims.named("m")

leaves = st.sampled_from(["n", "m"]) | st.integers(-6, 9)
trees = st.recursive(
    leaves,
    lambda inner: st.tuples(st.sampled_from(["add", "sub", "mul", "floordiv", "mod", "min", "max"]), inner, inner),
    max_leaves=7,
)


def computed(tree, values, low, high):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    function = {"min": low, "max": high}.get(tree[0]) or getattr(operator, tree[0])
    return function(*(computed(part, values, low, high) for part in tree[1:]))


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(trees, st.integers(0, 12), st.integers(0, 12))
def test_symbolic_arithmetic_agrees_with_python(tree, first, second):
    sizes = {"n": first, "m": second}
    try:
        expected = computed(tree, sizes, min, max)
    except ZeroDivisionError:
        return
    dim = computed(tree, {"n": n, "m": m}, dims.minimum, dims.maximum)
    assert dims.evaluate(dim, sizes) == expected or dims.is_anonymous(dim)
    assert expected >= 0 or not dims.is_nonnegative(dim)


def test_equal_dims_are_spelt_alike():
    assert (n + m) * 2 - m == m + 2 * n
    assert n * m * 6 // (3 * m) == 2 * n
    assert dims.ceil_divide(dims.ceil_divide(n, 2), 2) == dims.ceil_divide(n, 4)
    assert dims.broadcast(dims.broadcast(n, m), n) == dims.broadcast(m, n)
    assert n - n == 0


def test_broadcast_takes_the_size_that_is_known():
    assert [dims.broadcast(n, 1), dims.broadcast(n, 3)] == [n, 3]
    with pytest.raises(ShapeMismatch):
        dims.broadcast(2, 3)


def test_a_dim_too_long_to_keep_claims_no_sign():
    negative = -dims.named("n" * 200)
    assert not dims.is_nonnegative(negative)
    assert not dims.is_nonnegative(-negative - 1)


def test_a_dim_capped_at_one_may_be_empty_after_broadcasting():
    capped = dims.minimum(dims.named("n"), 1)
    assert dims.broadcast(1, capped) == dims.broadcast(capped, 1) == capped
