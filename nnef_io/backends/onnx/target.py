"""The stages that rewrite a graph into the ONNX operators that onnxruntime runs."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io.backends.onnx import dtypes, idioms, native, opsets, quantized, windows
from nnef_io.backends.onnx.packed import block_gather, block_matmul
from nnef_io.backends.onnx.printer import FORMS
from nnef_io.backends.onnx.recurrences import recurrence_from_scan
from nnef_io.backends.packed import explicit_blocks, gather_first
from nnef_io.backends.shared import empty_result
from nnef_io.backends.target import Stage, Target
from nnef_io.ir.graph import Graph, draws_numbers
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport


class Onnx(Target):
    name = "onnx"

    def __init__(self, graph: Graph, opset: int | None = None) -> None:
        """Choose the opset. If none is given, the default rises for an operator that needs it."""
        opsets.check_opset(opset)
        is_random = any(draws_numbers(node.op) for node in graph.nodes)
        self.opset = opset or opsets.DEFAULT
        self.newest = opset or (opsets.LAST_WITH_RANDOM if is_random else opsets.OPSETS[-1])

    def allows(self, opset: int) -> bool:
        """Tell whether the file may use what came with this opset."""
        return opset <= self.newest

    def stages(self, report: RewriteReport) -> Sequence[Stage]:
        return [
            Stage(
                "weights",
                "Match matmuls and gathers with block-quantized weights, before those expand.",
                [block_matmul, block_gather, gather_first],
                [explicit_blocks],
            ),
            Stage(
                "idioms",
                "Join operations into the operators that runtimes fuse, before any is rewritten.",
                [*idioms.RULES, recurrence_from_scan],
            ),
            Stage(
                "expand",
                "Choose ONNX operators, and legalize their attributes and dtypes.",
                [
                    empty_result,
                    *native.RULES,
                    *quantized.RULES,
                    native.decompose,
                    *windows.RULES,
                    *dtypes.RULES,
                ],
            ),
        ]

    def prints(self, op: Op) -> bool:
        return type(op) in FORMS
