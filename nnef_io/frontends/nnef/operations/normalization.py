"""Reads softmax and the normalizations."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.nnef import quantization
from nnef_io.frontends.nnef.attributes import Axes, Axis, Integers
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.operations.elementwise import aligned, retyped
from nnef_io.frontends.nnef.operations.pooling import box
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Term
from nnef_io.ir.graph import Value


@reads("softmax")
def softmax(r: Context, x: Value, axes: Axes = (1,)) -> Value:
    """Apply softmax over `axes`. tract treats an axis beyond the last as having size 1."""
    return ops.softmax(x, [axis for axis in axes if axis < x.rank or not r.is_tract])


@reads("tract_core_softmax")
def softmax_by(r: Context, x: Value, axes: Axes, exp: str = "") -> Value:
    return softmax(r, x, axes)


@reads("tract_core_log_softmax")
def log_softmax(x: Value, axes: Axes) -> Value:
    return ops.log_softmax(x, axes)


@reads("batch_normalization")
def batch_normalization(
    r: Context,
    input: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    epsilon: float,
) -> Value:
    x, *parameters = aligned(
        input, *(retyped(p, input.dtype) for p in (scale, offset, mean, variance))
    )
    if x.rank > 1 and all(p.shape[1] == p.type.size == x.shape[1] for p in parameters):
        return r.b.apply(ops.BatchNorm(epsilon), x, *map(ops.flatten, parameters))
    scale, offset, mean, variance = parameters
    return offset + scale * (x - mean) / ops.sqrt(variance + epsilon)


@reads("local_response_normalization")
def local_response_normalization(
    r: Context,
    input: Value,
    size: Integers,
    alpha: float = 1.0,
    beta: float = 0.5,
    bias: float = 1.0,
) -> Value:
    across_channels = len(size) == input.rank > 2 and size[1] > 0 and {size[0], *size[2:]} == {1}
    if across_channels and not r.is_tract:
        return lrn(r, input, alpha, beta, bias, size[1])
    return input / (box(r, input * input, size, normalize=True) * alpha + bias) ** beta


@reads("tract_onnx_lrn")
def lrn(
    r: Context,
    input: Value,
    alpha: float = 0.0001,
    beta: float = 0.75,
    bias: float = 1.0,
    size: int = 0,
) -> Value:
    if size < 1:
        raise ShapeError("'size' must be given, and be positive")
    return r.b.apply(ops.Lrn(size, alpha, beta, bias), input)


@reads("local_mean_normalization")
def local_mean_normalization(r: Context, input: Value, size: Integers) -> Value:
    return input - box(r, input, size, normalize=True)


@reads("local_variance_normalization")
def local_variance_normalization(
    r: Context, input: Value, size: Integers, bias: float = 0.0, epsilon: float = 0.0
) -> Value:
    return _divided(input, ops.sqrt(box(r, input * input, size, normalize=True)), bias, epsilon)


@reads("local_contrast_normalization")
def local_contrast_normalization(
    r: Context, input: Value, size: Integers, bias: float = 0.0, epsilon: float = 0.0
) -> Value:
    centred = local_mean_normalization(r, input, size)
    return local_variance_normalization(r, centred, size, bias, epsilon)


@reads("l1_normalization")
def l1_normalization(input: Value, axes: Axes, bias: float = 0.0, epsilon: float = 0.0) -> Value:
    return _divided(input, ops.reduce("sum", abs(input), axes), bias, epsilon)


@reads("l2_normalization")
def l2_normalization(input: Value, axes: Axes, bias: float = 0.0, epsilon: float = 0.0) -> Value:
    return _divided(input, ops.sqrt(ops.reduce("sum", input * input, axes)), bias, epsilon)


def _divided(x: Value, norm: Value, bias: float, epsilon: float) -> Value:
    return x / ops.maximum(norm + bias if bias else norm, epsilon)


@reads("tract_core_rms_norm", "tract_transformers_rms_norm")
def rms_norm(r: Context, input: Value, axis: Axis, eps: float = 1e-6) -> Value:
    last = ops.move_axis(input, axis, -1)
    return ops.move_axis(r.b.apply(ops.RmsNorm(input.rank - 1, eps), last), -1, axis)


@reads("tract_core_scaled_rms_norm")
def scaled_rms_norm(
    r: Context, input: Value, scale: Value, axis: Axis, eps: float = 1e-6, out_dt: str | None = None
) -> Term:
    y = rms_norm(r, ops.widened(input), axis, eps)
    y = y * ops.on_axis(retyped(scale, y.dtype), axis, y.rank)
    return quantization.convert(r, y, quantization.parse_type(out_dt) if out_dt else input.dtype)
