"""Write beside the destination, then move into place in one step."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnef_io.errors import FileError

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` once the block has ended without an exception."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise FileError(f"{path}: cannot be written: it is a folder")
    with staged(Path(path)) as temporary, temporary.open("xb") as file:
        yield file


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A free path at which to build a file or folder that then replaces `destination`.

    On failure nothing is left behind, not even the parent folders made on the way.
    A destination that is a link is written through.
    """
    with writing(destination):
        target = Path(os.path.realpath(destination))
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise FileError(f"{destination}: cannot be written: it is not a regular file")
        missing = [parent for parent in target.parents if not parent.exists()]
        temporary = _temporary_name(target)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            _publish(temporary, target)
        except BaseException:
            _remove(temporary)
            for parent in missing:
                with suppress(OSError):
                    parent.rmdir()
            raise


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    """Turn the system's complaints into a `FileError` that names `destination`."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{destination}: cannot be written: {error.strerror or error}") from None


def _temporary_name(target: Path) -> Path:
    return target.with_name(f".tmp-{os.urandom(4).hex()}-{target.name[-32:]}")


def _publish(temporary: Path, target: Path) -> None:
    if not target.exists():
        temporary.replace(target)
    elif temporary.is_file() and target.is_file():
        with suppress(OSError):  # some file systems have no permissions
            temporary.chmod(stat.S_IMODE(target.stat().st_mode) & 0o777)
        temporary.replace(target)
    elif _exchange(temporary, target):
        _remove(temporary)
    else:
        _replace_in_two_steps(temporary, target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can."""
    if sys.platform != "linux":
        return False
    import ctypes

    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    return rename is not None and rename(*arguments) == 0


def _replace_in_two_steps(temporary: Path, target: Path) -> None:
    old = _temporary_name(target)
    try:
        target.rename(old)
        temporary.rename(target)
    finally:
        if target.exists():
            _remove(old)
        else:
            old.rename(target)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            import shutil

            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
