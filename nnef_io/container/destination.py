"""What kind of container a destination asks for, and whether it may be replaced."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

from nnef_io.container import sniff
from nnef_io.container.atomic import writing
from nnef_io.container.paths import GRAPH, VERSION_CONTROL, is_litter
from nnef_io.errors import FileError, UsageError
from nnef_io.weights.blobs import reading

Kind = Literal["tgz", "tar", "folder"]

_OTHER_ARCHIVES = (
    *(".zip", ".7z", ".rar", ".gz", ".xz", ".bz2", ".zst", ".lz", ".lz4", ".lzma"),
    *(".txz", ".tbz", ".tbz2", ".tzst", ".tar.z"),
)


def kind_of(destination: Path) -> Kind:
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


def check_destination(destination: Path, force: bool = False) -> None:
    """Raise now what writing a model to `destination` would raise in the end."""
    kind = kind_of(destination)
    with writing(destination):
        target = Path(os.path.realpath(destination))
        parent = next((parent for parent in target.parents if parent.exists()), target)
        if not parent.is_dir():
            raise FileError(f"{destination}: cannot be written: {parent} is not a folder")
        if not os.access(parent, os.W_OK):
            raise FileError(f"{destination}: cannot be written: {parent} is read-only")
        if target.is_dir():
            obstacle = _folder_obstacle(target, force)
        elif target.is_file():
            obstacle = _file_obstacle(target, force) if kind == "folder" else None
        else:
            obstacle = "it is not a regular file" if target.exists() else None
    if obstacle:
        raise FileError(f"{destination}: {obstacle}")


def _folder_obstacle(folder: Path, force: bool) -> str | None:
    names = {entry.name for entry in folder.iterdir()}
    if names & VERSION_CONTROL:
        return "the folder is not empty and holds a repository, so it is never replaced"
    if not all(map(is_litter, names)):
        if not any(name.lower() == GRAPH and (folder / name).is_file() for name in names):
            return "the folder is not empty and is not an NNEF model, so it is never replaced"
        if not force:
            return "the folder is not empty; use --force (force=True) to replace the model in it"
    if Path.cwd().resolve().is_relative_to(folder):
        return "the folder is or holds the working directory; run from outside it to replace it"
    return None


def _file_obstacle(path: Path, force: bool) -> str | None:
    with reading(path) as file:
        if sniff.packing(file.read(sniff.HEAD)) is None:
            return "this names a folder, but a file is in the way"
    if not force:
        return "an archive is in the way; use --force (force=True) to replace it with a folder"
    return None
