"""Builds in f64 the functions that onnxruntime has only in f32."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from nnef_io import ops
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64, I64
from nnef_io.weights.tensors import InMemory, Weight

_ERF_STEPS = 64
_ERF_TERMS = 8
_ERF_END = 6  # from here on erf is 1 in double precision
_LARGE = 1e9  # from here on, 1 + x * x rounds to x * x


@cache
def _erf_series() -> Weight:
    """Tabulate erf's Taylor coefficients at evenly spaced points, by Hermite's recurrence."""
    points = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    slope = 2 / math.sqrt(math.pi) * np.exp(-points * points)
    derivatives = [np.array([math.erf(point) for point in points]), slope]
    for n in range(_ERF_TERMS - 2):
        derivatives.append(-2 * (points * derivatives[-1] + n * derivatives[-2]))
    return InMemory(np.stack([d / math.factorial(n) for n, d in enumerate(derivatives)], 1))


def _erf(x: Value) -> Value:
    size = ops.where(abs(x) > _ERF_END, _ERF_END, abs(x))
    nearest = ops.round_even(size * _ERF_STEPS)
    series = ops.gather(x.builder.constant(_erf_series()), ops.cast(nearest, I64))
    step, total = size - nearest / _ERF_STEPS, ops.pick(series, -1, _ERF_TERMS - 1)
    for term in reversed(range(_ERF_TERMS - 1)):
        total = total * step + ops.pick(series, -1, term)
    return ops.sign(x) * total


def _atan(x: Value) -> Value:
    """Compute atan in f32, and correct it in f64. The error is so small that it equals its tan."""
    x = ops.where(abs(x) > 1e30, ops.sign(x) * 1e30, x)
    guess = ops.cast(ops.unary("atan", ops.cast(x, F32)), F64)
    sine, cosine = ops.sin(guess), ops.cos(guess)
    return guess + (x * cosine - sine) / (cosine + x * sine)


def _cosh(x: Value) -> Value:
    root = ops.exp(abs(x) * 0.5)  # exp(x) overflows before cosh(x) does
    return root * 0.5 * root + 0.5 / root / root


def _inverse_hyperbolic(size: Value, excess: Value) -> Value:
    return ops.where(size > _LARGE, ops.log(size) + math.log(2), ops.log1p(excess))


def _asinh(x: Value) -> Value:
    return ops.sign(x) * _inverse_hyperbolic(abs(x), abs(x) + x * x / (1 + ops.sqrt(1 + x * x)))


def _acosh(x: Value) -> Value:
    return _inverse_hyperbolic(x, x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + ops.exp(-x)),  # onnxruntime's own loses small results
    "tan": lambda x: ops.sin(x) / ops.cos(x),
    "atan": _atan,
    "asin": lambda x: _atan(x / ops.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * _atan(ops.sqrt((1 - x) / (1 + x))),
    "cosh": _cosh,
    "sinh": lambda x: ops.tanh(x) * _cosh(x),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: (ops.log1p(x) - ops.log1p(-x)) * 0.5,
}
