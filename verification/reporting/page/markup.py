"""Builds markup as a tree, so that text from a model can only ever be text."""

import math
from xml.etree.ElementTree import Element

from graphferry.ir.errors import printable


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """Any text comes before the elements. `class_` stands for class, and `aria_label` for aria-label."""
    spelt = {key.rstrip("_").replace("_", "-"): x for key, x in attributes.items()}
    element = Element(
        name, {key: f"{x:.1f}" if isinstance(x, float) else printable(str(x)) for key, x in spelt.items()}
    )
    element.text = "".join(printable(item) for item in content if isinstance(item, str))
    element.extend(item for item in content if isinstance(item, Element))
    return element


def svg(identity: str, label: str, width: int, height: int, parts: list[Element]) -> Element:
    return tag("svg", *parts, id=identity, role="img", aria_label=label, width=width, viewBox=f"0 0 {width} {height}")


def error_text(relative_error: float | None) -> str:
    if relative_error is None:
        return "no counterpart found"
    return "another shape, dtype or NaN" if relative_error == math.inf else f"error {relative_error:.2g}"
