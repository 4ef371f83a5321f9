"""Holds the state that the printers of a graph and of its fragments share."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from nnef_io.backends.nnef.names import STANDARD_OPERATIONS
from nnef_io.container.dat import encode_tensor
from nnef_io.container.paths import Labels
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.namespace import Names
from nnef_io.ir.report import RewriteReport
from nnef_io.syntax import tree
from nnef_io.syntax.digest import MARK, content, digest
from nnef_io.weights.blobs import Blob
from nnef_io.weights.tensors import InMemory, Weight


@dataclass
class DocumentState:
    model: Graph
    """The graph as it was given to the back end."""
    graph: Graph
    """The legalized graph, which is the one that is printed."""
    report: RewriteReport
    symbols: dict[str, str]  # the identifier for each symbol's name
    extended_identifiers: bool = False
    fragments: dict[str, tree.Fragment] = field(default_factory=dict)
    printed: dict[Graph, tuple[tree.Fragment, list[Value]]] = field(default_factory=dict)
    """Maps each printed body to its fragment, and to the constants that calls must also pass."""
    tensors: list[tuple[str, Blob]] = field(default_factory=list)
    undefined_symbols: set[str] = field(default_factory=set)
    """Symbols that no input defines. Using one raises an error that names it."""
    _operations: Names = field(default_factory=Names)
    _alike: dict[Hashable, str] = field(default_factory=dict)
    _labels: Labels = field(default_factory=Labels)
    _stored: dict[Weight, tuple[str, tuple[int, ...]]] = field(default_factory=dict)
    _by_name: dict[str, list[tuple[str, Weight]]] = field(default_factory=dict)

    def store(
        self, weight: Weight, name: str, quantized: bool = False
    ) -> tuple[str, tuple[int, ...]]:
        """Add a tensor file for a weight, and return its label and stored shape.

        Weights that are reshaped views of the same data share one file.
        """
        if not weight.size:  # a shared file would need a reshape, where 0 means "copy this size"
            weight = InMemory(weight.read())
        if weight.storage not in self._stored:
            stored = weight if len(weight.shape) <= 8 else weight.reshaped([weight.size])
            label = self._labels.claim(name)
            self.tensors.append((f"{label}.dat", encode_tensor(stored, name, quantized)))
            self._stored[weight.storage] = label, stored.shape
            self._by_name.setdefault(name, []).append((label, weight))
        return self._stored[weight.storage]

    def label_of(self, weight: Weight) -> str | None:
        return self._stored[weight.storage][0] if weight.storage in self._stored else None

    def stored_under(self, name: str) -> list[tuple[str, Weight]]:
        """Return the label and the weight of each tensor file for a constant of this name."""
        return self._by_name.get(name, [])

    def operation_name(self, wanted: str) -> str:
        """Reserve a unique name for a fragment or the graph, avoiding standard operations."""
        prefix = "custom_" if wanted in STANDARD_OPERATIONS else ""
        return self._operations.claim(prefix + wanted)

    def add_fragment(
        self, fragment: tree.Fragment, comment: str, operands: Sequence[Value] | None
    ) -> tree.Fragment:
        """Add a fragment under a unique name and return it, or return an equal earlier one.

        With `operands`, its comment gains a digest of the fragment and of their dtypes and ranks.
        """
        text = content(fragment, self.fragments)
        if (key := (fragment.name, comment, text)) not in self._alike:
            name = self._alike[key] = self.operation_name(fragment.name)
            self.fragments[name] = replace(
                fragment, name=name, comments=(comment,) if comment else ()
            )
        kept = self.fragments[self._alike[key]]
        if operands is not None:
            mark = MARK + digest(comment, text, [(x.dtype.name, x.rank) for x in operands])
            if mark not in kept.comments[0]:
                self.fragments[kept.name] = replace(kept, comments=(kept.comments[0] + mark,))
        return kept
