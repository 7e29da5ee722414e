"""Finds few layers to keep in higher precision, so that every output reaches a signal-to-noise ratio."""

import bisect
from collections.abc import Callable, Sequence

from graphferry.ir.precision.layers import Layer
from graphferry.ir.precision.noise import decibels
from graphferry.ir.precision.sensitivity import LayerCost
from graphferry.verification.accuracy.measuring import Meter

_DOUBT = 1.5  # standard errors
_MARGIN = 0.25  # dB


def by_benefit(costs: Sequence[LayerCost]) -> list[Layer]:
    """Noise for size. A small layer is not free either, as it leaves the fast kernels."""
    usual = sum(cost.layer.size for cost in costs) / max(len(costs), 1)
    return [cost.layer for cost in sorted(costs, key=lambda cost: -cost.noise / (cost.layer.size + usual))]


def fewest(most: int, suffices: Callable[[int], bool]) -> int | None:
    """A count up to `most` that suffices, where one less does not; None if not even `most` does."""
    low, high = -1, 0
    while not suffices(high):
        if high == most:
            return None
        low, high = high, min(max(3 * high, 1), most)
    return bisect.bisect_left(range(high), True, lo=low + 1, key=suffices)


def meets(meters: Sequence[Meter], min_snr: float, *, is_safe: bool) -> bool:
    """To be safe, it leaves room for other samples to be worse: the more, the more these differ among themselves."""
    if any(meter.fault(min_snr) for meter in meters):
        return False
    return not is_safe or all(decibels(meter.ratio(_DOUBT)) >= min_snr + _MARGIN for meter in meters)
