"""Opens an NNEF model."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import BinaryIO

from nnef_io.api.model import Model
from nnef_io.api.storage import Storage
from nnef_io.container.reader import open_container
from nnef_io.frontends.nnef.dialects import check_dialect
from nnef_io.frontends.nnef.reading import read
from nnef_io.frontends.nnef.source import Source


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
    check_dialect(dialect)
    container = open_container(source)
    try:
        parsed = Source(container)
        parsed.path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
        needs_weights = not container.is_bare_text if require_weights is None else require_weights
        reading = read(parsed, dialect, needs_weights)
        for message in reading.warnings:
            warnings.warn(message, stacklevel=2)
        return Model(Storage.of(parsed, reading))
    except BaseException:
        container.close()
        raise
