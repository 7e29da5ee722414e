"""Compares two results within a fixed tolerance: the user's, or one that serves where no graph says more."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.graph import Graph
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

# By bits of mantissa: the relative tolerance, and the floor of the absolute one.
_BOUNDS = {52: (1e-5, 1e-12), 23: (1e-3, 1e-6), 10: (2e-2, 1e-3), 7: (1e-1, 1e-2)}


@dataclass(frozen=True)
class Tolerance:
    """Two numbers match when |got - expected| <= atol + rtol * |expected|. None asks for the default."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def is_zero(self) -> bool:
        return self.rtol == self.atol == 0

    def bounds(self, expected: Array, precision: DType | None = None) -> tuple[float, float]:
        """`precision` is the narrowest float that went into `expected`."""
        bits = min(_mantissa(dtype) for dtype in (expected.dtype, precision) if dtype is not None)
        default_rtol, floor = _BOUNDS.get(bits, _BOUNDS[7])
        rtol = default_rtol if self.rtol is None else self.rtol
        return rtol, floor + scale_of(expected) * rtol / 10 if self.atol is None else self.atol


class Difference(NamedTuple):
    error: float  # the largest absolute one; infinite if shapes, dtypes or NaNs disagree
    fault: str | None  # None if the two match


def is_inexact(dtype: DType) -> bool:
    return dtypes.is_float(dtype) or dtypes.is_complex(dtype)


def _mantissa(dtype: DType) -> int:
    return int(ml_dtypes.finfo(dtype).nmant)


def widened(array: Array) -> Array:
    return array.astype(dtypes.COMPLEX128 if dtypes.is_complex(array.dtype) else dtypes.FLOAT64)


def scale_of(array: Array) -> float:
    magnitudes = np.abs(widened(array))
    return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


def precisions(graph: Graph) -> dict[Value, DType]:
    """For each value that stems from float arithmetic, the narrowest float in it. Stored weights are exact."""
    narrowest: dict[Value, DType] = {}
    for node in graph.nodes:
        inner = [value for subgraph in node.subgraphs for each in subgraph.walk() for value in each.outputs]
        made = [value.dtype for value in (*node.outputs, *inner) if isinstance(value.type, TensorType)]
        found = [dtype for dtype in made if is_inexact(dtype) and dtype.itemsize > 1]
        found += [narrowest[value] for value in node.inputs if value in narrowest]
        if found:
            narrowest.update(dict.fromkeys(node.outputs, min(set(found), key=_mantissa)))
    return narrowest


def compare(expected: Any, got: Any, tolerance: Tolerance, precision: DType | None = None) -> Difference:
    """Floats may differ by rounding; nothing else may. Sequences and maps are compared item by item."""
    if isinstance(expected, dict) and isinstance(got, dict) and expected.keys() == got.keys():
        expected, got = list(expected.values()), [got[key] for key in expected]
    if isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        parts = [compare(*pair, tolerance, precision) for pair in zip(expected, got, strict=True)]
        return Difference(max((x.error for x in parts), default=0.0), next((x.fault for x in parts if x.fault), None))
    if expected is None and got is None:
        return Difference(0.0, None)
    if any(isinstance(result, list | dict | None) for result in (expected, got)):
        return Difference(np.inf, "the results are not of the same kind and length")
    expected, got = (np.asarray(x, np.float32 if isinstance(x, float) else None) for x in (expected, got))
    fault = type_difference(expected, got)
    return Difference(np.inf, fault) if fault else _compare_elements(expected, got, tolerance, precision)


def is_alike_in_form(expected: Any, got: Any) -> bool:
    """Whether the two have the same kind, keys, dtypes and shapes."""
    if isinstance(expected, dict) and isinstance(got, dict):
        return expected.keys() == got.keys()
    if isinstance(expected, list) and isinstance(got, list):
        return len(expected) == len(got) and all(map(is_alike_in_form, expected, got))
    if any(isinstance(result, list | dict | None) for result in (expected, got)):
        return expected is got
    return type_difference(np.asarray(expected), np.asarray(got)) is None


def type_difference(expected: Array, got: Array) -> str | None:
    if (expected.dtype, expected.shape) == (got.dtype, got.shape):
        return None
    return f"got {TensorType(got.dtype, got.shape)}, expected {TensorType(expected.dtype, expected.shape)}"


def _compare_elements(expected: Array, got: Array, tolerance: Tolerance, precision: DType | None) -> Difference:
    with np.errstate(all="ignore"):
        if expected.dtype == dtypes.STRING:
            matches = np.asarray(expected == got)
            errors = np.where(matches, 0.0, np.inf)
        else:
            want, have = widened(expected), widened(got)
            is_same = np.asarray((expected == got) | (np.isnan(want) & np.isnan(have)))
            errors = np.where(is_same, 0.0, np.nan_to_num(np.abs(want - have), nan=np.inf, posinf=np.inf))
            matches = is_same
            if is_inexact(expected.dtype):
                rtol, atol = tolerance.bounds(expected, precision)
                matches = is_same | (np.isfinite(errors) & (errors <= atol + rtol * np.abs(want)))
    error = float(errors.max(initial=0))
    if matches.all():
        return Difference(error, None)
    return Difference(error, described(expected, got, np.where(matches, 0, errors)))


def described(expected: Array, got: Array, excess: Array) -> str:
    """`excess` is 0 where the two match, and largest where they differ most."""
    if fault := type_difference(expected, got):
        return fault
    excess = np.broadcast_to(excess, expected.shape)
    worst = np.unravel_index(np.argmax(excess), excess.shape)
    where = f"at {list(map(int, worst))} " if worst else ""
    count = f"{np.count_nonzero(excess)} of {excess.size} values differ"
    return f"{count}; {where}got {_shown(got[worst])}, expected {_shown(expected[worst])}"


def _shown(element: Any) -> str:
    return repr(element[:60]) if isinstance(element, str) else str(element)
