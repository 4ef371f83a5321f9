"""Runs of bytes that stay where they are until somebody reads them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from nnef_io.errors import FileError

CHUNK = 1 << 20

Bytes = bytes | bytearray | memoryview
Progress = Callable[[int, int], None]
"""Is told the bytes written so far, and their total."""


class FileRange(NamedTuple):
    """A range of an open file, which the system can copy without passing it through Python."""

    file: BinaryIO
    offset: int
    size: int

    def read(self) -> bytes:
        self.file.seek(self.offset)
        data = self.file.read(self.size)
        if len(data) != self.size:
            raise FileError(f"{self.file.name}: the file was truncated while it was in use")
        return data

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK):
            yield FileRange(self.file, self.offset + start, min(CHUNK, self.size - start)).read()


@contextmanager
def reading(path: Path | str) -> Iterator[BinaryIO]:
    """Open a file, and turn the system's complaints about it into `FileError`."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            yield file
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror or error}") from None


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

    def pieces(self) -> Iterator[Bytes | FileRange]:
        """Like `chunks`, but what lies in a file may come as a range, valid for one step."""
        return self.chunks()

    def head(self, size: int) -> bytes:
        """The first `size` bytes, or all of them if there are fewer."""
        return bytes(self.part(0, min(size, self.size)).read())

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle holds the bytes themselves, and so outlives their file."""
        return MemoryBlob, (bytes(self.read()),)


class MemoryBlob(Blob):
    """Bytes that are in memory already."""

    def __init__(self, data: Bytes) -> None:
        self._view = memoryview(data).toreadonly()
        self.size = self._view.nbytes

    def read(self) -> Bytes:
        return self._view

    def part(self, offset: int, size: int) -> Blob:
        return MemoryBlob(self._view[offset : offset + size])

    def head(self, size: int) -> bytes:
        return self._view[:size].tobytes()


class ProgressCounter:
    """Counts the bytes that are written, and tells `progress`."""

    def __init__(self, total: int, progress: Progress | None) -> None:
        self._done, self._total, self._progress = 0, total, progress

    def count(self, name: str, size: int, counts: Iterable[int]) -> None:
        """Follow the writing of one part. A wrong size would shift every later one."""
        start = self._done
        for count in counts:
            self._done += count
            if self._progress:
                self._progress(self._done, self._total)
        if (written := self._done - start) != size:
            raise FileError(f"{name!r} gave {written:,} bytes instead of {size:,}")
