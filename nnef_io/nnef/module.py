"""What the bodies of one document share while it is written."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from nnef_io.blobs import Blob
from nnef_io.container.dat import encode_tensor
from nnef_io.container.paths import Labels
from nnef_io.errors import Blocker
from nnef_io.nnef.names import Names
from nnef_io.syntax import tree
from nnef_io.tensors import Weight

# A fragment may not take the name of a standard operation. These are the ones that could clash.
_STANDARD = ("elu", "gelu", "leaky_relu", "silu", "softmax", "softplus")


@dataclass
class Module:
    """Options, then the fragments, tensor files and findings gathered so far."""

    extended_identifiers: bool = False
    flat: bool = False
    symbols: dict[str, str] = field(default_factory=dict)  # the spelling of each symbol's name
    registries: list[str] = field(default_factory=list)
    fragments: list[tree.Fragment] = field(default_factory=list)
    fragment_names: Names = field(default_factory=lambda: Names(_STANDARD))
    fragment_of: dict[Hashable, str] = field(default_factory=dict)
    tensors: list[tuple[str, Blob]] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    narrowed: dict[str, list[str]] = field(default_factory=dict)  # the nodes, for each reason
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

    def use_registry(self, name: str) -> None:
        if name not in self.registries:
            self.registries.append(name)

    def note(self, text: str) -> None:
        """Something that whoever deploys the model should know."""
        if text not in self.notes:
            self.notes.append(text)
