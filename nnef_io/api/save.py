"""Implements `save_nnef`, which writes a model from NNEF text and numpy arrays."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnef_io.api.model import Model, Tensors
from nnef_io.container.dat import encode_tensor, is_quantized
from nnef_io.container.guard import Guard
from nnef_io.container.paths import GRAPH, TENSOR_SUFFIX, normalise
from nnef_io.container.reader import container_of
from nnef_io.container.writer import check_destination, check_level
from nnef_io.errors import UsageError
from nnef_io.frontends.nnef.dialects import check_dialect
from nnef_io.frontends.nnef.reading import read
from nnef_io.frontends.nnef.source import Source
from nnef_io.ir.report import listed
from nnef_io.model.storage import Storage
from nnef_io.syntax.printer import format_nnef
from nnef_io.syntax.tree import Document
from nnef_io.weights.blobs import Blob, MemoryBlob
from nnef_io.weights.tensors import InMemory

if TYPE_CHECKING:
    from nnef_io.weights.blobs import Progress


def save_nnef(
    destination: str | os.PathLike[str],
    document: Document | str,
    tensors: Mapping[str, Any],
    *,
    base: Model | None = None,
    dialect: str | None = None,
    force: bool = False,
    compression_level: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Write a model from a syntax tree or its text, and arrays by label. Return the new model.

    It is validated as in `load_nnef` before anything is written. `base` is the model that you
    edited, from which graph.quant, the original names, the submodels and other files are copied.
    You can omit it if `tensors` is `base.tensors`. The other keywords are those of `load_nnef` and
    `Model.save`.
    """
    check_dialect(dialect)
    check_level(compression_level)
    if not isinstance(tensors, Mapping) or not all(isinstance(label, str) for label in tensors):
        raise UsageError("the tensors must be a mapping from labels to arrays")
    if not isinstance(base, Model | None):
        raise UsageError(f"the base must be a Model, not {type(base).__name__}")
    if base is None and isinstance(tensors, Tensors):
        base = tensors.model
    path = Path(destination)
    guard = base._storage.guard(path, force) if base else Guard(force=force)
    check_destination(path, guard)

    inherited = dict(base._with_text_kept({})[0]) if base else {}
    files = {_file(label): _blob(label, tensors, inherited, base) for label in tensors}
    if len(files) < len(tensors):
        raise UsageError("two labels of the tensors name the same file")
    if base:
        for label in base.tensors:
            inherited.pop(_file(label), None)
    members = {**inherited, **files, GRAPH: _text(document)}
    source = Source(container_of(os.fspath(destination), members.items()))
    reading = read(source, dialect)
    for message in reading.warnings:
        warnings.warn(message, stacklevel=2)

    used = set(source.files.values())
    unused = [label for label in tensors if _file(label) not in used]
    for label in unused:
        del source.container.members[_file(label)]
    notes = [f"No variable has the label {listed(unused)}, so that is left out."] if unused else []
    storage = Storage.of(source, reading)
    written = storage.members_to_copy()
    (base._storage if base else storage).write(path, written, guard, compression_level, progress)
    # The new model reads the written files, since the caller may change the base or the arrays.
    stored = Storage(storage.name, dialect=reading.dialect)
    stored.note_copy(path, written)
    return Model(stored, (), notes)


def _text(document: Document | str) -> Blob:
    """Return the bytes of graph.nnef. A tree is printed first, so the stored text is validated."""
    if not isinstance(document, Document | str):
        raise UsageError(f"the document must be a Document or text, not {type(document).__name__}")
    try:
        text = document if isinstance(document, str) else format_nnef(document)
        return MemoryBlob(text.encode())
    except (AttributeError, TypeError, ValueError, LookupError, RecursionError) as error:
        raise UsageError(f"the document cannot be written as text: {error!r}") from None


def _file(label: str) -> str:
    if (path := normalise(label + TENSOR_SUFFIX)) is None:
        raise UsageError(f"the label {label!r} points outside the model")
    return path


def _blob(
    label: str, tensors: Mapping[str, Any], inherited: Mapping[str, Blob], base: Model | None
) -> Blob:
    """Return a tensor's file. An unchanged tensor keeps its old one, which may be more compact."""
    old = inherited.get(_file(label)) if base and label in base.tensors else None
    if old and isinstance(tensors, Tensors) and tensors.model is base:
        return old
    try:
        array = np.asarray(tensors[label])
    except (TypeError, ValueError) as error:
        raise UsageError(f"tensor {label!r} is not an array: {error}") from None
    if old and base and _is_same(array, base.tensors[label]):
        return old
    return encode_tensor(InMemory(array), label, bool(old and is_quantized(old)))


def _is_same(new: Any, old: Any) -> bool:
    return (new.dtype, new.shape, new.tobytes()) == (old.dtype, old.shape, old.tobytes())
