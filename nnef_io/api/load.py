"""Opens an NNEF model."""

from __future__ import annotations

import os
import warnings
from typing import BinaryIO

from nnef_io.api.model import Model
from nnef_io.model.storage import Storage


def load_nnef(
    source: str | os.PathLike[str] | BinaryIO,
    dialect: str | None = None,
    *,
    require_weights: bool | None = None,
) -> Model:
    """Open and validate an NNEF model from a folder, an archive, a graph.nnef or a binary file.

    `dialect` is "tract" or "khronos"; by default it is detected. A missing tensor file is an error
    unless `require_weights` is false, which is the default for the path of a graph text that has no
    tensor files. Such a model can be inspected, but not run.
    """
    storage = Storage.open(source, dialect, require_weights)
    for message in storage.reading().warnings:
        warnings.warn(message, stacklevel=2)
    return Model(storage)
