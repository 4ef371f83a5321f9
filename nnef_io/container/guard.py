"""Decides whether an output may replace what is at its destination.

Every write asks before it starts, and again just before the output is moved into place.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nnef_io.advice import Message, Option
from nnef_io.container import sniff
from nnef_io.container.paths import GRAPH, TENSOR_SUFFIX, VERSION_CONTROL, folded, is_os_metadata
from nnef_io.errors import FileError, UsageError
from nnef_io.weights.blobs import reading

AnyPath = str | os.PathLike[str]
_FORCE = Option("force", True)
FOLDER = "a model's folder"
"""The kind of output that is a folder. The kinds of file are in `sniff`."""

_NNEF_KINDS = (None, sniff.ARCHIVE, sniff.TEXT, sniff.TENSOR, sniff.ARRAYS)
_NAMED = {
    ".onnx": (sniff.ONNX,),
    ".npz": (sniff.ARRAYS,),
    TENSOR_SUFFIX: (sniff.TENSOR,),
    ".nnef": (FOLDER, sniff.TEXT),
    **dict.fromkeys([".tgz", ".tar", ".gz"], (sniff.ARCHIVE,)),
    **dict.fromkeys([".gguf", ".npy", ".ort", ".pb", ".pt", ".pth", ".safetensors", ".tflite"], ()),
}
"""For each suffix, the kinds of output that may be created under a name with that suffix."""


@dataclass(frozen=True)
class Guard:
    """Protects a job's inputs and the user's other files from being replaced by its output.

    `reads` are the files that the job reads. `keeps` are the paths inside a replaced folder that
    the output will have again. With `in_place`, that folder is the model being saved, so replacing
    it needs no `force`.
    """

    reads: Collection[AnyPath] = ()
    keeps: Collection[str] = ()
    force: bool = False
    in_place: bool = False

    def check(self, destination: Path, kind: str) -> None:
        """Raise an error unless an output of this kind may be written to `destination`."""
        if "\0" in str(destination):
            raise FileError(f"{str(destination)!r} is not a path")
        try:
            conflict = self._conflict(Path(os.path.realpath(destination)), kind)
        except OSError as error:
            conflict = f"cannot be written: {error.strerror or error}"
        if conflict:
            raise FileError(f"{destination}: " + conflict)
        is_misnamed = kind not in _NAMED.get(destination.suffix.lower(), [kind])
        if is_misnamed and not destination.exists():
            suffixes = [suffix for suffix, kinds in _NAMED.items() if kind in kinds]
            names = ".nnef.tgz, .nnef.tar or .nnef" if kind == FOLDER else " or ".join(suffixes)
            raise UsageError(
                f"{destination}: the output is {kind}, not a {destination.suffix} file;"
                f" end its name with {names}"
            )

    def _conflict(self, target: Path, kind: str) -> str | None:
        """Return the reason why the output cannot go to `target`, or None if it can."""
        parent = next((parent for parent in target.parents if parent.exists()), target)
        if not parent.is_dir():
            return f"cannot be written: {parent} is not a folder"
        if not os.access(parent, os.W_OK):
            return f"cannot be written: {parent} is read-only"
        if not target.exists():
            return None
        if read := self._read_within(target):
            relation = "holds" if target.is_dir() else "is"
            return f"this {relation} {read}, which is being read; name another output"
        if not os.access(target, os.W_OK):
            return "cannot be written: it is read-only"
        if target.is_file():
            return self._file_conflict(target, kind)
        if not target.is_dir():
            return "cannot be written: it is not a regular file"
        if kind not in (FOLDER, sniff.ARCHIVE):
            return "cannot be written: it is a folder"
        return self._folder_conflict(target)

    def _read_within(self, target: Path) -> Path | None:
        """Return a file being read that is the target or lies inside it, also by way of a link."""
        is_inside = cache(lambda x: place_in(Path(os.path.realpath(x)), target) is not None)
        for path in map(Path, self.reads):
            if _is_same(path, target) or is_inside(path.parent):
                return path
            if os.path.islink(path) and is_inside(path):  # noqa: PTH114 (it never raises)
                return path
        return None

    def _file_conflict(self, file: Path, kind: str) -> str | None:
        found = _kind_of(file)
        if found not in (None, sniff.ARCHIVE if kind == FOLDER else kind):
            return f"this is {found}, which {kind} never replaces; name another output"
        if kind == FOLDER and found is None:
            return "this names a folder, but a file is in the way"
        if kind == FOLDER and not (self.force or self.in_place):
            return Message("an archive is in the way; use ", _FORCE, " to replace it with a folder")
        return None

    def _folder_conflict(self, folder: Path) -> str | None:
        names = [entry.name for entry in folder.iterdir()]
        if any(name.lower() in VERSION_CONTROL or not is_os_metadata(name) for name in names):
            if not any(name.lower() == GRAPH and (folder / name).is_file() for name in names):
                return "the folder is not empty and is not an NNEF model, so it is never replaced"
            if loss := self._loss(folder):
                return loss
            if not (self.force or self.in_place):
                return Message(
                    "the folder is not empty; use ", _FORCE, " to replace the model in it"
                )
        if place_in(Path.cwd(), folder) is not None:
            return "the folder is or holds the working directory; run from outside it to replace it"
        return None

    def _loss(self, folder: Path) -> str | None:
        """Return a message if replacing a model's folder would delete a file that must survive."""
        kept = {folded(x.as_posix()) for p in map(Path, self.keeps) for x in (p, *p.parents)}
        other_file = None
        for path in _contents(folder):
            name = path.relative_to(folder).as_posix()
            if path.name.lower() in VERSION_CONTROL:
                return f"the folder holds a repository, {name!r}, so it is never replaced"
            if folded(name) in kept or any(map(is_os_metadata, name.split("/"))):
                continue
            is_opaque = name.endswith(TENSOR_SUFFIX) or path.is_symlink() or not path.is_file()
            if not is_opaque and (found := _kind_of(path)) not in _NNEF_KINDS:
                return f"the folder holds {found}, {name!r}, so it is never replaced"
            other_file = other_file or name
        return would_lose(other_file) if other_file and self.in_place and not self.force else None


def is_named_as_file(path: Path) -> bool:
    """Tell whether a path has the suffix of a known file format, and so cannot name a folder."""
    return FOLDER not in _NAMED.get(path.suffix.lower(), [FOLDER])


def would_lose(name: str) -> str:
    """Return the message for a file that saving in place would not write again."""
    return Message(f"saving in place would lose {name!r}; name another output, or use ", _FORCE)


def place_in(path: Path, folder: Path) -> Path | None:
    """Return `path` relative to `folder`, or None if it is neither the folder nor inside it.

    This compares the files themselves, because some file systems ignore case in names.
    """
    places = (place for place in (path, *path.parents) if _is_same(place, folder))
    return next(map(path.relative_to, places), None)


def _is_same(first: Path, second: Path) -> bool:
    with suppress(OSError, ValueError):  # a name from a model may hold a null character
        return first.samefile(second) and (second.stat().st_ino != 0 or first == second)
    return False


def _contents(folder: Path) -> Iterator[Path]:
    """Yield the files and links at any depth. A repository's own folder is yielded, not entered."""
    for entry in folder.iterdir():
        if entry.is_dir() and entry.resolve() == entry and entry.name not in VERSION_CONTROL:
            yield from _contents(entry)
        else:
            yield entry


def _kind_of(path: Path) -> str | None:
    with reading(path) as file:
        return sniff.kind_of(file.read(sniff.HEAD))
