"""Read any table of the schema, with every offset checked."""

import struct
from collections.abc import Sequence
from mmap import mmap
from typing import Any, NamedTuple

from graphferry.formats.files import DOWNLOAD_AGAIN
from graphferry.formats.lite.schema import NAMES, SCALARS, TABLES, UNIONS, FlatTable, TableField
from graphferry.ir.dtypes import decode
from graphferry.ir.errors import InvalidModel

_FORMATS = {name: struct.Struct(f"<{code}") for name, code in SCALARS.items()}
_WORK_PER_BYTE = 16  # offsets may share what they point at, so a small file could stand for a huge one


class ByteRange(NamedTuple):
    """A vector of bytes, left where it lies."""

    offset: int
    size: int


def damaged(what: str) -> InvalidModel:
    return InvalidModel(f"the file is damaged or cut short: {what}", remedy=DOWNLOAD_AGAIN)


def _blank(field: TableField) -> Any:
    if field.is_vector:
        return ByteRange(0, 0) if field.type == "uint8" else ()
    return "" if field.type == "string" else _named(field, field.default)


def _named(field: TableField, number: Any) -> Any:
    """A member that is newer than the schema stays a number."""
    return NAMES[field.enum].get(number, number) if field.enum else number


class FlatbufferReader:
    def __init__(self, data: bytes | mmap) -> None:
        self._data = data
        self._size = len(data)
        self._work_left = _WORK_PER_BYTE * self._size
        self._blanks: dict[str, dict[str, Any]] = {}

    def root(self, type: str) -> FlatTable:
        """Every field is there: one that the file leaves out has its default, or is empty or None."""
        return self._table(type, self._follow(0))

    def _require(self, at: int, size: int) -> None:
        if at < 0 or at + size > self._size:
            raise damaged(f"it has {self._size} bytes, but {size} are expected at offset {at}")

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise damaged(f"its tables stand for more than {_WORK_PER_BYTE} times its size")

    def _scalar(self, type: str, at: int) -> Any:
        format = _FORMATS[type]
        self._require(at, format.size)
        return format.unpack_from(self._data, at)[0]

    def _scalars(self, type: str, at: int, count: int) -> Sequence[Any]:
        self._require(at, count * _FORMATS[type].size)
        self._spend(count)
        return struct.unpack_from(f"<{count}{SCALARS[type]}", self._data, at)

    def _follow(self, at: int) -> int:
        return at + self._scalar("uint32", at)

    def _table(self, type: str, at: int) -> FlatTable:
        if type not in self._blanks:
            self._blanks[type] = {name: _blank(field) for name, field in TABLES[type].items()}
        fields = dict(self._blanks[type])
        self._spend(8)
        vtable = at - self._scalar("int32", at)
        offsets = self._scalars("uint16", vtable + 4, max(self._scalar("uint16", vtable) // 2 - 2, 0))
        for name, field in TABLES[type].items():
            if field.slot >= len(offsets) or not offsets[field.slot]:
                continue
            place = at + offsets[field.slot]
            if field.is_vector:
                fields[name] = self._vector(field.type, self._follow(place))
            elif field.type in SCALARS:
                fields[name] = _named(field, self._scalar(field.type, place))
            elif field.type not in UNIONS:
                fields[name] = self._object(field.type, self._follow(place))
            elif offsets[field.slot - 1]:
                member = NAMES[field.type].get(self._scalar("uint8", at + offsets[field.slot - 1]))
                fields[name] = self._table(member, self._follow(place)) if member in TABLES else None
        return FlatTable(type, fields)

    def _object(self, type: str, at: int) -> FlatTable | str:
        if type != "string":
            return self._table(type, at)
        start, size = self._bytes(at)
        self._spend(size)
        return decode(self._data[start : start + size])

    def _bytes(self, at: int) -> ByteRange:
        found = ByteRange(at + 4, self._scalar("uint32", at))
        self._require(*found)
        return found

    def _vector(self, type: str, at: int) -> Sequence[Any]:
        if type == "uint8":
            return self._bytes(at)
        items = self._scalars(type if type in SCALARS else "uint32", at + 4, self._scalar("uint32", at))
        if type in SCALARS:
            return items
        return [self._object(type, at + 4 * (index + 1) + offset) for index, offset in enumerate(items)]
