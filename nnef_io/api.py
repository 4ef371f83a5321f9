"""`convert`: the whole path from an ONNX model to an NNEF one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnef_io import passes
from nnef_io.container.writer import check_destination, check_level, write_container
from nnef_io.model import Model
from nnef_io.nnef.writer import check_target, write_graph
from nnef_io.onnx.importer import import_model
from nnef_io.onnx.source import open_source
from nnef_io.onnx.specs import Specs

if TYPE_CHECKING:
    from nnef_io.onnx.source import OnnxSource


def convert(
    source: OnnxSource,
    destination: str | os.PathLike[str] | None = None,
    *,
    target: str = "tract",
    inputs: Specs | None = None,
    symbols: Mapping[str, int] | None = None,
    input_nodes: Sequence[str] = (),
    output_nodes: Sequence[str] = (),
    optimize: bool = True,
    skip: Sequence[str] = (),
    extended_identifiers: bool = False,
    flat: bool = False,
    force: bool = False,
    compression_level: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Model:
    """Convert."""
    check_target(target)
    check_level(compression_level)
    if destination is not None:
        check_destination(Path(destination), force)
    opened = open_source(source)
    graph, metadata, notes = import_model(opened, inputs, symbols, input_nodes, output_nodes)
    if optimize:
        graph = passes.optimize(graph, skip)
    written = write_graph(
        graph,
        target,
        extended_identifiers=extended_identifiers,
        flat=flat,
        metadata=metadata,
        source=opened.name,
    )
    if destination is not None:
        write_container(
            Path(destination),
            written.members,
            force=force,
            level=compression_level,
            progress=progress,
        )
    name = opened.name if destination is None else os.fspath(destination)
    return Model.from_members(name, written.members, written.document, [*notes, *written.notes])
