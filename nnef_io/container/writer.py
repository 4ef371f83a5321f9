"""Write a model's files as a folder, a tar or a gzipped tar."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from nnef_io.container import tar
from nnef_io.container.atomic import staged
from nnef_io.container.deflate import GzipWriter
from nnef_io.container.destination import check_destination, kind_of
from nnef_io.container.paths import is_legal_on_windows, normalise
from nnef_io.errors import FileError, UsageError
from nnef_io.weights.blobs import CHUNK, Blob, Bytes, FileRange, Progress, Tally

__all__ = ["check_destination", "check_level", "write_container"]

Members = Sequence[tuple[str, Blob]]

_COPY_AT_LEAST = 1 << 16
_COPY_STEP = 32 << 20  # between two reports of progress


def write_container(
    destination: Path,
    members: Members,
    *,
    force: bool = False,
    level: int | None = None,
    progress: Progress | None = None,
    before_publish: Callable[[Path], None] | None = None,
) -> int:
    """Write `members` atomically, in the container that the suffix names. Returns its size.

    `before_publish` sees the finished file or folder under a temporary name; if it raises,
    nothing is published.
    """
    check_level(level)
    check_destination(destination, force)
    kind = kind_of(destination)
    _check_paths(destination, members, on_windows=kind == "folder" and os.name == "nt")
    tally = Tally(sum(blob.size for _, blob in members), progress)
    with staged(destination) as draft:
        if kind == "folder":
            size = _write_folder(draft, members, tally)
        elif kind == "tar":
            size = _write_tar(draft, members, tally)
        else:
            size = _write_tgz(draft, members, tally, level)
        if before_publish is not None:
            before_publish(draft)
        check_destination(destination, force)  # something may have appeared there meanwhile
    return size


def check_level(level: int | None) -> None:
    if level is not None and (type(level) is not int or not 0 <= level <= 9):
        raise UsageError(f"the compression level must be a whole number from 0 to 9, not {level!r}")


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


def _write_folder(folder: Path, members: Members, tally: Tally) -> int:
    folder.mkdir()
    for parent in dict.fromkeys(path.rpartition("/")[0] for path, _ in members):
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for path, blob in members:
        with (folder / path).open("xb") as file:
            tally.count(path, blob.size, _copy(blob, file))
    return sum(blob.size for _, blob in members)


def _write_tar(archive: Path, members: Members, tally: Tally) -> int:
    with archive.open("xb", buffering=CHUNK) as file:
        for path, blob in members:
            file.write(tar.header(path, blob.size))
            tally.count(path, blob.size, _copy(blob, file))
            file.write(tar.padding(blob.size))
        file.write(tar.END)
    return archive.stat().st_size


def _write_tgz(archive: Path, members: Members, tally: Tally, level: int | None) -> int:
    with archive.open("xb") as file, GzipWriter(file, level) as packer:
        for path, blob in members:
            packer.write(tar.header(path, blob.size))
            tally.count(path, blob.size, _feed(blob.chunks(), packer.write))
            packer.write(tar.padding(blob.size))
        packer.write(tar.END)
    return archive.stat().st_size


def _feed(chunks: Iterable[Bytes], write: Callable[[Bytes], object]) -> Iterator[int]:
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
