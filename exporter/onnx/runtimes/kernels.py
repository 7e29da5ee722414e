"""The opsets and CPU kernels of ONNX Runtime's releases. scripts/generate_runtime_kernels.py writes the table."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

NEWEST = 32  # as in 1.32

Kernel = Mapping[str, frozenset[str]]  # the spelt types that it takes for each type variable


class Release(NamedTuple):
    """With the newest versions that it loads."""

    minor: int
    opset: int
    ml_opset: int
    ir_version: int


def release(minor: int) -> Release:
    return Release(minor, **_table()["releases"][str(minor)])


@functools.cache
def kernels_of(op: str, since: int, minor: int) -> list[Kernel]:
    table = _table()
    changes = table["kernels"].get(f"{op}-{since}", {})
    rows: list[dict[str, int]] = next((changes[first] for first in reversed(changes) if int(first) <= minor), [])
    return [{name: frozenset(table["types"][x] for x in table["sets"][at]) for name, at in row.items()} for row in rows]


def serves(kernels: list[Kernel], types: Mapping[str, str]) -> bool:
    """`types` has a spelt type for each type variable."""
    return any(all(types[name] in allowed for name, allowed in row.items() if name in types) for row in kernels)


@functools.cache
def _table() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("kernels.json").read_bytes()))
