"""The error of each tensor along the graph."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from graphferry.verification.reporting.page.markup import error_text, svg, tag
from graphferry.verification.reporting.report import TensorError

_WIDTH, _HEIGHT = 880, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 860, 36, 270
_MOST_POINTS = 800
_MOST_TICKS = 8


def error_plot(trace: Sequence[TensorError], marked: str | None) -> Element | None:
    """`marked` is the tensor at which the first divergence shows. None if no tensor was compared."""
    errors = {index: x.relative_error for index, x in enumerate(trace) if x.relative_error is not None}
    if not errors:
        return None
    levels = _Levels(list(errors.values()))

    def across(index: int) -> float:
        return _LEFT + (index + 0.5) / len(trace) * (_RIGHT - _LEFT)

    parts = []
    for label, y in levels.ticks():
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid"))
        parts.append(tag("text", label, x=_LEFT - 8, y=y + 4, class_="end faint"))
    for index in range(0, len(trace), math.ceil(len(trace) / _MOST_TICKS)):
        parts.append(tag("text", f"{index + 1:,}", x=across(index), y=_BOTTOM + 20, class_="middle faint"))
    caption = "the source's tensors, in the order in which they are computed"
    parts.append(tag("text", caption, x=(_LEFT + _RIGHT) // 2, y=_HEIGHT - 8, class_="middle faint"))
    marks = [index for index, x in enumerate(trace) if x.tensor == marked]
    for index in marks:
        x, side = across(index), "end" if across(index) > _WIDTH / 2 else "start"
        parts.append(tag("line", x1=x, x2=x, y1=_TOP - 14, y2=_BOTTOM, class_="marker"))
        parts.append(tag("text", "first divergence", x=x, y=_TOP - 20, class_=f"culprit {side}"))
    shown = sorted({*_worst_of_each_stretch(errors, len(trace)), *(index for index in marks if index in errors)})
    points = {index: (across(index), levels.height_of(errors[index])) for index in shown}
    parts.append(tag("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points.values())))
    for index, (x, y) in points.items():
        tip = tag("title", f"{trace[index].node} ({trace[index].op}): {error_text(errors[index])}")
        size = 6 if index in marks else 4 if len(points) < 100 else 2
        parts.append(tag("circle", tip, cx=x, cy=y, r=size, class_="culprit" if index in marks else "point"))
    return svg("errors", "The error of each tensor along the graph", _WIDTH, _HEIGHT, parts)


def _worst_of_each_stretch(errors: dict[int, float], count: int) -> list[int]:
    by_error = sorted(errors, key=errors.__getitem__)
    return list({index * _MOST_POINTS // count: index for index in by_error}.values())


class _Levels:
    """A logarithmic axis, with a level of its own for no error below it, and for one without bound above it."""

    def __init__(self, errors: list[float]) -> None:
        powers = [math.log10(error) for error in errors if 0 < error < math.inf]
        self._low, high = math.floor(min([-7, *powers])), math.ceil(max([-3, *powers]))
        self._step = math.ceil((high - self._low) / _MOST_TICKS)
        self._powers = range(self._low, high + self._step, self._step)
        self._labels = ["0", *(f"1e{power}" for power in self._powers), *(["∞"] if math.inf in errors else [])]

    def ticks(self) -> list[tuple[str, float]]:
        return [(label, self._height(level)) for level, label in enumerate(self._labels)]

    def height_of(self, error: float) -> float:
        if 0 < error < math.inf:
            return self._height(1 + (math.log10(error) - self._low) / self._step)
        return self._height(len(self._labels) - 1 if error else 0)

    def _height(self, level: float) -> float:
        return _BOTTOM - level / (len(self._labels) - 1) * (_BOTTOM - _TOP)
