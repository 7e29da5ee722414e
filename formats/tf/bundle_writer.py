"""Write a checkpoint: PREFIX.index and one shard."""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from graphferry.formats.tf.bundle_index import FOOTER_SIZE, MAGIC, masked_crc
from graphferry.formats.tf.dtypes import to_tf
from graphferry.formats.tf.graph_writer import set_shape
from graphferry.formats.tf.schemas import message_class
from graphferry.formats.wire import varint
from graphferry.ir.dtypes import STRING, encode
from graphferry.ir.progress import tracked
from graphferry.ir.tensors import Tensor, row_major_bytes


def write_bundle(folder: Path, prefix: str, tensors: Mapping[str, Tensor]) -> None:
    """One tensor at a time is in memory."""
    header = message_class("BundleHeaderProto")(num_shards=1, version={"producer": 1})
    entries = {b"": header.SerializeToString()}
    with (folder / f"{prefix}.data-00000-of-00001").open("wb") as shard:
        for key, tensor in tracked("Writing weights", tensors.items(), lambda entry: entry[1].nbytes):
            entry = message_class("BundleEntryProto")(dtype=to_tf(tensor.dtype), offset=shard.tell())
            set_shape(entry.shape, tensor.shape)
            entry.crc32c = (_write_strings if tensor.dtype == STRING else _write_numbers)(shard, tensor)
            entry.size = shard.tell() - entry.offset
            entries[encode(key)] = entry.SerializeToString()
    (folder / f"{prefix}.index").write_bytes(_table(sorted(entries.items())))


def _write_numbers(shard: BinaryIO, tensor: Tensor) -> int:
    data: Any = row_major_bytes(tensor.numpy())
    shard.write(data)
    return masked_crc(data)


def _write_strings(shard: BinaryIO, tensor: Tensor) -> int:
    """The lengths are stored as varints, but enter both checksums as 32-bit words."""
    words = [encode(word) for word in tensor.numpy().flat]
    lengths = _words([len(word) for word in words])
    rest = [_words([masked_crc(lengths)]), *words]
    shard.writelines([*(varint(len(word)) for word in words), *rest])
    return masked_crc(lengths, *rest)


def _words(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _table(entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    """A LevelDB table: one block of data, an empty meta index, an index, and a footer that locates the last two."""
    table = bytearray()

    def append(block: bytes) -> bytes:
        handle = varint(len(table)) + varint(len(block))
        uncompressed = block + b"\0"
        table.extend(uncompressed + _words([masked_crc(uncompressed)]))
        return handle

    data = append(_block(entries))
    handles = append(_block([])) + append(_block([(entries[-1][0], data)]))
    return bytes(table) + handles.ljust(FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC


def _block(entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    """Keys are written whole, so each entry is a point where a search may start."""
    block, starts = bytearray(), []
    for key, value in entries:
        starts.append(len(block))
        block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    starts = starts or [0]
    return bytes(block) + _words([*starts, len(starts)])
