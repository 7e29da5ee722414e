"""The part of the graph around the first divergence."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from graphferry.verification.reporting.page.markup import error_text, svg, tag
from graphferry.verification.reporting.report import Divergence, TensorError

_BOX_WIDTH, _BOX_HEIGHT, _GAP, _MARGIN = 200, 58, 28, 70
_STEPS_UP, _STEPS_DOWN = 4, 2
_MOST_PER_STEP = 3
_LONGEST_LABEL = 25
Point = tuple[float, float]


def graph_picture(divergence: Divergence) -> Element:
    steps = {step.tensor: step for step in divergence.trace}
    parents = {name: step.inputs for name, step in steps.items()}
    users: dict[str, list[str]] = {}
    for name, inputs in parents.items():
        for parent in inputs:
            users.setdefault(parent, []).append(name)
    centres = [name for name, step in steps.items() if name == divergence.tensor or step.node == divergence.node]
    centres = [divergence.tensor, *centres[:_MOST_PER_STEP]]
    near = _around(centres, parents, _STEPS_UP) | _around(centres, users, _STEPS_DOWN)
    rows = _rows([*sorted(near - steps.keys()), *(name for name in steps if name in near)], parents)

    width = max(map(len, rows)) * (_BOX_WIDTH + _GAP) - _GAP + 2 * _MARGIN
    tops = {
        name: (width / 2 + (column - (len(row) - 1) / 2) * (_BOX_WIDTH + _GAP), _GAP + level * (_BOX_HEIGHT + _GAP))
        for level, row in enumerate(rows)
        for column, name in enumerate(row)
    }
    parts = []
    for name, (x, y) in tops.items():
        parts += [_arrow(tops[parent], (x, y)) for parent in parents.get(name, ()) if parent in tops]
        if not near.issuperset(parents.get(name, ())):
            parts.append(tag("path", d=f"M{x - 30},{y - _GAP * 0.7}V{y}", class_="edge beyond"))
        if not near.issuperset(users.get(name, ())):
            parts.append(tag("path", d=f"M{x - 30},{y + _BOX_HEIGHT}v{_GAP * 0.7}", class_="edge beyond"))
    parts += [_box(name, steps.get(name), top, divergence) for name, top in tops.items()]
    height = len(rows) * (_BOX_HEIGHT + _GAP) + _GAP
    return svg("graph", "The graph around the first divergence", width, height, parts)


def _around(centres: list[str], links: Mapping[str, Sequence[str]], steps: int) -> set[str]:
    found, frontier = set(centres), centres
    for _ in range(steps):
        reached = dict.fromkeys(other for name in frontier for other in links.get(name, ()) if other not in found)
        frontier = list(reached)[:_MOST_PER_STEP]
        found.update(frontier)
    return found


def _rows(names: list[str], parents: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Each of `names`, which are in order, stands below all its parents. One without any stands just above its user."""
    levels: dict[str, int] = {}
    for name in names:
        levels[name] = max((levels[parent] + 1 for parent in parents.get(name, ()) if parent in levels), default=0)
    for name in reversed(names):
        levels[name] = min((levels[x] - 1 for x in names if name in parents.get(x, ())), default=levels[name])
    return [[name for name in names if levels[name] == level] for level in sorted(set(levels.values()))]


def _arrow(start: Point, end: Point) -> Element:
    """Between the tops of two boxes. One that skips a row swings out, so as to show beside the boxes there."""
    (x1, y1), (x2, y2) = (start[0], start[1] + _BOX_HEIGHT), end
    if y2 - y1 > _GAP:
        x1, x2 = x1 + _BOX_WIDTH / 2, x2 + _BOX_WIDTH / 2
        y1, y2, out = y1 - _BOX_HEIGHT / 2, y2 + _BOX_HEIGHT / 2, max(x1, x2) + _MARGIN
        return tag("path", d=f"M{x1},{y1}C{out},{y1} {out},{y2} {x2},{y2}l7,-5m0,9l-7,-4", class_="edge")
    middle = (y1 + y2) / 2
    return tag("path", d=f"M{x1},{y1}C{x1},{middle} {x2},{y1} {x2},{y2}l-4,-7m8,0l-4,7", class_="edge")


def _box(tensor: str, step: TensorError | None, top: Point, divergence: Divergence) -> Element:
    """Without a `step`, the tensor is an input of the model."""
    x, y = top
    lines, kind = ["input", tensor], "unseen"
    if step is not None:
        lines = [step.op, step.node, error_text(step.relative_error)]
        kind = "unseen" if step.relative_error is None else "seen"
        kind = "culprit" if step.node == divergence.node else "fused" if tensor == divergence.tensor else kind
    texts = [
        tag("text", _shortened(line), x=x, y=y + 18.0 + 16 * row, class_=f"middle {style}")
        for row, (line, style) in enumerate(zip(lines, ("strong", "name", "faint"), strict=False))
    ]
    frame = tag("rect", x=x - _BOX_WIDTH / 2, y=y, width=_BOX_WIDTH, height=_BOX_HEIGHT, rx=6)
    return tag("g", tag("title", lines[1]), frame, *texts, class_=kind)


def _shortened(text: str) -> str:
    """The end of a scoped name says most."""
    return text if len(text) <= _LONGEST_LABEL + 2 else f"…{text[-_LONGEST_LABEL:]}"
