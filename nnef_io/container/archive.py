"""List a model that lies in one file, whatever it is packed with."""

from __future__ import annotations

from collections.abc import Callable

from nnef_io.container import sniff, tar
from nnef_io.container.inflate import Bzip2Stream, GzipStream, Inflated, XzStream
from nnef_io.container.listing import Listing
from nnef_io.container.paths import GRAPH
from nnef_io.container.stores import StoreBlob, read_at
from nnef_io.errors import FileError, LimitError
from nnef_io.weights.blobs import Blob, MemoryBlob

_STREAMS = {"gzip": GzipStream, "xz": XzStream, "bzip2": Bzip2Stream}
_MAX_LAYERS = 3  # a web server may compress a .tgz once more
_WINDOW = 1 << 15
_TINY = 1 << 11  # a member this small arrives with the headers around it, and is kept


def list_archive(blob: Blob, listing: Listing, *, nested: bool = False) -> None:
    """Add what `blob` holds, going by its content. `nested` means that it is itself a member."""
    for layer in range(_MAX_LAYERS):
        head = blob.head(sniff.HEAD)
        packing = "tar" if tar.is_header(head[: tar.BLOCK]) else sniff.packing(head)
        if packing == "zip" and (nested or layer):  # each of its jumps would inflate afresh
            raise FileError(
                f"{listing.source}: a zip file inside an archive must be unpacked first"
            )
        if packing in ("zip", "xz", "bzip2") or (layer and packing != "tar"):
            listing.oddity = "it is neither a tar nor a gzipped tar"
        if packing not in _STREAMS:
            _list_uncompressed(blob, head, packing, listing)
            return
        stream = _STREAMS[packing](blob, listing.source)
        store = Inflated(stream, listing.source)
        meter = _Meter(listing, slow=packing != "gzip")
        store.on_inflate = meter.expect
        inner = store.read_up_to(0, sniff.HEAD)
        store.rewind()
        holds_tar = tar.is_header(inner[: tar.BLOCK])
        if holds_tar:
            _list_compressed_tar(store, meter, listing, blob.size)
        blob = StoreBlob(store, 0, store.drain(), inner)
        if packing == "gzip" and stream.members > 1:
            listing.oddity = "the gzip stream has several members"
        store.on_inflate = None
        store.rewind()
        if holds_tar:
            return
    raise LimitError(f"{listing.source}: the file is compressed too many times over")


def _list_uncompressed(blob: Blob, head: bytes, packing: str | None, listing: Listing) -> None:
    if packing == "tar":
        _list_plain_tar(blob, listing)
    elif packing == "zip":
        from nnef_io.container.zip import list_zip

        list_zip(blob, listing)
    elif sniff.is_graph_text(head):
        listing.add_file(GRAPH, blob)
    else:
        raise FileError(f"{listing.source}: {sniff.describe_stranger(head)}")


def _list_plain_tar(blob: Blob, listing: Listing) -> None:
    window = _Window(blob)
    on_disk = not isinstance(blob, MemoryBlob)

    def content(entry: tar.Entry) -> Blob:
        if entry.offset + entry.size > blob.size:
            raise FileError(f"{listing.source}: the archive is truncated inside {entry.path!r}")
        if on_disk and entry.size <= _TINY and listing.budget.keep(entry.size, blob.size):
            return MemoryBlob(window.read(entry.offset, entry.size))
        return blob.part(entry.offset, entry.size)

    _list_tar(window.read, content, listing)


def _list_compressed_tar(store: Inflated, meter: _Meter, listing: Listing, packed: int) -> None:
    def content(entry: tar.Entry) -> Blob:
        meter.expect(entry.offset + entry.size)
        return store.retain(entry.offset, entry.size, listing.budget, packed)

    _list_tar(store.read_up_to, content, listing)
    if store.drain() < meter.expected:
        raise FileError(f"{listing.source}: the archive is truncated")


def _list_tar(
    read: Callable[[int, int], bytes], content: Callable[[tar.Entry], Blob], listing: Listing
) -> None:
    for entry in tar.scan(read, listing.source, listing.budget):
        path = listing.admit(entry.path, entry.size)
        if path is None:
            continue
        if entry.kind == tar.FILE:
            listing.add_file(path, content(entry))
        elif entry.kind == tar.HARD_LINK:
            listing.add_hard_link(path, entry.link)
        else:
            listing.add_symbolic_link(path, entry.link)


class _Meter:
    """Charges a stream's bytes to the budget, as soon as a header announces them."""

    def __init__(self, listing: Listing, *, slow: bool) -> None:
        self.expected = 0
        self._listing = listing
        self._slow = slow

    def expect(self, total: int) -> None:
        if total > self.expected:
            more, self.expected = total - self.expected, total
            self._listing.budget.inflate(self._listing.source, more, slow=self._slow)


class _Window:
    """Reads ahead a little, so that a run of small members costs few system calls."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._start = 0
        self._data = b""

    def read(self, offset: int, size: int) -> bytes:
        skip = offset - self._start
        if skip + size > len(self._data):
            self._start, skip = offset, 0
            self._data = read_at(self._blob, offset, max(size, _WINDOW))
        return self._data[skip : skip + size]
