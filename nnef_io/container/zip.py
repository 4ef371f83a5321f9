"""List a model that lies in a zip file."""

from __future__ import annotations

import io
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from nnef_io.container import limits
from nnef_io.container.inflate import Inflated, Stream
from nnef_io.container.listing import Listing
from nnef_io.container.stores import read_at
from nnef_io.errors import FileError, LimitError
from nnef_io.weights.blobs import CHUNK, Blob

_ENCRYPTED = 0x1
_UTF8_NAMES = 0x800
_FAULTS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    ValueError,
)


def list_zip(blob: Blob, listing: Listing) -> None:
    """Add the members, each read once to verify its checksum."""
    source = listing.source
    with _reporting(source):
        archive = zipfile.ZipFile(_BlobFile(blob, source))
    wanted = []
    for info in archive.infolist():
        listing.budget.add_member(source, len(info.filename))
        if path := listing.admit(_name(info), info.file_size):
            _check_readable(info, source)
            listing.budget.inflate(source, info.file_size, slow=False)
            wanted.append((path, info))
    for path, info in wanted:
        store = Inflated(_MemberStream(archive, info, source), source)
        content = store.retain(0, info.file_size, listing.budget, blob.size)
        if store.drain() != info.file_size:
            raise FileError(f"{source}: the archive is truncated inside {path!r}")
        store.rewind()
        if stat.S_ISLNK(info.external_attr >> 16):
            target = content.head(limits.PATH_BYTES).decode(errors="replace")
            listing.add_symbolic_link(path, target)
        else:
            listing.add_file(path, content)


def _name(info: zipfile.ZipInfo) -> str:
    if not info.flag_bits & _UTF8_NAMES:
        with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so
            return info.filename.encode("cp437").decode()
    return info.filename


def _check_readable(info: zipfile.ZipInfo, source: str) -> None:
    # zipfile puts no bound on what one step of its other methods inflates to.
    if info.flag_bits & _ENCRYPTED:
        obstacle = "encrypted"
    elif info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        obstacle = f"packed with the unsupported method {info.compress_type}"
    else:
        return
    raise FileError(f"{source}: {info.filename!r} is {obstacle}; unpack the zip file first")


@contextmanager
def _reporting(source: str) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise FileError(f"{source}: the zip file is truncated or damaged: {error}") from None


class _BlobFile(io.RawIOBase):
    """A blob as the seekable file that zipfile wants."""

    def __init__(self, blob: Blob, source: str) -> None:
        self._blob = blob
        self._source = source
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, self._blob.size)[whence] + offset
        if position < 0:
            raise OSError("an offset points before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self._blob.size - self._position
        size = left if size is None or size < 0 else min(size, left)
        if size > limits.ZIP_DIRECTORY_BYTES:  # nothing else is read in so large a piece
            raise LimitError(f"{self._source}: too many files: the zip directory is too large")
        data = read_at(self._blob, self._position, size)
        self._position += len(data)
        return data


class _MemberStream(Stream):
    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, source: str) -> None:
        self._archive = archive
        self._info = info
        self._source = source
        self._file: IO[bytes] | None = None

    def next(self) -> bytes:
        with _reporting(self._source):
            self._file = self._file or self._archive.open(self._info)
            return self._file.read(CHUNK)

    def restarted(self, *, jumping: bool) -> Stream:
        return _MemberStream(self._archive, self._info, self._source)
