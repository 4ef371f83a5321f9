"""What the bodies of one document share while it is written."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from nnef_io.backends.nnef.names import STANDARD_OPERATIONS
from nnef_io.container.dat import encode_tensor
from nnef_io.container.paths import Labels
from nnef_io.errors import Blocker
from nnef_io.ir.namespace import Names
from nnef_io.syntax import tree
from nnef_io.weights.blobs import Blob
from nnef_io.weights.tensors import Weight


@dataclass
class Module:
    """Options, then the fragments, tensor files and findings gathered so far."""

    extended_identifiers: bool = False
    flat: bool = False
    symbols: dict[str, str] = field(default_factory=dict)  # the spelling of each symbol's name
    registries: list[str] = field(default_factory=list)
    fragments: list[tree.Fragment] = field(default_factory=list)
    fragment_names: Names = field(default_factory=Names)
    fragment_of: dict[Hashable, str] = field(default_factory=dict)
    tensors: list[tuple[str, Blob]] = field(default_factory=list)
    blockers: dict[str, Blocker] = field(default_factory=dict)  # by the node's name
    narrowed: dict[str, dict[str, None]] = field(default_factory=dict)  # names, for each reason
    notes: list[str] = field(default_factory=list)
    slow_symbols: set[str] = field(default_factory=set)  # they keep convolutions from being fast
    _labels: Labels = field(default_factory=Labels)
    _stored: dict[Weight, tuple[str, tuple[int, ...]]] = field(default_factory=dict)

    def store(self, weight: Weight, name: str) -> tuple[str, tuple[int, ...]]:
        """The label and shape of the tensor file with these items. Views share one file."""
        if weight.storage not in self._stored:
            stored = weight if len(weight.shape) <= 8 else weight.reshaped([weight.size])
            label = self._labels.claim(name)
            self.tensors.append((f"{label}.dat", encode_tensor(stored, name)))
            self._stored[weight.storage] = label, stored.shape
        return self._stored[weight.storage]

    def operation_name(self, wanted: str) -> str:
        """A name for a fragment or the graph, which may not be that of a standard operation."""
        prefix = "custom_" if wanted in STANDARD_OPERATIONS else ""
        return self.fragment_names.claim(prefix + wanted)

    def first_alike(self, fragment: tree.Fragment) -> str:
        """Operands of other shapes often give the same text, which is then kept once."""
        text = (fragment.comments, fragment.parameters, fragment.results, fragment.body)
        first = self.fragment_of.setdefault(text, fragment.name)
        if first != fragment.name:
            self.fragments.remove(fragment)
        return first

    def use_registry(self, name: str) -> None:
        if name not in self.registries:
            self.registries.append(name)

    def note(self, text: str) -> None:
        """Something that whoever deploys the model should know."""
        if text not in self.notes:
            self.notes.append(text)
