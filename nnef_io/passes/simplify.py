"""Drops operations that change nothing, and merges pairs where that is exact."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Declined, Outcome, Site, rewrite
from nnef_io.passes.patterns import beside_constant, operands_of
from nnef_io.passes.transposes import is_reshape
from nnef_io.weights.tensors import DType

# The operand that leaves the other as it is, and whether it may come first.
_NEUTRAL = {
    "add": (0, True), "sub": (0, False), "mul": (1, True), "div": (1, False), "pow": (1, False),
    "and": (True, True), "or": (False, True),
}  # fmt: skip


@rewrite("no-op", ops.Reshape, ops.Cast, ops.Broadcast, ops.Tile, ops.Slice, ops.Pad, ops.Coerce)
def same_type(site: Site[Op], x: Value) -> Outcome:
    """Drop a reshape, cast, pad or the like that keeps the type, unless it is a shifted slice."""
    op = site.op
    moves = isinstance(op, ops.Slice) and (op.begin, op.stride) != (0, 1)
    return x if x.type == site.result.type and not moves else None


@rewrite("no-op", *map(ops.Binary, _NEUTRAL))
def neutral_operand(site: Site[ops.Binary], x: Value, y: Value) -> Outcome:
    """x * 1  ->  x"""
    op = site.op
    neutral, commutes = _NEUTRAL[op.name]
    if commutes:
        x, y = beside_constant(x, y)
    return x if y.scalar == neutral else None


@rewrite("no-op", ops.Unary("neg"), ops.Unary("not"), ops.Unary("bitnot"), ops.Reverse)
def own_inverse(site: Site[Op], x: Value) -> Outcome:
    """-(-x)  ->  x"""
    return next(iter(operands_of(x, site.op)), None)


@rewrite("no-op", *map(ops.Unary, ("relu", "abs", "floor", "ceil", "round_even", "sign")))
def idempotent(site: Site[Op], x: Value) -> Outcome:
    """relu(relu(x))  ->  relu(x)"""
    return x if operands_of(x, site.op) else None


@rewrite("no-op", ops.Select)
def settled_choice(site: Site[Op], condition: Value, x: Value, y: Value) -> Outcome:
    """select(true, x, y)  ->  x"""
    if condition.scalar is None:
        return None
    chosen = x if condition.scalar else y
    return ops.broadcast_to(chosen, site.result.shape)


@rewrite("no-op", ops.Require)
def settled_check(site: Site[Op], x: Value, condition: Value) -> Outcome:
    return x if condition.scalar else None


@rewrite("no-op", ops.Binary, ops.Select)
def implied_broadcast(site: Site[Op], *operands: Value) -> Outcome:
    """x + broadcast(y)  ->  x + y, where x already has the dimensions that y was broadcast to"""
    for index, wide in enumerate(operands):
        if wide.producer is None or not isinstance(wide.producer.op, ops.Broadcast):
            continue
        (narrow,) = wide.producer.inputs
        others = [*operands[:index], *operands[index + 1 :]]
        if all(
            old == new or (old == 1 and any(x.shape[axis] == new for x in others))
            for axis, (old, new) in enumerate(zip(narrow.shape, wide.shape, strict=True))
        ):
            return wide.builder.apply(site.op, *others[:index], narrow, *others[index:])
    return None


@rewrite("merge-reshapes", ops.Reshape)
def merge_reshapes(site: Site[Op], y: Value) -> Outcome:
    """reshape(reshape(x))  ->  reshape(x). The first may be a transpose of axes of size 1."""
    if y.producer is None or not isinstance(y.producer.op, ops.Reshape | ops.Transpose):
        return None
    first, (x,) = y.producer.op, y.producer.inputs
    if isinstance(first, ops.Transpose) and not is_reshape(x, first.axes):
        return None
    return ops.reshape(x, site.result.shape)


@rewrite("merge-slices", ops.Slice)
def merge_slices(site: Site[Op], y: Value) -> Outcome:
    """x[a:b][c:d]  ->  x[a + c : a + d]"""
    if y.producer is None:
        return None
    first, second, x = y.producer.op, site.op, y.producer.inputs[:1]
    assert isinstance(second, ops.Slice)
    if not isinstance(first, ops.Slice) or first.axis != second.axis:
        return None
    count = site.result.shape[first.axis]
    if first.symbols() or second.symbols() or not isinstance(x[0].shape[first.axis], int):
        return Declined("the bounds are checked when the model runs")
    if count == 0:
        return None
    begin, stride = first.begin + second.begin * first.stride, first.stride * second.stride
    end = begin + (count - 1) * stride + 1
    return ops.narrow(x[0], first.axis, begin, end, 1 if count == 1 else stride)


@rewrite("merge-casts", ops.Cast)
def merge_casts(site: Site[Op], y: Value) -> Outcome:
    if y.producer is None or not isinstance(y.producer.op, ops.Cast):
        return None
    (x,), to = y.producer.inputs, site.result.dtype
    if not _holds(y.dtype, x.dtype):
        return Declined("the first cast changes some values")
    if x.dtype.kind != "f" and y.dtype.kind == "f" and to.kind in "iu" and not _holds(to, x.dtype):
        return Declined("a float saturates where an integer wraps")
    return ops.cast(x, to)


def _holds(wide: DType, narrow: DType) -> bool:
    """Tell whether the dtype `wide` can represent every value of the dtype `narrow` exactly."""
    if narrow.kind in "iu" and wide.kind == "f":  # numpy calls i64 to f64 safe
        return wide.itemsize > narrow.itemsize
    return bool(np.can_cast(narrow, wide))
