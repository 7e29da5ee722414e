"""Write any table of the schema as a flatbuffer. It is laid out front to back, as every offset points forwards."""

import struct
from collections.abc import Sequence
from typing import Any

from graphferry.formats.lite.schema import ENUMS, IDENTIFIER, SCALARS, TABLES, UNIONS, FlatTable, TableField
from graphferry.ir.dtypes import encode

_SIZES = {code: struct.calcsize(f"<{code}") for code in SCALARS.values()}
_OFFSET = struct.Struct("<I")


class Later:
    """The value of a field that is filled in afterwards, such as a vector that follows the tables in the file."""

    __slots__ = ("at",)
    at: int  # where the field lies, once it is packed


class FlatbufferPacker:
    def __init__(self, root: FlatTable) -> None:
        self.data = bytearray(4) + IDENTIFIER
        self._vtables: dict[tuple[int, ...], int] = {}
        self.point(0, self._table(root))

    def point(self, at: int, target: int) -> None:
        _OFFSET.pack_into(self.data, at, target - at)

    def _align(self, size: int, after: int = 0) -> int:
        """Pad until what starts `after` bytes from the end is aligned, and give the end."""
        self.data += bytes(-(len(self.data) + after) % size)
        return len(self.data)

    def _table(self, table: FlatTable) -> int:
        entries = sorted(_entries(table), key=lambda entry: -_SIZES[entry[1]])
        places, size = [0] * (max((entry[0] for entry in entries), default=-1) + 1), 4
        for slot, code, _, _ in entries:
            places[slot], size = size, size + _SIZES[code]
        layout = (4 + 2 * len(places), size, *places)
        if layout not in self._vtables:
            self._vtables[layout] = self._align(2)
            self.data += struct.pack(f"<{len(layout)}H", *layout)
        start = self._align(8, 4)
        numbers = [0 if field or isinstance(value, Later) else value for _, _, value, field in entries]
        self.data += struct.pack(f"<i{''.join(entry[1] for entry in entries)}", start - self._vtables[layout], *numbers)
        for slot, _, value, field in entries:
            if isinstance(value, Later):
                value.at = start + places[slot]
            elif field:
                child = self._vector(field.type, value) if field.is_vector else self._object(value)
                self.point(start + places[slot], child)
        return start

    def _object(self, value: FlatTable | str) -> int:
        if not isinstance(value, str):
            return self._table(value)
        start = self._vector("uint8", encode(value))
        self.data.append(0)
        return start

    def _vector(self, type: str, items: Sequence[Any]) -> int:
        code = SCALARS.get(type, "I")
        start = self._align(max(_SIZES[code], 4), 4)
        if type in SCALARS:
            self.data += struct.pack(f"<I{len(items)}{code}", len(items), *items)
            return start
        self.data += _OFFSET.pack(len(items)) + bytes(4 * len(items))
        for index, item in enumerate(items, 1):
            self.point(start + 4 * index, self._object(item))
        return start


def _entries(table: FlatTable) -> list[tuple[int, str, Any, TableField | None]]:
    """The slot, format and value of each field that is stored, and its description if it lies outside the table."""
    entries: list[tuple[int, str, Any, TableField | None]] = []
    described = TABLES[table.type]
    for name, value in table.fields.items():
        field = described[name]
        if value is None:
            continue
        if field.is_vector or field.type not in SCALARS:
            entries.append((field.slot, "I", value, field))
            if field.type in UNIONS:
                entries.append((field.slot - 1, "B", UNIONS[field.type][value.type], None))
        elif (number := ENUMS[str(field.enum)][value] if isinstance(value, str) else value) != field.default:
            entries.append((field.slot, SCALARS[field.type], number, None))
    return entries
