"""Writes a model's files as a folder, a tar or a gzipped tar."""

from __future__ import annotations

import gzip
import io
import os
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO, Literal

from nnef_io.container import sniff
from nnef_io.container.atomic import staged
from nnef_io.container.guard import FOLDER, Guard
from nnef_io.container.paths import is_legal_on_windows, normalise
from nnef_io.errors import FileError, UsageError
from nnef_io.weights.blobs import CHUNK, Blob, Bytes, FileRange, Progress, ProgressCounter

Members = Sequence[tuple[str, Blob]]
Write = Callable[[Bytes], object]

_COPY_AT_LEAST = 1 << 16
_COPY_STEP = 32 << 20  # bytes between two reports of progress
_MTIME = 315532800  # 1980, the earliest time that every file system and zip can hold
_MAX_THREADS = 8
_ISAL_LEVELS = (1, 2)  # ISA-L has no stored level, and nothing like zlib's thorough ones
_DEFAULT_LEVEL = 2  # as fast as level 1, and up to 4% smaller on weights
_OTHER_ARCHIVES = (
    *(".zip", ".7z", ".rar", ".gz", ".xz", ".bz2", ".zst", ".lz", ".lz4", ".lzma"),
    *(".txz", ".tbz", ".tbz2", ".tzst", ".tar.z"),
)


def write_container(
    destination: Path,
    members: Members,
    *,
    guard: Guard | None = None,
    level: int | None = None,
    progress: Progress | None = None,
    before_publish: Callable[[Path], None] | None = None,
) -> int:
    """Write `members` atomically as a tgz, a tar or a folder, by suffix. Return the size in bytes.

    `before_publish` gets the finished output under a temporary name, and can raise to discard it.
    """
    check_level(level)
    kind = _kind_of(destination)
    _check_paths(destination, members, on_windows=kind == "folder" and os.name == "nt")
    counter = ProgressCounter(sum(blob.size for _, blob in members), progress)
    with staged(destination, _guarded_kind(destination), guard or Guard()) as temporary:
        if kind == "folder":
            size = _write_folder(temporary, members, counter)
        elif kind == "tar":
            size = _write_tar(temporary, members, counter)
        else:
            size = _write_tgz(temporary, members, counter, level)
        if before_publish is not None:
            before_publish(temporary)
    return size


def check_level(level: int | None) -> None:
    if level is not None and (type(level) is not int or not 0 <= level <= 9):
        raise UsageError(f"the compression level must be a whole number from 0 to 9, not {level!r}")


def _kind_of(destination: Path) -> Literal["tgz", "tar", "folder"]:
    name = destination.name.lower()
    if name.endswith((".tgz", ".tar.gz")):
        return "tgz"
    if name.endswith(".tar"):
        return "tar"
    if name.endswith(_OTHER_ARCHIVES):
        raise UsageError(
            f"{destination}: NNEF consumers cannot read a {destination.suffix} archive;"
            " name a .nnef.tgz, a .nnef.tar or a folder"
        )
    return "folder"


def check_destination(destination: Path, guard: Guard) -> None:
    """Raise any error about `destination` now, before time is spent on the model."""
    guard.check(destination, _guarded_kind(destination))


def _guarded_kind(destination: Path) -> str:
    return FOLDER if _kind_of(destination) == "folder" else sniff.ARCHIVE


def _check_paths(destination: Path, members: Members, *, on_windows: bool) -> None:
    files: set[str] = set()
    folders: set[str] = set()
    for path, _ in members:
        if not path or normalise(path) != path or "\0" in path:
            raise FileError(f"{destination}: {path!r} is not a plain path inside the model")
        if on_windows and not is_legal_on_windows(path):
            raise FileError(f"{destination}: Windows has no file name {path!r}; write an archive")
        if path in files:
            raise FileError(f"{destination}: two files are named {path!r}")
        files.add(path)
        folder = path
        while (folder := folder.rpartition("/")[0]) and folder not in folders:
            folders.add(folder)
    if both := files & folders:
        raise FileError(f"{destination}: {min(both)!r} names both a file and a folder")


def _write_folder(folder: Path, members: Members, counter: ProgressCounter) -> int:
    folder.mkdir()
    for parent in dict.fromkeys(path.rpartition("/")[0] for path, _ in members):
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for path, blob in members:
        with (folder / path).open("xb") as file:
            counter.count(path, blob.size, _copy(blob, file))
    return sum(blob.size for _, blob in members)


