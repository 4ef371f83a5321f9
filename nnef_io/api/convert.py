"""`convert`: the whole path from an ONNX model to an NNEF one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnef_io import passes
from nnef_io.api.model import Model
from nnef_io.api.targets import target_named
from nnef_io.container.guard import Guard
from nnef_io.container.originals import checked_metadata
from nnef_io.container.writer import check_destination, check_level, write_container
from nnef_io.errors import UsageError
from nnef_io.frontends.onnx.importer import import_model
from nnef_io.frontends.onnx.source import open_source, repeatable
from nnef_io.frontends.onnx.specs import Specs
from nnef_io.model.storage import Storage
from nnef_io.model.weights import check_format, size_notes
from nnef_io.passes.storage import Stored, with_weights

if TYPE_CHECKING:
    from nnef_io.check import Samples
    from nnef_io.frontends.onnx.source import OnnxSource
    from nnef_io.ir.graph import Graph
    from nnef_io.weights.blobs import Progress


def convert(
    source: OnnxSource,
    destination: str | os.PathLike[str] | None = None,
    *,
    target: str = "tract",
    tract_version: str | None = None,
    weights: str | None = None,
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
    extended_identifiers: bool = False,
    flat: bool = False,
    metadata: Mapping[str, str] | None = None,
    force: bool = False,
    compression_level: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Convert an ONNX model, given as a path or a `ModelProto`, and write it to `destination`.

    The destination's suffix chooses the container: `.nnef.tgz`, `.tar`, or else a folder. Without
    one nothing is written, and the returned model reads its weights from the source.

    Each keyword is a flag of `onnx2nnef`; docs/python.md describes them. `inputs` maps names to
    specs such as `"1,T,i64"`, and `symbols` fixes symbolic sizes. With `check`, nothing is
    published unless the file computes what onnxruntime does. `progress` is told the bytes written
    and their total.

    Raises `ConversionError` with every node that is in the way, or another `NnefError`.
    """
    skip, input_nodes, output_nodes = map(_names, (skip, input_nodes, output_nodes))
    consumer = target_named(
        target,
        flat=flat,
        extended_identifiers=extended_identifiers,
        tract_version=tract_version,
        stream=stream,
        quantization=quantization,
    )
    check_format(weights, target)
    check_level(compression_level)
    added = checked_metadata({} if metadata is None else metadata)
    passes.enabled_passes(skip)
    if not check and any(x is not None for x in (samples, rtol, atol, timeout)):
        raise UsageError("--inputs, --rtol, --atol and --timeout belong to the check; add --check")
    given = [source, *(samples if isinstance(samples, list | tuple) else [samples])]
    reads = [Path(x) for x in given if isinstance(x, str | os.PathLike)]
    if destination is not None:
        check_destination(Path(destination), Guard(reads, force=force))
    source = repeatable(source) if check else source
    opened = open_source(source)
    lowered, recorded, notes = import_model(
        opened, inputs, symbols, input_nodes, output_nodes, qdq=quantization == "annotate"
    )

    def optimized(skipped: Sequence[str]) -> Graph:
        return passes.optimize(lowered, skipped) if optimize else lowered

    def build(graph: Graph, stored: Stored | None = None) -> Model:
        written = consumer.write(stored.graph if stored else graph, recorded | added, opened.name)
        sizes = size_notes(graph, stored, written.members) if stored else []
        name = opened.name if destination is None else os.fspath(destination)
        files = opened.files()
        paths = [*(Path(file.name) for file in files), *opened.data_paths()]
        storage = Storage(name, written.members, written.document, files=files, inputs=paths)
        return Model(storage, notes, [*sizes, *written.notes])

    def prove(draft: Path) -> None:
        import tempfile

        from nnef_io.check import CheckError, Recipe, verify
        from nnef_io.check.rounding import Rounded

        def again(path: Path, skipped: Sequence[str]) -> None:
            build(optimized(skipped)).save(path)

        with tempfile.TemporaryDirectory() as folder:
            rounded = Rounded(draft, stored.graph) if stored and stored.is_rounded else None
            exact = Path(folder, "exact.nnef.tar") if rounded else draft
            if rounded:
                build(graph).save(exact)
            recipe = Recipe(again, target, optimize, (*skip,), rounded)
            model.report = verify(
                source, exact, samples=samples, rtol=rtol, atol=atol, timeout=timeout, recipe=recipe
            )
        if not model.report.passed:
            raise CheckError(model.report)

    graph = optimized(skip)
    stored = None if weights is None else with_weights(graph, weights)
    model = build(graph, stored)
    if destination is not None:
        write_container(
            Path(destination),
            model.members(),
            guard=Guard([*reads, *model.reads()], force=force),
            level=compression_level,
            progress=progress,
            before_publish=prove if check else None,
        )
        model._storage.note_copy(Path(destination), model.members())
    elif check:
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            write_container(Path(folder, "model.nnef.tar"), model.members(), before_publish=prove)
    return model


def _names(given: Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else list(given or ())
