"""Tables that are filled from a text file."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, STRING, Array, DType, decode, is_integer, name_of
from graphferry.ir.errors import InvalidModel
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.state.resources import LookupTable

_WHOLE_LINE, _LINE_NUMBER = -2, -1


@from_tf(
    "InitializeTableFromTextFile", "InitializeTableFromTextFileV2", limits="the file must be in the model's folder"
)
def fill_from_text(
    b: Builder,
    table: LookupTable,
    content: bytes,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> None:
    """The importer gives the file's `content` in place of its name."""
    lines = decode(content).replace("\r", "").removesuffix("\n").split("\n")
    if len(lines) < vocab_size:
        raise InvalidModel(f"the vocabulary file is truncated: it has {len(lines)} lines, not {vocab_size}")
    lines = lines if vocab_size < 0 else lines[:vocab_size]
    if "" in lines:
        raise InvalidModel(f"line {lines.index('') + 1} of the vocabulary file is empty")
    keys = _column(lines, key_index, delimiter, offset, table.key_dtype)
    values = _column(lines, value_index, delimiter, offset, table.value_dtype)
    entries: dict[object, object] = {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        if key in entries and entries[key] != value:
            raise InvalidModel(f"the vocabulary file gives {key!r} two different values")
        entries[key] = value
    table.content = (
        b.constant(np.array([*entries], keys.dtype)),
        b.constant(np.array([*entries.values()], values.dtype)),
    )


def _column(lines: list[str], index: int, delimiter: str, offset: int, dtype: DType) -> Array:
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines)).astype(dtype)
    try:
        words = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
        if dtype == STRING:
            return np.array(words, STRING)
        shift = offset if dtype == INT32 else 0  # TensorFlow adds it to no other column
        return np.array([int(word) + shift if is_integer(dtype) else float(word) for word in words], dtype)
    except (IndexError, ValueError, OverflowError):
        raise InvalidModel(f"a line of the vocabulary file has no {name_of(dtype)} in column {max(index, 0)}") from None
