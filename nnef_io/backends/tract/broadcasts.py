"""Keeps a broadcast away from a product.

tract drops a broadcast that only a product reads, or that fills an exponent with one number, and
the result then has the wrong shape. Its optimizer first moves broadcasts past other operations,
and makes new ones from constants.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnef_io import ops
from nnef_io.backends.nnef.calls import call
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.syntax import tree

_PASSED = ops.Unary, ops.Cast, ops.Reshape, ops.Transpose, ops.Slice


def stretches(op: Op, y: Value, operands: Sequence[Value], stretched: Collection[Value]) -> bool:
    """Whether tract may come to hold the result as a broadcast."""
    if isinstance(op, ops.Broadcast | ops.Tile):
        return True
    if isinstance(op, ops.CumSum):  # of one item it is that item, or a broadcast 0
        return y.shape[op.axis] == 1
    if isinstance(op, _PASSED):
        return operands[0] in stretched
    if not isinstance(op, ops.Binary | ops.Select):
        return False
    plain = [x for x in operands if not (x.is_constant or x in stretched)]
    if isinstance(op, ops.Select) and operands[0] not in plain:
        return True
    if op == ops.Binary("mul") and any(x.scalar == 0 for x in operands):
        return True
    return len(plain) < len(operands) and all(x.shape != y.shape for x in plain)


def filled(name: tree.Expr) -> tree.Call:
    """The same items, from an operation that no broadcast passes."""
    return call("max", name, name)
