"""Turns a graph into NNEF files: optimizes it, converts its weights, and runs a back end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from nnef_io import passes
from nnef_io.model.weights import size_notes
from nnef_io.passes.storage import Stored, with_weights

if TYPE_CHECKING:
    from nnef_io.backends.nnef.target import Written
    from nnef_io.ir.graph import Graph
    from nnef_io.model.options import WriteOptions
    from nnef_io.syntax.tree import Document


@dataclass(frozen=True)
class Conversion:
    """Holds a graph and the settings for writing it. A failed check varies them to find the fault.

    `name` names the source in messages. `earlier` is the syntax tree that the graph was loaded
    from, if it came from NNEF. If `stores_weights` is false, `options.weights` is not applied, so
    that a model which was rounded before is not rounded again.
    """

    graph: Graph
    options: WriteOptions
    name: str
    metadata: Mapping[str, str]
    optimize: bool = False
    skip: tuple[str, ...] = ()
    stores_weights: bool = True
    earlier: Document | None = None

    @cached_property
    def optimized(self) -> Graph:
        """The graph after the optimizer, if that is enabled, and before any weights are rounded."""
        return passes.optimize(self.graph, self.skip) if self.optimize else self.graph

    @cached_property
    def stored(self) -> Stored | None:
        """The optimized graph with its weights in the requested format, or None if unchanged."""
        if self.options.weights is None or not self.stores_weights:
            return None
        return with_weights(self.optimized, self.options.weights, self.options.keep_weights)


def write(conversion: Conversion) -> Written:
    """Return a model's files as lazy blobs. Raises `ConversionError` with every refused node."""
    options, stored = conversion.options, conversion.stored
    written = options.consumer().write(
        stored.graph if stored else conversion.optimized,
        conversion.metadata,
        conversion.name,
        conversion.earlier,
        options.comments(),
    )
    if stored is None:
        return written
    sizes = size_notes(conversion.optimized, stored, written.members)
    return replace(written, notes=[*sizes, *written.notes])
