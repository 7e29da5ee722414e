"""Parse a protobuf file while its large tensors stay on disk.

The file is scanned at the level of the wire format. Each large payload is replaced by a short stand-in that says where
it lies, and what is left goes to the protobuf library.
"""

import os
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import InvalidModel

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
LARGE = 4096  # bytes; smaller fields are neither entered nor left on disk
SMALL_FILE = 1 << 20  # bytes; parsed whole
MAX_DEPTH = 100  # protobuf's own limit on nested messages
_WINDOW = 8192
_LONGEST_HEADER = 20
_MARK = os.urandom(16)  # no file can know it, so no file can forge a stand-in
_STAND_IN = struct.Struct("<16sQQ")


class Payload(NamedTuple):
    """Bytes that may still be on disk."""

    size: int
    read: Callable[[], Array]


def payload(content: bytes, file: OpenFile | None) -> Payload:
    """What a deferred field really holds, given its `content` in a message that `parse_file` read from `file`."""
    if file is not None and len(content) == _STAND_IN.size and content.startswith(_MARK):
        _, offset, size = _STAND_IN.unpack(content)
        return Payload(size, partial(file.read_array, offset, size))
    return Payload(len(content), lambda: np.frombuffer(content, np.uint8))


def parse_file(file: OpenFile, message_class: Any, deferred: str, aliases: Collection[str] = ()) -> Any:
    """Parse `file`. Read the bytes field whose full name is `deferred`, at any depth, through `payload`.

    `aliases` are other fields of that message; where one is large, its bytes are given as those of `deferred`.
    """
    try:
        if file.size <= SMALL_FILE:
            return message_class.FromString(file.read(0, file.size))
        number = message_class.DESCRIPTOR.file.pool.FindFieldByName(deferred).number
        targets = dict.fromkeys((deferred, *aliases), number)
        return message_class.FromString(_without_payloads(file, 0, file.size, message_class.DESCRIPTOR, targets, 0))
    except DecodeError:
        cause = f"the file is truncated or damaged, or nests too deeply: it is no valid {message_class.DESCRIPTOR.name}"
        raise InvalidModel(cause, remedy=DOWNLOAD_AGAIN, file=file.path) from None


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError("unfinished varint")


def varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def fields(file: OpenFile, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number, wire type, start and end of the value of each field. The last end may lie beyond `end`."""
    window, base = b"", start
    while start < end:
        if start + _LONGEST_HEADER > base + len(window):
            window, base = file.peek(start, _WINDOW), start
        key, at = read_varint(window, start - base)
        number, kind = key >> 3, key & 7
        if number == 0 or kind not in (VARINT, FIXED64, DELIMITED, FIXED32):
            raise DecodeError("invalid field key")
        if kind == DELIMITED:
            size, at = read_varint(window, at)
        else:
            size = read_varint(window, at)[1] - at if kind == VARINT else 8 if kind == FIXED64 else 4
        start = base + at + size
        yield number, kind, base + at, start


def _without_payloads(
    file: OpenFile, start: int, end: int, descriptor: Any, deferred: Mapping[str, int], depth: int
) -> bytes:
    pieces: list[bytes] = []
    copied = field_start = start
    scalars = 0
    for number, kind, value_start, value_end in fields(file, start, end):
        if value_end > end or depth > MAX_DEPTH:
            raise DecodeError("a field overruns its message")
        is_large = kind == DELIMITED and value_end - value_start >= LARGE
        if is_large and (field := descriptor.fields_by_number.get(number)):
            if field.full_name in deferred:
                number = deferred[field.full_name]
                inner = _STAND_IN.pack(_MARK, value_start, value_end - value_start)
            elif field.message_type is not None:
                inner = _without_payloads(file, value_start, value_end, field.message_type, deferred, depth + 1)
            else:
                inner = file.read(value_start, value_end - value_start)
            pieces += file.read(copied, field_start - copied), varint(number << 3 | kind), varint(len(inner)), inner
            copied = value_end
        field_start = value_end
        scalars += kind != DELIMITED
        if scalars > LARGE:  # an unpacked array, which the library reads far faster
            break
    return b"".join([*pieces, file.read(copied, end - copied)])
