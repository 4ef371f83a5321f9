"""Lowers Attention, QAttention and MultiHeadAttention, which onnxruntime's encoders use."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower import heads
from nnef_io.frontends.onnx.lower.contrib.linear import matmul_integer_to_float
from nnef_io.frontends.onnx.lower.operands import Ints, check_rank, divide_size, refuse_if_set
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir import dims
from nnef_io.ir.builder import Builder
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64

_FILTER = -10000.0  # the default mask_filter_value, which is added to masked scores
_UNSHARED = "export the model without past_present_share_buffer"
_FOR_CPU = "optimize the model for the CPU provider, which does not have it either"


def _mask_from_bounds(bounds: Value, batch: Dim, keys: Dim) -> Value:
    """Return a bool mask of the keys, from a vector of each row's end and optionally its start."""
    b, count = bounds.builder, bounds.shape[0]
    if count == 3 * batch + 2:
        raise UnsupportedError("Its mask of cumulative lengths is not handled.", _FOR_CPU)
    places, bounds = ops.iota(b, keys, 3, 4), ops.cast(bounds, I64)
    if count == batch:
        return places < ops.on_axis(bounds, 0, 4)
    fits = ops.equal(b.extents(count), batch) | ops.equal(b.extents(count), 2 * batch)
    bounds = ops.require(bounds, fits, "the mask must have one or two elements for each row")
    both = ops.narrow(ops.pad_axis(bounds, 0, 0, batch), 0, 0, 2 * batch)
    end, start = (ops.on_axis(x, 0, 4) for x in ops.split(both, 0, [batch, batch]))
    return (places < end) & (places >= start)


def _masks(
    q: Value, keys: Dim, cached: Dim, mask: Value | None, filter_value: float, causal: int
) -> list[Value]:
    """Return the padding and causal masks as a list of at most one additive mask.

    Padding gets a finite penalty, so a row that is all padding still attends to it.
    """
    total = None
    if mask is not None:
        if mask.rank > 3:
            raise UnsupportedError("Its mask of 4 axes is not handled.", _FOR_CPU)
        check_rank(mask, 1, 2, 3)
        if mask.rank == 1:
            allowed = _mask_from_bounds(mask, q.shape[0], keys)
        else:
            allowed = ops.unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
        total = heads.broadcast_mask(heads.additive_mask(allowed, filter_value), q, keys)
    if causal:
        visible = heads.key_distances(q, keys, cached) >= 0
        if keys != cached + q.shape[2]:  # the last query sees every key
            visible = visible | ops.equal(ops.iota(q.builder, q.shape[2], 2, 4), q.shape[2] - 1)
        total = ops.where(visible, total or q.builder.constant(0, F32), float(np.finfo(F32).min))
    return [total] if total else []


def _self_attention(
    projected: Value,
    sizes: Ints,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    num_heads: int,
    filter_value: float,
    scale: float,
    causal: int,
) -> list[Value]:
    """Split `projected` into queries, keys and values. Return the attention and the new cache."""
    parts = ops.split(projected, -1, sizes or [divide_size(projected.shape[-1], 3)] * 3)
    q, k, v = (heads.split_heads(x, num_heads) for x in parts)
    if past is not None:
        past = ops.coerce(past, 0, 2)
        k, v = (heads.with_past(ops.pick(past, 0, i), x) for i, x in enumerate((k, v)))
    masks = _masks(q, k.shape[2], k.shape[2] - q.shape[2], mask, filter_value, causal)
    y, _ = heads.attend(q, k, v, [*masks, *filter(None, [attention_bias])], scale or None)
    if dims.never_equal(k.shape[3], v.shape[3]):  # they cannot be stacked as `present`
        return [heads.merge_heads(y)]
    return [heads.merge_heads(y), ops.stack([k, v], 0)]


@lowers("Attention", domain=MICROSOFT)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    refuse_if_set(_FOR_CPU, do_rotary=do_rotary)
    refuse_if_set(
        _UNSHARED,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    projected = ops.matmul(x, weights) if bias is None else ops.matmul(x, weights) + bias
    return _self_attention(
        projected, qkv_hidden_sizes, mask_index, past, attention_bias,
        num_heads, mask_filter_value, scale, unidirectional,
    )  # fmt: skip


@lowers("QAttention", domain=MICROSOFT)
def quantized_attention(
    b: OnnxBuilder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    refuse_if_set(_FOR_CPU, do_rotary=do_rotary)
    refuse_if_set(_UNSHARED, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(
        b, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias
    )
    return _self_attention(
        projected, (), mask_index, past, None, num_heads, mask_filter_value, scale, unidirectional
    )


def _split_packed(x: Value, count: int) -> list[Value]:
    """Split `[batch, positions, heads, count, width]` into `count` tensors with merged heads."""
    check_rank(x, 5)
    return [ops.flatten(ops.pick(ops.coerce(x, 3, count), 3, i), 2) for i in range(count)]


@lowers("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """Lower MultiHeadAttention. 4-D keys and values come from a cache, so they get no bias."""
    refuse_if_set(
        _UNSHARED, past_sequence_length=past_sequence_length, cache_indirection=cache_indirection
    )
    heads.check_both_or_neither(past_key, past_value, "past_key and past_value")
    if key is None and value is None:
        query, key, value = _split_packed(query, 3)
    elif key is None:
        raise GraphError("it has the input value without the input key")
    elif value is None:
        key, value = _split_packed(key, 2)
    parts = [query, key, value]
    if bias is not None:
        hidden = query.shape[-1]
        biases = ops.split(bias, 0, [hidden, hidden, bias.shape[0] - 2 * hidden])
        parts = [x + own if x.rank == 3 else x for x, own in zip(parts, biases, strict=True)]
    q, k, v = (x if x.rank == 4 else heads.split_heads(x, num_heads) for x in parts)
    k, v = heads.with_past(past_key, k), heads.with_past(past_value, v)
    cached = 0 if past_key is None else past_key.shape[2]
    masks = _masks(q, k.shape[2], cached, key_padding_mask, mask_filter_value, unidirectional)
    y, stages = heads.attend(q, k, v, [*masks, *filter(None, [attention_bias])], scale or None)
    return [heads.merge_heads(y), k, v, ops.cast(stages[2], q.dtype)]
