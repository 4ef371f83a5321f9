"""Tells the user of the axes that ONNX drops where their size is 1, and NNEF cannot."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.schedule import reads
from nnef_io.frontends.onnx.scope import Scope


def notes_on_kept_axes(b: OnnxBuilder, scope: Scope, outputs: Collection[str]) -> Iterator[str]:
    """A Reshape hides the rank of what it reads, and an Expand the loss of a leading axis."""
    for x, extent in b.kept_axes.items():
        readers = {node.operator for node in scope.graph.nodes if x.name in reads(node)}
        hiding = {"Reshape", *["Expand"] * (x.shape == (extent,))}
        if not (readers and readers <= hiding and x.name not in outputs):
            yield (
                f"A Squeeze without axes keeps the axis of size {extent} in {x.name!r}. Where that "
                "size is 1, ONNX drops the axis, so an output's rank may then differ."
            )
