"""Signal and noise, summed over samples."""

import math
from collections.abc import Mapping

import numpy as np

from graphferry.ir.dtypes import is_complex, is_float

MOST_DECIBELS = 300.0  # stands for no noise at all, and its negative for no signal; JSON has no infinity


def decibels(ratio: float) -> float:
    """From noise over signal."""
    return float(np.clip(-10 * math.log10(ratio), -MOST_DECIBELS, MOST_DECIBELS)) if ratio else MOST_DECIBELS


class Tally:
    """For one output. Of integers and text, each element is a unit of signal, and each that differs one of noise."""

    def __init__(self) -> None:
        self.signal = self.noise = self.max_error = 0.0
        self.samples = 0
        self.misshapen = 0  # samples in which the shape differs, as when a detector finds one box more
        self._squared_noises = 0.0

    def add(self, wanted: object, got: object) -> None:
        signal, noise = self._powers(wanted, got)
        self.signal, self.noise, self.samples = self.signal + signal, self.noise + noise, self.samples + 1
        self._squared_noises += noise * noise

    def ratio(self, doubt: float = 0) -> float:
        """Noise over signal, with `doubt` standard errors added to the noise."""
        if not self.noise or math.isinf(self.noise):
            return self.noise
        spread = math.sqrt(max(self._squared_noises - self.noise * self.noise / self.samples, 0))
        return (self.noise + doubt * spread) / self.signal if self.signal else math.inf

    def _powers(self, wanted: object, got: object) -> tuple[float, float]:
        if isinstance(wanted, Mapping) and isinstance(got, Mapping):
            return self._powers(list(wanted.values()), [got.get(key, math.nan) for key in wanted])
        if isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
            pairs = list(map(self._powers, wanted, got))
            return sum(signal for signal, _ in pairs), sum(noise for _, noise in pairs)
        if isinstance(wanted, list) or isinstance(got, list):
            self.misshapen += 1
            return 1, 1
        x, y = np.asarray(wanted), np.asarray(got)
        is_inexact = is_float(x.dtype) or is_complex(x.dtype)
        if is_inexact:
            x, y = (each.astype(complex if is_complex(x.dtype) else float) for each in (x, y))
        signal = float(np.square(np.abs(x[np.isfinite(x)])).sum()) if is_inexact else x.size
        if x.shape != y.shape:
            self.misshapen += 1
            return signal, signal or y.size
        differs = (x != y) & ((x == x) | (y == y))  # NaN may stand for NaN
        if x.dtype.kind in "OSUb":
            return signal, int(np.count_nonzero(differs))
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(y[differs] * 1.0 - x[differs]), nan=math.inf, posinf=math.inf)
            self.max_error = max(self.max_error, float(errors.max(initial=0)))
            return signal, float(np.square(errors).sum()) if is_inexact else errors.size
