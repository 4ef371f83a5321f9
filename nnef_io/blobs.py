"""Runs of bytes that stay where they are until somebody reads them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from nnef_io.errors import FileError

CHUNK = 1 << 20

Bytes = bytes | bytearray | memoryview


class Blob(ABC):
    """A run of `size` bytes."""

    size: int

    @abstractmethod
    def read(self) -> Bytes:
        """All the bytes at once."""

    @abstractmethod
    def part(self, offset: int, size: int) -> Blob:
        """A sub-range, which must lie inside this one. Nothing is read."""

    def chunks(self) -> Iterator[Bytes]:
        """The bytes in order, a bounded amount at a time."""
        for offset in range(0, self.size, CHUNK):
            yield self.part(offset, min(CHUNK, self.size - offset)).read()


class MemoryBlob(Blob):
    """Bytes that are in memory already."""

    def __init__(self, data: Bytes) -> None:
        self._view = memoryview(data).toreadonly()
        self.size = self._view.nbytes

    def read(self) -> Bytes:
        return self._view

    def part(self, offset: int, size: int) -> Blob:
        return MemoryBlob(self._view[offset : offset + size])


class FileBlob(Blob):
    """A range of a file. The file is open only while it is being read."""

    def __init__(self, path: Path, offset: int, size: int) -> None:
        self.path = path
        self.offset = offset
        self.size = size

    def read(self) -> Bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                data = file.read(self.size)
        except OSError as error:
            raise FileError(f"{self.path}: cannot be read: {error.strerror}") from None
        if len(data) != self.size:
            raise FileError(f"{self.path}: the file was truncated while it was in use")
        return data

    def part(self, offset: int, size: int) -> Blob:
        return FileBlob(self.path, self.offset + offset, size)
