"""Hides positions and sizes from tract where it would reason wrongly about them.

tract follows each item of a range, a size or a broadcast integer as an expression. It folds a mask
of such items into pieces of the wrong shape, and takes a factor for a mask. It keeps the expression
through a cast to floats, where it takes `x * 0.5` for an integer quotient, and into a scan's body,
where every step looks like the first.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnef_io import ops
from nnef_io.backends.nnef.calls import call
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import Extents
from nnef_io.ir.types import BOOL, I32, I64
from nnef_io.ops.elementwise import COMPARISONS
from nnef_io.syntax import tree
from nnef_io.weights.tensors import DType

_MISLEADING = "and", "mul", "div", *COMPARISONS
_SOURCES = ops.Iota, ops.Measure, Extents
_CARRIERS = ops.Unary, ops.Binary, ops.Select, ops.Cast, ops.Reshape, ops.Transpose, ops.Broadcast


def misleads(op: Op) -> bool:
    """Whether tract would follow an operand through this to a wrong expression."""
    if isinstance(op, ops.Cast):
        return op.to not in (I32, I64)
    return isinstance(op, ops.Scan | ops.Select) or (
        isinstance(op, ops.Binary) and op.name in _MISLEADING
    )


def is_traced(op: Op, operands: Sequence[Value], traced: Collection[Value]) -> bool:
    """Whether tract may follow the result."""
    if isinstance(op, _SOURCES):
        return True
    if isinstance(op, ops.Broadcast) and operands[0].scalar is not None:
        return operands[0].dtype.kind != "f"
    followed = [x in traced for x in operands if not x.is_constant]
    return any(followed) and all(followed) and isinstance(op, _CARRIERS) and not misleads(op)


def untraced(dtype: DType, name: tree.Expr) -> tree.Call:
    """The same items, from an operation that tract does not follow."""
    if dtype == BOOL:
        return call("tract_core_xor", name, False)
    return call("tract_core_bitor", name, name)
