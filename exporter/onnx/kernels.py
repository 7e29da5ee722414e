"""Which types ONNX Runtime has CPU kernels for. scripts/generate_runtime_kernels.py writes the table."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path

from graphferry.ir import dtypes
from graphferry.ir.types import OptionalType, SequenceType, TensorType, Type

NEWEST_RUNTIME_OPSET = 28


@functools.cache
def table() -> dict[str, list[dict[str, frozenset[str]]]]:
    stored = json.loads(Path(__file__).with_name("kernels.json").read_bytes())
    sets = [frozenset(types.split()) for types in stored["types"]]
    return {
        op: [{name: sets[at] for name, at in row.items()} for row in rows] for op, rows in stored["kernels"].items()
    }


def has_any_kernel(op: str, since: int) -> bool:
    return f"{op}-{since}" in table()


def has_kernel(op: str, since: int, types: Mapping[str, str]) -> bool:
    """`types` has a spelt type for each type variable."""
    rows = table().get(f"{op}-{since}", ())
    return any(all(types[name] in allowed for name, allowed in row.items() if name in types) for row in rows)


def spell(type: Type) -> str:
    """As type constraints have it."""
    if isinstance(type, TensorType):
        return _tensor(type.dtype)
    if isinstance(type, SequenceType):
        return f"seq({_tensor(type.dtype)})"
    if isinstance(type, OptionalType):
        return f"optional({spell(type.content)})"
    mapping = f"map({dtypes.onnx_name(type.key)},{_tensor(type.item)})"
    return f"seq({mapping})" if type.is_list else mapping


@functools.cache
def _tensor(dtype: dtypes.DType) -> str:
    return f"tensor({dtypes.onnx_name(dtype)})"
