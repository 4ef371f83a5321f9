"""Collects the files and links of a folder or an archive, and finds the model among them."""

from __future__ import annotations

import os
import re
import stat
import warnings
from bisect import bisect_left
from pathlib import Path
from typing import NoReturn

from nnef_io.container import limits
from nnef_io.container.paths import (
    GRAPH,
    QUANT,
    SUBMODEL_SUFFIXES,
    TENSOR_SUFFIX,
    VERSION_CONTROL,
    is_os_metadata,
    normalise,
)
from nnef_io.container.sniff import NNEF_2, ONLY_NNEF_1
from nnef_io.errors import FileError
from nnef_io.weights.blobs import Blob
from nnef_io.weights.stores import DiskFile

_MODEL_FILES = (GRAPH, QUANT, TENSOR_SUFFIX, *SUBMODEL_SUFFIXES)
_MAX_LINK_HOPS = 8
_JUNCTION = 0xA0000003  # the reparse tag of the folder links that Windows does not call symbolic
# Nearly every entry: a path that is normal already, to a tensor file.
_PLAIN_TENSOR = re.compile(r"(?:[^._/\\][^/\\]*/)*[^._/\\][^/\\]*\.dat")


class Listing:
    """Collects entries under normalised paths. A later entry replaces an earlier one, as in tar."""

    def __init__(self, source: str, budget: limits.Budget) -> None:
        self.source = source
        self.budget = budget
        self.incompatibility: str | None = None  # why the consumers would not read it
        self.left_out: str | None = None  # a file that is no member, so saving would lose it
        self._files: dict[str, Blob] = {}
        self._links: dict[str, str | None] = {}

    def admit(self, name: str, size: int) -> str | None:
        """Check an entry and return its normalised path, or None for a folder or a system file."""
        if _PLAIN_TENSOR.fullmatch(name):
            return name
        path = normalise(name)
        if path is None:
            raise FileError(f"{self.source}: the entry {name!r} points outside the archive")
        if VERSION_CONTROL.intersection(path.split("/")):
            self.left_out = path
        if not path or name.endswith(("/", "\\")) or any(map(is_os_metadata, path.split("/"))):
            return None
        if "\\" in name:
            self.incompatibility = "its paths have backslashes"
        limits.check_text_size(self.source, path, size)
        return path

    def add_file(self, path: str, blob: Blob) -> None:
        self._links.pop(path, None)
        self._files[path] = blob

    def add_link(self, path: str, target: str | None) -> None:
        """Add a link to `target`, which is a path in this listing, or None if it leads outside."""
        self._files.pop(path, None)
        self._links[path] = target

    def add_hard_link(self, path: str, target: str) -> None:
        self.incompatibility = "the archive holds links"
        blob = self._files.get(normalise(target) or "")
        if blob is None:
            self.add_link(path, normalise(target))
        else:
            self.add_file(path, blob)

    def add_symbolic_link(self, path: str, target: str) -> None:
        self.incompatibility = "the archive holds links"
        absolute = re.match(r"[/\\]|[A-Za-z]:", target)
        self.add_link(path, None if absolute else normalise(f"{path}/../{target}"))

    def members(self) -> dict[str, Blob]:
        """Return the files beside and below the topmost graph.nnef, by their paths from there."""
        self._follow_links()
        graph = self._top_graph()
        if graph != GRAPH:
            self.incompatibility = f"the graph is at {graph!r}"
        folder = graph[: -len(GRAPH)]
        beside = (path for path in self._files if not path.startswith(folder))
        self.left_out = self.left_out or next(iter(self._links), None) or next(beside, None)
        members = below(self._files, folder) if folder else self._files
        members[GRAPH] = members.pop(graph[len(folder) :])
        if QUANT not in members and (alike := [x for x in members if x.lower() == QUANT]):
            members[QUANT] = members.pop(alike[0])
        for path in members.keys() & {GRAPH, QUANT}:
            limits.check_text_size(self.source, path, members[path].size)
        return {GRAPH: members[GRAPH]} | members

    def _follow_links(self) -> None:
        """Replace each link by the listed files that it leads to, without looking at the disk."""
        for _ in range(_MAX_LINK_HOPS):
            if not self._links:
                return
            known = sorted(self._files)
            for path, target in list(self._links.items()):
                if target and (reached := self._reached(target, known)):
                    del self._links[path]
                    for rest, blob in reached.items():
                        self.budget.add_member(self.source, len(path + rest))
                        self._files[path + rest] = blob
            if len(self._files) == len(known):
                break
        if self._links:
            self._report_dead_links()

    def _reached(self, target: str, known: list[str]) -> dict[str, Blob]:
        """Return the file at `target`, or those in that folder, by the rest of their paths."""
        if target in self._files:
            return {"": self._files[target]}
        # "0" is the character after "/", so these are the paths in the folder `target`.
        inside = known[bisect_left(known, target + "/") : bisect_left(known, target + "0")]
        return {path[len(target) :]: self._files[path] for path in inside}

    def _report_dead_links(self) -> None:
        """Refuse a broken link that is named like a file of the model, and warn of the others."""
        for path, target in self._links.items():
            if not path.lower().endswith(_MODEL_FILES):
                continue
            if target is not None:
                raise FileError(f"{self.source}: {path!r} is a link that leads to no file")
            raise FileError(
                f"{self.source}: {path!r} is a link that leads outside the model; if you trust it,"
                " as in a download cache, copy the model with its links followed"
                " (cp -RL, tar -h) and load the copy"
            )
        left_out = _sample(list(self._links))
        message = f"{self.source}: links that lead to no file in the model are left out: {left_out}"
        warnings.warn(message, stacklevel=2)

    def _top_graph(self) -> str:
        if GRAPH in self._files:
            return GRAPH
        graphs = [path for path in self._files if path.rpartition("/")[2].lower() == GRAPH]
        depth = min((path.count("/") for path in graphs), default=0)
        top = [path for path in graphs if path.count("/") == depth]
        if len(top) != 1:
            _refuse_graphs(self.source, top, list(self._files))
        return top[0]


