"""The constant tensors in which TF Text's fast ops keep their settings: a FlatBuffers table, with a trie inside."""

import functools
import struct
from collections.abc import Iterator

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.errors import InvalidModel
from graphferry.ir.value import Value

_LEAF, _LABEL = 1 << 8, 1 << 31 | 0xFF
_LONGEST_KEY, _MOST_SHARED = 1024, 1 << 20


class TextConfig:
    """Fields go by their positions in TF Text's schema."""

    def __init__(self, model: Value) -> None:
        self._data = model.require_constant("the model of a TF Text op").tobytes()
        self._table = self._read("I", 0)
        self._fields = self._table - self._read("i", self._table)

    def _read(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self._data) - struct.calcsize(code):
            raise InvalidModel("the model of this TF Text op is damaged")
        return int(struct.unpack_from(f"<{code}", self._data, at)[0])

    def _place(self, field: int) -> int | None:
        offset = 4 + 2 * field < self._read("H", self._fields) and self._read("H", self._fields + 4 + 2 * field)
        return self._table + offset if offset else None

    def number(self, field: int, code: str = "i") -> int:
        return 0 if (at := self._place(field)) is None else self._read(code, at)

    def _vector(self, field: int, item_size: int) -> bytes:
        if (at := self._place(field)) is None:
            return b""
        at += self._read("I", at)
        return self._data[at + 4 : at + 4 + item_size * self._read("I", at)]

    def text(self, field: int) -> str:
        return dtypes.decode(self._vector(field, 1))

    def trie(self, field: int, root: int = 0) -> Iterator[tuple[str, int]]:
        """The keys and values of a double array as darts-clone builds it. Keys of one value may share their ends."""
        units, labels = np.frombuffer(self._vector(field, 4), "<u4").astype(np.int64), np.arange(1, 256)
        bases = (np.arange(len(units)) ^ (units >> 10 << (units >> 6 & 8))).tolist()

        @functools.cache
        def branches(base: int) -> list[int]:
            return list(labels[units[base ^ labels] & _LABEL == labels].tolist())

        pending, allowance = [(root, b"")], _MOST_SHARED + len(units)
        while pending:
            node, key = pending.pop()
            if (allowance := allowance - 1) < 0 or len(key) > _LONGEST_KEY:
                raise InvalidModel("the vocabulary of this TF Text op is damaged")
            if units[node] & _LEAF:
                yield dtypes.decode(key), int(units[bases[node]]) & ~(1 << 31)
            pending += [(bases[node] ^ label, key + bytes([label])) for label in branches(bases[node])]
