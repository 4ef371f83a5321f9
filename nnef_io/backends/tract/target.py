"""NNEF for the tract runtime: standard operations and `tract_core`."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.nnef import fragments
from nnef_io.backends.nnef.document import Document
from nnef_io.backends.nnef.names import plain
from nnef_io.backends.nnef.printer import Printer
from nnef_io.backends.nnef.target import NnefTarget
from nnef_io.backends.shared import empty_result
from nnef_io.backends.target import Stage
from nnef_io.backends.tract import data_sizes, expansions, item_types, native
from nnef_io.backends.tract.operations import Native
from nnef_io.backends.tract.printer import FORMS, TractPrinter
from nnef_io.backends.tract.streaming.recurrences import restart_at_first_frame
from nnef_io.backends.tract.workarounds import (
    arithmetic,
    barriers,
    extents,
    merging,
    scans,
    strides,
)
from nnef_io.ir import dims
from nnef_io.ir.graph import Graph, with_bodies
from nnef_io.ir.namespace import Names
from nnef_io.ir.op import Op
from nnef_io.ir.report import Report
from nnef_io.passes.constant_sizes import fold_constant_sizes
from nnef_io.syntax import tree
from nnef_io.weights.blobs import Blob
from nnef_io.weights.tensors import DType


class Tract(NnefTarget):
    name = "tract"

    def stages(self, report: Report) -> Sequence[Stage]:
        kernels = [
            empty_result, *item_types.RULES, *expansions.RULES, *arithmetic.KERNELS,
            *strides.KERNELS, *barriers.KERNELS, *extents.KERNELS,
        ]  # fmt: skip
        return [
            fold_constant_sizes,
            [*arithmetic.COMPOSITES, *native.RULES, *scans.STATES],
            [restart_at_first_frame],
            kernels,
            [*arithmetic.ANALYSED, *strides.ANALYSED, *scans.ANALYSED],
            data_sizes.measure_definitions,
            [*data_sizes.RULES, *extents.RESTATEMENTS],
            [data_sizes.anchor, *barriers.RULES],
            data_sizes.check_bounds,
            merging.RULES,
            [fragments.inline] if self.flat else [],
        ]

    def prints(self, op: Op) -> bool:
        return type(op) in FORMS or isinstance(op, fragments.Call)

    def printer(self, document: Document) -> Printer:
        return TractPrinter(document)

    def interface(self, graph: Graph, names: Names) -> list[tree.Identifier]:
        """An input may be an output too."""
        ends = [*graph.input_names, *graph.output_names]
        spelled = {name: names.claim(name) for name in dict.fromkeys(ends)}
        return [tree.Identifier(spelled[name], extended=plain(name) != name) for name in ends]

    def interface_dtype(self, dtype: DType) -> DType:
        return dtype

    def extensions(self, document: Document) -> list[tree.Extension]:
        nodes = (node for graph in with_bodies(document.graph) for node in graph.nodes)
        called = {node.op.name for node in nodes if isinstance(node.op, Native)}
        registries = ["tract_core", *["tract_onnx"] * ("tract_onnx_random" in called)]
        return [
            *(tree.Extension("tract_registry", name) for name in registries),
            *(tree.Extension("tract_symbol", name) for name in document.symbols.values()),
        ]

    def finish(self, printer: Printer, text: tree.Document) -> list[tuple[str, Blob]]:
        document = printer.document
        nodes = (node for graph in with_bodies(document.graph) for node in graph.nodes)
        extents = (
            n for node in nodes if isinstance(node.op, ops.Conv) for n in node.inputs[0].shape
        )
        slow = {size.name for size in dims.symbols_of(extents)}
        if flags := [f"--set {name}=SIZE" for key, name in document.symbols.items() if key in slow]:
            advice = "tract runs convolutions several times faster on fixed shapes"
            document.report.note(f"{advice}: add {' '.join(flags)}.")
        return []
