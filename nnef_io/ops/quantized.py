"""Linear quantization, and integer matmuls and convolutions."""

from __future__ import annotations

import math
from dataclasses import dataclass

from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.types import DTYPES, F32, F64, I32, type_name
from nnef_io.ops.elementwise import cast, clamp, highest, lowest, round_even, widened
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import coerce, on_axis, reshape, unsqueeze
from nnef_io.ops.linear import matmul
from nnef_io.ops.sizes import iota
from nnef_io.ops.window import Window, conv


def align_parameter(parameter: Value, x: Value, axis: int, block: int) -> Value:
    """Shape a per-tensor, per-axis or per-block scale or zero point to broadcast against `x`."""
    if parameter.type.size == 1:
        return reshape(parameter, [])
    axis = x.axis(axis)
    if not block:
        return coerce(on_axis(parameter, axis, x.rank), axis, x.shape[axis])
    parameter = coerce(parameter, axis, dims.ceil_divide(x.shape[axis], block))
    return gather(parameter, iota(x.builder, x.shape[axis]) / block, axis)


@dataclass(frozen=True)
class Quantize(Composite):
    """Quantize as ONNX's QuantizeLinear does, and clamp the result between `low` and `high`."""

    name = "quantize"
    operands = ("x", "scale", "zero_point")
    low: int
    high: int
    axis: int = 1
    block: int = 0

    def decompose(self, x: Value, scale: Value, zero_point: Value) -> Value:
        wide = widened(x) if x.dtype.kind == "f" else cast(x, F32)
        step, zero = (
            cast(align_parameter(p, x, self.axis, self.block), wide.dtype)
            for p in (scale, zero_point)
        )
        quantized = round_even(wide / step) + zero
        if (self.low, self.high) != (lowest(zero_point.dtype), highest(zero_point.dtype)):
            quantized = clamp(quantized, self.low, self.high)  # otherwise the cast saturates
        return cast(quantized, zero_point.dtype)


@dataclass(frozen=True)
class Dequantize(Composite):
    """Compute `(x - zero_point) * scale` in the dtype named `to`, as ONNX's DequantizeLinear does.

    It is never folded, so that weights stay quantized in the file.
    """

    name = "dequantize"
    operands = ("x", "scale", "zero_point")
    to: str = "f32"
    axis: int = 1
    block: int = 0
    foldable = False

    def decompose(self, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
        step = widened(align_parameter(scale, x, self.axis, self.block))
        quantized = cast(x, step.dtype)
        if zero_point is not None:
            quantized = quantized - cast(
                align_parameter(zero_point, x, self.axis, self.block), step.dtype
            )
        return cast(quantized * step, DTYPES[self.to])


@dataclass(frozen=True)
class FakeQuantize(Composite):
    """Quantize and dequantize again, with one scale and one zero point for the whole tensor."""

    name = "fake_quantize"
    operands = ("x", "scale", "zero_point")
    low: int
    high: int

    def decompose(self, x: Value, scale: Value, zero_point: Value) -> Value:
        quantized = x.builder.apply(Quantize(self.low, self.high, 0), x, scale, zero_point)
        return x.builder.apply(Dequantize(type_name(x.dtype), 0), quantized, scale, zero_point)


@dataclass(frozen=True)
class IntegerMatMul(Composite):
    """Compute `(a - a_zero) @ (b - b_zero)` exactly in i32, for 8-bit matrices.

    A zero point that is a vector has one element for each row of `a`, or each column of `b`.
    """

    name = "integer_matmul"
    operands = ("a", "b", "a_zero", "b_zero")

    def decompose(self, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
        rows = unsqueeze(a_zero, 1) if a_zero.rank == 1 and a.rank > 1 else a_zero
        return matmul(cast(a, I32) - cast(rows, I32), cast(b, I32) - cast(b_zero, I32))


@dataclass(frozen=True)
class IntegerConv(Composite):
    """Convolve `x - x_zero` with `w - w_zero` exactly in i32, for 8-bit tensors."""

    name = "integer_conv"
    operands = ("x", "w", "x_zero", "w_zero")
    window: Window
    groups: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "window", Window(*self.window))  # a file gives a plain tuple

    def decompose(self, x: Value, w: Value, x_zero: Value, w_zero: Value) -> Value:
        largest_sum = 255 * 255 * math.prod(w.type.fixed_shape[1:])
        exact = F32 if largest_sum < 2**24 else F64
        return cast(self.sums_in_floats(*(cast(v, exact) for v in (x, w, x_zero, w_zero))), I32)

    def sums_in_floats(self, x: Value, w: Value, x_zero: Value, w_zero: Value) -> Value:
        """Compute the convolution from operands that are already cast to floats, and round it."""
        image, filters = x - reshape(x_zero, []), w - align_parameter(w_zero, w, 0, 0)
        return round_even(conv(image, filters, None, self.window, self.groups))
