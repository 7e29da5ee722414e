"""Times models that run in this process, on one thread."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

_FEWEST_ROUNDS, _FEWEST_SECONDS = 10, 0.5


def least_seconds(contenders: Sequence[Callable[[], object]]) -> list[float]:
    """The least CPU time of each. They take turns, so that a busy machine slows them alike."""
    rounds: list[list[float]] = []
    start = time.process_time()
    while len(rounds) < _FEWEST_ROUNDS or time.process_time() - start < _FEWEST_SECONDS:
        rounds.append([_cpu_seconds(work) for work in contenders])
    return list(np.min(rounds, 0))


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def open_in_runtime(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def read_feeds(path: Path) -> dict[str, Any]:
    """An array for each input, under its name or under `in:` and its name."""
    feeds = {name.removeprefix("in:"): x for name, x in np.load(path).items() if not name.startswith("out:")}
    return {name: np.char.decode(x).astype(object) if x.dtype.kind == "S" else x for name, x in feeds.items()}
