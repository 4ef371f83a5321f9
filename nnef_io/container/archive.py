"""Lists the entries of a tar, a zip or a bare graph text, which may be compressed."""

from __future__ import annotations

import bz2
import io
import lzma
import os
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nnef_io.container import limits, sniff
from nnef_io.container.listing import Listing
from nnef_io.container.paths import GRAPH
from nnef_io.errors import FileError, LimitError
from nnef_io.weights.blobs import CHUNK, Blob, MemoryBlob
from nnef_io.weights.stores import Spool

try:
    from isal import isal_zlib as fast_zlib
except ImportError:  # it has no wheel for this processor
    fast_zlib = zlib  # type: ignore[misc]

# gzip.open and lzma.open would not do: they take no memory limit, do not tell the number of
# streams, and the first fails on bytes after the last one.
_DECOMPRESSORS: dict[str, tuple[bytes, Callable[[], Any]]] = {
    "gzip": (sniff.GZIP, lambda: fast_zlib.decompressobj(16 + zlib.MAX_WBITS)),
    "xz": (sniff.XZ, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, limits.XZ_MEMORY)),
    "bzip2": (sniff.BZIP2, bz2.BZ2Decompressor),
}
_LIBRARY_ERRORS: tuple[Any, ...] = (
    *(tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, fast_zlib.error),
    *(struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError),
)
_INPUT_STEP = 1 << 16
_READ_AHEAD = 1 << 14  # a run of small members then costs few system calls
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE)
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")
_ZIP_ENCRYPTED, _ZIP_UTF8_NAMES = 0x1, 0x800


def list_archive(blob: Blob, listing: Listing, spool: Spool) -> None:
    """Add the entries of the archive in `blob` to the listing.

    The format is told from the content, and not from a name. Compressed data is inflated into
    `spool`.
    """
    file = _BlobFile(blob, listing)
    for layer in range(limits.COMPRESSION_LAYERS + 1):
        head = file.read_at(0, sniff.HEAD)
        kind = sniff.archive_format(head)
        if kind in ("zip", "xz", "bzip2") or (layer and kind != "tar"):
            listing.incompatibility = "it is neither a tar nor a gzipped tar"
        if kind in _DECOMPRESSORS:
            file = _InflatingFile(file.whole(), kind, listing, spool)
            continue
        if kind == "tar":
            _list_tar(file, listing)
        elif kind == "zip":
            _list_zip(file.whole(), listing, spool)
        elif sniff.is_graph_text(head):
            file.extends_to(limits.TEXT_BYTES + 1)
            limits.check_text_size(listing.source, GRAPH, file.blob.size)
            listing.add_file(GRAPH, file.blob)
        else:
            raise FileError(f"{listing.source}: {sniff.describe_other_format(head)}")
        file.whole()  # the checksum comes last
        return
    raise LimitError(f"{listing.source}: the file is compressed too many times over")


@contextmanager
def _reporting(source: str) -> Iterator[None]:
    """Turn the errors of tarfile, zipfile and the decompressors into a `FileError`."""
    try:
        yield
    except _LIBRARY_ERRORS as error:
        raise FileError(f"{source}: the archive is truncated or damaged: {error}") from None


