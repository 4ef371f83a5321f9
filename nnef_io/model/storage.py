"""Tracks where a model's bytes are, so that saving never destroys data that it still needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from nnef_io.container.guard import Guard, would_lose
from nnef_io.container.writer import Members, check_destination, write_container
from nnef_io.errors import FileError
from nnef_io.weights.stores import DiskFile

if TYPE_CHECKING:  # converting and saving a model must not import the NNEF front end
    from nnef_io.frontends.nnef.reading import Reading
    from nnef_io.frontends.nnef.source import Source
    from nnef_io.syntax.tree import Document
    from nnef_io.weights.blobs import Progress


@dataclass
class Storage:
    """Holds a model's files: newly written `members`, an `opened` container, or a copy on disk.

    Weights are read lazily from `files`. If one of those changes on disk, the model switches to a
    saved copy of itself that is still intact.
    """

    name: str
    members: Members | None = None
    document: Document | None = None
    dialect: str | None = None
    files: Sequence[DiskFile] = ()
    inputs: Sequence[Path] = ()  # the source files that `members` were converted from
    opened: Source | None = None
    read: Reading | None = None
    _copies: dict[Path, list[DiskFile]] = field(default_factory=dict)
    _written_in_place: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, source: Source, reading: Reading) -> Storage:
        files = source.container.files
        return cls(source.name, dialect=reading.dialect, files=files, opened=source, read=reading)

    @classmethod
    def open(
        cls,
        place: str | os.PathLike[str] | BinaryIO,
        dialect: str | None = None,
        require_weights: bool | None = None,
    ) -> Storage:
        """Open and read a stored model. The arguments are those of `load_nnef`."""
        from nnef_io.container.reader import open_container
        from nnef_io.frontends.nnef.dialects import check_dialect
        from nnef_io.frontends.nnef.reading import read
        from nnef_io.frontends.nnef.source import Source

        check_dialect(dialect)
        container = open_container(place)
        try:
            source = Source(container)
            source.path = Path(place).absolute() if isinstance(place, str | os.PathLike) else None
            if require_weights is None:
                require_weights = not container.is_bare_text
            return cls.of(source, read(source, dialect, require_weights))
        except BaseException:
            container.close()
            raise

    def source(self) -> Source:
        from nnef_io.container.reader import container_of
        from nnef_io.frontends.nnef.source import Source

        self._refresh()
        if self.opened is None:
            self.opened = Source(container_of(self.name, self.members or ()), self.document)
        return self.opened

    def reading(self) -> Reading:
        from nnef_io.frontends.nnef.reading import read

        source = self.source()
        if self.read is None:
            self.read = read(source, self.dialect, needs_weights=False)
        return self.read

    def _refresh(self) -> None:
        """Switch to an intact saved copy if the source files have changed or were never opened."""
        is_empty = self.members is None and self.opened is None
        if not (is_empty or (self._copies and _any_changed(self.files))):
            return
        copy = next((x for x in reversed(self._copies) if not _any_changed(self._copies[x])), None)
        if copy is None:
            if is_empty:
                raise FileError(f"{self.name}: it has changed since it was written; load it again")
            return
        from nnef_io.container.reader import open_container
        from nnef_io.frontends.nnef.reading import read
        from nnef_io.frontends.nnef.source import Source

        source = Source(open_container(copy))
        self.opened, self.read = source, read(source, self.dialect, needs_weights=False)
        self.files, self.inputs = source.container.files, ()
        self.members = self.document = None
        del self._copies[copy]

    def members_to_copy(self) -> Members:
        """Return the files to write for a copy of the model in which the graph is unchanged."""
        self._refresh()
        if self.members is not None:
            return self.members
        from nnef_io.model.repack import cleaned_members

        return cleaned_members(self.source())

    def reads(self) -> list[Path]:
        """Return the files on disk that the model depends on, but no unrelated ones beside it."""
        self._refresh()
        if self.members is not None:
            return list(self.inputs)
        from nnef_io.model.repack import needed_members

        return self.source().container.paths(needed_members(self.source()))

    def guard(self, path: Path, force: bool, also_reads: Sequence[Path] = ()) -> Guard:
        """Check that the model may be written to `path`, and return the `Guard` for doing so.

        Raises `FileError` if that would destroy data.
        """
        reads = [*self.reads(), *also_reads]
        if self.members is not None:
            guard = Guard(reads, force=force)
            check_destination(path, guard)
            return guard
        from nnef_io.model.repack import kept_members

        container, keeps = self.source().container, kept_members(self.source())
        place = container.place_of(path)
        if place == ".":
            lost = container.left_out or min(container.members.keys() - keeps, default=None)
            if lost and not force and not path.is_dir():  # the guard looks into a folder itself
                raise FileError(f"{path}: " + would_lose(lost))
            guard = Guard(also_reads, keeps | self._written_in_place, force, in_place=True)
        else:
            guard = Guard(reads, keeps, force)
        check_destination(path, guard)
        if place not in (None, "."):
            container.forget(place)  # an earlier output inside the model's folder is not part of it
        return guard

    def write(
        self,
        path: Path,
        members: Members,
        guard: Guard,
        level: int | None,
        progress: Progress | None,
        check: Callable[[Path], None] | None = None,
    ) -> int:
        """Write `members`, which may be read from the files they replace. Return the bytes written.

        `check` gets the finished temporary output. If it raises, `path` is left unchanged.
        """

        def let_go(draft: Path) -> None:
            if check:
                check(draft)
            if guard.in_place:
                self.source().container.detach()

        size = write_container(
            path, members, guard=guard, level=level, progress=progress, before_publish=let_go
        )
        self._written_in_place.update(name for name, _ in members if guard.in_place)
        return size

    def note_copy(self, path: Path, members: Members) -> None:
        """Remember that `path` now holds this model, as a fallback in case its source changes."""
        with suppress(OSError):
            path = path.resolve()
            paths = [path / name for name, _ in members] if path.is_dir() else [path]
            self._copies[path] = [DiskFile(str(file), file.stat()) for file in paths]

    def close(self) -> None:
        if self.members is None and self.opened:
            self._copies.clear()
            self.opened.container.close()

    def __reduce__(self) -> tuple[object, ...]:
        return Storage, (self.name, self.members_to_copy(), None, self.dialect)


def _any_changed(files: Sequence[DiskFile]) -> bool:
    return any(file.has_changed() for file in files)