def _write_tar(archive: Path, members: Members, counter: ProgressCounter) -> int:
    with archive.open("xb", buffering=CHUNK) as file:
        _emit_tar(members, counter, file.write, lambda blob: _copy(blob, file))
    return archive.stat().st_size


def _write_tgz(archive: Path, members: Members, counter: ProgressCounter, level: int | None) -> int:
    with archive.open("xb") as file, _compressing(file, level) as write:
        _emit_tar(members, counter, write, lambda blob: _feed(blob.chunks(), write))
    return archive.stat().st_size


def _emit_tar(
    members: Members, counter: ProgressCounter, write: Write, copy: Callable[[Blob], Iterator[int]]
) -> None:
    """Write the members as a tar, with `copy` for their data.

    `TarFile.addfile` would pass every byte through Python, although the kernel can copy them.
    """
    for path, blob in members:
        header = tarfile.TarInfo(path)  # this records no owner and no current time
        header.size, header.mtime = blob.size, _MTIME
        write(header.tobuf(tarfile.PAX_FORMAT, "utf-8"))
        counter.count(path, blob.size, copy(blob))
        write(bytes(-blob.size % tarfile.BLOCKSIZE))
    write(bytes(2 * tarfile.BLOCKSIZE))


@contextmanager
def _compressing(file: BinaryIO, level: int | None) -> Iterator[Write]:
    """Give a function that writes to `file` through gzip, as a single gzip member.

    The data is compressed in blocks of a fixed size, so the output depends only on the content.
    """
    block = io.BytesIO()
    # Ctrl-C inside isal's writer, or inside a lock of a `Future`, would deadlock. It only reaches
    # the main thread, which therefore hands each block over through these queues.
    blocks: SimpleQueue[bytes | None] = SimpleQueue()
    accepted: SimpleQueue[bool] = SimpleQueue()

    def compress() -> None:
        try:
            with closing(_open_gzip(file, _DEFAULT_LEVEL if level is None else level)) as packer:
                while (data := blocks.get()) is not None:
                    packer.write(data)
                    accepted.put(True)
        finally:
            accepted.put(False)

    def write(data: Bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[block.write(rest[: CHUNK - block.tell()]) :]
            if block.tell() == CHUNK:
                blocks.put(block.getvalue())
                if not accepted.get():
                    compressor.result()  # raises its error
                block.seek(0)

    with ThreadPoolExecutor(1) as thread:
        try:
            compressor = thread.submit(compress)
            yield write
            blocks.put(block.getvalue()[: block.tell()])
        finally:
            blocks.put(None)
    compressor.result()


def _open_gzip(file: BinaryIO, level: int) -> Any:
    if level in _ISAL_LEVELS:
        with suppress(ImportError):  # it has no wheel for this processor
            from isal import igzip_threaded

            return igzip_threaded.open(  # type: ignore[no-untyped-call]
                file, "wb", level, threads=_thread_count(), block_size=CHUNK
            ).detach()  # its buffer would only copy our blocks
    return gzip.GzipFile("", "wb", level, file, mtime=0)


def _thread_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MAX_THREADS)


def _feed(chunks: Iterable[Bytes], write: Write) -> Iterator[int]:
    for chunk in chunks:
        write(chunk)
        yield len(chunk)


def _copy(blob: Blob, file: BinaryIO) -> Iterator[int]:
    for piece in blob.pieces():
        if isinstance(piece, FileRange):
            yield from _copy_range(piece, file)
        else:
            file.write(piece)
            yield len(piece)


def _copy_range(piece: FileRange, file: BinaryIO) -> Iterator[int]:
    source, offset, size = piece
    if size >= _COPY_AT_LEAST and hasattr(os, "copy_file_range"):
        file.flush()
        while size and (count := _copy_in_kernel(source, offset, size, file)):
            offset, size = offset + count, size - count
            yield count
        file.seek(0, os.SEEK_END)
    yield from _feed(FileRange(source, offset, size).chunks(), file.write)


def _copy_in_kernel(source: BinaryIO, offset: int, size: int, file: BinaryIO) -> int:
    with suppress(OSError):  # not between these file systems; a real fault recurs in write()
        return os.copy_file_range(source.fileno(), file.fileno(), min(size, _COPY_STEP), offset)
    return 0
