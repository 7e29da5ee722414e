"""Python's cycle collector rescans a growing graph again and again, which makes building it worse than linear."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Whoever found the collector on turns it on again, so pauses may nest, and overlap among threads."""
    was_on = gc.isenabled()
    if was_on:
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
