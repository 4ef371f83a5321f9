"""Keeps lark's tables in the user's cache folder: they load ten times faster than they are built.

lark's `cache` option does not write atomically, and unpickles whatever file it finds.
"""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lark import Lark


def cached_parser(key: str, build: Callable[[], Lark]) -> Lark:
    """Load a parser from the cache, or `build` and store it. A cache that fails is ignored.

    `key` must contain everything that the parser depends on.
    """
    folder = _private_folder()
    if folder is None:
        return build()
    path = folder / f"parser-{hashlib.sha256(key.encode()).hexdigest()[:32]}.pickle"
    with suppress(Exception), path.open("rb") as file:  # a damaged pickle can raise anything
        if _is_private(os.fstat(file.fileno())):
            return Lark.load(file)
    parser = build()
    with suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as scratch:
        temporary = Path(scratch, path.name)
        temporary.touch(0o600)
        with temporary.open("wb") as output:
            parser.save(output)
        temporary.replace(path)
    return parser


def _private_folder() -> Path | None:
    configured = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    folder = Path(configured or os.path.expanduser("~/.cache"), "nnef_io")  # noqa: PTH111
    with suppress(OSError):
        if folder.is_absolute():  # `~` stays unexpanded for a user without a home folder
            folder.mkdir(0o700, parents=True, exist_ok=True)
            return folder if _is_private(folder.stat()) else None
    return None


def _is_private(status: os.stat_result) -> bool:
    """Tell whether only this user can write a file. On Windows, the profile is private anyway."""
    return sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
