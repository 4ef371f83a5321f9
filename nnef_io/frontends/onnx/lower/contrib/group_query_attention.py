"""Lowers GroupQueryAttention and RotaryEmbedding, which onnxruntime's decoders use."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.lower import heads
from nnef_io.frontends.onnx.lower.operands import (
    check_rank,
    divide_size,
    gather_no_wrap,
    refuse_if_set,
    size,
)
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.remedies import fixed_sizes
from nnef_io.ir.symbolic_values import is_small
from nnef_io.ir.types import I32, I64


@lowers("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Value]:
    """Lower GroupQueryAttention. Each batch row has its own length, and is padded on the right.

    The output at padded positions is undefined, and varies in onnxruntime.
    """
    refuse_if_set(
        "build the model with a cache of floats, for all positions",
        k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE",
        kv_cache_bit_width=kv_cache_bit_width, k_scale=k_scale, v_scale=v_scale,
        sliding_window_cache=sliding_window_cache,
    )  # fmt: skip
    refuse_if_set("build the model without padded chunks", query_seqlens=query_seqlens)
    heads.check_both_or_neither(key, value, "key and value")
    heads.check_both_or_neither(past_key, past_value, "past_key and past_value")
    heads.check_both_or_neither(q_norm_weight, k_norm_weight, "q_norm_weight and k_norm_weight")
    if key is None or value is None:
        width = divide_size(query.shape[-1], num_heads + 2 * kv_num_heads)
        query, key, value = ops.split(query, -1, [num_heads * width, *[kv_num_heads * width] * 2])
    if key.shape[1] != 0:  # an empty key adds nothing to the cache
        query, key, value = ops.agree((query, 1), (key, 1), (value, 1))
    q = heads.split_heads(query, num_heads)
    k, v = (heads.split_heads(x, kv_num_heads) for x in (key, value))
    if q_norm_weight is not None and k_norm_weight is not None:
        q = b.apply(ops.RmsNorm(3, q_norm_epsilon or qk_norm_epsilon), q) * q_norm_weight
        k = b.apply(ops.RmsNorm(3, k_norm_epsilon or qk_norm_epsilon), k) * k_norm_weight

    batch, _, steps, width = q.shape
    longest = size(total_sequence_length, "total_sequence_length")
    lengths = ops.coerce(ops.on_axis(ops.cast(seqlens_k, I64) + 1, 0, 4), 0, batch)
    fits, room = b.constant(True), longest
    if past_key is not None:
        cached, room = past_key.shape[2], dims.maximum(longest, past_key.shape[2])
        fits = ops.equal(b.extents(longest), cached + k.shape[2]) | (b.extents(longest) <= cached)
    fits = fits & ops.reduce("all", (lengths > 0) & (lengths <= room))
    lengths = ops.require(lengths, fits, "the mask must span the cache and the new tokens")
    offset = ops.maximum(lengths - steps, 0)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise GraphError("with do_rotary it needs the inputs cos_cache and sin_cache")
        positions = _positions(ops.squeeze(offset, 2, 3), steps, longest, position_ids)
        tables = positions, cos_cache, sin_cache, rotary_interleaved
        q, k = _rotate_at(q, *tables), k if k.shape[2] == 0 else _rotate_at(k, *tables)
    if past_key is not None and past_value is not None:
        pairs = (past_key, k), (past_value, v)
        if _common_length(seqlens_k) == longest == past_key.shape[2] + k.shape[2]:
            k, v = (heads.with_past(*pair) for pair in pairs)  # it grows, and no row is padded
        else:
            k, v = (_update_cache(*pair, lengths, longest) for pair in pairs)

    distances = heads.key_distances(q, k.shape[2], offset)
    visible = ops.iota(b, k.shape[2], 3, 4) < lengths
    visible = visible & (distances >= 0) if causal else visible
    visible = visible & (distances < local_window_size) if local_window_size >= 0 else visible
    masks = [heads.additive_mask(visible)]
    if attention_bias is not None:
        check_rank(attention_bias, 4)
        masks.append(ops.pad_axis(attention_bias, 3, 0, k.shape[2] - attention_bias.shape[3]))
    if head_sink is None and smooth_softmax == 1:
        head_sink = ops.like(0, q)
    values = ops.coerce(v, 3, width) if isinstance(width, int) else v  # v's width may be symbolic
    y, (*_, scores, weights) = heads.attend(
        q, k, values, masks, scale or None, max(softcap, 0.0), head_sink,
        may_hide_all=local_window_size >= 0,
    )  # fmt: skip
    results = [heads.merge_heads(y), k, v]
    if qk_output:
        shown = ops.where(visible, scores, 0) if qk_output == 1 else weights
        results.append(ops.cast(ops.narrow(shown, 3, 0, longest), q.dtype))
    return results


def _common_length(seqlens_k: Value) -> Dim | None:
    """Return the length that all rows share if it is computed from shapes, or else None."""
    x = seqlens_k
    while x.producer and (
        isinstance(x.producer.op, ops.Broadcast | ops.Reshape) or x.producer.op == ops.Cast(I32)
    ):
        x = x.producer.inputs[0]
    last = set(ops.known_dims(x)) if is_small(x.type) else {None}
    return n + 1 if len(last) == 1 and (n := last.pop()) is not None else None


def _positions(offset: Value, steps: Dim, longest: Dim, given: Value | None) -> Value:
    """Return each new token's position: `given`, or else counted from each row's `offset`.

    For a first prompt, all rows count up from the first element of `given`.
    """
    b = offset.builder
    counted = ops.iota(b, steps, 1, 2)
    if given is None:
        return offset + counted
    first = ops.narrow(ops.flatten(given), 0, 0, 1)
    return ops.where(ops.equal(b.extents(longest), steps), first + counted, given)


def _update_cache(past: Value, new: Value, lengths: Value, longest: Dim) -> Value:
    """Return a cache that holds each row's old entries, its new ones up to `lengths`, and zeros.

    The cache grows to `longest` positions if it is shorter.
    """
    b, (batch, groups, cached, _), added = past.builder, past.shape, new.shape[2]
    zeros = ops.full(0, [*new.shape[:2], 1, new.shape[3]], new)
    joined = heads.with_past(past, ops.concat([new, zeros], 2))
    kept = ops.maximum(ops.coerce(ops.squeeze(lengths, 3), 0, batch) - added, 0)
    places = ops.iota(b, dims.maximum(longest, cached), 2, 3)
    sources = ops.where(places < kept, places, ops.minimum(places - kept, added) + cached)
    starts = ops.reshape(ops.iota(b, batch * groups), [batch, groups, 1]) * joined.shape[2]
    return ops.gather(ops.flatten(joined, 0, 3), starts + sources)


def _rotate_at(
    x: Value, positions: Value, cos: Value, sin: Value, interleaved: int, width: int = 0
) -> Value:
    """Apply a rotary embedding, with the rows of `cos` and `sin` that `positions` selects.

    If `width` is given, the tables are first reshaped to rows of `width // 2` elements.
    """
    check_rank(cos, 2)
    pairs = width // 2 or cos.shape[1]
    cos, sin = (
        gather_no_wrap(ops.reshape_inferring(t, [-1, pairs]), positions) for t in (cos, sin)
    )
    return heads.apply_rotary(x, cos, sin, interleaved, 2 * pairs if isinstance(pairs, int) else 0)


@lowers("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    b: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """Lower onnxruntime's RotaryEmbedding. A single position id is that of the first token.

    `is_packed_batching` only disables a check in onnxruntime, and is ignored.
    """
    check_rank(x, 3, 4)
    check_rank(position_ids, 0, 1, 2)
    refuse_if_set("fold the scale into cos_cache and sin_cache", scale=scale != 1)
    split = x
    if x.rank == 3:
        count = num_heads or dims.exact_quotient(x.shape[2], 2 * cos_cache.shape[-1])
        if count is None:
            raise UnsupportedError(
                "Its number of heads is not fixed.", fixed_sizes([x.shape[2], cos_cache.shape[-1]])
            )
        split = heads.split_heads(x, count)
    if position_ids.rank < 2:
        position_ids = ops.reshape(position_ids, [1, 1]) + ops.iota(b, split.shape[2], 1, 2)
    y = _rotate_at(split, position_ids, cos_cache, sin_cache, interleaved, rotary_embedding_dim)
    return y if x.rank == 4 else heads.merge_heads(y)
