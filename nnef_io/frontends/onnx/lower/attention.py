"""Lowers ONNX's Attention, RotaryEmbedding and FlexAttention."""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.context import Subgraph, tensors
from nnef_io.frontends.onnx.lower import heads
from nnef_io.frontends.onnx.lower.operands import check_rank, gather_no_wrap
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import BOOL, F64
from nnef_io.ops.attention import grouped_matmul, prepare_attention
from nnef_io.ops.recurrent import checked_lengths


@lowers("Attention", since=23)
def attention(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    opset: int,
) -> list[Value]:
    """Lower Attention. The softmax runs in at least f32, as less would only lose precision."""
    check_rank(q, 3, 4)
    heads.check_both_or_neither(past_key, past_value, "past_key and past_value")
    if past_key is not None and lengths is not None:
        raise GraphError("its inputs past_key and nonpad_kv_seqlen exclude each other")
    if qk_matmul_output_mode not in range(4):
        raise GraphError(f"its qk_matmul_output_mode {qk_matmul_output_mode} is not 0 to 3")
    dtype, is_merged = q.dtype, q.rank == 3
    if is_merged:
        q = heads.split_heads(q, q_num_heads)
        k, v = (heads.split_heads(x, kv_num_heads) for x in (k, v))
    k, v = heads.with_past(past_key, k), heads.with_past(past_value, v)
    keys, masks = k.shape[2], []
    offset: Value | Dim = 0 if past_key is None else past_key.shape[2]
    if mask is not None:
        mask = heads.additive_mask(mask) if mask.dtype == BOOL else ops.cast(mask, dtype)
        if opset > 23 and mask.rank:  # opset 24 pads a short mask; opset 23 broadcasts it
            mask = ops.pad_axis(mask, -1, 0, keys - mask.shape[-1], value=-math.inf)
        masks.append(mask)
    if lengths is not None:
        lengths = ops.on_axis(checked_lengths(lengths, keys), 0, 4)
        masks.append(heads.additive_mask(ops.iota(b, keys, 3, 4) < lengths))
        offset = lengths - q.shape[2]
    may_hide_all = bool(masks) or left_window_size >= 0
    distances = heads.key_distances(q, keys, offset)
    if is_causal or right_window_size >= 0:
        masks.append(heads.additive_mask(distances >= (0 if is_causal else -right_window_size)))
    if left_window_size >= 0:
        masks.append(heads.additive_mask(distances <= left_window_size))
    if softmax_precision and elements.holder(softmax_precision) == F64:
        q = ops.cast(q, F64)
    y, stages = heads.attend(q, k, v, masks, scale, softcap, may_hide_all=may_hide_all)
    y = ops.cast(heads.merge_heads(y) if is_merged else y, dtype)
    return [y, k, v, ops.cast(stages[qk_matmul_output_mode], dtype)]


@lowers("RotaryEmbedding", since=23)
def rotary_embedding(
    b: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    check_rank(x, 3, 4)
    if positions is not None:
        cos, sin = gather_no_wrap(cos, positions), gather_no_wrap(sin, positions)
    for table in cos, sin:
        check_rank(table, 3)
    split = x if x.rank == 4 else heads.split_heads(x, num_heads)
    y = heads.apply_rotary(split, cos, sin, interleaved, rotary_embedding_dim)
    return y if x.rank == 4 else heads.merge_heads(y)


@lowers("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    *,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int = 0,
) -> Value:
    """Lower FlexAttention, whose subgraphs edit the scores before and after the softmax."""
    op, q, k, v = prepare_attention(q, k, v, scale)
    dtype = elements.holder(softmax_precision) if softmax_precision else ops.widened(q).dtype
    if not (score_mod or prob_mod or dtype == F64):
        return b.apply(op, q, k, v)

    def modified(x: Value, graph: Subgraph | None) -> Value:
        return ops.coerce_shape(tensors(graph.run(x))[0], x.shape) if graph else x

    scores = modified(ops.cast(op.stages(q, k)[0], dtype), score_mod)
    weights = modified(ops.softmax(scores, [3]), prob_mod)
    return ops.cast(grouped_matmul(weights, ops.cast(v, dtype)), q.dtype)
