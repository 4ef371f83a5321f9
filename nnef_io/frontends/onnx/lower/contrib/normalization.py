"""Normalizations, fused with the sums and the embeddings before them."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.frontends.onnx.lower.normalization import layer_normalization, rms_normalization
from nnef_io.frontends.onnx.lower.operands import stretched
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32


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
