"""Lowers onnxruntime's normalizations, some fused with a residual sum or an embedding."""

from __future__ import annotations

from collections.abc import Callable

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.heads import check_both_or_neither
from nnef_io.frontends.onnx.lower.normalization import (
    group_normalization,
    layer_normalization,
    rms_normalization,
)
from nnef_io.frontends.onnx.lower.operands import broadcast_one_way, check_rank, gather_no_wrap
from nnef_io.frontends.onnx.lower.quantized import dequantize_linear
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I32


@lowers("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    """Lower onnxruntime's RMS norm, which is in ONNX's domain and rounds to f16 only at the end."""
    wide = ops.widened(x)
    y = rms_normalization(
        b, wide, ops.widened(scale), axis=axis, epsilon=epsilon, stash_type=stash_type
    )
    power = ops.reduce("mean", wide * wide, range(x.axis(axis), x.rank))
    return [ops.cast(y, scale.dtype), ops.cast(ops.recip(ops.sqrt(power + epsilon)), F32)]


def _skip_sum(x: Value, skip: Value, bias: Value | None) -> Value:
    total = ops.widened(x) + ops.widened(broadcast_one_way(skip, x))
    return total if bias is None else total + ops.widened(bias)


@lowers("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    b: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _skip_sum(x, skip, bias)
    y, inverse = simplified_layer_normalization(b, total, gamma, epsilon=epsilon)
    return [y, ops.full(0, inverse.shape, inverse), inverse, ops.cast(total, x.dtype)]


@lowers("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    b: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _skip_sum(x, skip, bias)
    y, *statistics = layer_normalization(b, total, gamma, beta, epsilon=epsilon, outputs=3)
    return [ops.cast(y, x.dtype), *statistics, ops.cast(total, x.dtype)]


@lowers("GroupNorm", domain=MICROSOFT)
def group_norm(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    if activation not in (0, 1):
        raise UnsupportedError(f"Its activation {activation} is not 0 or 1.")
    axis = -1 if channels_last else 1
    operands = map(ops.widened, (ops.move_axis(x, axis, 1), gamma, beta))
    y = group_normalization(b, *operands, num_groups=groups, epsilon=epsilon)
    return ops.cast(ops.move_axis(b.apply(ops.Silu(), y) if activation else y, 1, axis), x.dtype)


def _embedding_sum(
    ids: Value,
    segment_ids: Value | None,
    position_ids: Value | None,
    rows: Callable[[int, Value], Value],
) -> Value:
    """Sum the word, position and segment embeddings. `rows(i, ids)` gathers from the i-th table."""
    check_rank(ids, 2)
    positions = position_ids or ops.iota(ids.builder, ids.shape[1], 1, 2)
    total = rows(0, ids) + rows(1, broadcast_one_way(positions, ids))
    return total + rows(2, ops.coerce_shape(segment_ids, ids.shape)) if segment_ids else total


def _mask_lengths(mask: Value | None, ids: Value) -> Value:
    if mask is None:
        return ops.broadcast_to(ids.builder.constant(0, I32), ids.shape[:1])
    ones = ops.cast(ops.equal(ops.coerce_shape(mask, ids.shape), 1), I32)
    return ops.squeeze(ops.reduce("sum", ones, [1]), 1)


@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """Lower EmbedLayerNormalization, ignoring `mask_index_type`, a hint for shape inference."""
    check_both_or_neither(segment_ids, segments, "segment_ids and segment_embedding")
    tables = [words, positions, *filter(None, [segments])]
    total = _embedding_sum(
        ids, segment_ids, position_ids, lambda i, at: ops.widened(gather_no_wrap(tables[i], at))
    )
    (y,) = layer_normalization(b, total, gamma, beta, epsilon=epsilon, outputs=1)
    return [ops.cast(y, words.dtype), _mask_lengths(mask, ids), ops.cast(total, words.dtype)]


@lowers("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    b: OnnxBuilder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    *parameters: Value,
    epsilon: float = 1e-12,
) -> list[Value]:
    """Lower QEmbedLayerNormalization. `parameters` holds five scales, then five zero points."""
    check_both_or_neither(segment_ids, segments, "segment_ids and segment_embedding")
    if len(parameters) != 10:
        raise GraphError(f"it needs 18 inputs, not {8 + len(parameters)}")
    tables = [words, positions, *filter(None, [segments])]

    def dequantize(i: int, quantized: Value) -> Value:
        return dequantize_linear(b, quantized, parameters[i], parameters[5 + i])

    total = _embedding_sum(
        ids, segment_ids, None, lambda i, at: dequantize(i, gather_no_wrap(tables[i], at))
    )
    (y,) = layer_normalization(
        b, total, dequantize(3, gamma), dequantize(4, beta), epsilon=epsilon, outputs=1
    )
    return [y, _mask_lengths(mask, ids)]
