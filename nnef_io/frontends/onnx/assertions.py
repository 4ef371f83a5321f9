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
from nnef_io.ops.symbolic import binary


def asserted(x: Value, shape: Value) -> Value | None:
    """If a Reshape to `shape` encodes a run-time check, return `x` with that check, else None."""
    own, zero = _operands(shape, ops.Binary("add")) or (None, None)
    if own is None or zero is None or ops.known_dims(own) != list(x.shape):
        return None
    table, index = _operands(zero, ops.Gather(0)) or (None, None)
    if table is None or index is None or table.scalar != 0 or index.type.size != 1:
        return None
    (differs,) = ops.known_dims(index)  # known if the check compares sizes
    if differs is not None and (coerced := _coerced(x, differs)):
        return coerced
    failed = _operands(index, ops.Cast(I64))
    negated = _operands(failed[0], ops.Unary("not")) if failed else ()
    condition = negated[0] if negated else ops.equal(index, 0) | ops.equal(index, -1)
    if sides := _operands(condition, ops.Binary("eq")):
        (actual,), (wanted,) = map(ops.known_dims, sides)
        if actual is not None and wanted is not None and actual in x.shape:
            return ops.coerce(x, x.shape.index(actual), wanted)
    check = _source(zero).producer
    reason = check.origin.name.split(": ", 1)[-1] if check and check.origin else ""
    return ops.require(x, condition, reason or "a check of the model failed")


def _subexpressions(size: Dim, depth: int = 3) -> Iterator[Dim]:
    yield size
    if depth:
        for atom in (atom for monomial in dims.terms(size) for atom in monomial):
            for part in dims.parts(atom):
                yield from _subexpressions(part, depth - 1)


def _coerced(x: Value, differs: Dim) -> Value | None:
    """If `differs` is `size != other` for a dimension of `x`, coerce that axis to `other`."""
    for axis, size in enumerate(x.shape):
        own = dims.terms(size).keys() - {()}
        if not own:
            continue
        for part in _subexpressions(differs):
            for other in part, size - part, size + part:
                if own.isdisjoint(dims.terms(other)) and binary("ne", size, other) == differs:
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
