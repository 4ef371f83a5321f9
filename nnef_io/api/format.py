"""Formats NNEF text files in place."""

from __future__ import annotations

import os
from pathlib import Path

from nnef_io.container import sniff
from nnef_io.container.atomic import atomic_file
from nnef_io.container.paths import GRAPH, QUANT
from nnef_io.errors import FileError
from nnef_io.syntax.limits import check_size
from nnef_io.syntax.parser import decode_text, parse_nnef, parse_quant
from nnef_io.syntax.printer import format_nnef, format_quant
from nnef_io.weights.blobs import reading


def text_files(path: str | os.PathLike[str]) -> list[Path]:
    """Return the files to format: the path itself, or a folder's graph.nnef and graph.quant."""
    path = Path(path)
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return [path]
    return [path / GRAPH, path / QUANT] if (path / QUANT).is_file() else [path / GRAPH]


def format_file(path: str | os.PathLike[str], check: bool = False) -> bool:
    """Format a graph.nnef or a `.quant` file in place, and tell whether that changes it.

    With `check` nothing is written. Windows line endings are kept. UTF-16 and UTF-32 become UTF-8,
    and a byte order mark is removed, since no consumer reads those.
    """
    name = os.fspath(path)
    with reading(name) as file:
        if sniff.archive_format(file.read(sniff.HEAD)):
            raise FileError(f"{name}: this is an archive; unpack it first with nnef-io pack")
        check_size(file.seek(0, os.SEEK_END), name)
        file.seek(0)
        before = file.read()
    try:
        text = decode_text(before, "surrogateescape")  # bytes that are not UTF-8 pass through
    except UnicodeDecodeError as error:
        raise FileError(f"{name}: the text is damaged: {error}") from None
    on_windows = 0 < text.count("\n") == text.count("\r\n")
    text = _formatted(text.replace("\r\n", "\n") if on_windows else text, name)
    after = (text.replace("\n", "\r\n") if on_windows else text).encode(errors="surrogateescape")
    if after != before and not check:
        with atomic_file(name, sniff.TEXT) as file:
            file.write(after)
    return after != before


def _formatted(text: str, name: str) -> str:
    if not name.lower().endswith(".quant"):
        return format_nnef(parse_nnef(text, name))
    entries = parse_quant(text, name)
    return format_quant(entries) if entries else text  # without entries, comments would be lost
