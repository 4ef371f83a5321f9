"""Builds an output beside its destination, and then moves it into place in one step."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnef_io.container.guard import AnyPath, Guard
from nnef_io.errors import FileError

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
# On Windows, a file would keep the access list of a private folder after it has moved out.
_PRIVATE = 0o777 if os.name == "nt" else 0o700


@contextmanager
def atomic_file(path: AnyPath, kind: str, reads: Collection[AnyPath] = ()) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` once the block has ended without an exception."""
    with staged(Path(path), kind, Guard(reads)) as temporary, temporary.open("xb") as file:
        yield file


@contextmanager
def staged(destination: Path, kind: str, guard: Guard) -> Iterator[Path]:
    """Give a free path at which to build a file or folder, which then replaces `destination`.

    The path lies in a private folder, so nobody can read the output before it has its final
    permissions. On failure nothing is left behind, not even the parent folders made on the way. If
    the destination is a link, the link's target is replaced.
    """
    guard.check(destination, kind)
    with _writing(destination):
        target = Path(os.path.realpath(destination))
        missing = [parent for parent in target.parents if not parent.exists()]
        private = _temporary_name(target)
        temporary = private / f"new-{target.name[-32:]}"
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            private.mkdir(_PRIVATE)
            yield temporary
            guard.check(destination, kind)  # something may have appeared there meanwhile
            _publish(temporary, target)
            _remove(private)
        except BaseException:
            _remove(private)
            for parent in missing:
                with suppress(OSError):
                    parent.rmdir()
            raise


@contextmanager
def _writing(destination: Path) -> Iterator[None]:
    """Turn an `OSError` into a `FileError` that names `destination`."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{destination}: cannot be written: {error.strerror or error}") from None


def _temporary_name(target: Path) -> Path:
    return target.with_name(f".tmp-{os.urandom(4).hex()}")


def _publish(temporary: Path, target: Path) -> None:
    """Move the finished output to `target`, with the permissions of whatever it replaces."""
    if target.exists():
        _copy_modes(target, temporary)
    if not target.exists() or (temporary.is_file() and target.is_file()):
        temporary.replace(target)
    elif not _exchange(temporary, target):
        _replace_in_two_steps(temporary, target)


def _copy_modes(old: Path, new: Path) -> None:
    """Give a new file or folder tree the group and the permissions of the one that it replaces."""
    with suppress(OSError):  # it is new, or the file system has no permissions
        status, is_folder = old.lstat(), new.is_dir()
        if stat.S_IFMT(status.st_mode) == stat.S_IFMT(new.stat().st_mode):
            if is_folder:
                for inner in list(new.iterdir()):
                    _copy_modes(old / inner.name, inner)
            with suppress(OSError, AttributeError):  # we are not in the group, or on Windows
                os.chown(new, -1, status.st_gid)
            new.chmod(status.st_mode & (0o7777 if is_folder else 0o777))


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, and return False if the system cannot do that."""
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
            if path.exists():  # Windows keeps a read-only file, and POSIX what is in such a folder
                for inner in path.rglob("*"):
                    if not inner.is_symlink() and (inner.is_dir() or os.name == "nt"):
                        inner.chmod(0o700)
                shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
