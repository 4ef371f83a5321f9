"""Opens a model's files, whether they are in a folder, an archive or a stream."""

from __future__ import annotations

import io
import os
import stat
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

from nnef_io.container import limits, sniff
from nnef_io.container.archive import list_archive
from nnef_io.container.guard import place_in
from nnef_io.container.listing import Listing, below, find_model_folder, list_folder
from nnef_io.container.paths import GRAPH, SUBMODEL_SUFFIXES, TENSOR_SUFFIX, folded, normalise
from nnef_io.errors import FileError, LimitError, UsageError
from nnef_io.weights.blobs import CHUNK, Blob, MemoryBlob, reading
from nnef_io.weights.stores import DiskFile, Spool

_READ_WHOLE = 8 << 20  # a file up to this size is cheaper to read once than member by member


class _SourceFiles:
    """The files on disk, and the inflated copies, from which a model and its submodels are read."""

    def __init__(self, name: str, path: Path | None = None, files: Sequence[DiskFile] = ()) -> None:
        self.path = self.home = path  # `path` becomes None on detaching or closing
        self.is_folder = path is not None and path.is_dir()
        self.files = files
        self.spool = Spool(name)
        self._copies: Spool | None = None

    def detach(self) -> None:
        """Copy the files to a temporary one, so that the source is no longer needed."""
        if self.path is not None and self.files:
            # The temporary folder may be in memory. Windows would show the file beside the model.
            beside = os.name != "nt" and os.access(self.path.parent, os.W_OK)
            self._copies = Spool(self.spool.name, str(self.path.parent) if beside else None)
            self._copies.expect(sum(file.size for file in self.files))
            for file in self.files:
                file.move_to(self._copies)
        self.path = None

    def close(self) -> None:
        for store in (*self.files, self.spool, self._copies):
            if store is not None:
                store.close()
        self.path = None


