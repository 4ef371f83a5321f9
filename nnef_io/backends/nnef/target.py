"""Turns a graph into the files of an NNEF model."""

from __future__ import annotations

import sys
import traceback
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnef_io.backends.nnef.document import DocumentState
from nnef_io.backends.nnef.names import plain
from nnef_io.backends.nnef.printer import Printer
from nnef_io.backends.nnef.recording import with_records
from nnef_io.backends.target import Target
from nnef_io.container.limits import MEMBERS
from nnef_io.container.originals import Originals
from nnef_io.errors import LimitError, PrecisionWarning
from nnef_io.ir.dims import symbols_of
from nnef_io.ir.graph import Graph, Value
from nnef_io.ir.namespace import Names
from nnef_io.ir.report import RewriteReport, listed
from nnef_io.ir.types import DTYPES
from nnef_io.ops.state import Stateful
from nnef_io.syntax import tree
from nnef_io.syntax.limits import check_size, check_text
from nnef_io.syntax.printer import format_nnef
from nnef_io.weights.blobs import Blob, MemoryBlob
from nnef_io.weights.tensors import DType


@dataclass(frozen=True)
class Written:
    """The result of writing a model: its syntax tree, its files as lazy blobs, and user notes."""

    document: tree.Document
    members: list[tuple[str, Blob]]
    notes: list[str]


@dataclass(frozen=True)
class NnefTarget(Target):
    """The base of the NNEF back ends. A `flat` file has no fragments, apart from loop bodies."""

    flat: bool = False
    extended_identifiers: bool = False

    @property
    def keeps_dtypes(self) -> bool:
        """Whether every tensor has the same dtype in the file as in the model."""
        return all(self.interface_dtype(dtype) == dtype for dtype in DTYPES.values())

    @abstractmethod
    def printer(self, document: DocumentState) -> Printer:
        """Return a new printer for the body of the main graph."""

    @abstractmethod
    def interface(self, graph: Graph, names: Names) -> list[tree.Identifier]:
        """Choose the identifiers of the graph's inputs, followed by those of its outputs."""

    @abstractmethod
    def interface_dtype(self, dtype: DType) -> DType:
        """Return the dtype that an input or output of this dtype has in the written file."""

    @abstractmethod
    def extensions(self, document: DocumentState) -> list[tree.Extension]:
        """Return the `extension` lines that the printed statements need."""

    @abstractmethod
    def finish(self, printer: Printer, text: tree.Document) -> list[tuple[str, Blob]]:
        """Add the last notes for the user, and return further text files, such as graph.quant."""

    def with_metadata(
        self, text: tree.Document, metadata: Mapping[str, str], earlier: tree.Document | None
    ) -> tuple[tree.Document, list[str]]:
        """Embed the metadata in the syntax tree if the consumer can read it. Also return notes."""
        return text, []

    def write(
        self,
        graph: Graph,
        metadata: Mapping[str, str] | None = None,
        source: str = "the model",
        earlier: tree.Document | None = None,
        comments: tuple[str, ...] = (),
    ) -> Written:
        """Legalize and print a graph, and return the files of the NNEF model.

        `earlier` is the syntax tree that the graph was loaded from, if any. `comments` go at the
        top of graph.nnef. A `ConversionError` lists every node that the target does not support.
        """
        report = RewriteReport(followed=graph)
        legal = self.legalize(graph, report, source)
        document = DocumentState(
            graph, legal, report, _symbol_identifiers(graph), self.extended_identifiers
        )
        printer = self.printer(document)
        interface = self.interface(graph, printer.names)
        inputs, outputs = interface[: len(graph.inputs)], interface[len(graph.inputs) :]
        for value, name in zip(legal.inputs, inputs, strict=True):
            printer.statements.append(tree.Assignment(name, printer.external(value)))
            printer.receive(value, name)
        printer.print_graph(legal, outputs)
        self.raise_blockers(report, source)
        _warn_of_losses(graph, report, source)

        title = document.operation_name(plain(graph.name or "network"))
        body = tree.GraphDefinition(title, (*inputs,), (*outputs,), (*printer.statements,))
        fragments = tuple(document.fragments.values())
        text = tree.Document("1.0", tuple(self.extensions(document)), fragments, body, comments)
        text, notes = self.with_metadata(text, metadata or {}, earlier)
        report.notes += notes
        originals = Originals(
            self._changed(inputs, graph.input_names, graph.inputs, legal.inputs),
            self._changed(outputs, graph.output_names, graph.outputs, legal.outputs),
            {written: name for name, written in document.symbols.items() if written != name},
            dict(metadata or {}),
        )
        beside = self.finish(printer, text)
        if not beside:  # graph.quant changes what statements compute, and records cannot say that
            text = with_records(text, graph, printer, self.keeps_dtypes)
        members = [("graph.nnef", MemoryBlob(format_nnef(text).encode())), *beside]
        others = [*originals.members(), *document.tensors]
        _check_readable(members, len(others), source)
        return Written(text, [*members, *others], report.notes)

    def _changed(
        self,
        identifiers: Sequence[tree.Identifier],
        names: Sequence[str],
        values: Sequence[Value],
        legal: Sequence[Value],
    ) -> dict[str, tuple[str, DType]]:
        """Return the original name and dtype of each input or output that the file changes."""
        return {
            identifier.name: (name, value.dtype)
            for identifier, name, value, held in zip(identifiers, names, values, legal, strict=True)
            if (identifier.name, self.interface_dtype(held.dtype)) != (name, value.dtype)
        }


def _check_readable(texts: Sequence[tuple[str, Blob]], others: int, source: str) -> None:
    """Raise `LimitError` if the files exceed the limits that `load_nnef` enforces."""
    for name, blob in texts:
        check_size(blob.size, f"{source}: its {name}")
        check_text(bytes(blob.read()).decode(), f"{source}: its {name}")
    if len(texts) + others > MEMBERS:
        raise LimitError(f"{source}: it needs too many files: the limit is {MEMBERS:,}")


def _warn_of_losses(graph: Graph, report: RewriteReport, source: str) -> None:
    """Issue one `PrecisionWarning` that lists every tensor which is computed less precisely."""
    if not report.narrowed:
        return
    named = [(y.name, y) for node in graph.nodes for y in node.outputs if y.name]
    named += zip(graph.output_names, graph.outputs, strict=True)
    tensors: dict[object, str] = {y.producer.origin: name for name, y in named if y.producer}
    losses = (
        f"{reason}: {listed(tensors.get(place, place) for place in places)}"
        for reason, places in report.narrowed.items()
    )
    warnings.warn(PrecisionWarning(f"{source}: {'; '.join(losses)}"), stacklevel=_caller_level())


def _caller_level() -> int:
    """Return the `stacklevel` at which a warning points at the code that called this package."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    return next((level for level, name in enumerate(packages, 1) if name != "nnef_io"), 1)


def _symbol_identifiers(graph: Graph) -> dict[str, str]:
    """Choose an identifier for each symbolic size, such that no input or output name hides it."""
    sizes = [size for value in graph.inputs for size in value.shape]
    for node in graph.nodes:
        if isinstance(node.op, Stateful):  # the length of a cache or of a stream
            sizes += node.op.expressions()
    found = [s.name for size in sizes for s in sorted(symbols_of([size]), key=str)]
    names = Names([*graph.input_names, *graph.output_names])
    ordinary_first = sorted(dict.fromkeys(found), key=lambda name: plain(name) != name)
    return {name: names.claim(plain(name)) for name in ordinary_first}
