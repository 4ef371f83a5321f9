"""Where the bytes of an opened model lie: in its files, or in a private copy of them."""

from __future__ import annotations

import mmap
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from nnef_io.errors import FileError, LimitError
from nnef_io.weights.blobs import CHUNK, Blob, Bytes, FileRange, reading

_MAP_AT_LEAST = 1 << 16
_MAX_MAPPINGS = 64  # each holds a file descriptor
_mappings: weakref.WeakValueDictionary[DiskFile, mmap.mmap] = weakref.WeakValueDictionary()


class Store(ABC):
    """Bytes that can be read at any offset."""

    name: str

    @abstractmethod
    def read(self, offset: int, size: int) -> Bytes:
        """Exactly `size` bytes."""

    def view(self, offset: int, size: int) -> Bytes:
        """Like `read`, for a caller that wants the range whole and may keep it."""
        return self.read(offset, size)

    def pieces(self, offset: int, size: int) -> Iterator[Bytes | FileRange]:
        return self.chunks(offset, size)

    def chunks(self, offset: int, size: int) -> Iterator[Bytes]:
        for start in range(0, size, CHUNK):
            yield self.read(offset + start, min(CHUNK, size - start))


class StoreBlob(Blob):
    """A range of a store. `known` is how it starts, if that has been seen already."""

    def __init__(self, store: Store, offset: int, size: int, known: bytes = b"") -> None:
        self._store = store
        self._offset = offset
        self._known = known
        self.size = size

    def read(self) -> Bytes:
        if self.size <= len(self._known):
            return self._known[: self.size]
        try:
            return self._store.view(self._offset, self.size)
        except MemoryError:
            message = f"{self._store.name}: {self.size:,} bytes are too many for the free memory"
            raise LimitError(message) from None

    def part(self, offset: int, size: int) -> Blob:
        return StoreBlob(self._store, self._offset + offset, size, self._known[offset:])

    def chunks(self) -> Iterator[Bytes]:
        return self._store.chunks(self._offset, self.size)

    def pieces(self) -> Iterator[Bytes | FileRange]:
        return self._store.pieces(self._offset, self.size)


class DiskFile(Store):
    """A file as it was when the model was opened. It is open only while it is being read."""

    def __init__(self, path: str, status: os.stat_result) -> None:
        self.name = path
        self.size = status.st_size
        self._stamp = _stamp(status)
        self._copy: Blob | None = None
        self._closed = False

    def blob(self) -> Blob:
        return StoreBlob(self, 0, self.size)

    def read(self, offset: int, size: int) -> Bytes:
        if self._copy is not None:
            return self._copy.part(offset, size).read()
        with self.open() as file:
            return FileRange(file, offset, size).read()

    def view(self, offset: int, size: int) -> Bytes:
        # On Windows a mapping would lock the file for as long as any array over it lives.
        if size >= _MAP_AT_LEAST and self._copy is None and os.name != "nt":
            with self.open() as file, suppress(OSError, ValueError):
                if (mapping := self._mapping(file)) is not None:
                    return memoryview(mapping)[offset : offset + size]
        return self.read(offset, size)

    def pieces(self, offset: int, size: int) -> Iterator[Bytes | FileRange]:
        if self._copy is not None:
            yield from self.chunks(offset, size)
        else:
            with self.open() as file:
                yield FileRange(file, offset, size)

    def move_to(self, spool: Spool) -> None:
        """Read from a private copy from now on."""
        if self._copy is None:
            self._copy = spool.append(self.chunks(0, self.size))

    def close(self) -> None:
        self._closed = True
        self._copy = None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if self._closed:
            raise FileError(f"{self.name}: the model has been closed")
        with reading(self.name) as file:
            if _stamp(os.fstat(file.fileno())) != self._stamp:
                raise FileError(f"{self.name}: the file has changed since the model was loaded")
            yield file

    def _mapping(self, file: BinaryIO) -> mmap.mmap | None:
        """The file's one mapping, which lasts while something looks into it."""
        mapping = _mappings.get(self)
        if mapping is None and len(_mappings) < _MAX_MAPPINGS:
            mapping = _mappings[self] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return mapping


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Spool(Store):
    """A nameless temporary file, which the system removes however the process ends."""

    def __init__(self, name: str, near: Path | None = None) -> None:
        self.name = name
        self._lock = threading.Lock()
        with self._reporting():
            self._file = _temporary_file(near)
        self.close = weakref.finalize(self, _discard, self._file)

    def append(self, chunks: Iterable[Bytes]) -> Blob:
        with self._lock, self._reporting():
            start = self._file.seek(0, os.SEEK_END)
            self._file.writelines(chunks)
            self._file.flush()
            return StoreBlob(self, start, self._file.tell() - start)

    def read(self, offset: int, size: int) -> Bytes:
        with self._lock, self._reporting():
            if self._file.closed:
                raise FileError(f"{self.name}: the model has been closed")
            self._file.seek(offset)
            return self._file.read(size)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise FileError(f"{self.name}: cannot keep a temporary copy: {reason}") from None


def _temporary_file(near: Path | None) -> IO[bytes]:
    import tempfile

    # The usual folder may be in memory. Only Windows shows the file, so there it stays away.
    if near is not None and os.name != "nt":
        with suppress(OSError):
            return tempfile.TemporaryFile(dir=near)
    return tempfile.TemporaryFile()


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing flushes, which fails again on a full disk
        file.close()


def read_at(blob: Blob, offset: int, size: int) -> bytes:
    """Up to `size` bytes, copied rather than mapped so that they do not stay resident."""
    size = min(size, blob.size - offset)
    return b"".join(blob.part(offset, size).chunks()) if size > 0 else b""
