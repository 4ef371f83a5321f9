"""What the passes share to match a pattern."""

from __future__ import annotations

from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Declined

SHARED = Declined("an intermediate result is needed elsewhere")


def operands_of(value: Value, op: Op) -> tuple[Value, ...]:
    """The operands from which `op` made the value, or none if it did not."""
    node = value.producer
    return node.inputs if node is not None and node.op == op else ()


def beside_constant(x: Value, y: Value) -> tuple[Value, Value]:
    """The operands of a commutative operation, with a constant one last."""
    return (x, y) if x.data is None else (y, x)
