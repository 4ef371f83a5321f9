"""Scaled dot-product attention and rotary position embedding."""

from __future__ import annotations

import math
from dataclasses import dataclass

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL
from nnef_io.ops.activation import softmax
from nnef_io.ops.elementwise import cast, like, maximum, sqrt, tanh, where, widened
from nnef_io.ops.layout import agree, broadcast_to, coerce, concat, narrow, on_axis, reshape, split
from nnef_io.ops.linear import matmul
from nnef_io.ops.sizes import measure


@dataclass(frozen=True)
class Attention(Composite):
    """Compute scaled dot-product attention on tensors of `[batch, heads, positions, width]`.

    Consecutive heads of `q` may share one head of `k` and `v`. A float mask is added to the scores,
    and a bool mask is true for those that count. `sinks` give each head one more score in the
    softmax, without a value vector. A `softcap` other than 0 limits the scores smoothly, by tanh.
    """

    name = "attention"
    operands = ("q", "k", "v", "mask", "sinks")
    scale: float
    softcap: float = 0.0

    def decompose(
        self, q: Value, k: Value, v: Value, mask: Value | None = None, sinks: Value | None = None
    ) -> Value:
        weights = self.stages(q, k, mask, sinks)[-1]
        return cast(grouped_matmul(weights, cast(v, weights.dtype)), q.dtype)

    def stages(
        self, q: Value, k: Value, mask: Value | None = None, sinks: Value | None = None
    ) -> tuple[Value, Value, Value, Value]:
        """Return the scores after scaling, after capping and after masking, and their softmax."""
        wide = widened(q) if self.scale == 1 else widened(q) * self.scale
        scaled = grouped_matmul(wide, cast(k, wide.dtype), transpose_b=True)
        capped = tanh(scaled / self.softcap) * self.softcap if self.softcap else scaled
        scores = capped if mask is None else apply_mask(capped, mask)
        if sinks is None:
            return scaled, capped, scores, softmax(scores, [3])
        column = broadcast_to(on_axis(cast(sinks, wide.dtype), 1, 4), [*scores.shape[:3], 1])
        weights = softmax(concat([scores, column], 3), [3])
        return scaled, capped, scores, narrow(weights, 3, 0, scores.shape[3])


@dataclass(frozen=True)
class RotaryEmbedding(Composite):
    """Rotate pairs of elements among the first `width` of the last axis, or all if `width` is 0.

    A pair is two neighbours if `interleaved`, else one element of each half. `cos` and `sin` have
    an entry for each rotated element. tract recognises the steps only in this order.
    """

    name = "rotary_embedding"
    operands = ("x", "cos", "sin")
    interleaved: bool = False
    width: int = 0

    def decompose(self, x: Value, cos: Value, sin: Value) -> Value:
        whole = x.shape[x.axis(-1)]
        width = self.width or whole
        part = widened(narrow(x, -1, 0, width))
        pairs = reshape(part, [*x.shape[:-1], width // 2, 2]) if self.interleaved else part
        first, second = split(pairs, -1, [pairs.shape[-1] // 2] * 2)
        turned = reshape(concat([-second, first], -1), part.shape)
        y = cast(part * cast(cos, part.dtype) + turned * cast(sin, part.dtype), x.dtype)
        return concat([y, narrow(x, -1, width, whole)], -1) if self.width else y


def apply_mask(scores: Value, mask: Value) -> Value:
    """Add a float mask to the scores, or set them to `-inf` where a bool mask is false."""
    if mask.dtype == BOOL:
        return where(mask, scores, -math.inf)
    return scores + cast(mask, scores.dtype)


def grouped_matmul(a: Value, b: Value, transpose_b: bool = False) -> Value:
    """Compute `a @ b`, where consecutive matrices of `a` on axis -3 share one matrix of `b`.

    The matrices of a group are stacked as rows of one matrix, so `b` is never repeated.
    """
    *batch, heads, rows, depth = a.shape
    share = heads_per_group(heads, b.shape[-3])
    y = matmul(reshape(a, [*batch, b.shape[-3], share * rows, depth]), b, False, transpose_b)
    return reshape(y, [*y.shape[:-3], heads, rows, y.shape[-1]])


def heads_per_group(heads: Dim, groups: Dim) -> Dim:
    share = dims.exact_quotient(heads, groups)
    if share is None:
        raise ShapeError(f"{heads} heads of queries cannot share {groups} heads of keys evenly")
    return share


def prepare_attention(
    q: Value, k: Value, v: Value, scale: float | None, softcap: float = 0.0
) -> tuple[Attention, Value, Value, Value]:
    """Return an `Attention`, and `q`, `k` and `v` coerced to matching dimensions.

    The default scale is `1 / sqrt(width)`. If the width is symbolic, `q` is scaled here instead.
    """
    if not q.rank == k.rank == v.rank == 4:
        raise ShapeError(f"{q.type}, {k.type} and {v.type} must all have 4 axes")
    q, k = agree((q, 3), (k, 3))
    for axis in 1, 2:
        k, v = agree((k, axis), (v, axis))
    b, heads, groups, width = q.builder, q.shape[1], k.shape[1], q.shape[3]
    if dims.exact_quotient(heads, groups) is None:
        (share,) = measure(b.extents(heads) / maximum(b.extents(groups), 1))
        q = coerce(q, 1, share * groups)
    if scale is None:
        q = q if isinstance(width, int) else q / sqrt(like(width, q))
        scale = max(width, 1) ** -0.5 if isinstance(width, int) else 1.0
    return Attention(float(scale), float(softcap)), q, k, v
