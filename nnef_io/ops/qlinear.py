"""Matmuls and convolutions whose operands are quantized, together with their scales.

Each has two forms. `decompose` sums integers exactly and rescales the sums, as onnxruntime does.
`in_floats` dequantizes, computes in floats and quantizes, so its result can be off by one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, type_name
from nnef_io.ops.elementwise import cast, clamp, highest, lowest, round_even
from nnef_io.ops.layout import on_axis, unsqueeze
from nnef_io.ops.linear import matmul
from nnef_io.ops.quantized import Dequantize, IntegerConv, IntegerMatMul, Quantize
from nnef_io.ops.window import Window, conv


@dataclass(frozen=True)
class QLinear(Composite):
    """The base of `QLinearMatMul` and `QLinearConv`. A per-tensor scale or zero point has rank 0.

    The optional bias holds i32 values at the scale of the sums, which is `x_scale * w_scale`.
    """

    operands = ("x", "x_scale", "x_zero", "w", "w_scale", "w_zero", "y_scale", "y_zero", "bias")
    in_floats: ClassVar[Callable[..., Value]]


@dataclass(frozen=True)
class QLinearMatMul(QLinear):
    """Compute `alpha * (x @ w + bias)`. If `y_zero` is a float, the result is not rounded."""

    name = "qlinear_matmul"
    alpha: float = 1.0

    def decompose(self, *operands: Value) -> Value:
        x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
        total = x.builder.apply(IntegerMatMul(), x, w, x_zero, w_zero)
        if bias:
            total = total + bias[0]
        by_row = unsqueeze(x_scale, 1) if x_scale.rank == 1 else x_scale
        if self.alpha != 1:
            by_row = by_row * self.alpha
        return _requantized(total, by_row * w_scale / y_scale, y_zero)

    def in_floats(self, *operands: Value) -> Value:
        x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
        y = matmul(_dequantized(x, x_scale, x_zero, -2), _dequantized(w, w_scale, w_zero, -1))
        if bias:
            y = y + _dequantized_bias(bias[0], x_scale * w_scale)
        return _quantized(y if self.alpha == 1 else y * self.alpha, y_scale, y_zero)


@dataclass(frozen=True)
class QLinearConv(QLinear):
    """A convolution whose filters may have a scale and a zero point for each output channel."""

    name = "qlinear_conv"
    window: Window
    groups: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "window", Window(*self.window))  # a file gives a plain tuple

    def decompose(self, *operands: Value) -> Value:
        x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
        total = x.builder.apply(IntegerConv(self.window, self.groups), x, w, x_zero, w_zero)
        if bias:
            total = total + on_axis(bias[0], 1, x.rank)
        return _requantized(total, x_scale * on_axis(w_scale, 1, x.rank) / y_scale, y_zero)

    def in_floats(self, *operands: Value) -> Value:
        x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
        image, filters = _dequantized(x, x_scale, x_zero, 1), _dequantized(w, w_scale, w_zero, 0)
        addend = _dequantized_bias(bias[0], x_scale * w_scale) if bias else None
        return _quantized(conv(image, filters, addend, self.window, self.groups), y_scale, y_zero)


def _requantized(total: Value, factor: Value, zero: Value) -> Value:
    scaled = cast(total, F32) * factor
    if zero.dtype.kind == "f":
        return scaled
    rounded = round_even(scaled) + cast(zero, F32)
    return cast(clamp(rounded, lowest(zero.dtype), highest(zero.dtype)), zero.dtype)


def _quantized(y: Value, scale: Value, zero: Value) -> Value:
    if zero.dtype.kind == "f":
        return y if scale.scalar == 1 else y / scale
    op = Quantize(int(lowest(zero.dtype)), int(highest(zero.dtype)), 0)
    return y.builder.apply(op, y, scale, zero)


def _dequantized(x: Value, scale: Value, zero: Value, axis: int) -> Value:
    """Dequantize an operand. A scale or zero point that is a vector lies along `axis`."""
    if max(scale.rank, zero.rank) > 1:
        return (cast(x, scale.dtype) - cast(zero, scale.dtype)) * scale
    return x.builder.apply(Dequantize(type_name(scale.dtype), max(axis, -x.rank)), x, scale, zero)


def _dequantized_bias(bias: Value, scale: Value) -> Value:
    """Dequantize a bias, which has the channels on its last axis."""
    if scale.rank and bias.shape[-1:] != scale.shape:
        return cast(bias, scale.dtype) * scale
    return bias.builder.apply(Dequantize(type_name(scale.dtype), -1), bias, scale)
