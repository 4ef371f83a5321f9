"""Reads and writes named arrays in numpy's .npz files."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Collection, Mapping

import numpy as np

from nnef_io.container.atomic import atomic_file
from nnef_io.container.guard import AnyPath
from nnef_io.container.sniff import ARRAYS
from nnef_io.errors import FileError
from nnef_io.weights.blobs import reading
from nnef_io.weights.tensors import Array


def read_npz(path: str | os.PathLike[str], wanted: Collection[str]) -> dict[str, Array | None]:
    """Return every name in the file, with its array if the name is `wanted` and None otherwise."""
    with reading(os.fspath(path)) as file:
        try:
            with np.load(file) as archive:
                return {name: archive[name] if name in wanted else None for name in archive}
        except Exception:  # numpy, zipfile and zlib have many errors for a damaged file
            raise FileError(f"{path}: this is not an .npz file of numeric arrays") from None


def write_npz(path: AnyPath, arrays: Mapping[str, Array], reads: Collection[AnyPath] = ()) -> None:
    """Write the arrays atomically. Unlike `numpy.savez`, this takes any name, such as `file`."""
    with atomic_file(path, ARRAYS, reads) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo()
            entry.filename = name.replace("\0", "\\0") + ".npy"
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
