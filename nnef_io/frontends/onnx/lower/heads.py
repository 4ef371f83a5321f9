"""Helps the attention operators to split heads, build masks and apply rotary embeddings."""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.lower.operands import check_rank, divide_size
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32
from nnef_io.ops.attention import RotaryEmbedding, prepare_attention


def split_heads(x: Value, heads: Dim) -> Value:
    """Rearrange `[batch, positions, heads * width]` as `[batch, heads, positions, width]`."""
    check_rank(x, 3)
    if isinstance(heads, int) and heads < 1:
        raise GraphError("its number of heads must be given, and positive")
    width = divide_size(x.shape[2], heads) if isinstance(heads, int) else -1
    return ops.move_axis(ops.reshape_inferring(x, [*x.shape[:2], heads, width]), 1, 2)


def merge_heads(x: Value) -> Value:
    return ops.flatten(ops.move_axis(x, 1, 2), 2)


def with_past(past: Value | None, new: Value) -> Value:
    """Append new keys or values to a cache, coercing their other dimensions to the cache's."""
    if past is None:
        return new
    check_rank(past, 4)
    return ops.concat(
        [past, ops.coerce_shape(new, past.type.with_extent(2, new.shape[2]).shape)], 2
    )


def check_both_or_neither(first: Value | None, second: Value | None, names: str) -> None:
    if (first is None) != (second is None):
        raise GraphError(f"its inputs {names} must be given together")


def key_distances(q: Value, keys: Dim, offset: Value | Dim) -> Value:
    """Return query position minus key position, for all pairs. Queries start at `offset`."""
    b = q.builder
    return ops.iota(b, q.shape[2], 2, 4) + offset - ops.iota(b, keys, 3, 4)


def additive_mask(allowed: Value, amount: float = -math.inf) -> Value:
    """Turn a bool mask into one to add to the scores: 0 where allowed, and `amount` elsewhere."""
    return ops.where(allowed, allowed.builder.constant(0, F32), amount)


def broadcast_mask(mask: Value, q: Value, keys: Dim) -> Value:
    """Give an additive mask the scores' dtype and rank, and check that it broadcasts to them."""
    mask = ops.with_rank(ops.cast(mask, ops.widened(q).dtype), 4)
    pairs = zip(mask.shape, [*q.shape[:3], keys], strict=True)
    return ops.broadcast_to(mask, [1 if own == 1 else n for own, n in pairs])


def attend(
    q: Value,
    k: Value,
    v: Value,
    masks: list[Value],
    scale: float | None,
    softcap: float = 0.0,
    sinks: Value | None = None,
    may_hide_all: bool = False,
) -> tuple[Value, list[Value]]:
    """Return the attention output, and the scaled, capped, masked and softmaxed scores.

    The masks are added up. With `may_hide_all`, a query whose keys are all masked gives zeros.
    """
    op, q, k, v = prepare_attention(q, k, v, scale, softcap)
    masks = [broadcast_mask(mask, q, k.shape[2]) for mask in masks]
    mask = sum(masks[1:], masks[0]) if masks else None
    stages = list(op.stages(q, k, mask, sinks))
    if mask is None or not may_hide_all:
        return q.builder.apply(op, q, k, v, *filter(None, [mask, sinks])), stages
    sees_any = ops.reduce("max", mask, [3]) > -math.inf
    y, (*_, weights) = attend(q, k, v, [ops.where(sees_any, mask, 0)], op.scale, softcap, sinks)
    return ops.where(sees_any, y, 0), [*stages[:3], ops.where(sees_any, weights, 0)]


def apply_rotary(x: Value, cos: Value, sin: Value, interleaved: int, width: int = 0) -> Value:
    """Apply a rotary embedding to the first `width` features of each head, or to all if it is 0.

    `x` is `[batch, heads, positions, features]`; `cos` and `sin` are `[batch, positions, pairs]`.
    """
    whole = x.shape[3]
    pairs = divide_size(width or whole, 2)

    def per_element(table: Value) -> Value:
        table = ops.unsqueeze(ops.coerce(ops.widened(table), 2, pairs), 1)
        twice = ops.stack([table, table], 4) if interleaved else ops.concat([table, table], 3)
        shape = [1 if own == 1 else n for own, n in zip(table.shape[:3], x.shape, strict=False)]
        return ops.broadcast_to(ops.flatten(twice, 3), [*shape, 2 * pairs])

    x = x if width else ops.coerce(x, 3, 2 * pairs)
    op = RotaryEmbedding(bool(interleaved), 0 if width == whole else width)
    return x.builder.apply(op, x, per_element(cos), per_element(sin))
