"""Implements `convert`, which imports an ONNX model, writes it as NNEF, and checks the result."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnef_io import passes
from nnef_io.api.model import Model
from nnef_io.check.options import CheckOptions
from nnef_io.container.guard import Guard
from nnef_io.container.originals import checked_metadata
from nnef_io.container.writer import check_destination, check_level, write_container
from nnef_io.frontends.onnx.importer import import_model
from nnef_io.frontends.onnx.source import open_source, repeatable
from nnef_io.frontends.onnx.specs import Specs
from nnef_io.model.options import WriteOptions, as_names
from nnef_io.model.storage import Storage
from nnef_io.model.write import Conversion, write

if TYPE_CHECKING:
    from nnef_io.check.inputs.user import Samples
    from nnef_io.frontends.onnx.source import OnnxSource
    from nnef_io.weights.blobs import Progress


def convert(
    source: OnnxSource,
    destination: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    tract_version: str | None = None,
    weights: str | None = None,
    keep_weights: Sequence[str] | None = None,
    stream: str | None = None,
    quantization: str | None = None,
    inputs: Specs | None = None,
    symbols: Mapping[str, int] | None = None,
    input_nodes: Sequence[str] = (),
    output_nodes: Sequence[str] = (),
    optimize: bool = True,
    skip: Sequence[str] = (),
    check: bool = False,
    samples: Samples | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
    max_error: float | None = None,
    extended_identifiers: bool = False,
    flat: bool | None = None,
    allow_narrowing: bool | None = None,
    metadata: Mapping[str, str] | None = None,
    force: bool = False,
    compression_level: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Convert an ONNX model, given as a path or a `ModelProto`, and write it to `destination`.

    The destination's suffix chooses the container: `.nnef.tgz`, `.tar`, or else a folder. Without a
    destination nothing is written, and the returned model reads its weights from the source.

    Each keyword is a flag of `onnx2nnef`; docs/python.md describes them. `inputs` maps names to
    specs such as `"1,T,i64"`, and `symbols` fixes symbolic sizes. With `check`, the destination is
    written only if the file computes what onnxruntime does. `progress` is called with the number of
    bytes written so far and their total.

    Raises `ConversionError` with every node that cannot be converted, or another `NnefError`.
    """
    options = WriteOptions.of(WriteOptions.given(locals()))
    checking = CheckOptions.requested(locals())
    skip, input_nodes, output_nodes = map(as_names, (skip, input_nodes, output_nodes))
    check_level(compression_level)
    added = checked_metadata({} if metadata is None else metadata)
    passes.enabled_passes(skip)
    reads = [Path(source)] if isinstance(source, str | os.PathLike) else []
    reads += checking.reads() if checking else []
    if destination is not None:
        check_destination(Path(destination), Guard(reads, force=force))
    source = repeatable(source) if check else source
    opened = open_source(source)
    graph, recorded, notes = import_model(opened, inputs, symbols, input_nodes, output_nodes)
    conversion = Conversion(graph, options, opened.name, recorded | added, optimize, (*skip,))
    written = write(conversion)

    name = opened.name if destination is None else os.fspath(destination)
    files = opened.files()
    paths = [*(Path(file.name) for file in files), *opened.data_paths()]
    storage = Storage(name, written.members, written.document, files=files, inputs=paths)
    model = Model(storage, notes, written.notes)

    def check_draft(draft: Path) -> None:
        if checking:
            from nnef_io.check.run import prove

            model.report = prove(source, draft, checking, conversion)

    if destination is not None:
        write_container(
            Path(destination),
            written.members,
            guard=Guard([*reads, *model.reads()], force=force),
            level=compression_level,
            progress=progress,
            before_publish=check_draft,
        )
        storage.note_copy(Path(destination), written.members)
    elif check:
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            write_container(
                Path(folder, "model.nnef.tar"), written.members, before_publish=check_draft
            )
    return model
