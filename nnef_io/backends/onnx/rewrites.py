"""Rebuilds the operations that onnxruntime lacks for some item type, or computes inexactly."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.onnx import doubles, integers, windows
from nnef_io.backends.onnx.kernels import has_kernel
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.types import BOOL, F16, F64, U8

Rewritten = Value | Sequence[Value] | None


def rewrite(node: Node) -> Rewritten:
    """The node's results built from other operations, or None where it can be written as it is."""
    op, operands = node.op, node.inputs
    if all(0 in y.shape for y in node.outputs) and not isinstance(op, ops.Broadcast | ops.Require):
        return [ops.broadcast_to(y.builder.constant(0, y.dtype), y.shape) for y in node.outputs]
    if isinstance(op, Composite):
        return op.decompose(*operands)
    if isinstance(op, ops.Conv):
        return windows.conv(op, *operands)
    if isinstance(op, ops.Deconv):
        return windows.deconv(op, *operands)
    if isinstance(op, ops.Pool):
        return windows.pool(op, *operands)
    if not operands:
        return None
    x = operands[-1]
    if x.dtype.kind != "f":
        return _without_floats(node, x)
    if x.dtype == F16 and isinstance(op, ops.ScatterND | ops.ScatterElements):
        return _scatter_halves(op, *operands)
    if x.dtype == F64 and isinstance(op, ops.Unary) and op.name in doubles.FUNCTIONS:
        return doubles.FUNCTIONS[op.name](x)
    return None


def _scatter_halves(
    op: ops.ScatterND | ops.ScatterElements, x: Value, indices: Value, updates: Value
) -> Value | None:
    if op.reduction == "none":
        return None
    return ops.cast(x.builder.apply(op, ops.widened(x), indices, ops.widened(updates)), F16)


def _without_floats(node: Node, x: Value) -> Rewritten:
    op, operands = node.op, node.inputs
    if op == ops.Binary("pow"):
        return integers.power(*operands)
    if isinstance(op, ops.Reduce) and op.name in ("sum", "product"):
        return (integers.total if op.name == "sum" else integers.product)(x, op.axes)
    if isinstance(op, ops.Reduce) and x.dtype == BOOL:
        name = "max" if op.name == "any" else "min"
        return ops.cast(ops.reduce(name, ops.cast(x, U8), op.axes), BOOL)
    if has_kernel(op, x.dtype):
        return None
    if isinstance(op, ops.Unary):
        return 0 - x if op.name == "neg" else ops.maximum(x, 0)
    if isinstance(op, ops.Binary) and op.name in ("shl", "shr"):
        return integers.shift(op.name, *operands)
    ordered = not isinstance(op, ops.Select | ops.CumSum | ops.MatMul)
    return integers.carried(node, operands[isinstance(op, ops.Select) :], ordered)
