"""Normalization layers. They compute in f32 when their input is f16."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ops.elementwise import cast, recip, sqrt, widened
from nnef_io.ops.layout import on_axis, reshape
from nnef_io.ops.reduction import reduce
from nnef_io.ops.window import Window, pool


def standardize(x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    """Return `x` with mean 0 and variance 1 over the axes, its mean, and `1 / deviation`."""
    axes, wide = tuple(axes), widened(x)
    mean = reduce("mean", wide, axes)
    centred = wide - mean
    inverse = recip(sqrt(reduce("mean", centred * centred, axes) + epsilon))
    return cast(centred * inverse, x.dtype), mean, inverse


@dataclass(frozen=True)
class LayerNorm(Composite):
    """Standardize over `axis` and all later axes, then apply a scale and an optional bias."""

    name = "layer_norm"
    operands = ("x", "scale", "bias")
    axis: int
    epsilon: float

    def decompose(self, x: Value, scale: Value, bias: Value | None = None) -> Value:
        wide = widened(x)
        y = standardize(wide, range(self.axis, x.rank), self.epsilon)[0] * widened(scale)
        return cast(y if bias is None else y + widened(bias), x.dtype)


@dataclass(frozen=True)
class RmsNorm(Composite):
    """Divide by the root mean square over `axis` and all later axes. There is no scale."""

    name = "rms_norm"
    axis: int
    epsilon: float

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        power = reduce("mean", wide * wide, range(self.axis, x.rank))
        return cast(wide * recip(sqrt(power + self.epsilon)), x.dtype)


@dataclass(frozen=True)
class BatchNorm(Composite):
    """Normalize with a given scale, bias, mean and variance for each channel."""

    name = "batch_norm"
    operands = ("x", "scale", "bias", "mean", "variance")
    epsilon: float

    def decompose(self, x: Value, *parameters: Value) -> Value:
        wide = widened(x)
        channel = min(1, x.rank - 1)
        scale, bias, mean, variance = (
            cast(on_axis(p, channel, x.rank), wide.dtype) for p in parameters
        )
        return cast((wide - mean) * (scale / sqrt(variance + self.epsilon)) + bias, x.dtype)


@dataclass(frozen=True)
class InstanceNorm(Composite):
    """Standardize each channel of each sample, then apply a scale and a bias for each channel."""

    name = "instance_norm"
    operands = ("x", "scale", "bias")
    epsilon: float

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        y = standardize(x, range(2, x.rank), self.epsilon)[0]
        return y * on_axis(scale, 1, x.rank) + on_axis(bias, 1, x.rank)


@dataclass(frozen=True)
class GroupNorm(Composite):
    """Standardize each group of channels, then apply a scale and a bias for each channel."""

    name = "group_norm"
    operands = ("x", "scale", "bias")
    groups: int
    epsilon: float

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        members = dims.exact_quotient(x.shape[x.axis(1)], self.groups)
        if members is None:
            raise ShapeError(f"the channels of {x.type} do not form {self.groups} groups")
        grouped = reshape(x, [x.shape[0], self.groups, members, *x.shape[2:]])
        y = reshape(standardize(grouped, range(2, grouped.rank), self.epsilon)[0], x.shape)
        return y * on_axis(scale, 1, x.rank) + on_axis(bias, 1, x.rank)


@dataclass(frozen=True)
class Lrn(Composite):
    """Apply local response normalization across channels, as ONNX's LRN does."""

    name = "lrn"
    size: int
    alpha: float
    beta: float
    bias: float

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        rows = [x.shape[0], 1, x.shape[x.axis(1)], dims.product(x.shape[2:])]
        around = ((self.size - 1) // 2, self.size // 2)
        window = Window((self.size, 1), (1, 1), (1, 1), (around, (0, 0)))
        power = reshape(pool("padded_mean", reshape(wide * wide, rows), window), x.shape)
        return cast(wide / (power * self.alpha + self.bias) ** self.beta, x.dtype)
