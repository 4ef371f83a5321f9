"""Holds the bytes of an opened model, either in its own files or in a private copy of them."""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import IO, BinaryIO

from nnef_io.errors import FileError, LimitError
from nnef_io.weights.blobs import CHUNK, Blob, Bytes, FileRange, MemoryBlob, reading

SPOOL_MEMORY = 112 << 20  # common models, such as ResNet-50, then need no temporary file
_MAX_READ = 1 << 30  # systems cut a larger read short
_MAP_AT_LEAST = 1 << 16
_TICK = 0.016  # seconds per tick of the coarsest clock that systems use for file times
_MAX_MAPPINGS = 64  # each holds a file descriptor
_CONTENT = attrgetter("st_ino", "st_size", "st_mtime_ns")
_ATTRIBUTES = attrgetter("st_mode", "st_nlink", "st_uid", "st_gid")
_mappings: weakref.WeakValueDictionary[DiskFile, mmap.mmap] = weakref.WeakValueDictionary()


class Store(ABC):
    """Bytes that can be read at any offset."""

    name: str

    @abstractmethod
    def read(self, offset: int, size: int) -> Bytes:
        """Return exactly `size` bytes."""

    def view(self, offset: int, size: int) -> Bytes:
        """Return the bytes like `read`, but perhaps mapped into memory instead of copied."""
        return self.read(offset, size)

    def pieces(self, offset: int, size: int) -> Iterator[Bytes | FileRange]:
        return self.chunks(offset, size)

    def chunks(self, offset: int, size: int) -> Iterator[Bytes]:
        for start in range(0, size, CHUNK):
            yield self.read(offset + start, min(CHUNK, size - start))


class StoreBlob(Blob):
    def __init__(self, store: Store, offset: int, size: int) -> None:
        self._store = store
        self._offset = offset
        self.size = size

    def read(self) -> Bytes:
        try:
            return self._store.view(self._offset, self.size)
        except MemoryError:
            message = f"{self._store.name}: {self.size:,} bytes are too many for the free memory"
            raise LimitError(message) from None

    def part(self, offset: int, size: int) -> Blob:
        return StoreBlob(self._store, self._offset + offset, size)

    def chunks(self) -> Iterator[Bytes]:
        return self._store.chunks(self._offset, self.size)

    def pieces(self) -> Iterator[Bytes | FileRange]:
        return self._store.pieces(self._offset, self.size)


class DiskFile(Store):
    """A file that must stay as it was when the model was opened. It is open only during a read.

    With `maps`, large ranges are mapped and not copied, and stay resident once they are touched.
    """

    def __init__(self, path: str, status: os.stat_result, *, maps: bool = True) -> None:
        self.name = path
        self.size = status.st_size
        self._status = status
        self._maps = maps and os.name != "nt"  # there a mapping locks the file while it lives
        self._copy: Blob | None = None
        self._closed = False

    def blob(self) -> Blob:
        """Return the file's bytes as a blob.

        If the file was changed just now, this waits for the clock's next tick. Otherwise a further
        change could leave the same time stamp, and go unnoticed.
        """
        if 0 <= (age := time.time() - self._status.st_mtime) < _TICK:
            time.sleep(_TICK - age)
        return StoreBlob(self, 0, self.size)

    def has_changed(self) -> bool:
        """Tell whether reading would fail, because the file has changed since it was opened."""
        try:
            return self._copy is None and _differ(self._status, os.stat(self.name))  # noqa: PTH116
        except OSError:
            return True

    def read(self, offset: int, size: int) -> Bytes:
        if self._copy is not None:
            return self._copy.part(offset, size).read()
        with self.open() as file:
            return FileRange(file, offset, size).read()

    def view(self, offset: int, size: int) -> Bytes:
        if size >= _MAP_AT_LEAST and self._copy is None and self._maps:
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
        """Copy the file to the spool, and read from that copy from now on."""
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
            self._check(file)
            yield file
            self._check(file)

    def _check(self, file: BinaryIO) -> None:
        if _differ(self._status, os.fstat(file.fileno())):
            raise FileError(f"{self.name}: the file has changed since it was opened; open it again")

    def _mapping(self, file: BinaryIO) -> mmap.mmap | None:
        """Return the file's memory mapping, which is shared and lasts as long as any view of it."""
        mapping = _mappings.get(self)
        if mapping is None and len(_mappings) < _MAX_MAPPINGS:
            mapping = _mappings[self] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return mapping


def open_file(path: Path) -> DiskFile:
    """Return a file that is never mapped, so that reading all of it does not fill the memory."""
    with reading(path) as file:
        return DiskFile(str(path.absolute()), os.fstat(file.fileno()), maps=False)


def _differ(old: os.stat_result, new: os.stat_result) -> bool:
    """Tell whether a file has been rewritten between two calls of `stat`.

    tar and `cp -p` restore `mtime`, so a new `ctime` counts too, unless chmod or ln explains it.
    """
    if _CONTENT(old) != _CONTENT(new):
        return True
    moved = old.st_ctime_ns != new.st_ctime_ns and os.name != "nt"
    return moved and _ATTRIBUTES(old) == _ATTRIBUTES(new)


class Spool(Store):
    """A growing store that starts in memory, and moves to a nameless temporary file in `folder`."""

    def __init__(self, name: str, folder: str | None = None) -> None:
        self.name = name
        self.size = 0
        self._folder = folder
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(SPOOL_MEMORY, dir=folder)  # noqa: SIM115
        self._discard = weakref.finalize(self, _discard, self._file)

    def expect(self, size: int) -> None:
        """Move to the temporary file now, if `size` further bytes would not fit in memory."""
        if self.size + size > SPOOL_MEMORY:
            with self._using():
                self._file.rollover()
                self._file.flush()

    def filling(self, chunks: Iterable[Bytes]) -> Iterator[Blob]:
        """Append the chunks one at a time, and after each yield a blob of those appended so far."""
        start = self.size
        for chunk in chunks:
            with self._using():
                self._file.seek(self.size)
                self.size += self._file.write(chunk)
                self._file.flush()
            yield StoreBlob(self, start, self.size - start)

    def append(self, chunks: Iterable[Bytes]) -> Blob:
        blobs = deque(self.filling(chunks), maxlen=1)
        return blobs.pop() if blobs else MemoryBlob(b"")

    def read(self, offset: int, size: int) -> Bytes:
        with self._using():
            if self._is_on_disk() and hasattr(os, "pread"):  # a fork shares the file's position
                fd, end = self._file.fileno(), offset + size
                starts = range(offset, end, _MAX_READ)
                return b"".join(os.pread(fd, min(_MAX_READ, end - at), at) for at in starts)
            self._file.seek(offset)
            return self._file.read(size)

    def close(self) -> None:
        """Remove the temporary file. Bytes that are in memory stay readable."""
        if self._is_on_disk():
            self._discard()

    def _is_on_disk(self) -> bool:
        return self._file.name is not None

    @contextmanager
    def _using(self) -> Iterator[None]:
        if self._file.closed:
            raise FileError(f"{self.name}: the model has been closed")
        try:
            with self._lock:
                yield
        except OSError as error:
            folder = self._folder or tempfile.tempdir or "the temporary folder"
            advice = "" if self._folder else ", set TMPDIR to another folder, or unpack the model"
            raise FileError(
                f"{self.name}: cannot keep a temporary copy in {folder}:"
                f" {error.strerror or error}; free some space there{advice}"
            ) from None


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing flushes, which fails again on a full disk
        file.close()
