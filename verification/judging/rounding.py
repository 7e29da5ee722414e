"""How far rounding may move each element of one op's result, and noise of that size."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from graphferry.ir.graph import Node
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.verification.judging.comparison import is_inexact

Call = Callable[..., list[Any]]

# In roundings. Each leaves room for another order of operations, or another approximation.
_ARITHMETIC, _SUM, _FUNCTION, _ALGORITHM = 8, 8, 128, 256
_FLOAT32_UNIT, _HALF_UNIT, _LEAST_NORMAL_HALF = 2.0**-24, 2.0**-11, 2.0**-14
_EXACT = Trait.EXACT | Trait.MOVES_DATA | Trait.ORDERS | Trait.PIECEWISE_CONSTANT
_LOW_BITS = 0xFFF  # a number without these is a count, a half or a pixel, and arithmetic on such is exact


class Liberties(NamedTuple):
    """What the two models may do besides rounding."""

    narrows_doubles: bool = False  # float64 is computed as float32
    has_fixed_point: bool = False  # an integer kernel may take the other neighbour of any value
    rounds_inputs: bool = False  # a layer with quantised weights rounds its float input to 8 bits
    fuses_recurrence: bool = False  # such kernels compute tanh from exp, to within roundings of 1
    narrow_unit: float = 0  # of the narrow float that a runtime may compute in, where the executor widens it


def unit_of(dtype: DType) -> float:
    """The relative error of one rounding."""
    return float(ml_dtypes.finfo(dtype).eps) / 2


def working(array: Array) -> Array:
    """In a dtype that NumPy computes in."""
    return array if array.dtype.itemsize >= 4 and array.dtype.kind in "fc" else array.astype(FLOAT32)


def radius(node: Node, call: Call, inputs: Sequence[Any], result: Any, liberties: Liberties) -> Array | None:
    """For each element of `result`; None if the op is exact. `call` is its kernel."""
    if not isinstance(result, np.ndarray) or not is_inexact(result.dtype) or not result.size or node.subgraphs:
        return None
    if has_trait(node.op, _EXACT) or not all(x is None or isinstance(x, np.ndarray) for x in inputs):
        return None
    size, own = np.abs(working(result)), unit_of(result.dtype)
    unit = _FLOAT32_UNIT if liberties.narrows_doubles else min(own, _FLOAT32_UNIT)
    # Kernels for a narrow float compute in float32, and round once more.
    narrow = own if own > _FLOAT32_UNIT else liberties.narrow_unit
    if node.op == "Cast":
        if dtypes.is_float(inputs[0].dtype) and inputs[0].itemsize == 2 < result.itemsize:
            return np.nan_to_num(_rounding(size, unit_of(inputs[0].dtype)), posinf=0)  # it may never have been rounded
        if np.can_cast(inputs[0].dtype, result.dtype) or inputs[0].dtype == dtypes.STRING:
            return None
        # A runtime may well leave out a cast down and up again.
        found = np.where(
            result.astype(inputs[0].dtype) == inputs[0], 0, 2 * _rounding(np.abs(inputs[0]), max(own, unit))
        )
    elif _sums(node):
        terms, count = _terms(node, call, inputs, result)
        if _are_whole(node, inputs) and terms.max() * max(own, unit) < 1:
            return None
        found = unit * (_SUM * terms + 2 * count**0.5 * size) + narrow * (terms / 2 + 2 * size)
        found = found + 2 * _HALF_UNIT * _LEAST_NORMAL_HALF * (narrow == _HALF_UNIT)  # `terms` may have underflowed
        if liberties.rounds_inputs and has_trait(node.op, Trait.LAYER):
            step = np.abs(inputs[0]).max() / 127
            found = found + step * np.sqrt(call(np.ones_like(inputs[0]), np.square(inputs[1]))[0])
    elif has_trait(node.op, Trait.ELEMENTWISE):
        found = _of_element(node, inputs, size, unit, narrow)
        found = found + _ARITHMETIC * _FLOAT32_UNIT * (node.op == "Tanh" and liberties.fuses_recurrence)
    elif node.op == "Softmax":
        found = _FUNCTION * _FLOAT32_UNIT * size + 4 * _rounding(size, narrow)
    else:  # a transform, a factorisation or a recurrence spreads its errors over all the elements
        coarse = 4 * narrow + 2.0**-6 * (liberties.rounds_inputs and len(inputs) > 2)
        found = (_ALGORITHM * _FLOAT32_UNIT + coarse) * (size + size[np.isfinite(size)].sum() / size.size)
        if inputs and inputs[0] is not None and is_inexact(inputs[0].dtype):
            largest = np.abs(np.nan_to_num(working(inputs[0]), posinf=0, neginf=0)).max(initial=0)
            if has_trait(node.op, Trait.RECURRENT):  # a gate is off by roundings of 1, and the weights multiply that
                largest = max(largest, 1, np.abs(working(inputs[2])).sum(-1).max(initial=0))
            found += _ARITHMETIC * _FLOAT32_UNIT * largest
    return np.nan_to_num(found, nan=0, posinf=0).astype(size.dtype, copy=False)


def _rounding(size: Array, unit: float) -> Array:
    """What one rounding can do to a number of that size. The steps of float16 stop shrinking early."""
    return unit * (np.where(size > 0, np.maximum(size, _LEAST_NORMAL_HALF), 0) if unit == _HALF_UNIT else size)


def _sums(node: Node) -> bool:
    is_additive = has_trait(node.op, Trait.ADDITIVE) and not has_trait(node.op, Trait.ELEMENTWISE)
    return is_additive or has_trait(node.op, Trait.LAYER) or node.op == "AveragePool"


def _terms(node: Node, call: Call, inputs: Sequence[Any], result: Array) -> tuple[Array, float]:
    """The sum of the magnitudes that went into each element, and how many there were."""
    magnitudes = [np.abs(x) if x is not None and is_inexact(x.dtype) else x for x in inputs]
    count = inputs[0].size / result.size
    if node.op == "CumSum":
        count = max(result.shape, default=1)
    elif has_trait(node.op, Trait.LAYER):
        count = inputs[0].shape[-1] if node.op == "MatMul" else inputs[1].size / result.shape[1]
    return np.abs(working(call(*magnitudes)[0])), max(count, 1)


def _are_whole(node: Node, inputs: Sequence[Any]) -> bool:
    floats = [x for x in inputs if x is not None and dtypes.is_float(x.dtype)]
    if not floats or not has_trait(node.op, Trait.LAYER | Trait.MODULAR):
        return False
    return all((np.rint(part) == part).all() for x in floats for part in (x.flat[:16], x))


def _of_element(node: Node, inputs: Sequence[Any], size: Array, unit: float, narrow: float) -> Array:
    if not has_trait(node.op, Trait.ADDITIVE | Trait.MODULAR) and node.op not in ("Div", "Mod"):
        # Runtimes that lack a kernel for float64 use the one for float32.
        floor = (_ARITHMETIC * _FLOAT32_UNIT + narrow) * has_trait(node.op, Trait.ABSOLUTE_ERROR)
        return _FUNCTION * _FLOAT32_UNIT * size + 2 * _rounding(size, narrow) + floor
    if node.op == "Mod":
        return np.zeros_like(size)
    # A sum may be taken in another order, and then its largest term is what is rounded.
    terms = sum(np.abs(working(x)) for x in inputs) if has_trait(node.op, Trait.ADDITIVE) else size
    found = _ARITHMETIC * unit * terms + _rounding(terms + size, narrow)
    if narrow or any(dtypes.is_complex(x.dtype) for x in inputs):
        return found
    low = _bits(size) & _LOW_BITS
    for x in inputs:
        low = low | (_bits(x) & _LOW_BITS)
    if node.op == "Div":  # it may become a product with the reciprocal
        low = low | (_bits(inputs[1]) & 0x7FFFFF)
    is_exact = low == 0
    if size.dtype == FLOAT64:
        is_exact &= size.astype(FLOAT32) == size
    return np.where(is_exact, 0, found)


def _bits(array: Array) -> Array:
    return np.asarray(array.real, FLOAT32).view(np.uint32)


def noise_key(node: Node, inputs: Sequence[Any], result: Array) -> Array:
    """Noise follows the values and not their places, so what is equal by construction stays equal."""
    key = _bits(result)
    for x in inputs if has_trait(node.op, Trait.ELEMENTWISE) else ():
        if x is not None and dtypes.is_float(x.dtype):
            key = key * np.uint32(0x01000193) + _bits(x)
    return key


def noise(key: Array, seed: int) -> Array:
    """Numbers between 1/2 and 1 in size, of either sign."""
    mixed = (key ^ np.uint32(seed * 0x9E3779B1 & 0xFFFFFFFF)) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0xC2B2AE35)
    return np.asarray((mixed & np.uint32(0x807FFFFF)) | np.uint32(0x3F000000)).view(FLOAT32)


def shaken(array: Array, reach: Array | float, key: Array, seed: int, run: int) -> Array:
    """Runs come in pairs with opposite noise, so one of the two crosses an edge that is near."""
    shift: Array = noise(key, seed * 64 + run // 2) * reach
    if dtypes.is_complex(array.dtype):
        shift = shift + 1j * noise(key, ~(seed * 64 + run // 2)) * reach
    return np.asarray(working(array) - shift if run % 2 else working(array) + shift).astype(array.dtype, copy=False)


def jittered(array: Array | None, seed: int, run: int) -> Array | None:
    """Moved by the roundings of a sum, if it holds floats."""
    if array is None or not dtypes.is_float(array.dtype):
        return array
    return shaken(array, _SUM * _FLOAT32_UNIT * np.abs(working(array)), value_key(array), seed, run)


def narrowed(array: Any, seed: int, run: int) -> Any:
    """Moved at least as far as a cast to float32 moves it, if it is a tensor of float64."""
    if not isinstance(array, np.ndarray) or array.dtype != FLOAT64:
        return array
    return shaken(
        array, np.nan_to_num(2 * np.abs(array - array.astype(FLOAT32)), posinf=0), value_key(array), seed, run
    )


def value_key(array: Array) -> Array:
    return _bits(array)
