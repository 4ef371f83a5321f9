"""Lowers the activation functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nnef_io import ops
from nnef_io.frontends.onnx.lower.arithmetic import align_at_axis
from nnef_io.frontends.onnx.lower.operands import one_of
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F64


def _hardmax(x: Value, axes: Iterable[int]) -> Value:
    first, *others = axes
    rows = ops.flatten(x, first, first + len(others) + 1)
    positions = ops.iota(x.builder, rows.shape[first], first, rows.rank)
    is_largest = ops.equal(positions, ops.arg_reduce("max", rows, first))
    is_largest &= ops.equal(rows, ops.reduce("max", rows, [first]))  # false in a row with NaN
    return ops.reshape(ops.cast(is_largest, x.dtype), x.shape)


def _lower_over_axes(operator: str, function: Callable[[Value, Iterable[int]], Value]) -> None:
    @lowers(operator, since=13)
    def over_axis(b: Builder, x: Value, *, axis: int = -1) -> Value:
        return function(x, [x.axis(axis)])

    @lowers(operator)
    def over_trailing_axes(b: Builder, x: Value, *, axis: int = 1) -> Value:
        """Normalize over `axis` and every later axis together, as opsets before 13 do."""
        return function(x, range(x.axis(axis), x.rank))


_lower_over_axes("Softmax", ops.softmax)
_lower_over_axes("LogSoftmax", ops.log_softmax)
_lower_over_axes("Hardmax", _hardmax)


@lowers("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str = "none") -> Value:
    return b.apply(ops.Gelu(one_of(approximate, ("none", "tanh"), "approximation") == "tanh"), x)


@lowers("Swish")
def swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.apply(ops.Silu(), x) if alpha == 1 else x * ops.sigmoid(x * alpha)


@lowers("GeGLU", since=29)
def geglu(b: Builder, gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return ops.cast(gelu(b, ops.widened(gate), approximate=approximate) * ops.widened(x), x.dtype)


@lowers("SwiGLU", since=28)
def swiglu(b: Builder, gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return swish(b, gate, alpha=alpha) * x


@lowers("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.apply(ops.LeakyRelu(alpha), x)


@lowers("PRelu", since=7)
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return ops.where(x < 0, x * slope, x)


@lowers("PRelu")
def prelu_by_channel(b: Builder, x: Value, slope: Value) -> Value:
    """Lower PRelu before opset 7, where a 1-D slope has one element for each channel."""
    return prelu(b, x, align_at_axis(slope, x, 1) if slope.rank == 1 < x.rank else slope)


@lowers("Elu")
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.apply(ops.Elu(alpha), x)


@lowers("Selu")
def selu(b: Builder, x: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return b.apply(ops.Elu(alpha, gamma), x)


@lowers("Celu")
def celu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return ops.relu(x) + ops.minimum(ops.expm1(x / alpha) * alpha, 0)


@lowers("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.apply(ops.HardSigmoid(alpha, beta), x)


@lowers("HardSwish")
def hard_swish(b: Builder, x: Value) -> Value:
    return b.apply(ops.HardSwish(), x)


@lowers("Softplus")
def softplus(b: Builder, x: Value) -> Value:
    return b.apply(ops.Softplus(), x)


@lowers("Mish")
def mish(b: Builder, x: Value) -> Value:
    return b.apply(ops.Mish(), x)


@lowers("Softsign")
def softsign(b: Builder, x: Value) -> Value:
    return x / (abs(x) + 1)


@lowers("ThresholdedRelu")
def thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x > alpha, x, 0)


@lowers("Shrink")
def shrink(b: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.dtype.kind == "f" else ops.cast(x, F64)
    shrunk = ops.where(real < -lambd, real + bias, ops.where(real > lambd, real - bias, 0))
    return ops.cast(shrunk, x.dtype)
