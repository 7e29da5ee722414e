"""Shows on a terminal how far a long command has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("progress", default=None)


def stage(description: str, share_done: float) -> None:
    if listener := _listener.get():
        listener(description, share_done)


@contextmanager
def progress_bar() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        token = _listener.set(lambda description, share: bar.update(task, description=description, completed=share))
        try:
            yield
        finally:
            _listener.reset(token)
