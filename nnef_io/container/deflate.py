"""Write one gzip member from blocks that are deflated side by side."""

from __future__ import annotations

import os
import struct
import zlib
from collections import deque
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO

from nnef_io.weights.blobs import Bytes

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

BLOCK = 1 << 20
_MAX_THREADS = 8
_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no time, name or system
_LAST_BLOCK = b"\x03\x00"
_ISAL_LEVELS = (1, 2)  # ISA-L has no stored level, and nothing like zlib's thorough ones
_DEFAULT_LEVEL = 2  # as fast as level 1, and up to 4% smaller on weights


def fast_zlib() -> ModuleType:
    """ISA-L's stand-in for zlib where it is installed, else zlib."""
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib
    return isal_zlib


def thread_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MAX_THREADS)


def _keep_freed_memory() -> None:
    """Once glibc has freed a large block it reuses smaller ones, and spares their page faults."""
    bytes(16 * BLOCK)


class GzipWriter:
    """Compresses into `file`. Leaving its `with` block without an exception ends the stream.

    Blocks are cut at fixed offsets and share no history, so the bytes depend neither on the
    number of threads nor on how the input was split between calls.
    """

    def __init__(self, file: BinaryIO, level: int | None) -> None:
        self._file = file
        self._level = _DEFAULT_LEVEL if level is None else level
        self._fast = fast_zlib()
        self._threads = thread_count()
        self._pool: ThreadPoolExecutor | None = None
        self._pending: deque[Future[bytes]] = deque()
        self._parts: list[Bytes] = []
        self._size = 0
        self._crc = 0

    def __enter__(self) -> GzipWriter:
        self._file.write(_HEADER)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self._finish()
        finally:
            if self._pool is not None:
                self._pool.shutdown(cancel_futures=True)

    def write(self, data: Bytes) -> None:
        rest = memoryview(data)
        while rest:
            room = BLOCK - self._size % BLOCK
            part, rest = rest[:room], rest[room:]
            self._parts.append(part)
            self._size += len(part)
            if len(part) == room:
                self._submit(self._take_block())

    def _take_block(self) -> bytes:
        block = b"".join(self._parts)
        self._parts.clear()
        self._crc = self._fast.crc32(block, self._crc)
        return block

    def _submit(self, block: bytes) -> None:
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            _keep_freed_memory()
            self._pool = ThreadPoolExecutor(self._threads)
        self._pending.append(self._pool.submit(self._deflate, block))
        if len(self._pending) > 2 * self._threads:
            self._file.write(self._pending.popleft().result())

    def _deflate(self, block: bytes) -> bytes:
        library = self._fast if self._level in _ISAL_LEVELS else zlib
        packer = library.compressobj(self._level, zlib.DEFLATED, -zlib.MAX_WBITS)
        return packer.compress(block) + packer.flush(library.Z_SYNC_FLUSH)

    def _finish(self) -> None:
        last = self._deflate(self._take_block())
        while self._pending:
            self._file.write(self._pending.popleft().result())
        self._file.write(last + _LAST_BLOCK + struct.pack("<II", self._crc, self._size % 2**32))
