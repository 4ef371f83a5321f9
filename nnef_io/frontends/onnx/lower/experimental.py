"""Lowers the experimental operators of opsets 1 to 9, which ONNX dropped but onnxruntime runs."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.operands import Floats, Ints, check_rank
from nnef_io.frontends.onnx.lower.slicing import slice_
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value


@lowers("Affine")
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@lowers("Scale")
def scale_(b: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@lowers("ScaledTanh")
def scaled_tanh(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return ops.tanh(x * beta) * alpha


@lowers("ParametricSoftplus")
def parametric_softplus(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.apply(ops.Softplus(), x * beta) * alpha


@lowers("ImageScaler")
def image_scaler(b: Builder, x: Value, *, bias: Floats = (), scale: float = 1.0) -> Value:
    check_rank(x, 4)
    if not bias:
        return x * scale
    return ops.coerce(x, 1, len(bias)) * scale + ops.on_axis(b.constant(bias, x.dtype), 1, 4)


@lowers("Crop")
def crop(b: Builder, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """Cut a border off each image. If given, `scale` is the result's height and width."""
    check_rank(x, 4)
    if len(border) != 4 or len(scale) not in (0, 2):
        raise GraphError("it needs four numbers for its border, and two or none for its scale")
    left, top, right, bottom = border
    for axis, begin, after in (2, top, bottom), (3, left, right):
        x = ops.narrow(x, axis, begin, begin + scale[axis - 2] if scale else x.shape[axis] - after)
    return x


@lowers("DynamicSlice")
def dynamic_slice(
    b: OnnxBuilder, x: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Value:
    return slice_(b, x, starts, ends, axes)
