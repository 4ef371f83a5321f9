"""ONNX as onnxruntime runs it."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io.backends.onnx import item_types, native, windows
from nnef_io.backends.onnx.packed import block_gather, block_product
from nnef_io.backends.onnx.printer import FORMS
from nnef_io.backends.packed import explicit_blocks, gather_first
from nnef_io.backends.qlinear import in_integers
from nnef_io.backends.shared import empty_result
from nnef_io.backends.target import Stage, Target
from nnef_io.ir.graph import Graph, draws_numbers
from nnef_io.ir.op import Op
from nnef_io.ir.report import Report


class Onnx(Target):
    name = "onnx"

    def __init__(self, graph: Graph) -> None:
        """onnxruntime has no random operators at the opset that RMSNormalization needs."""
        is_random = any(draws_numbers(node.op) for node in graph.nodes)
        self.skip = ["native-rms-norm"] if is_random else []

    def stages(self, report: Report) -> Sequence[Stage]:
        return [
            Stage(
                "weights",
                "Match matmuls and gathers with block-quantized weights, before those expand.",
                [block_product, block_gather, gather_first, in_integers],
                [explicit_blocks],
            ),
            Stage(
                "expand",
                "Choose ONNX operators, and legalize their attributes and dtypes.",
                [empty_result, *native.RULES, *windows.RULES, *item_types.RULES],
            ),
        ]

    def prints(self, op: Op) -> bool:
        return type(op) in FORMS
