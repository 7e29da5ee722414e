"""Shows on a terminal how far a long command has come."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from graphferry.ir.progress import listener


@contextmanager
def progress_bar() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        bar.add_task("Starting", total=None)
        [task] = bar.tasks

        def show(description: str, share: float | None) -> None:
            task.total = None if share is None else 1  # `update` cannot make a bar pulse again
            task.description, task.completed = description, share or 0
            bar.refresh()

        token = listener.set(show)
        try:
            yield
        finally:
            listener.reset(token)
