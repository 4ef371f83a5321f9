"""Normalizations, fused with the sums and the embeddings before them."""

from __future__ import annotations

from collections.abc import Callable

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.heads import both_or_neither
from nnef_io.frontends.onnx.lower.normalization import (
    group_normalization,
    layer_normalization,
    rms_normalization,
)
from nnef_io.frontends.onnx.lower.operands import at_rank, looked_up, stretched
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
    """onnxruntime puts it into the standard's domain, and rounds half precision only once."""
    wide = ops.widened(x)
    y = rms_normalization(
        b, wide, ops.widened(scale), axis=axis, epsilon=epsilon, stash_type=stash_type
    )
    power = ops.reduce("mean", wide * wide, range(x.axis(axis), x.rank))
    return [ops.cast(y, scale.dtype), ops.cast(ops.recip(ops.sqrt(power + epsilon)), F32)]


def _summed(x: Value, skip: Value, bias: Value | None) -> Value:
    total = ops.widened(x) + ops.widened(stretched(skip, x))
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
    total = _summed(x, skip, bias)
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
    total = _summed(x, skip, bias)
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
    """The activation is SiLU, if there is one."""
    if activation not in (0, 1):
        raise UnsupportedError(f"Its activation {activation} is not 0 or 1.")
    axis = -1 if channels_last else 1
    operands = map(ops.widened, (ops.move_axis(x, axis, 1), gamma, beta))
    y = group_normalization(b, *operands, num_groups=groups, epsilon=epsilon)
    return ops.cast(ops.move_axis(b.apply(ops.Silu(), y) if activation else y, 1, axis), x.dtype)


def _embedded(
    ids: Value,
    segment_ids: Value | None,
    position_ids: Value | None,
    rows: Callable[[int, Value], Value],
) -> Value:
    """The sum of `rows(table, indices)`, for the tables of words, positions and segments."""
    at_rank(ids, 2)
    positions = position_ids or ops.iota(ids.builder, ids.shape[1], 1, 2)
    total = rows(0, ids) + rows(1, stretched(positions, ids))
    return total + rows(2, ops.coerce_shape(segment_ids, ids.shape)) if segment_ids else total


def _lengths(mask: Value | None, ids: Value) -> Value:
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
    """`mask_index_type` only steers onnxruntime's inference of shapes."""
    both_or_neither(segment_ids, segments, "segment_ids and segment_embedding")
    tables = [words, positions, *filter(None, [segments])]
    total = _embedded(
        ids, segment_ids, position_ids, lambda i, at: ops.widened(looked_up(tables[i], at))
    )
    (y,) = layer_normalization(b, total, gamma, beta, epsilon=epsilon, outputs=1)
    return [ops.cast(y, words.dtype), _lengths(mask, ids), ops.cast(total, words.dtype)]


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
    """The parameters are the scales of the five quantized inputs, and then their zero points."""
    both_or_neither(segment_ids, segments, "segment_ids and segment_embedding")
    if len(parameters) != 10:
        raise GraphError(f"it needs 18 inputs, not {8 + len(parameters)}")
    tables = [words, positions, *filter(None, [segments])]

    def real(i: int, levels: Value) -> Value:
        return dequantize_linear(b, levels, parameters[i], parameters[5 + i])

    total = _embedded(ids, segment_ids, None, lambda i, at: real(i, looked_up(tables[i], at)))
    (y,) = layer_normalization(b, total, real(3, gamma), real(4, beta), epsilon=epsilon, outputs=1)
    return [y, _lengths(mask, ids)]
