"""Read a checkpoint: PREFIX.index and its shards PREFIX.data-00000-of-0000N."""

import math
from pathlib import Path

import numpy as np

from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile, refuse_lfs_pointer
from graphferry.formats.tf.bundle_index import masked_crc, read_table, slice_key
from graphferry.formats.tf.schemas import Message, parse
from graphferry.formats.tf.tensors import check_size, from_bytes, read_lengths, read_type, split_strings
from graphferry.ir.dtypes import STRING, Array, encode
from graphferry.ir.errors import Error, InvalidModel, Unsupported
from graphferry.ir.tensors import Tensor

Region = tuple[slice, ...]


class Bundle:
    """Tensors by key. Each is read, and its checksum verified, when its elements are asked for."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._index = Path(f"{prefix}.index")
        self._entries = read_table(_open(self._index, "index"))
        self._shards: dict[int, OpenFile] = {}
        header = parse("BundleHeaderProto", self._entries.get(b"", b""))
        self._shard_count = header.num_shards
        if header.endianness != header.LITTLE or header.version.min_consumer > 1:
            raise Unsupported("the checkpoint is big-endian, or of a newer version than 1", file=self._index)

    def tensor(self, key: str) -> Tensor:
        try:
            entry = self._entry(encode(key), key)
            return self._assembled(entry, key) if entry.slices else self._stored(entry, key)
        except Error as error:
            error.locate(file=self._index)
            raise

    def _entry(self, raw_key: bytes, key: str) -> Message:
        if not raw_key or raw_key not in self._entries:
            raise InvalidModel(f"the checkpoint lacks {key!r}", remedy="Was it saved from another model?")
        return parse("BundleEntryProto", self._entries[raw_key])

    def _shard(self, number: int) -> OpenFile:
        if number not in self._shards:
            self._shards[number] = _open(Path(f"{self._prefix}.data-{number:05}-of-{self._shard_count:05}"), "shard")
        return self._shards[number]

    def _stored(self, entry: Message, key: str) -> Tensor:
        dtype, shape = read_type(entry.dtype, entry.shape)
        shard, offset, size, checksum = self._shard(entry.shard_id), entry.offset, entry.size, entry.crc32c
        shard.require(offset, size)
        if dtype != STRING:
            check_size(size, dtype, shape)
        elif math.prod(shape) > size:
            raise InvalidModel(f"tensor bytes disagree with the shape: {key!r} has more strings than bytes")

        def verify(*chunks: bytes | Array) -> None:
            if masked_crc(*chunks) != checksum:
                raise InvalidModel(f"checksum mismatch in {key!r}", remedy=DOWNLOAD_AGAIN, file=shard.path)

        def load() -> Array:
            if dtype != STRING:
                verify(raw := shard.read_array(offset, size))
                return from_bytes(raw, dtype, shape)
            data = shard.read(offset, size)
            # The checksum covers the lengths as 32-bit words, their own checksum, and the text.
            lengths, position = read_lengths(data, math.prod(shape))
            verify(np.array([length & 0xFFFFFFFF for length in lengths], "<u4").tobytes(), data[position:])
            return split_strings(data, position + 4, lengths).reshape(shape)

        return Tensor(dtype, shape, load)

    def _assembled(self, entry: Message, key: str) -> Tensor:
        dtype, shape = read_type(entry.dtype, entry.shape)
        parts: list[tuple[Region, Tensor]] = []
        for piece in entry.slices:
            extents = [(e.start, e.length) if e.HasField("length") else (0, -1) for e in piece.extent]
            if len(extents) != len(shape):
                raise InvalidModel(f"a slice of {key!r} has the wrong rank")
            part = self._stored(self._entry(slice_key(encode(key), extents), key), key)
            region = tuple(slice(start, None if length < 0 else start + length) for start, length in extents)
            if part.dtype != dtype or part.shape != _region_shape(region, shape):
                raise InvalidModel(f"a slice of {key!r} does not fit it")
            parts.append((region, part))
        if sum(part.size for _, part in parts) != math.prod(shape):
            raise InvalidModel(f"slices of {key!r} are missing, or overlap")
        if math.prod(shape) > sum(shard.size for shard in list(self._shards.values())):
            raise InvalidModel(f"tensor bytes disagree with the shape: {key!r} is larger than the checkpoint")

        def load() -> Array:
            whole, filled = np.empty(shape, dtype), np.zeros(shape, bool)
            for region, part in parts:
                whole[region], filled[region] = part.numpy(), True
            if not filled.all():
                raise InvalidModel(f"slices of {key!r} are missing", file=self._index)
            return whole

        return Tensor(dtype, shape, load)

    def part(self, key: str, spec: str) -> Tensor:
        """What a restore op's `shape_and_slice` selects: "" is all, "6 4 0,3:-" the first 3 rows of a 6 by 4."""
        if not spec:
            return self.tensor(key)
        try:
            pairs = [axis.split(",") if axis != "-" else ("0", "-1") for axis in spec.split(" ")[-1].split(":")]
            extents = [(int(start), int(length)) for start, length in pairs]
            if (stored := slice_key(encode(key), extents)) in self._entries:
                return self._stored(self._entry(stored, key), key)
            whole = self.tensor(key)
            region = tuple(slice(start, None if length < 0 else start + length) for start, length in extents)
            return Tensor(whole.dtype, _region_shape(region, whole.shape), lambda: whole.numpy()[region])
        except ValueError:
            raise InvalidModel(f"{spec!r} is no valid slice of {key!r}") from None


def _open(path: Path, what: str) -> OpenFile:
    if not path.is_file():
        raise InvalidModel(f"this {what} of the checkpoint is missing", remedy=DOWNLOAD_AGAIN, file=path)
    file = OpenFile(path)
    refuse_lfs_pointer(file)
    return file


def _region_shape(region: Region, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(len(range(size)[axis]) for axis, size in zip(region, shape, strict=True))
