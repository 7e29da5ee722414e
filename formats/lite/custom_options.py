"""The options of custom ops, as FlexBuffers. Their offsets may share what they point at, so two levels are read."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flatbuffers import flexbuffers

from graphferry.formats.lite.flatbuffer import damaged
from graphferry.ir.dtypes import decode

_WORK_PER_BYTE = 16


@contextmanager
def _checked() -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError, struct.error):
        raise damaged("the options of a custom op cannot be read") from None


def option_map(data: bytes) -> dict[str, Any]:
    """Numbers, strings and flat tuples of them, by name."""
    if not data:
        return {}
    options, work_left = {}, _WORK_PER_BYTE * len(data)
    with _checked():
        root = flexbuffers.GetRoot(data).AsMap
        for key, item in zip(root.Keys, root.Values, strict=True):
            listed, items = _as_list(item), []
            for each in [item] if listed is None else listed:
                items.append(_scalar(each))
                work_left -= len(items[-1]) + 1 if isinstance(items[-1], str) else 1
                if work_left < 0:
                    raise ValueError
            if None not in items:
                options[key.AsKey] = items[0] if listed is None else tuple(items)
    return options


def _as_list(item: Any) -> Any:
    if item.IsTypedVector or item.IsFixedTypedVector:
        return item.AsTypedVector if item.IsTypedVector else item.AsFixedTypedVector
    return item.AsVector if item.IsVector and not item.IsMap else None


def _scalar(item: Any) -> bool | int | float | str | None:
    if item.IsString:
        return decode(item.AsStringBytes)
    return item.Value if item.IsBool or item.IsInt or item.IsFloat else None


def flex_node(data: bytes) -> bytes:
    """The NodeDef of a TensorFlow op, which comes after the op's name."""
    with _checked():
        return bytes(flexbuffers.GetRoot(data).AsVector[1].AsStringBytes)
