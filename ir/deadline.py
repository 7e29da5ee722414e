"""A limit on time for loops, which a model may make endless."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphferry.ir.errors import ExecutionFailed

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(ExecutionFailed):
    """A loop was still running at the deadline."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_deadline() -> None:
    if time.monotonic() > _deadline.get():
        raise OutOfTime("a loop did not end in time", remedy="If the model is that slow, raise --timeout.")
