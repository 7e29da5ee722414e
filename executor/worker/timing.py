"""Times a session where it lives, so that passing the arrays does not count."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

_ENOUGH = 0.05  # seconds


def seconds_per_run(session: Any, feeds: Mapping[str, Any], outputs: Sequence[str]) -> float:
    """The least of as many runs as fit a short while."""
    times: list[float] = []
    while sum(times) < _ENOUGH and len(times) < 100:
        start = time.perf_counter()
        session.run(feeds, outputs)
        times.append(time.perf_counter() - start)
    return min(times)
