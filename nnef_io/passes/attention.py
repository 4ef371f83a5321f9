"""Avoids the copies of attention's keys and values that exporters make to scale or repeat them."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Trait
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ops.attention import grouped_matmul
from nnef_io.ops.elementwise import MUL
from nnef_io.passes.patterns import SHARED, beside_constant, operands_of

_DEPTH = 4  # the most nodes that are searched between a repeat and its matmul


@rewrite("matmul-scales", ops.MatMul)
def matmul_scales(site: Site[ops.MatMul], a: Value, b: Value) -> Outcome:
    """matmul(q * s, k * t)  ->  matmul(q * (s * t), k)"""
    left, right = operands_of(a, MUL), operands_of(b, MUL)
    if not (left and right) or a.dtype.kind != "f":
        return None
    (q, s), (k, t) = beside_constant(*left), beside_constant(*right)
    if not all(factor.scalar and 1 / 16 <= factor.scalar <= 1 for factor in (s, t)):
        return None  # their product could leave the range of the dtype
    if site.uses(a) > 1 or site.uses(b) > 1:
        return SHARED
    return site.rebuilt([q * (s * t), k])


@rewrite("grouped-heads", ops.MatMul)
def grouped_heads(site: Site[ops.MatMul], a: Value, b: Value) -> Outcome:
    """matmul(q, repeat(k))  ->  reshape(matmul(reshape(q), k))"""
    if a.rank < 3 or site.op.transpose_a or a.shape[-3] != b.shape[-3]:
        return None
    shared = _unrepeated(b, b.rank - 3, _DEPTH)
    return shared and grouped_matmul(a, shared, site.op.transpose_b)


def _unrepeated(y: Value, axis: int, depth: int) -> Value | None:
    """If `y` repeats each slice of a tensor along an axis, return that tensor, or else None."""
    if y.producer is None or not depth:
        return None
    op, operands = y.producer.op, y.producer.inputs
    if isinstance(op, ops.Transpose):
        x = _unrepeated(operands[0], op.axes[axis], depth - 1)
        return x and ops.transpose(x, op.axes)
    if Trait.ELEMENTWISE in op.traits and sum(x.shape[axis] != 1 for x in operands) == 1:
        fewer = [x if x.shape[axis] == 1 else _unrepeated(x, axis, depth - 1) for x in operands]
        return y.builder.apply(op, *filter(None, fewer)) if all(fewer) else None
    wide = operands[0] if isinstance(op, ops.Reshape) else y
    if wide.producer is None or not isinstance(wide.producer.op, ops.Broadcast):
        return None
    (x,), inner = wide.producer.inputs, dims.product(y.shape[axis + 1 :])
    for place, repeats in enumerate(wide.shape):
        is_stretched = x.shape[place] == 1 != repeats and isinstance(repeats, int)
        groups = dims.exact_quotient(y.shape[axis], repeats)
        if is_stretched and groups and dims.product(wide.shape[place + 1 :]) == inner:
            once = ops.broadcast_to(x, wide.type.with_extent(place, 1).shape)
            return ops.reshape(once, y.type.with_extent(axis, groups).shape)
    return None