class Container:
    """The files of one model, by their paths from the folder that holds graph.nnef."""

    def __init__(
        self,
        name: str,
        members: dict[str, Blob],
        source_files: _SourceFiles,
        budget: limits.Budget,
        depth: int = 0,
    ) -> None:
        if reason := sniff.describe_bad_download(members[GRAPH].head(256)):
            raise FileError(f"{name}: {GRAPH}: {reason}")
        self.name = name
        self.members = members
        self.is_bare_text = False  # the source is a graph's text, with no tensor file beside it
        self.incompatibility: str | None = None  # why the consumers would not read it
        self.left_out: str | None = None  # a file that is no member, so saving would lose it
        self._source = source_files
        self._budget = budget
        self._depth = depth
        self._submodels: dict[str, Container] = {}

    def find(self, path: str) -> str | None:
        """Return the name of the member at `path`, if any. Case is ignored if only one matches."""
        if path in self.members:
            return path
        plain = normalise(path)
        if plain is None:
            raise FileError(f"{self.name}: the path {path!r} points outside the model")
        if plain in self.members:
            return plain
        alike = self._by_folded_path.get(folded(plain), [])
        if len(alike) > 1:
            alike = [key for key in alike if _composed(key) == _composed(plain)]
        return alike[0] if len(alike) == 1 else None

    def submodel(self, label: str) -> Container | None:
        """Return the model stored as LABEL.nnef.tar, LABEL.nnef.tgz or the folder LABEL, if any."""
        paths = [label + suffix for suffix in (*SUBMODEL_SUFFIXES, f"/{GRAPH}")]
        key = next(filter(None, map(self.find, paths)), None)
        if key is None or key == GRAPH:
            return None
        if key not in self._submodels:
            self._submodels[key] = self._open_submodel(key)
        return self._submodels[key]

    def place_of(self, path: Path) -> str | None:
        """Return `path` relative to the source: "." for the source itself, and None outside it."""
        if self._source.home is None or not os.path.exists(path):  # noqa: PTH110 (it never raises)
            return None
        place = place_in(path.resolve(), self._source.home)
        return None if place is None else place.as_posix()

    def paths(self, members: Iterable[str]) -> list[Path]:
        """Return the path of the source and, if that is a folder, the paths of these members."""
        home = self._source.home
        if home is None:
            return []
        return [home, *(home / key for key in members)] if self._source.is_folder else [home]

    def forget(self, place: str) -> None:
        """Drop the members at or below `place`, a path relative to the model's folder."""
        home, start = self._source.home or Path(), f"{folded(place)}/"
        for key in list(self.members):
            if f"{folded(key)}/".startswith(start) and place_in(home / key, home / place):
                del self.members[key]
        self.__dict__.pop("_by_folded_path", None)

    @property
    def path(self) -> Path | None:
        """The path of the source, or None once the container has been detached or closed."""
        return self._source.path

    @property
    def files(self) -> Sequence[DiskFile]:
        """The files on disk that members are still read from."""
        return self._source.files

    def detach(self) -> None:
        """Make every blob independent of the source, which may then be replaced or deleted."""
        self._source.detach()

    def close(self) -> None:
        """Release the source. Bytes that have been read stay valid."""
        if not self._depth:
            self._source.close()

    @cached_property
    def _by_folded_path(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for key in self.members:
            index.setdefault(folded(key), []).append(key)
        return index

    def _open_submodel(self, key: str) -> Container:
        if self._depth >= limits.NESTING:
            raise LimitError(f"{self.name}: submodels nest too deep: the limit is {limits.NESTING}")
        is_folder = key.lower().endswith(GRAPH)
        place = key.rpartition("/")[0] if is_folder else key
        shown = place if place.isprintable() else ascii(place)
        listing = Listing(f"{self.name}/{shown}", self._budget)
        if is_folder:
            for path, blob in below(self.members, place + "/").items():
                listing.add_file(path, blob)
        else:
            list_archive(self.members[key], listing, self._source.spool)
        members = listing.members()
        return Container(listing.source, members, self._source, self._budget, self._depth + 1)


def open_container(source: str | os.PathLike[str] | BinaryIO) -> Container:
    """Open a folder, an archive, the path of a graph.nnef or a binary file object."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if not name or "\0" in name:
            raise FileError(f"{name!r} is not a path")
        opener = partial(_open_path, Path(name), name)
    elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        given = getattr(source, "name", None)
        name = given if isinstance(given, str) else "<file object>"
        opener = partial(_open_stream, source, name)
    else:
        raise UsageError(f"expected a path or a binary file object, not {type(source).__name__}")
    try:
        return opener()
    except OSError as error:
        raise FileError(f"{name}: cannot be read: {error.strerror or error}") from None


def container_of(name: str, members: Iterable[tuple[str, Blob]]) -> Container:
    """Return a container for files that have not been written yet."""
    return Container(name, dict(members), _SourceFiles(name), limits.Budget())


def _open_path(path: Path, name: str) -> Container:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        return _open_folder(path, name)
    if not stat.S_ISREG(status.st_mode):  # a pipe, such as /dev/stdin
        with reading(path) as stream:
            return _open_stream(stream, name)
    real = path.resolve()
    file = DiskFile(str(real), status)
    blob = MemoryBlob(file.read(0, file.size)) if file.size <= _READ_WHOLE else file.blob()
    is_text = not sniff.archive_format(blob.head(sniff.HEAD))
    if is_text and path.name.lower() == GRAPH:
        container = _open_folder(path.parent, name)
    else:
        source_files = _SourceFiles(name, real)
        container = _open_blob(blob, name, source_files)
        # A file that was read whole, or inflated into the spool, is never read again.
        if file.size > _READ_WHOLE and not source_files.spool.size:
            source_files.files = [file]
    if is_text:
        container.incompatibility = "it is a graph's text, and not its folder"
    container.is_bare_text = is_text and not any(
        member.endswith(TENSOR_SUFFIX) for member in container.members
    )
    return container


def _open_folder(folder: Path, name: str) -> Container:
    root = find_model_folder(folder.resolve(), name)
    listing = Listing(name, limits.Budget())
    files = list_folder(root, listing)
    listing.budget.allow_for(sum(file.size for file in files))
    if root != folder.resolve():
        listing.incompatibility = f"the model is in the folder {root.name!r} inside it"
    return _listed(listing, _SourceFiles(name, root, files))


def _open_stream(stream: BinaryIO, name: str) -> Container:
    """Copy the rest of the stream, since the caller may close it before a weight is read."""
    source_files = _SourceFiles(name)
    blob: Blob = MemoryBlob(b"")
    for blob in source_files.spool.filling(_chunks(stream, name)):
        head = blob.head(sniff.HEAD)
        if len(head) == sniff.HEAD and not (
            sniff.archive_format(head) or sniff.is_graph_text(head)
        ):
            break  # it is no model, and may never end
    return _open_blob(blob, name, source_files)


def _chunks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    try:
        while chunk := stream.read(CHUNK):
            yield chunk
    except (OSError, EOFError, ValueError) as error:
        raise FileError(f"{name}: cannot be read: {error}") from None


def _open_blob(blob: Blob, name: str, source_files: _SourceFiles) -> Container:
    listing = Listing(name, limits.Budget())
    listing.budget.allow_for(blob.size)
    try:
        list_archive(blob, listing, source_files.spool)
        return _listed(listing, source_files)
    except BaseException:
        source_files.close()
        raise


def _listed(listing: Listing, source_files: _SourceFiles) -> Container:
    container = Container(listing.source, listing.members(), source_files, listing.budget)
    container.incompatibility, container.left_out = listing.incompatibility, listing.left_out
    return container


def _composed(path: str) -> str:
    return unicodedata.normalize("NFC", path)
