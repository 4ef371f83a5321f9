"""Sequences of bytes that stay where they are until they are read."""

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
"""A callback that gets the number of bytes written so far, and the total."""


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
    """Open a file, and turn any `OSError` while it is open into a `FileError`."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            yield file
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror or error}") from None


class Blob(ABC):
    """A lazy sequence of `size` bytes."""

    size: int

    @abstractmethod
    def read(self) -> Bytes:
        """Return all the bytes at once."""

    @abstractmethod
    def part(self, offset: int, size: int) -> Blob:
        """Return a range, which must lie inside this blob, without reading it."""

    def chunks(self) -> Iterator[Bytes]:
        """Yield the bytes in order, at most `CHUNK` at a time."""
        for offset in range(0, self.size, CHUNK):
            yield self.part(offset, min(CHUNK, self.size - offset)).read()

    def pieces(self) -> Iterator[Bytes | FileRange]:
        """Yield the bytes like `chunks`, but as a `FileRange` where they lie in a file.

        Such a range is valid only until the next piece is asked for.
        """
        return self.chunks()

    def head(self, size: int) -> bytes:
        """Return the first `size` bytes, or all of them if there are fewer."""
        return bytes(self.part(0, min(size, self.size)).read())

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the bytes themselves, so that the copy outlives their file."""
        return MemoryBlob, (bytes(self.read()),)


class MemoryBlob(Blob):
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
    """Counts the bytes that are written, and reports them to `progress`."""

    def __init__(self, total: int, progress: Progress | None) -> None:
        self._done, self._total, self._progress = 0, total, progress

    def count(self, name: str, size: int, counts: Iterable[int]) -> None:
        """Count the bytes of one member as they are written, and check that they add up to `size`.

        A member of another size would shift every later one in the archive.
        """
        start = self._done
        for count in counts:
            self._done += count
            if self._progress:
                self._progress(self._done, self._total)
        if (written := self._done - start) != size:
            raise FileError(f"{name!r} gave {written:,} bytes instead of {size:,}")
