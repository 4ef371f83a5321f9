"""Makes portable paths for a model's files, and normalises the paths that other writers made."""

from __future__ import annotations

import re
import unicodedata
import zlib

GRAPH = "graph.nnef"
QUANT = "graph.quant"
TENSOR_SUFFIX = ".dat"
SUBMODEL_SUFFIXES = (".nnef.tar", ".nnef.tgz")
VERSION_CONTROL = frozenset({".git", ".hg", ".svn"})

_MAX_LABEL = 100 - len(TENSOR_SUFFIX)  # a plain tar header holds 100 bytes of path
_KEPT_START = 28  # characters kept from a long label's start; the rest come from its end
_OS_METADATA = VERSION_CONTROL | {".ds_store", "__macosx", "thumbs.db", "desktop.ini"}
_RESOURCE_SUFFIXES = (TENSOR_SUFFIX, ".safetensors", ".json", *SUBMODEL_SUFFIXES)
_DEVICE = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.IGNORECASE)
_UNPORTABLE = re.compile(r"[^A-Za-z0-9_./-]+")


class Labels:
    """Gives out labels for tensor files that are legal and distinct on any system."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._folders: dict[str, str] = {}  # lower-case path -> the path as it was first written
        self._repeats: dict[str, int] = {}

    def claim(self, name: str) -> str:
        """Return an unused label that resembles `name`. Its file is the label plus ".dat"."""
        wanted = label = _portable(name)
        key = wanted.lower()
        while label.lower() in self._taken:
            self._repeats[key] = self._repeats.get(key, 1) + 1
            label = _portable(f"{wanted}_{self._repeats[key]}")
        self._taken.add(label.lower())
        return self._in_known_folders(label)

    def _in_known_folders(self, label: str) -> str:
        """Give each folder the case that it had first, since Windows would merge the two."""
        *folders, file = label.split("/")
        path = ""
        for folder in folders:
            path += folder + "/"
            path = self._folders.setdefault(path.lower(), path)
        return path + file


def _portable(name: str) -> str:
    """Return a path of plain ASCII parts that resembles `name` and fits in a tar header."""
    if not name.isascii():
        letters = unicodedata.normalize("NFKD", name)
        name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    label = _legal_parts(_UNPORTABLE.sub("_", name.replace("\\", "/")))
    if len(label) <= _MAX_LABEL:
        return label
    digest = f"-{zlib.crc32(label.encode()):08x}-"
    kept_end = _MAX_LABEL - _KEPT_START - len(digest)
    while len(short := _legal_parts(label[:_KEPT_START] + digest + label[-kept_end:])) > _MAX_LABEL:
        kept_end -= 1
    return short


def _legal_parts(path: str) -> str:
    parts = [_DEVICE.sub(r"\1_", bare) for part in path.split("/") if (bare := part.strip("."))]
    *folders, file = parts or ["tensor"]
    if file.lower() in (GRAPH, QUANT):  # tract keeps labels and these files in one table
        file += "_"
    return "/".join([*(f + "_" if _names_resource(f) else f for f in folders), file])


def _names_resource(part: str) -> bool:
    lower = part.lower()
    return lower in (GRAPH, QUANT) or lower.endswith(_RESOURCE_SUFFIXES)


def normalise(path: str) -> str | None:
    """Return `path` without `.`, `..` and backslashes, or None if it climbs out of its root."""
    parts: list[str] = []
    for part in path.replace("\\", "/").split("/"):
        if part == "..":
            if not parts:
                return None
            parts.pop()
        elif part and part != ".":
            parts.append(part)
    return "/".join(parts)


def folded(path: str) -> str:
    """Return a key that is equal for paths that differ only in case or in Unicode normalisation."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", path).casefold())


def is_os_metadata(part: str) -> bool:
    """Tell whether a file or folder of this name belongs to the system or to version control."""
    return part.startswith("._") or part.lower() in _OS_METADATA


def is_legal_on_windows(path: str) -> bool:
    """Tell whether Windows would store a file under exactly this path."""
    return not any(
        _DEVICE.match(part) or part.endswith((".", " ")) or re.search(r'[<>:"|?*\x00-\x1f]', part)
        for part in path.split("/")
    )
