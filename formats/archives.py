"""Zip and tar archives, unpacked into a scratch folder within limits."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath

from graphferry.formats.files import DOWNLOAD_AGAIN, OpenFile
from graphferry.ir.errors import Error, InvalidModel, Unsupported

MOST_MEMBERS = 20_000
MOST_GROWTH = 100  # times the archive's size; trained weights hardly compress
ALWAYS_ALLOWED = 256 << 20  # bytes

_PREFIX = "graphferry-unpacked-"
_UNPACK = "If you trust it, unpack it yourself, and give the model inside."
_DECOMPRESSORS: dict[bytes, Callable[[Path], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RecursionError)


class Unpacked:
    """The content of the archive `file`. `folder` lasts as long as this object."""

    def __init__(self, file: OpenFile) -> None:
        self.file, self.folder = file.path, Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        remove = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        try:
            with _damage_reported(file.path):
                (_unzip if is_zip(file) else _untar)(file, self.folder)
        except BaseException:
            remove()
            raise

    @staticmethod
    def holds(path: Path) -> bool:
        return any(part.startswith(_PREFIX) for part in path.parts)

    def shown(self, text: str) -> str:
        """`text`, with the archive in place of the scratch folder."""
        return text.replace(str(self.folder), str(self.file))

    def relabel(self, error: Error) -> None:
        error.cause = self.shown(error.cause)
        error.file, error.remedy = (text and self.shown(text) for text in (error.file, error.remedy))


def is_zip(file: OpenFile) -> bool:
    return file.peek(0, 4) in (b"PK\x03\x04", b"PK\x05\x06")


def is_tar(file: OpenFile) -> bool:
    with _damage_reported(file.path), _Limited(file) as stream:
        return stream.read(tarfile.BLOCKSIZE)[257:262] == b"ustar"


def member_names(file: OpenFile) -> Iterator[str]:
    with _damage_reported(file.path):
        if is_zip(file):
            with zipfile.ZipFile(file.path) as archive:
                yield from (member.filename for member in _zip_members(archive, file))
        else:
            with _Limited(file) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
                yield from (member.name for member in _tar_members(tar, file))


def _unzip(file: OpenFile, folder: Path) -> None:
    with zipfile.ZipFile(file.path) as archive:
        for member in _zip_members(archive, file):
            if member.flag_bits & 1:
                raise Unsupported("the archive is encrypted", remedy=_UNPACK)
            archive.extract(member, folder)


def _zip_members(archive: zipfile.ZipFile, file: OpenFile) -> list[zipfile.ZipInfo]:
    members = archive.infolist()
    _check_limits(len(members), sum(member.file_size for member in members), file)  # zipfile reads no more than these
    for member in members:
        member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
    return [member for member in members if _is_content(member.filename)]


def _untar(file: OpenFile, folder: Path) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise Unsupported("unpacking a tar archive safely takes Python 3.11.4 or later", remedy=_UNPACK)
    links = []
    with _Limited(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in _tar_members(archive, file):
            if member.issym() or member.islnk():
                links.append(tarfile.data_filter(member, str(folder)))
            else:
                archive.extract(member, folder, set_attrs=False, filter="data")
        while stream.read(1 << 20):  # the checksum is at the very end
            pass
    for link in links:  # last, and as hard links, so that no member can be written through one
        path = folder / link.name
        target = Path(os.path.normpath((path.parent if link.issym() else folder) / link.linkname))
        if target.is_file() and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(target)


def _tar_members(archive: tarfile.TarFile, file: OpenFile) -> Iterator[tarfile.TarInfo]:
    total = 0
    for count, member in enumerate(archive, 1):
        if member.size < 0:
            raise tarfile.ReadError("a size is negative")
        _check_limits(count, total := total + member.size, file)
        if _is_content(member.name):
            yield member


def _is_content(name: str) -> bool:
    """macOS adds a `._` file beside each."""
    if ".." in PureWindowsPath(name).parts:
        raise InvalidModel(f"the archive's entry {name!r} points outside it")
    return not any(part.startswith("._") or part == "__MACOSX" for part in PurePosixPath(name).parts)


def _check_limits(count: int, size: int, file: OpenFile) -> None:
    if count > MOST_MEMBERS:
        raise Unsupported(f"the archive has more than {MOST_MEMBERS:,} entries", remedy=_UNPACK)
    if size > max(ALWAYS_ALLOWED, MOST_GROWTH * file.size):
        raise Unsupported(f"the archive unpacks to more than {MOST_GROWTH} times its size", remedy=_UNPACK)


class _Limited(io.RawIOBase):
    """A tar's bytes. They are counted here too, as tarfile holds a header of any size in memory."""

    def __init__(self, file: OpenFile) -> None:
        head, self._file, self._count = file.peek(0, 8), file, 0
        decompressor = next((x for magic, x in _DECOMPRESSORS.items() if head.startswith(magic)), None)
        self._stream = file.path.open("rb") if decompressor is None else decompressor(file.path)

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self._count += len(data)
        _check_limits(0, self._count, self._file)
        return data

    def close(self) -> None:
        self._stream.close()
        super().close()


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.locate(file=path)
        raise
    except tarfile.FilterError as error:
        cause = f"the archive's entry {error.tarinfo.name!r} is no plain file, or links outside it"
        raise InvalidModel(cause, remedy=_UNPACK, file=path) from None
    except NotImplementedError as error:
        raise Unsupported(f"the archive cannot be unpacked: {error}", remedy=_UNPACK, file=path) from None
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.strerror:  # the system's, and not a decompressor's
            raise Error(f"the archive cannot be unpacked: {error.strerror}", remedy=_UNPACK, file=path) from None
        raise InvalidModel(f"the archive is truncated or damaged: {error}", remedy=DOWNLOAD_AGAIN, file=path) from None
