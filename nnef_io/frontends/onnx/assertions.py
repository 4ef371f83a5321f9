"""Recognises the run-time checks in ONNX files that nnef_io wrote.

ONNX has no assertion, so a check is written as a Gather that is out of range unless it holds:

    Reshape(x, Shape(x) + Gather([0], Cast(Not(condition))))

Read literally, the result would have a data-dependent shape.
"""

from __future__ import annotations

from collections.abc import Iterator

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.types import I64


def asserted(x: Value, shape: Value) -> Value | None:
    """Return `x` under the check that its new shape holds, or None if that is no such check."""
    own, zero = _operands(shape, ops.Binary("add")) or (None, None)
    if own is None or zero is None or ops.known_dims(own) != list(x.shape):
        return None
    table, index = _operands(zero, ops.Gather(0)) or (None, None)
    if table is None or index is None or table.scalar != 0 or index.type.size != 1:
        return None
    failed = _operands(index, ops.Cast(I64))
    (excess,) = ops.known_dims(index)
    if failed and (negated := _operands(failed[0], ops.Unary("not"))):
        condition = negated[0]
    elif excess is not None and dims.at_least(excess, 0):  # the sizes have been compared already
        for difference in _subexpressions(excess):
            differs = ops.cast(ops.differ(x.builder.extents(difference), 0), I64)
            is_the_test = difference is excess or ops.known_dims(differs) == [excess]
            if is_the_test and (coerced := _coerced(x, difference)):
                return coerced
        condition = ops.equal(index, 0)
    else:
        return None
    check = _source(zero).producer
    reason = check.origin.name.split(": ", 1)[-1] if check and check.origin else ""
    return ops.require(x, condition, reason or "a check of the model failed")


def _subexpressions(size: Dim, depth: int = 3) -> Iterator[Dim]:
    yield size
    if depth:
        for atom in (atom for monomial in dims.terms(size) for atom in monomial):
            for part in dims.parts(atom):
                yield from _subexpressions(part, depth - 1)


def _coerced(x: Value, difference: Dim) -> Value | None:
    """If the difference, which must be 0, compares a dimension with another, give `x` the other."""
    for axis, size in enumerate(x.shape):
        symbolic = dims.terms(size).keys() - {()}
        for other in size - difference, size + difference:
            if symbolic and symbolic.isdisjoint(dims.terms(other)):
                return ops.coerce(x, axis, other)
    return None


def _source(x: Value) -> Value:
    while x.producer and isinstance(x.producer.op, ops.Reshape):
        x = x.producer.inputs[0]
    return x


def _operands(x: Value, op: Op) -> tuple[Value, ...]:
    """Return the operands from which `op` made `x`, whatever reshapes lie in between."""
    node = _source(x).producer
    return node.inputs if node and node.op == op else ()