def below(files: dict[str, Blob], folder: str) -> dict[str, Blob]:
    """Return the files in `folder`, which ends with a slash, by their paths from there."""
    return {path[len(folder) :]: blob for path, blob in files.items() if path.startswith(folder)}


def find_model_folder(folder: Path, source: str) -> Path:
    """Return the folder that holds graph.nnef: `folder` itself, or the only one nested in it."""
    top = folder
    while not _holds_graph(folder):
        entries = [entry for entry in folder.iterdir() if not is_os_metadata(entry.name)]
        inner = [entry for entry in entries if entry.is_dir() and not _is_link(entry.lstat())]
        models = [entry for entry in inner if _holds_graph(entry)]
        if len(models or inner) != 1:
            graphs = [(model / GRAPH).relative_to(top).as_posix() for model in models]
            _refuse_graphs(source, graphs, [entry.relative_to(top).as_posix() for entry in entries])
        (folder,) = models or inner
    return folder


def list_folder(root: Path, listing: Listing) -> list[DiskFile]:
    """Add the files under `root`, a resolved path, without opening any or following a link."""
    files = []
    folders = [(str(root), "")]
    while folders:
        folder, prefix = folders.pop()
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.path) for entry in scan)
        for name, location in entries:
            if is_os_metadata(name):
                continue
            listing.budget.add_member(listing.source, len(prefix + name))
            status = os.lstat(location)  # on Windows a DirEntry's own status has no file number
            path = listing.admit(prefix + name, status.st_size)
            if path is None:
                continue
            if _is_link(status):
                listing.add_link(path, _target_within(root, location))
            elif stat.S_ISDIR(status.st_mode):
                folders.append((location, path + "/"))
            elif stat.S_ISREG(status.st_mode):
                files.append(DiskFile(location, status))
                listing.add_file(path, files[-1].blob())
    return files


def _holds_graph(folder: Path) -> bool:
    return os.path.lexists(folder / GRAPH) or (
        os.access(folder, os.R_OK) and any(e.name.lower() == GRAPH for e in folder.iterdir())
    )


def _is_link(status: os.stat_result) -> bool:
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def _target_within(root: Path, link: str) -> str | None:
    target = Path(os.path.realpath(link))
    return target.relative_to(root).as_posix() if target.is_relative_to(root) else None


def _refuse_graphs(source: str, graphs: list[str], others: list[str]) -> NoReturn:
    """Raise the error for a container that has no graph, or more than one."""
    if graphs:
        raise FileError(f"{source}: holds more than one model: {_sample(graphs)}")
    if any(name.endswith(".sknd") for name in others):
        raise FileError(f"{source}: it is {NNEF_2}; {ONLY_NNEF_1}")
    content = f"it holds {_sample(others)}" if others else "it is empty"
    raise FileError(f"{source}: not an NNEF model: there is no {GRAPH}; {content}")


def _sample(paths: list[str]) -> str:
    shown = ", ".join(map(repr, sorted(paths)[:3]))
    return shown if len(paths) <= 3 else f"{shown} and {len(paths) - 3:,} more"
