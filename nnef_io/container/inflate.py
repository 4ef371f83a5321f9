"""Read compressed data at any offset, without holding it in memory or writing it to disk."""

from __future__ import annotations

import copy
import io
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any

from nnef_io.container import limits
from nnef_io.container.deflate import fast_zlib
from nnef_io.container.stores import Store, StoreBlob, read_at
from nnef_io.errors import FileError
from nnef_io.weights.blobs import CHUNK, Blob, Bytes, MemoryBlob

_INPUT_STEP = 1 << 18
_CHECKPOINT_STEP = 8 << 20
_PEEK = 256  # enough for a tensor's header
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


class Stream(ABC):
    """Decompressed bytes, front to back. Checksums are verified on reaching them."""

    @abstractmethod
    def next(self) -> bytes:
        """At most `CHUNK` more bytes, and none only at the end."""

    @abstractmethod
    def restarted(self, *, jumping: bool) -> Stream:
        """A stream over the same data, at its start. `jumping` asks for one with checkpoints."""

    def checkpoint(self) -> Stream | None:
        """An independent stream at the same place, if the codec can make one."""
        return None


class _Concatenated(Stream):
    """One or more compressed members in a row. Bytes after the last one are ignored."""

    magic: bytes
    faults: tuple[type[Exception], ...]

    def __init__(self, blob: Blob, source: str) -> None:
        self._blob = blob
        self._source = source
        self._offset = 0
        self._input = b""
        self.members = 0
        self._inflated = 0
        self._codec: Any = None

    @abstractmethod
    def _new_codec(self) -> Any: ...

    def _inflate(self) -> bytes:
        """Decompress some of `_input`, leaving there what the codec did not take."""
        data, self._input = self._input, b""
        return self._codec.decompress(data, CHUNK)

    def _wants_input(self) -> bool:
        return self._codec.needs_input

    def restarted(self, *, jumping: bool) -> Stream:
        return type(self)(self._blob, self._source)

    def next(self) -> bytes:
        while self._codec is not None or self._start_member():
            starved = self._wants_input() and not self._refill()
            try:
                data = self._inflate()
            except self.faults as error:
                raise FileError(f"{self._source}: the archive is damaged: {error}") from None
            if self._codec.eof:
                self._input, self._codec = self._codec.unused_data, None
            elif starved and not data:
                raise FileError(f"{self._source}: the archive is truncated")
            if data:
                self._inflated += len(data)
                return data
        return b""

    def _start_member(self) -> bool:
        if len(self._input) < len(self.magic):
            self._refill()
        if not self._input.startswith(self.magic):
            return False
        self.members += 1
        limits.check_stream_count(self._source, self.members, self._inflated)
        self._codec = self._new_codec()
        return True

    def _refill(self) -> bool:
        data = read_at(self._blob, self._offset, _INPUT_STEP)
        self._offset += len(data)
        self._input += data
        return bool(data)


class GzipStream(_Concatenated):
    """ISA-L is faster but only zlib can copy its state, so zlib takes over for jumping."""

    magic = b"\x1f\x8b"

    def __init__(self, blob: Blob, source: str, library: ModuleType | None = None) -> None:
        super().__init__(blob, source)
        self._library = library or fast_zlib()
        self.faults = (self._library.error,)

    def restarted(self, *, jumping: bool) -> Stream:
        return GzipStream(self._blob, self._source, zlib if jumping else None)

    def checkpoint(self) -> Stream | None:
        if self._library is not zlib or self._codec is None:
            return None
        twin = copy.copy(self)
        twin._codec = self._codec.copy()
        twin._offset, twin._input = self._offset - len(self._input), b""
        return twin

    def _new_codec(self) -> Any:
        return self._library.decompressobj(_GZIP_WINDOW)

    def _wants_input(self) -> bool:
        return not self._input

    def _inflate(self) -> bytes:
        data = self._codec.decompress(self._input, CHUNK)
        self._input = self._codec.unconsumed_tail
        return data


class XzStream(_Concatenated):
    magic = b"\xfd7zXZ\x00"

    def _new_codec(self) -> Any:
        import lzma

        self.faults = (lzma.LZMAError,)
        return lzma.LZMADecompressor(lzma.FORMAT_XZ, limits.XZ_MEMORY)


class Bzip2Stream(_Concatenated):
    magic = b"BZh"
    faults = (OSError,)

    def _new_codec(self) -> Any:
        import bz2

        return bz2.BZ2Decompressor()


class Inflated(Store):
    """A stream with a cursor. Going back restarts it, from a checkpoint where there is one."""

    def __init__(self, stream: Stream, name: str) -> None:
        self.name = name
        self.on_inflate: Callable[[int], None] | None = None  # told how far it has come
        self._stream = stream
        self._window = b""
        self._start = 0  # of the window
        self._sound = True
        self._checkpoints: dict[int, Stream] = {}
        self._last_checkpoint = 0
        self._lock = threading.Lock()

    def read(self, offset: int, size: int) -> Bytes:
        data = self.read_up_to(offset, size)
        if len(data) < size:
            raise FileError(f"{self.name}: the archive is truncated")
        return data

    def read_up_to(self, offset: int, size: int) -> bytes:
        """Fewer bytes than `size` mean that the stream has ended."""
        with self._lock:
            skip = offset - self._start
            if skip >= 0 and skip + size <= len(self._window):
                return self._window[skip : skip + size]
            self._approach(offset)
            result = io.BytesIO()
            while True:
                skip = offset + result.tell() - self._start
                result.write(memoryview(self._window)[skip : offset + size - self._start])
                if result.tell() == size or not self._advance():
                    return result.getvalue()

    def retain(self, offset: int, size: int, budget: limits.Budget, packed_size: int) -> Blob:
        """A range that is passing by: in memory if there is room, else inflated on demand."""
        if budget.keep(size, packed_size):
            return MemoryBlob(self.read(offset, size))
        return StoreBlob(self, offset, size, bytes(self.read(offset, min(size, _PEEK))))

    def drain(self) -> int:
        """Run to the end, which verifies the checksum. Returns the inflated size."""
        with self._lock:
            while self._advance():
                pass
            return self._start

    def rewind(self) -> None:
        """Go back to the start and let go of the buffers."""
        with self._lock:
            self._stream = self._stream.restarted(jumping=False)
            self._start, self._window = 0, b""

    def _approach(self, offset: int) -> None:
        """Put the cursor at or before `offset`, as near to it as is known."""
        nearest = max((place for place in self._checkpoints if place <= offset), default=0)
        if not self._sound or offset < self._start or nearest > self._start + len(self._window):
            saved = self._checkpoints[nearest].checkpoint() if nearest else None
            self._stream = saved or self._stream.restarted(jumping=True)
            self._start, self._window, self._sound = nearest, b"", True

    def _advance(self) -> bool:
        self._sound = False  # until the step is complete: Ctrl-C must not shift later reads
        self._start += len(self._window)
        self._window = b""
        due = self._start >= self._last_checkpoint + _CHECKPOINT_STEP
        if due and (saved := self._stream.checkpoint()):
            self._checkpoints[self._start] = saved
            self._last_checkpoint = self._start
        self._window = self._stream.next()
        self._sound = True
        if self.on_inflate is not None:
            self.on_inflate(self._start + len(self._window))
        return bool(self._window)
