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
    """Open and check a model: a folder, an archive, a graph.nnef or a binary file object.

    `dialect` is "tract" or "khronos"; by default the file tells. A missing tensor file is an error
    unless `require_weights` is false, as it is for the path of a graph text without any. Such a
    model can be looked at, but not run.
    """
    storage = Storage.open(source, dialect, require_weights)
    for message in storage.reading().warnings:
        warnings.warn(message, stacklevel=2)
    return Model(storage)
