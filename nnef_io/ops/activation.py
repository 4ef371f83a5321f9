"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Trait
from nnef_io.ir.types import F16
from nnef_io.ops.elementwise import (
    cast,
    clamp,
    equal,
    erf,
    exp,
    log,
    relu,
    sigmoid,
    tanh,
    where,
    widened,
)
from nnef_io.ops.reduction import reduce


@dataclass(frozen=True)
class Softmax(Composite):
    """Compute the softmax over all the given axes together."""

    name = "softmax"
    axes: tuple[int, ...]

    def decompose(self, x: Value) -> Value:
        if x.dtype == F16:  # keep it a Softmax, since a back end may have its own for f32
            return cast(softmax(widened(x), self.axes), F16)
        weights = exp(x - reduce("max", x, self.axes))
        return weights / reduce("sum", weights, self.axes)


@dataclass(frozen=True)
class LogSoftmax(Composite):
    """Compute the logarithm of the softmax over all the given axes together.

    The largest element adds 1 to the sum. `log1p` adds that 1, so a result near 0 stays accurate.
    """

    name = "log_softmax"
    axes: tuple[int, ...]

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        shifted = wide - reduce("max", wide, self.axes)
        is_top = shifted >= 0
        ties = reduce("sum", cast(is_top, wide.dtype), self.axes) - 1
        others = reduce("sum", where(is_top, 0, exp(shifted)), self.axes) + ties
        return cast(shifted - log1p(others), x.dtype)


@dataclass(frozen=True)
class Gelu(Composite):
    """Compute GELU with the error function, or with tanh if `approximate` is set.

    The steps are in the only order that tract fuses into one kernel.
    """

    name = "gelu"
    approximate: bool = False
    traits = Trait.ELEMENTWISE

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        if self.approximate:
            gate = tanh((wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi))
        else:
            gate = erf(wide * math.sqrt(0.5))
        return cast((wide * 0.5) * (gate + 1), x.dtype)


@dataclass(frozen=True)
class Silu(Composite):
    """Compute `x * sigmoid(x)`."""

    name = "silu"
    traits = Trait.ELEMENTWISE

    def decompose(self, x: Value) -> Value:
        return x * sigmoid(x)


@dataclass(frozen=True)
class LeakyRelu(Composite):
    """Multiply the negative elements by `alpha`, and keep the others."""

    name = "leaky_relu"
    alpha: float
    traits = Trait.ELEMENTWISE

    def decompose(self, x: Value) -> Value:
        return where(x < 0, x * self.alpha, x)


@dataclass(frozen=True)
class Elu(Composite):
    """Compute ELU and multiply it by `gamma`. With a `gamma` other than 1, this is SELU."""

    name = "elu"
    alpha: float = 1.0
    gamma: float = 1.0
    traits = Trait.ELEMENTWISE

    def decompose(self, x: Value) -> Value:
        y = where(x < 0, (exp(x) - 1) * self.alpha, x)
        return y if self.gamma == 1 else y * self.gamma


@dataclass(frozen=True)
class HardSigmoid(Composite):
    """Compute `alpha * x + beta`, clamped between 0 and 1."""

    name = "hard_sigmoid"
    alpha: float
    beta: float
    traits = Trait.ELEMENTWISE

    def decompose(self, x: Value) -> Value:
        return clamp(x * self.alpha + self.beta, 0, 1)


@dataclass(frozen=True)
class HardSwish(Composite):
    """Multiply `x` by `x / 6 + 0.5`, with that factor clamped between 0 and 1."""

    name = "hard_swish"
    traits = Trait.ELEMENTWISE

    def decompose(self, x: Value) -> Value:
        return x * clamp(x * (1 / 6) + 0.5, 0, 1)


@dataclass(frozen=True)
class Softplus(Composite):
    """Compute `log(1 + exp(x))`, in a form that does not overflow."""

    name = "softplus"
    traits = Trait.ELEMENTWISE

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        return cast(relu(wide) + log1p(exp(-abs(wide))), x.dtype)


@dataclass(frozen=True)
class Mish(Composite):
    """Compute `x * tanh(softplus(x))`."""

    name = "mish"
    traits = Trait.ELEMENTWISE

    def decompose(self, x: Value) -> Value:
        return x * tanh(Softplus().decompose(x))


def softmax(x: Value, axes: Iterable[int]) -> Value:
    """Return the softmax of `x`, taken over all the given axes together."""
    return x.builder.apply(Softmax(tuple(sorted({x.axis(axis) for axis in axes}))), x)


def log_softmax(x: Value, axes: Iterable[int]) -> Value:
    """Return the logarithm of the softmax of `x`, taken over all the given axes together."""
    return x.builder.apply(LogSoftmax(tuple(sorted({x.axis(axis) for axis in axes}))), x)


def log1p(x: Value) -> Value:
    """Compute `log(1 + x)`, accurately even for a small `x`."""
    wide = widened(x)
    rounded = wide + 1
    # The quotient corrects for the rounding of `1 + x`.
    near_zero = where(equal(rounded, 1), wide, log(rounded) * (wide / (rounded - 1)))
    return cast(where(abs(wide) < 0.5, near_zero, log(rounded)), x.dtype)


def expm1(x: Value) -> Value:
    """Compute `exp(x) - 1`, accurately even for a small `x`."""
    wide = widened(x)
    rounded = exp(wide)
    # The quotient corrects for the rounding of `exp(x)`.
    near_zero = where(equal(rounded, 1), wide, (rounded - 1) * (wide / log(rounded)))
    return cast(where(abs(wide) < 0.5, near_zero, rounded - 1), x.dtype)
