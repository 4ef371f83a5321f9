"""Gives access to the parsed files of one NNEF model."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from nnef_io.container.dat import open_tensor
from nnef_io.container.originals import Originals
from nnef_io.container.paths import GRAPH, QUANT, TENSOR_SUFFIX
from nnef_io.container.reader import Container
from nnef_io.errors import FileError
from nnef_io.syntax import tree
from nnef_io.syntax.dialect import ROUNDS
from nnef_io.syntax.parser import decode_text, parse_nnef, parse_quant
from nnef_io.weights.tensors import Weight


class Source:
    """Holds a model's archive or folder, and parses each of its files on first use."""

    def __init__(self, container: Container, document: tree.Document | None = None) -> None:
        self.container = container
        self.name = container.name
        self.path: Path | None = None  # the path that was opened
        self.files: dict[str, str] = {}  # the tensor file of each label read so far
        self.weights: dict[str, Weight] = {}
        self.missing: list[str] = []  # the labels that have no file
        self.submodels: dict[str, Source] = {}
        if document is not None:
            self.document = document

    def text(self, member: str) -> str:
        return decode_text(bytes(self.container.members[member].read()))

    @cached_property
    def document(self) -> tree.Document:
        return parse_nnef(self.text(GRAPH), f"{self.name}: {GRAPH}")

    @cached_property
    def quant(self) -> dict[str, tree.QuantEntry]:
        if QUANT not in self.container.members:
            return {}
        entries = parse_quant(self.text(QUANT), f"{self.name}: {QUANT}")
        return {entry.tensor: entry for entry in entries}

    @cached_property
    def is_quantized(self) -> bool:
        """Tell whether the entries of graph.quant must be applied, and are not just hints.

        They must if the file has the comment `ROUNDS`, or lists a float variable stored as
        integers.
        """
        if not self.quant:
            return False
        if any(ROUNDS in entry.comments for entry in self.quant.values()):
            return True
        for statement in self.document.graph.body:
            target, call = statement.target, statement.value
            if not (isinstance(call, tree.Call) and call.name == "variable"):
                continue
            has_entry = isinstance(target, tree.Identifier) and target.name in self.quant
            if not has_entry or call.generic == "integer":
                continue
            label = next((x.value for x in call.arguments if x.name == "label"), None)
            weight = isinstance(label, tree.Literal) and self.weight(str(label.value))
            if weight and weight.dtype.kind in "iu":
                return True
        return False

    @cached_property
    def originals(self) -> Originals:
        return Originals.read(self.container.members)

    @cached_property
    def registries(self) -> set[str]:
        return {e.text.strip() for e in self.document.extensions if e.name == "tract_registry"}

    def weight(self, label: str) -> Weight | None:
        """Return the lazy weight in a label's tensor file, or None if the file is missing."""
        if label not in self.weights:
            member = self.container.find(label + TENSOR_SUFFIX)
            if member is None:
                self.missing.append(label)
                return None
            self.files[label] = member
            self.weights[label] = open_tensor(self.container.members[member], label)
        return self.weights[label]

    def submodel(self, label: str) -> Source:
        if label not in self.submodels:
            container = self.container.submodel(label)
            if container is None:
                raise FileError(
                    f"the submodel {label!r} is missing: there is no {label}.nnef.tar,"
                    f" {label}.nnef.tgz or {label}/{GRAPH}"
                )
            self.submodels[label] = Source(container)
        return self.submodels[label]
