"""Lowers linear quantization, and the operators on quantized tensors."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower import casts
from nnef_io.frontends.onnx.lower.blocks import packed_matrix
from nnef_io.frontends.onnx.lower.geometry import filter_size, window_of
from nnef_io.frontends.onnx.lower.operands import Ints, scalar
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I32, U8, type_name
from nnef_io.ops.dynamic_quantization import dynamic_range
from nnef_io.ops.qlinear import QLinearConv, QLinearMatMul
from nnef_io.ops.quantized import align_parameter


def scalar_if_single(parameter: Value) -> Value:
    return scalar(parameter) if parameter.type.size == 1 else parameter


def _zero_point(zero: Value | None, x: Value) -> Value:
    return ops.like(0, x) if zero is None else scalar_if_single(zero)


@lowers("QuantizeLinear")
def quantize_linear(
    b: OnnxBuilder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    element = b.element(zero) if zero is not None else output_dtype or elements.UINT8
    dtype, scale = elements.holder(element), scalar_if_single(scale)
    zero = b.constant(0, dtype) if zero is None else scalar_if_single(zero)
    axis = x.axis(axis) if scale.rank else 0
    if precision:
        x, scale = (casts.cast(b, v, to=precision) for v in (x, scale))
    if dtype.kind == "f":
        step, offset = (
            ops.cast(align_parameter(p, x, axis, block_size), F32) for p in (scale, zero)
        )
        y = casts.to_narrow_float(ops.cast(x, F32) / step + offset, element, bool(saturate))
    else:
        y = b.apply(
            ops.Quantize(*elements.integer_range(element), axis, block_size), x, scale, zero
        )
    return b.as_element(y, element)


@lowers("DequantizeLinear")
def dequantize_linear(
    b: OnnxBuilder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    element = output_dtype or b.element(scale)
    element = elements.FLOAT if element == elements.E8M0 else element
    parameters = [scalar_if_single(p) for p in (scale, zero) if p is not None]
    axis = x.axis(axis) if parameters[0].rank else 0
    if matrix := packed_matrix(b, x, parameters, axis, block_size):
        return b.as_element(ops.cast(matrix, elements.holder(element)), element)
    op = ops.Dequantize(type_name(elements.holder(element)), axis, block_size)
    return b.as_element(b.apply(op, x, *parameters), element)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: OnnxBuilder, x: Value) -> list[Value]:
    scale, zero_point = dynamic_range(x)
    zero = ops.cast(zero_point, U8)
    return [b.apply(ops.Quantize(0, 255, 0), x, scale, zero), scale, zero]


@lowers("MatMulInteger")
def matmul_integer(
    b: OnnxBuilder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    x, y = ops.agree((x, x.axis(-1)), (y, max(y.rank - 2, 0)))
    return b.apply(ops.IntegerMatMul(), x, y, _zero_point(x_zero, x), _zero_point(y_zero, y))


@lowers("QLinearMatMul")
def qlinear_matmul(
    b: OnnxBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    x_scale, y_scale, scale = (ops.widened(scalar_if_single(s)) for s in (x_scale, y_scale, scale))
    if x.dtype.kind != "f" and y.dtype.kind != "f" and zero.dtype.kind != "f":
        x, y = ops.agree((x, x.axis(-1)), (y, max(y.rank - 2, 0)))
        factors = x, x_scale, scalar_if_single(x_zero), y, y_scale, scalar_if_single(y_zero)
        return b.apply(QLinearMatMul(), *factors, scale, scalar_if_single(zero))
    by_row = ops.unsqueeze(x_scale, 1) if x_scale.rank == 1 else x_scale
    left = ops.cast(x, F32) - ops.reshape(ops.cast(x_zero, F32), by_row.shape)
    right = ops.cast(y, F32) - ops.cast(scalar_if_single(y_zero), F32)
    return quantize_linear(b, ops.matmul(left, right) * by_row * y_scale, scale, zero)


@lowers("ConvInteger")
def conv_integer(
    b: OnnxBuilder,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    size = filter_size(w, kernel_shape)
    op = ops.IntegerConv(window_of(x.shape[2:], size, strides, dilations, pads, auto_pad), group)
    return b.apply(op, x, w, _zero_point(x_zero, x), _zero_point(w_zero, w))


@lowers("QLinearConv")
def qlinear_conv(
    b: OnnxBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    size = filter_size(w, kernel_shape)
    op = QLinearConv(window_of(x.shape[2:], size, strides, dilations, pads, auto_pad), group)
    operands = [x, scalar(x_scale), scalar_if_single(x_zero)]
    operands += [w, scalar_if_single(w_scale), scalar_if_single(w_zero)]
    operands += [scalar(scale), scalar(zero)]
    if bias is not None:
        operands.append(ops.cast(bias, I32))
    return b.apply(op, *operands)
