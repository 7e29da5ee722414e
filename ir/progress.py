"""Tells whoever listens how far long work has come."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[str, float | None], None]  # gets what is being done, and the share of it that is done

listener: ContextVar[Listener | None] = ContextVar("progress", default=None)
INTERVAL = 0.1  # seconds between reports, so that a short loop makes none


def stage(description: str, share_done: float | None = None) -> None:
    """With no share, the work is of unknown length."""
    if report := listener.get():
        report(description, share_done)


def tracked(description: str, items: Collection[T], size: Callable[[T], int] = lambda _: 1) -> Iterable[T]:
    """`items`, for a loop whose time for each grows with its `size`."""
    report = listener.get()
    return items if report is None else _reporting(report, description, items, size)


def _reporting(report: Listener, description: str, items: Collection[T], size: Callable[[T], int]) -> Iterator[T]:
    done, total, last, has_reported = 0, sum(map(size, items)) or 1, time.monotonic(), False
    for item in items:
        yield item
        done += size(item)
        if (now := time.monotonic()) - last >= INTERVAL:
            report(description, done / total)
            last, has_reported = now, True
    if has_reported:
        report(description, 1.0)
