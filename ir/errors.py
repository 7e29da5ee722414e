"""The errors that graphferry raises. A runtime's process imports this too, so it must run on Python 3.9."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from typing import Self


class Error(Exception):
    """The base of every error that graphferry raises.

    Code that knows the cause raises it; callers further out add the node and the file with `locate`.
    """

    def __init__(self, cause: str, *, remedy: str | None = None, node: str | None = None, file: object = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.node = node
        self.file = None if file is None else str(file)

    def locate(self, *, node: str | None = None, file: object = None) -> None:
        """Fill in what is still unknown; the innermost location wins."""
        self.node = self.node or node
        self.file = self.file or (None if file is None else str(file))

    def __str__(self) -> str:
        place = [printable(part) for part in (self.file, self.node and f"node {self.node}") if part]
        text = ": ".join([*place, self.cause])
        lines = [*text.split("\n"), *(self.remedy.split("\n") if self.remedy else ())]
        return "\n".join(map(printable, lines))


class InvalidModel(Error):
    """The file is damaged, or the model breaks its format's rules."""


class ShapeMismatch(InvalidModel):
    """An op cannot take the shapes that reach it."""


class Blocker(NamedTuple):
    """One reason why a model cannot be converted."""

    op: str | None
    nodes: list[str]  # by their names in the source
    reason: str
    is_certain: bool = True


class Unsupported(Error):
    """The model is sound, but graphferry or the target cannot express it exactly."""

    blockers: Sequence[Blocker] = ()  # what the message lists, if it is a list

    def listing(self, blockers: Iterable[Blocker]) -> Self:
        self.blockers = list(blockers)
        return self


class BadArgument(Error):
    """A name, shape, feed or option given by the caller does not fit the model."""


class ExecutionFailed(Error):
    """A model failed while it ran."""


def printable(text: str) -> str:
    """Escape control characters, so that text from a model cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy for a name that is not among the `known` ones."""
    names = list(known)
    if close := difflib.get_close_matches(name, names):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    listed = ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")
    return f"Choose from: {listed}." if names else "There are none to choose from."
