"""Helps rewrite rules to match patterns of nodes."""

from __future__ import annotations

from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Declined

SHARED = Declined("an intermediate result is needed elsewhere")


def operands_of(value: Value, op: Op) -> tuple[Value, ...]:
    """Return the operands of a value's producer if its operation is `op`, or else `()`."""
    node = value.producer
    return node.inputs if node is not None and node.op == op else ()


def beside_constant(x: Value, y: Value) -> tuple[Value, Value]:
    """Order the two operands of a commutative operation so that a constant comes last."""
    return (x, y) if x.data is None else (y, x)
