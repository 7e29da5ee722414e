"""The index of a checkpoint: a sorted table in LevelDB's format."""

from collections.abc import Iterator, Sequence

import google_crc32c
from google.protobuf.message import DecodeError

from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile
from graphferry.formats.wire import read_varint
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import InvalidModel

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
FOOTER_SIZE = 48
_MOST_KEY_GROWTH = 64  # keys share prefixes, but TensorFlow spells every 16th one out
_SNAPPY = 1
_MOST_SNAPPY_GROWTH = 22  # three bytes copy 64 at most
_TRAILER_SIZE = 5  # a compression code and a checksum


def masked_crc(*chunks: bytes | Array) -> int:
    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(file: OpenFile) -> dict[bytes, bytes]:
    try:
        footer = file.peek(max(file.size - FOOTER_SIZE, 0), FOOTER_SIZE)
        if len(footer) < FOOTER_SIZE or not footer.endswith(MAGIC):
            raise DecodeError
        _, _, position = _handle(footer, 0)  # of the meta index, which is empty
        table: dict[bytes, bytes] = {}
        end = 0
        for _, handle in _block(file, *_handle(footer, position)[:2]):
            offset, size, _ = _handle(handle, 0)
            if offset < end:  # reading one block over and over would take quadratic time
                raise DecodeError
            table.update(_block(file, offset, size))
            end = offset + size
        return table
    except DecodeError:
        cause = "the checkpoint's index is truncated or damaged"
        raise InvalidModel(cause, remedy=DOWNLOAD_AGAIN, file=file.path) from None


def _handle(data: bytes, position: int) -> tuple[int, int, int]:
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return offset, size, position


def _block(file: OpenFile, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    data = file.read(offset, size + _TRAILER_SIZE)
    if masked_crc(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise InvalidModel("checksum mismatch in the checkpoint's index", remedy=DOWNLOAD_AGAIN, file=file.path)
    data = _decompressed(data[:size], data[size])
    size = len(data)
    restarts = int.from_bytes(data[size - 4 : size], "little")
    end = size - 4 * (restarts + 1)
    key, position, allowance = b"", 0, _MOST_KEY_GROWTH * size
    while position != end:
        shared, position = read_varint(data, position)
        key_size, position = read_varint(data, position)
        value_size, position = read_varint(data, position)
        value_start = position + key_size
        allowance -= shared + key_size
        if shared > len(key) or allowance < 0 or value_start + value_size > end:
            raise DecodeError
        key = key[:shared] + data[position:value_start]
        position = value_start + value_size
        yield key, data[value_start:position]


def _decompressed(block: bytes, compression: int) -> bytes:
    if not compression:
        return block
    import cramjam

    if compression != _SNAPPY or read_varint(block, 0)[0] > _MOST_SNAPPY_GROWTH * len(block):
        raise DecodeError
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError:
        raise DecodeError from None


def slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """The key of one slice of a partitioned tensor. An extent is a start and a length; -1 is a whole axis."""
    escaped = b"\xff\x00".join(part.replace(b"\x00", b"\x00\xff") for part in name.split(b"\xff"))
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return b"".join([b"\x00", escaped, b"\x00\x01", rank, *(_ordered(n) for extent in extents for n in extent)])


def _ordered(number: int) -> bytes:
    """Big-endian two's complement, with as many leading bits flipped as there are bytes."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    flipped = ((1 << size) - 1) << 7 * size
    return ((number ^ flipped) & ((1 << 8 * size) - 1)).to_bytes(size, "big")
