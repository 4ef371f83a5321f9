"""The target for standard NNEF: standard operations on fixed shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnef_io.backends.khronos import growth, limits, stages
from nnef_io.backends.khronos.printer import PRINTED, KhronosPrinter
from nnef_io.backends.nnef.document import DocumentState
from nnef_io.backends.nnef.names import plain
from nnef_io.backends.nnef.printer import Printer
from nnef_io.backends.nnef.target import NnefTarget
from nnef_io.backends.target import Stage
from nnef_io.ir.graph import Graph
from nnef_io.ir.namespace import Names
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.types import BOOL, F32, I64
from nnef_io.passes.constant_sizes import fold_constant_sizes
from nnef_io.syntax import tree, walk
from nnef_io.syntax.dialect import ROUNDS
from nnef_io.syntax.printer import format_quant
from nnef_io.weights.blobs import Blob, MemoryBlob
from nnef_io.weights.tensors import DType

_MISSING_IN_TRACT = "cast", "constant", "gather", "multilinear_upsample", "nearest_upsample"


@dataclass(frozen=True)
class Khronos(NnefTarget):
    """The options of a file for Khronos.

    A file that `annotates` leaves its quantization to graph.quant, and does not compute it. With
    `allow_narrowing`, f64 and large integers are computed in f32 without a guard.
    """

    name = "khronos"
    annotates: bool = False
    allow_narrowing: bool = False

    def legalize(self, graph: Graph, report: RewriteReport, source: str) -> Graph:
        limits.check_inputs(graph, source)
        graph = fold_constant_sizes(graph)
        growth.check_unrolled(graph, report)
        self.raise_blockers(report, source)
        return super().legalize(graph, report, source)

    def stages(self, report: RewriteReport) -> Sequence[Stage]:
        return stages.stages(report, annotates=self.annotates, flat=self.flat)

    def prints(self, op: Op) -> bool:
        return isinstance(op, PRINTED)

    def printer(self, document: DocumentState) -> Printer:
        return KhronosPrinter(document)

    def interface(self, graph: Graph, names: Names) -> list[tree.Identifier]:
        """Return unique identifiers for the inputs and outputs. Valid names are claimed first."""
        ends = [*graph.input_names, *graph.output_names]
        order = sorted(range(len(ends)), key=lambda i: plain(ends[i]) != ends[i])
        chosen = {i: names.claim(plain(ends[i])) for i in order}
        return [tree.Identifier(chosen[i]) for i in range(len(ends))]

    def interface_dtype(self, dtype: DType) -> DType:
        return {"f": F32, "b": BOOL}.get(dtype.kind, I64)

    def extensions(self, document: DocumentState) -> list[tree.Extension]:
        return [tree.Extension("KHR_enable_fragment_definitions")] if document.fragments else []

    def finish(self, printer: Printer, text: tree.Document) -> list[tuple[str, Blob]]:
        assert isinstance(printer, KhronosPrinter)
        entries = [tree.QuantEntry(name, entry) for name, entry in printer.entries.items()]
        if entries and self.annotates:
            entries[0] = replace(entries[0], comments=(ROUNDS,))
            printer.document.report.note(
                "The file is right only in a consumer that rounds and saturates as graph.quant"
                " says. Khronos's executor does not."
            )
        if obstacle := _obstacle_in_tract(text, entries):
            printer.document.report.note(f"This file is not for tract: {obstacle}.")
        return [("graph.quant", MemoryBlob(format_quant(entries).encode()))] if entries else []


def _obstacle_in_tract(text: tree.Document, entries: Sequence[tree.QuantEntry]) -> str | None:
    """Return why tract cannot run the file, or None if it means the same there."""
    for expr in walk.reached(text):
        if isinstance(expr, tree.Call) and expr.name in _MISSING_IN_TRACT:
            return f"tract has no `{expr.name}`"
    return "tract changes the dtype of the tensors in graph.quant" if entries else None
