"""Expands quantized matmuls and convolutions in place, so that later rules see their weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ops.qlinear import QLinear


@rewrite("qlinear-in-integers", QLinear)
def in_integers(site: Site[QLinear], *operands: Value) -> Outcome:
    """Sum integers and rescale the sums, which gives onnxruntime's result exactly."""
    return _expanded(site, site.op.decompose)


@rewrite("qlinear-in-floats", QLinear)
def in_floats(site: Site[QLinear], *operands: Value) -> Outcome:
    """Dequantize, compute in floats and quantize, which keeps each tensor's own scale."""
    return _expanded(site, site.op.in_floats)


def _expanded(site: Site[QLinear], build: Callable[..., Value | tuple[Value, ...]]) -> list[Value]:
    """Replace the node with what `build` makes of its operands, folding constant arithmetic."""

    def results() -> Sequence[Value]:
        y = build(*site.node.inputs)
        return [y] if isinstance(y, Value) else y

    def folded(node: Node, operands: Sequence[Value]) -> list[Value] | None:
        weights = [x.data for x in operands if x.data is not None]
        if isinstance(node.op, Composite) or node.symbols() or len(weights) < len(operands):
            return None
        array = node.op.evaluate(*(weight.read() for weight in weights))
        return [site.b.constant(array, node.outputs[0].dtype, operands[0].name)]

    return site.b.inline(*site.b.trace([], results), folded)
