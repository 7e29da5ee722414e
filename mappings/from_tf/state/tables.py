"""Lookup tables. Constant keys become a LabelEncoder; keys that change at run time are compared one by one."""

from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64, STRING, Array, DType, is_integer, name_of
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.graph import Attributes
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.state.resources import LookupTable, node_name

# The spelling in LabelEncoder's attributes: of a list, and of the default.
_ENCODED = {STRING: ("strings", "string"), INT64: ("int64s", "int64"), FLOAT32: ("floats", "float")}


def _spellings(*ops: str) -> list[str]:
    return [spelling for op in ops for spelling in (op, f"{op}V2", f"Anonymous{op}")]


@from_tf(
    *_spellings("HashTable", "MutableHashTable", "MutableHashTableOfTensors"),
    "MutableDenseHashTableV2",  # TensorFlow itself no longer runs the first version
    "AnonymousMutableDenseHashTable",
)
def table(b: Builder, *reserved: Value, op: str, key_dtype: DType, value_dtype: DType, **attrs: Any) -> LookupTable:
    if not (key_dtype == STRING or is_integer(key_dtype)) or any(key.maybe_shape != () for key in reserved):
        raise Unsupported("a table's keys must be single strings or integers")
    made = LookupTable(node_name(b), key_dtype, value_dtype, attrs.get("value_shape") or ())
    made.reserved_keys = reserved
    if "Mutable" in op:
        made.content = _empty(b, made)
    return made


def _empty(b: Builder, table: LookupTable) -> tuple[Value, Value]:
    return b.constant(np.empty(0, table.key_dtype)), b.constant(np.empty((0, *table.value_shape), table.value_dtype))


@from_tf("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
def fill(b: Builder, table: LookupTable, keys: Value, values: Value) -> None:
    keys, values = _entries(b, table, keys, values)
    for reserved in table.reserved_keys:  # a dense table is saved with its free buckets
        keys, values = _kept(b, keys, values, ~b.Equal(keys, reserved))
    table.content = _distinct(b, keys, values)


@from_tf("LookupTableInsert", "LookupTableInsertV2")
def insert(b: Builder, table: LookupTable, keys: Value, values: Value) -> None:
    new = _distinct(b, *_entries(b, table, keys, values))
    remove(b, table, new[0])
    table.content = tuple(b.Concat(old, added, axis=0) for old, added in zip(table.read(), new, strict=True))


@from_tf("LookupTableRemoveV2")
def remove(b: Builder, table: LookupTable, keys: Value) -> None:
    stored, values = table.read()
    table.content = _kept(b, stored, values, _rows(b, b.reshape(keys, [-1]), stored) < 0)


@from_tf("LookupTableSize", "LookupTableSizeV2")
def size(b: Builder, table: LookupTable) -> Value:
    return b.Size(table.read()[0])


@from_tf("LookupTableExport", "LookupTableExportV2", limits="entries come in the order of insertion; no dense tables")
def export(b: Builder, table: LookupTable) -> tuple[Value, ...]:
    if table.reserved_keys:
        raise Unsupported("the buckets of a dense table cannot be exported")
    b.note(f"The entries of the table {table.name!r} are exported in the order of insertion, not in TensorFlow's.")
    return table.read()


@from_tf("LookupTableFind", "LookupTableFindV2")
def find(b: Builder, table: LookupTable, keys: Value, default: Value) -> Value:
    stored, values = table.read()
    if keys.dtype != table.key_dtype or default.dtype != table.value_dtype:
        raise InvalidModel(f"the table maps {name_of(table.key_dtype)} to {name_of(table.value_dtype)}")
    if not table.value_shape and values.dtype in _ENCODED and default.static_shape == ():
        known_keys, known_values, fallback = stored.constant(), values.constant(), default.constant()
        if known_keys is not None and known_values is not None and fallback is not None and known_keys.size:
            return _encode(b, keys, known_keys, known_values, fallback.item())
    rows = _rows(b, stored, keys)
    # Row -1 must exist, even in an empty table.
    spare = b.constant(np.full((1, *table.value_shape), "" if values.dtype == STRING else 0, values.dtype))
    found = b.Gather(b.Concat(values, spare, axis=0), rows)
    trailing = list(range(-len(table.value_shape), 0))
    return b.Where(b.Unsqueeze(rows >= 0, trailing) if trailing else rows >= 0, found, default)


def _encode(b: Builder, keys: Value, stored: Array, values: Array, default: Any) -> Value:
    if keys.dtype != STRING:
        keys, stored = b.cast(keys, INT64), stored.astype(INT64)
    listed, single = _ENCODED[values.dtype]
    attrs: Attributes = {
        f"keys_{_ENCODED[keys.dtype][0]}": tuple(stored.tolist()),
        f"values_{listed}": tuple(values.tolist()),
    }
    return b.LabelEncoder(keys, **attrs, **{f"default_{single}": default})


def _rows(b: Builder, stored: Value, keys: Value) -> Value:
    """For each of `keys`, its last position in the vector `stored`, or -1."""
    known = stored.constant()
    if known is not None:
        last = {key: row for row, key in enumerate(known.tolist())}
        if not last:
            return b.full(b.Shape(keys), -1, INT64)
        return _encode(b, keys, np.array([*last], known.dtype), np.array([*last.values()], INT64), -1)
    matches = b.cast(b.Equal(b.Unsqueeze(keys, [-1]), stored), INT64)
    return b.Max(b.ReduceMax(matches * (b.arange(b.Size(stored)) + 1), [-1], keepdims=0), 0) - 1


def _entries(b: Builder, table: LookupTable, keys: Value, values: Value) -> tuple[Value, Value]:
    if (keys.dtype, values.dtype) != (table.key_dtype, table.value_dtype):
        raise InvalidModel(f"the table maps {name_of(table.key_dtype)} to {name_of(table.value_dtype)}")
    return b.reshape(keys, [-1]), b.reshape(values, [b.Size(keys), *table.value_shape])


def _kept(b: Builder, keys: Value, values: Value, mask: Value) -> tuple[Value, Value]:
    known = mask.constant()
    rows = b.constant(np.flatnonzero(known), INT64) if known is not None else b.reshape(b.NonZero(mask), [-1])
    return b.Gather(keys, rows), b.Gather(values, rows)


def _distinct(b: Builder, keys: Value, values: Value) -> tuple[Value, Value]:
    """Of entries with one key, the last stays."""
    known = keys.constant()
    if known is not None and len(set(known.tolist())) == known.size:
        return keys, values
    return _kept(b, keys, values, b.Equal(_rows(b, keys, keys), b.arange(b.Size(keys))))
