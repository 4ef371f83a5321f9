"""Moves each operation to the item types that the standard defines it for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnef_io import ops
from nnef_io.backends.khronos import formulas, indexing, ranges
from nnef_io.backends.khronos.ranges import Range
from nnef_io.backends.khronos.standard import (
    Convert,
    Invoke,
    Rewritten,
    Take,
    convert,
    is_integer,
    scalar,
)
from nnef_io.errors import UnsupportedError
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.types import BOOL, F16, F32, I32, I64
from nnef_io.ops.layout import Rearrangement
from nnef_io.weights.tensors import DType

if TYPE_CHECKING:
    from nnef_io.backends.khronos.body import KhronosBody

ROUNDED = "integers are computed in f32, which is exact only up to 2^24"
_BIT_OPERATIONS = ("bitnot", "bitand", "bitor", "bitxor", "shl", "shr")
_ROUNDINGS = [ops.Unary(name) for name in ("floor", "ceil", "round_even")]


def carry(body: KhronosBody, node: Node, operands: Sequence[Value]) -> Rewritten:
    """The node on carriers, or None if it is on them already. This records the results' ranges."""
    op = node.op
    if isinstance(op, Convert | Invoke):
        return None
    if isinstance(op, ops.ArgReduce | ops.TopK):
        body.ranges[node.outputs[-1]] = Range(0, node.inputs[0].type.fixed_shape[op.axis] - 1)
    if isinstance(op, ops.Cast):
        return _cast(body, node, operands[0])
    if isinstance(op, indexing.INDEXED):
        return _indexed(body, node, operands)
    if isinstance(op, Take):
        carriers = list(operands)
    elif isinstance(op, Rearrangement | ops.Select | ops.Require):
        carriers = _moved(body, node, node.inputs)
    elif is_integer(node.inputs[0]):
        return _arithmetic(body, node, [scalar(x) for x in operands])
    else:
        carriers = [scalar(x) for x in operands]
    triples = zip(node.inputs, operands, carriers, strict=True)
    if all(x.dtype == y.dtype == z.dtype for x, y, z in triples):
        return None
    return carriers[0].builder.apply_all(op, *carriers)


def _moved(body: KhronosBody, node: Node, values: Sequence[Value]) -> list[Value]:
    """One carrier for the operands of an operation that only moves their items."""
    carriers = [body.resolved(x) for x in values]
    known = {body.resolved(x): body.range_of(x) for x in values if is_integer(x)}
    if not known:
        return [scalar(x) for x in carriers]
    body.ranges[node.outputs[0]] = ranges.union(list(known.values()))
    live = [x for x in known if not x.is_constant] or list(known)
    stays_integer = any(map(is_integer, live)) and all(
        known[x].fits(I32) if x.is_constant else is_integer(x) or known[x].is_exact for x in known
    )
    dtype = F32 if not stays_integer else I64 if len(known) > 1 else live[0].dtype
    return [x if x.dtype == BOOL else convert(x, dtype) for x in carriers]


def _indexed(body: KhronosBody, node: Node, operands: Sequence[Value]) -> Value:
    x, indices, *updates = node.inputs
    if getattr(node.op, "reduction", "none") == "none":
        data = _moved(body, node, [x, *updates])
        return indexing.rewrite(node.op, operands[1], body.range_of(indices), *data)
    data = [convert(body.resolved(part), F32) for part in (x, *updates)]
    result = indexing.rewrite(node.op, operands[1], body.range_of(indices), *data)
    if not is_integer(x):
        return convert(result, BOOL) if x.dtype == BOOL else result
    bounds = ranges.of_result(node, [body.range_of(part) for part in node.inputs])
    return _fitted(body, node.outputs[0], result, bounds)


def _arithmetic(body: KhronosBody, node: Node, xs: Sequence[Value]) -> Rewritten:
    """An operation on integers, computed on their scalars."""
    op, b, y = node.op, xs[0].builder, node.outputs[0]
    name, known = getattr(op, "name", ""), [body.range_of(x) for x in node.inputs]
    if name in _BIT_OPERATIONS:
        raise UnsupportedError("Khronos NNEF has no operations on bits.", "--target tract")
    if y.dtype == BOOL or isinstance(op, ops.ArgReduce | ops.TopK):
        if not ranges.can_compare(known[0], known[-1]):
            body.narrowing(ROUNDED)
        if isinstance(op, ops.TopK):
            body.ranges[y] = known[0]
        return b.apply_all(op, *xs)
    if name == "sub" and node.inputs[0] is node.inputs[1]:  # how models make zeros
        return _fitted(body, y, ops.full(0, y.shape, xs[0]), Range(0, 0))
    formula = {"div": formulas.integer_div, "pow": formulas.integer_pow}.get(name)
    result = body.formula(formula, *xs) if formula else b.apply(op, *xs)
    return _fitted(body, y, result, ranges.of_result(node, known))


def _cast(body: KhronosBody, node: Node, x: Value) -> Value:
    (source,), (y,) = node.inputs, node.outputs
    if y.dtype == BOOL:
        return convert(scalar(x), BOOL)
    if y.dtype == F16 and source.dtype.itemsize > 1:
        return body.formula(formulas.round_to_half, scalar(x))
    if not is_integer(y):
        return convert(x, F32)
    if source.dtype == BOOL:
        return _fitted(body, y, convert(x, F32), Range(0, 1))
    if is_integer(source):
        return _fitted(body, y, x, body.range_of(source))
    body.ranges[y] = ranges.of_type(y.dtype)
    is_whole = source.producer is not None and source.producer.op in _ROUNDINGS
    return body.formula(formulas.to_integer, scalar(x), dtype=y.dtype, is_whole=is_whole)


def _fitted(body: KhronosBody, y: Value, carrier: Value, bounds: Range | None) -> Value:
    """The carrier of `y`, given that of a result which may lie outside the item type of `y`."""
    limits = ranges.of_type(y.dtype)
    if bounds is not None and bounds.fits(y.dtype):
        body.ranges[y] = bounds
        return carrier
    body.ranges[y] = limits
    if y.dtype.itemsize <= 2:
        if bounds is None or bounds.magnitude + limits.magnitude >= bounds.faithful:
            body.narrowing(ROUNDED)
        return body.formula(formulas.wrap, scalar(carrier), dtype=y.dtype)
    if bounds is None or _changes_sign(bounds, y.dtype):
        body.narrowing(ROUNDED)
    else:
        body.ranges[y] = Range(
            max(bounds.low, limits.low), min(bounds.high, limits.high), bounds.faithful
        )
    return carrier


def _changes_sign(bounds: Range, dtype: DType) -> bool:
    """Whether a 32- or 64-bit result wraps for ordinary numbers, and not only at 2^31."""
    limits = ranges.of_type(dtype)
    return (bounds.low < 0 and dtype.kind == "u") or not (
        bounds.low <= limits.high and limits.low <= bounds.high
    )
