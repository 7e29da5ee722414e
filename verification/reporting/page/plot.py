"""The error of each tensor along the graph, against its tolerance."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from graphferry.verification.reporting.page.markup import error_text, svg, tag
from graphferry.verification.reporting.report import TensorError

_WIDTH, _HEIGHT = 880, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 860, 36, 270
_MOST_POINTS = 800
_MOST_TICKS = 8
_LOWEST_POWER, _HIGHEST_POWER = -3, 4


def error_plot(trace: Sequence[TensorError], marked: str | None) -> Element | None:
    """`marked` is the tensor at which the first divergence shows. None if no tensor was compared."""
    errors = {index: x.tolerance_used for index, x in enumerate(trace) if x.tolerance_used is not None}
    if not errors:
        return None
    levels = _Levels(list(errors.values()))

    def across(index: int) -> float:
        return _LEFT + (index + 0.5) / len(trace) * (_RIGHT - _LEFT)

    parts = []
    for label, y in levels.ticks():
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid"))
        parts.append(tag("text", label, x=_LEFT - 8, y=y + 4, class_="end faint"))
    limit = levels.height_of(1)
    parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=limit, y2=limit, class_="limit"))
    parts.append(tag("text", "tolerance", x=_LEFT + 4, y=limit - 5, class_="faint"))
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
        tip = tag("title", f"{trace[index].node} ({trace[index].op}): {_told(trace[index])}")
        size = 6 if index in marks else 4 if len(points) < 100 else 2
        parts.append(tag("circle", tip, cx=x, cy=y, r=size, class_="culprit" if index in marks else "point"))
    return svg("errors", "The error of each tensor against its tolerance", _WIDTH, _HEIGHT, parts)


def _told(tensor: TensorError) -> str:
    is_finite = tensor.tolerance_used is not None and tensor.tolerance_used < math.inf
    return error_text(tensor.relative_error) + (f", {tensor.tolerance_used:.2g} of the tolerance" if is_finite else "")


def _worst_of_each_stretch(errors: dict[int, float], count: int) -> list[int]:
    by_error = sorted(errors, key=errors.__getitem__)
    return list({index * _MOST_POINTS // count: index for index in by_error}.values())


class _Levels:
    """A logarithmic axis. Errors beyond either end stand on its last level."""

    def __init__(self, errors: list[float]) -> None:
        worst = min(max(*errors, 10), 10.0**_HIGHEST_POWER)
        self._powers = range(_LOWEST_POWER, math.ceil(math.log10(worst)) + 1)

    def ticks(self) -> list[tuple[str, float]]:
        signs = {_LOWEST_POWER: "≤ ", _HIGHEST_POWER: "≥ "}
        return [(f"{signs.get(x, '')}{10.0**x:,g}", self.height_of(10.0**x)) for x in self._powers]

    def height_of(self, error: float) -> float:
        power = min(math.log10(max(error, 10.0**_LOWEST_POWER)), self._powers[-1])
        return _BOTTOM - (power - _LOWEST_POWER) / (len(self._powers) - 1) * (_BOTTOM - _TOP)
