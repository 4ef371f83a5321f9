"""List a model that lies in a folder."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from nnef_io.container.listing import Listing, refuse_graphs
from nnef_io.container.paths import GRAPH, is_litter
from nnef_io.container.stores import DiskFile

_JUNCTION = 0xA0000003  # the reparse tag of the folder links that Windows does not call symbolic


def find_model_folder(folder: Path, source: str) -> Path:
    """`folder` if it holds graph.nnef, else the one folder wrapped in it that does."""
    top = folder
    while not _holds_graph(folder):
        entries = [entry for entry in folder.iterdir() if not is_litter(entry.name)]
        inner = [entry for entry in entries if entry.is_dir() and not _is_link(entry.lstat())]
        models = [entry for entry in inner if _holds_graph(entry)]
        if len(models or inner) != 1:
            graphs = [(model / GRAPH).relative_to(top).as_posix() for model in models]
            refuse_graphs(source, graphs, [entry.relative_to(top).as_posix() for entry in entries])
        (folder,) = models or inner
    return folder


def list_folder(root: Path, listing: Listing) -> list[DiskFile]:
    """Add what lies under the real path `root`, opening no file and entering no link."""
    files = []
    folders = [(str(root), "")]
    while folders:
        folder, prefix = folders.pop()
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.path) for entry in scan)
        for name, location in entries:
            if is_litter(name):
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
