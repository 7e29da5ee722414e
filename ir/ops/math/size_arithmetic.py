"""Follows elementwise ops on sizes symbolically, so that a computed shape keeps its named dims."""

import functools
from collections.abc import Callable

import numpy as np

from graphferry.ir import dims
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import Array
from graphferry.ir.registry import symbolic
from graphferry.ir.value import Value


def _truncated(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    quotient = a // b
    is_floor = quotient * b == a or (dims.is_nonnegative(a) and dims.is_nonnegative(b))
    return quotient if is_floor else dims.unknown(is_size=False)


def _is_equal(a: Dim, b: Dim) -> bool | None:
    if a == b:
        return True
    return False if dims.is_nonnegative(a - b - 1) or dims.is_nonnegative(b - a - 1) else None


def _is_less(a: Dim, b: Dim) -> bool | None:
    return True if dims.is_nonnegative(b - a - 1) else False if dims.is_nonnegative(a - b) else None


_ON_DIMS: dict[str, Callable[..., Dim | None]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _truncated,
    "Neg": lambda a: -a,
    "Abs": lambda a: a if dims.is_nonnegative(a) else dims.unknown(is_size=False),
    "Max": lambda *each: functools.reduce(dims.maximum, each),
    "Min": lambda *each: functools.reduce(dims.minimum, each),
    "Equal": _is_equal,
    "Less": _is_less,
    "Greater": lambda a, b: _is_less(b, a),
    "LessOrEqual": lambda a, b: _is_less(a, b + 1),
    "GreaterOrEqual": lambda a, b: _is_less(b, a + 1),
}


def _on_elements(function: Callable[..., Dim | None], *inputs: Value) -> Array | None:
    """Only sizes are followed: other integers may wrap around, which polynomials do not."""
    if not any(x.symbolic is not None and any(map(_is_symbolic_size, x.symbolic.flat)) for x in inputs):
        return None
    elements = [x.elements() for x in inputs]
    if any(each is None for each in elements):
        return None
    result = np.asarray(np.frompyfunc(function, len(inputs), 1)(*elements), object)
    bits = 8 * inputs[0].dtype.itemsize
    is_lost = any(x is None or (isinstance(x, dims.Sym) and dims.may_overflow(x, bits)) for x in result.flat)
    return None if is_lost else result


def _is_symbolic_size(element: Dim) -> bool:
    return isinstance(element, dims.Sym) and dims.is_from_sizes(element)


def _followed(function: Callable[..., Dim | None]) -> Callable[..., Array | None]:
    return lambda *inputs: _on_elements(function, *inputs)


for _name, _function in _ON_DIMS.items():
    symbolic(_name)(_followed(_function))


@symbolic("Mod")
def mod_elements(a: Value, b: Value, *, fmod: int) -> Array | None:
    return _on_elements(lambda x, y: x - _truncated(x, y) * y if fmod else x % y, a, b)


@symbolic("Where")
def where_elements(condition: Value, x: Value, y: Value) -> Array | None:
    chosen, then, otherwise = condition.constant(), x.elements(), y.elements()
    return None if chosen is None or then is None or otherwise is None else np.where(chosen, then, otherwise)