class _BlobFile(io.RawIOBase):
    """Presents a blob as the seekable file that tarfile and zipfile need."""

    def __init__(self, blob: Blob, listing: Listing) -> None:
        self.blob = blob
        self._listing = listing
        self._position = 0

    def extends_to(self, end: int) -> bool:
        """Tell whether the file has at least `end` bytes."""
        return end <= self.blob.size

    def whole(self) -> Blob:
        return self.blob

    def read_at(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes. They are copied, since mapped bytes would stay resident."""
        if not self.extends_to(offset + size):
            size = self.blob.size - offset
        return b"".join(self.blob.part(offset, size).chunks()) if size > 0 else b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, self.blob.size)[whence] + offset
        if position < 0:
            raise OSError("an offset points before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        size = self.blob.size - self._position if size is None or size < 0 else size
        data = self.read_at(self._position, size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _InflatingFile(_BlobFile):
    """A compressed file that is inflated only as far as it is read.

    An oversized tar member can therefore be refused by its header, before its data is inflated.
    """

    def __init__(self, packed: Blob, kind: str, listing: Listing, spool: Spool) -> None:
        super().__init__(MemoryBlob(b""), listing)
        self._slow = kind != "gzip"
        spool.expect(packed.size)
        self._growth = spool.filling(self._inflated(_BlobFile(packed, listing), kind))

    def extends_to(self, end: int) -> bool:
        self._listing.budget.check_room(self._listing.source, end - self.blob.size, slow=self._slow)
        while self.blob.size < end and (grown := next(self._growth, None)):
            self.blob = grown
        return super().extends_to(end)

    def whole(self) -> Blob:
        for grown in self._growth:
            self.blob = grown
        return self.blob

    def _inflated(self, packed: _BlobFile, kind: str) -> Iterator[bytes]:
        """Yield the content of consecutive compressed streams, and ignore any bytes after them."""
        listing, (magic, new_decompressor) = self._listing, _DECOMPRESSORS[kind]
        data, streams = packed.read(_INPUT_STEP), 0
        while data.startswith(magic):
            streams += 1
            limits.check_stream_count(listing.source, streams, self.blob.size)
            decompressor = new_decompressor()
            while not decompressor.eof:
                with _reporting(listing.source):
                    chunk = decompressor.decompress(data, CHUNK)
                data = getattr(decompressor, "unconsumed_tail", b"")  # the others keep theirs
                if chunk:
                    listing.budget.inflate(listing.source, len(chunk), slow=self._slow)
                    yield chunk
                elif not decompressor.eof and not (data := data + packed.read(_INPUT_STEP)):
                    raise FileError(f"{listing.source}: the archive is truncated")
            data = decompressor.unused_data + packed.read(len(magic))
        if kind == "gzip" and streams > 1:
            listing.incompatibility = "the gzip stream has several members"


def _list_tar(file: _BlobFile, listing: Listing) -> None:
    source = listing.source

    class Header(tarfile.TarInfo):
        def _proc_member(self, archive: tarfile.TarFile) -> Any:  # tarfile's hook for subclasses
            _check_header(self, file, listing)
            if self.type == tarfile.XGLTYPE:  # skip it, or tarfile copies it for every member
                self.type = b"?"
            return super()._proc_member(archive)  # type: ignore[misc]

    with _reporting(source):
        buffered = io.BufferedReader(file, _READ_AHEAD)
        buffered.seek(0)
        archive = tarfile.TarFile(fileobj=buffered, tarinfo=Header, encoding="utf-8")
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            listing.budget.add_member(source, len(info.name))
            is_wanted = info.isfile() or info.islnk() or info.issym()
            path = listing.admit(info.name, info.size) if is_wanted else None
            if path and info.islnk():
                listing.add_hard_link(path, info.linkname)
            elif path and info.issym():
                listing.add_symbolic_link(path, info.linkname)
            elif path and file.extends_to(info.offset_data + info.size):
                listing.add_file(path, file.blob.part(info.offset_data, info.size))
            elif path:
                raise FileError(f"{source}: the archive is truncated inside {info.name!r}")
        if any(file.read_at(archive.offset, tarfile.BLOCKSIZE)):  # tarfile took it for the end
            raise ValueError(f"there is no valid header at byte {archive.offset:,}")


def _check_header(header: tarfile.TarInfo, file: _BlobFile, listing: Listing) -> None:
    """Limit the data that tarfile is about to read for a header, since it has no limit itself."""
    if header.size < 0:
        raise ValueError("a header holds no valid size")
    if header.type in (*_PAX_TYPES, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
        listing.budget.add_record(listing.source, header.size)
    is_sparse = header.type == tarfile.GNUTYPE_SPARSE
    if header.type in _PAX_TYPES:
        data = file.read_at(header.offset + tarfile.BLOCKSIZE, header.size)
        start = 0
        while start < len(data) and data[start]:
            # Before Python 3.11.10, overlapping records and runs of digits take quadratic time.
            record = _PAX_RECORD.match(data, start)
            if not record or int(record[1]) <= len(record[0]):
                raise ValueError("an extended header is malformed")
            listing.budget.add_record(listing.source, 0)
            start += int(record[1])
            if record[2] == b"size" and not data[record.end() : start - 1].isdigit():
                raise ValueError("a header holds no valid size")
            is_sparse |= record[2].startswith(b"GNU.sparse.")
        if re.search(rb"(?<!\d)\d{256}", data):
            raise ValueError("an extended header is malformed")
    if is_sparse:
        raise FileError(
            f"{listing.source}: the archive holds a sparse file, which is not supported;"
            " unpack it and load the folder"
        )


class _ZipInput(_BlobFile):
    """A zip file that refuses to read a directory of more than the allowed size."""

    def read_at(self, offset: int, size: int) -> bytes:
        if min(size, self.blob.size) > limits.ZIP_DIRECTORY_BYTES:  # nothing else is read whole
            source = self._listing.source
            raise LimitError(f"{source}: too many files: the zip directory is too large")
        return super().read_at(offset, size)


def _list_zip(blob: Blob, listing: Listing, spool: Spool) -> None:
    source = listing.source
    with _reporting(source), zipfile.ZipFile(_ZipInput(blob, listing)) as archive:
        wanted = []
        for info in archive.infolist():
            listing.budget.add_member(source, len(info.filename))
            if path := listing.admit(_zip_name(info), info.file_size):
                _check_readable(info, source)
                listing.budget.inflate(source, info.file_size, slow=False)
                wanted.append((path, info))
        spool.expect(sum(info.file_size for _, info in wanted))
        for path, info in wanted:
            with archive.open(info) as member:
                content = spool.append(iter(lambda: member.read(CHUNK), b""))
            if stat.S_ISLNK(info.external_attr >> 16):
                target = content.head(limits.PATH_LENGTH).decode(errors="surrogateescape")
                listing.add_symbolic_link(path, target)
            else:
                listing.add_file(path, content)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Return a member's name, read as UTF-8, which macOS and Info-ZIP write without the flag.

    From Python 3.12 on, zipfile replaces the name by that of a Unicode path field.
    """
    is_replaced = info.filename != zipfile.ZipInfo(info.orig_filename).filename
    if is_replaced or info.flag_bits & _ZIP_UTF8_NAMES:
        return info.filename
    return info.filename.encode("cp437").decode(errors="surrogateescape")


def _check_readable(info: zipfile.ZipInfo, source: str) -> None:
    """Refuse a zip member that is encrypted, or compressed by a method other than deflate."""
    # zipfile puts no bound on what one step of its other methods inflates to.
    if info.flag_bits & _ZIP_ENCRYPTED:
        reason = "encrypted"
    elif info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        reason = f"packed with the unsupported method {info.compress_type}"
    else:
        return
    raise FileError(f"{source}: {info.filename!r} is {reason}; unpack the zip file first")
