"""Lowers onnxruntime's QLinear operators: dequantize, compute in floats, and quantize again."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.errors import GraphError
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.geometry import pad_for_ceil_mode, window_of
from nnef_io.frontends.onnx.lower.operands import Ints
from nnef_io.frontends.onnx.lower.quantized import dequantize_linear, quantize_linear
from nnef_io.frontends.onnx.registry import MICROSOFT, lowers
from nnef_io.ir.graph import Value

lowers("QuantizeLinear", domain=MICROSOFT)(quantize_linear)
lowers("DequantizeLinear", domain=MICROSOFT)(dequantize_linear)


def _requantize(b: OnnxBuilder, y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return quantize_linear(b, y, scale, zero or ops.like(0, like))


def _lower_binary(operator: str, name: str) -> None:
    @lowers(operator, domain=MICROSOFT)
    def binary(
        b: OnnxBuilder,
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        y: Value,
        y_scale: Value,
        y_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        left = dequantize_linear(b, x, x_scale, x_zero)
        right = dequantize_linear(b, y, y_scale, y_zero)
        return _requantize(b, ops.binary(name, left, right), scale, zero, x)


_lower_binary("QLinearAdd", "add")
_lower_binary("QLinearMul", "mul")


@lowers("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(
    b: OnnxBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
) -> Value:
    return _requantize(b, ops.sigmoid(dequantize_linear(b, x, x_scale, x_zero)), scale, zero, x)


@lowers("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(
    b: OnnxBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = b.apply(ops.LeakyRelu(alpha), dequantize_linear(b, x, x_scale, x_zero))
    return _requantize(b, y, scale, zero, x)


@lowers("QLinearSoftmax", domain=MICROSOFT)
def softmax(
    b: OnnxBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    opset_: int,
    axis: int = -1,
) -> Value:
    """Lower QLinearSoftmax. Its `opset` attribute is that of the Softmax which it replaces.

    The output scale is adjusted so that 1.0 is a whole number of quantization steps.
    """
    axes = [axis] if opset_ >= 13 else range(x.axis(axis), x.rank)
    y = ops.softmax(dequantize_linear(b, x, x_scale, x_zero), axes)
    return quantize_linear(b, y, 1 / ops.floor(1 / scale), zero)


@lowers("QLinearConcat", domain=MICROSOFT)
def concat(b: OnnxBuilder, scale: Value, zero: Value, *parts: Value, axis: int) -> Value:
    if not parts or len(parts) % 3:
        raise GraphError("each of its parts needs a scale and a zero point")
    reals = (dequantize_linear(b, *parts[i : i + 3]) for i in range(0, len(parts), 3))
    return ops.concat([quantize_linear(b, x, scale, zero) for x in reals], axis)


@lowers("QLinearWhere", domain=MICROSOFT)
def where(
    b: OnnxBuilder,
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    left, right = dequantize_linear(b, x, x_scale, x_zero), dequantize_linear(b, y, y_scale, y_zero)
    return quantize_linear(b, ops.where(condition, left, right), scale, zero)


@lowers("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_pool(
    b: OnnxBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    scale: Value,
    zero: Value,
    *,
    channels_last: int = 0,
) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    y = ops.reduce("mean", dequantize_linear(b, x, x_scale, x_zero), axes)
    return quantize_linear(b, y, scale, zero)


@lowers("QLinearAveragePool", domain=MICROSOFT)
def pool(
    b: OnnxBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Lower QLinearAveragePool. Unlike AveragePool, it counts what `ceil_mode` adds as padding."""
    axis = -1 if channels_last else 1
    real = ops.move_axis(dequantize_linear(b, x, x_scale, x_zero), axis, 1)
    window = window_of(real.shape[2:], kernel_shape, strides, (), pads, auto_pad)
    if ceil_mode and not auto_pad.startswith("SAME"):
        window = pad_for_ceil_mode(window, real.shape[2:])
    y = ops.pool("padded_mean" if count_include_pad else "mean", real, window)
    return _requantize(b, ops.move_axis(y, 1, axis), scale, zero, x)
