"""LiteRT's schema as data, so that one reader and one writer serve every table.

scripts/generate_lite_schema.py writes schema.json.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

IDENTIFIER = b"TFL3"
PATH = Path(__file__).with_name("schema.json")
# The format characters of `struct`, which NumPy takes too.
SCALARS = {
    "bool": "?",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float32": "f",
}


class TableField(NamedTuple):
    """A union takes two slots: the one before `slot` has the number of its member, as a uint8."""

    slot: int
    type: str  # a key of SCALARS, TABLES or UNIONS, or "string"
    is_vector: bool = False
    default: float | None = None  # of a scalar, as it is stored
    enum: str | None = None  # the key in ENUMS of the names that a scalar goes by


class FlatTable(NamedTuple):
    """The content of a table: enums by their names, vectors as sequences, tables and unions as FlatTable."""

    type: str  # a key of TABLES
    fields: dict[str, Any]


_DATA = json.loads(PATH.read_bytes())
LITERT_VERSION: str = _DATA["litert"]
TABLES: dict[str, dict[str, TableField]] = {
    table: {name: TableField(**field) for name, field in fields.items()} for table, fields in _DATA["tables"].items()
}
ENUMS: dict[str, dict[str, int]] = _DATA["enums"]
UNIONS: dict[str, dict[str, int]] = _DATA["unions"]  # the members are tables, but for NONE
NAMES = {kind: {number: name for name, number in members.items()} for kind, members in (ENUMS | UNIONS).items()}
