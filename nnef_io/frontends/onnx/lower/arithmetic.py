"""Lowers elementwise arithmetic, logic and comparisons."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from nnef_io import ops
from nnef_io.errors import ShapeError
from nnef_io.frontends.onnx.lower.operands import one_of, scalar
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64

_UNARY = {
    "Abs": "abs", "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh",
    "Atan": "atan", "Atanh": "atanh", "BitwiseNot": "bitnot", "Ceil": "ceil", "Cos": "cos",
    "Cosh": "cosh", "Exp": "exp", "Floor": "floor", "IsNaN": "is_nan", "Log": "log", "Neg": "neg",
    "Not": "not", "Reciprocal": "recip", "Relu": "relu", "Round": "round_even",
    "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Sinh": "sinh", "Sqrt": "sqrt",
    "Tan": "tan", "Tanh": "tanh",
}  # fmt: skip
_BINARY = {
    "Add": "add", "And": "and", "BitwiseAnd": "bitand", "BitwiseOr": "bitor",
    "BitwiseXor": "bitxor", "Div": "div", "Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge",
    "Less": "lt", "LessOrEqual": "le", "Mul": "mul", "Or": "or", "Sub": "sub", "Xor": "xor",
}  # fmt: skip


def _lower_unary(operator: str, name: str) -> None:
    @lowers(operator)
    def unary(b: Builder, x: Value) -> Value:
        return ops.unary(name, x)


def _lower_binary(operator: str, combine: Callable[[Value, Value], Value]) -> None:
    @lowers(operator, since=7)
    def binary(b: Builder, x: Value, y: Value) -> Value:
        return combine(x, y)

    @lowers(operator)
    def binary_from_axis(
        b: Builder, x: Value, y: Value, *, broadcast: int = 0, axis: int | None = None
    ) -> Value:
        """Lower a binary operator before opset 7, where `y` may align with any axis of `x`."""
        return combine(x, align_at_axis(y, x, axis) if broadcast and axis is not None else y)


def align_at_axis(y: Value, x: Value, axis: int) -> Value:
    """Append axes of size 1 to `y`, so that its first axis broadcasts against `axis` of `x`."""
    trailing = x.rank - x.axis(axis) - y.rank
    if trailing < 0 and y.type.size != 1:
        raise ShapeError(f"{y.type} does not fit {x.type} from axis {axis}")
    return ops.reshape(y, y.shape + (1,) * trailing)


def _power(x: Value, y: Value) -> Value:
    """Return `x ** y` in the dtype of `x`, whatever the dtype of `y`."""
    if x.dtype == y.dtype or (x.dtype.kind != "f" and y.dtype.kind != "f"):
        return x ** ops.cast(y, x.dtype)
    if x.dtype.kind != "f":
        power = ops.cast(x, F64) ** ops.cast(y, F64)
        return ops.cast(power, x.dtype)
    wide = F64 if F64 in (x.dtype, y.dtype) else F32
    return ops.cast(ops.cast(x, wide) ** ops.cast(y, wide), x.dtype)


for _operator, _name in _UNARY.items():
    _lower_unary(_operator, _name)
for _operator, _name in _BINARY.items():
    _lower_binary(_operator, functools.partial(ops.binary, _name))
_lower_binary("Pow", _power)


@lowers("Erf")
def erf(b: Builder, x: Value) -> Value:
    return ops.erf(x) if x.dtype.kind == "f" else ops.cast(ops.erf(ops.cast(x, F32)), x.dtype)


@lowers("Expm1")
def expm1(b: Builder, x: Value) -> Value:
    return ops.expm1(x)


@lowers("Log1p")
def log1p(b: Builder, x: Value) -> Value:
    return ops.log1p(x)


@lowers("IsInf")
def is_inf(b: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return ops.is_inf(x, bool(detect_positive), bool(detect_negative))


@lowers("Mod")
def mod(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return ops.remainder(x, y, truncated=bool(fmod))


@lowers("BitShift")
def bit_shift(b: Builder, x: Value, y: Value, *, direction: str) -> Value:
    return ops.shift(x, y, one_of(direction, ("LEFT", "RIGHT"), "direction") == "LEFT")


@lowers("Max")
def maximum(b: Builder, x: Value, *others: Value) -> Value:
    return functools.reduce(ops.maximum, others, x)


@lowers("Min")
def minimum(b: Builder, x: Value, *others: Value) -> Value:
    return functools.reduce(ops.minimum, others, x)


@lowers("Sum")
def total(b: Builder, x: Value, *others: Value) -> Value:
    return sum(others, x)


@lowers("Mean")
def mean(b: Builder, x: Value, *others: Value) -> Value:
    return ops.cast(sum(map(ops.widened, others), ops.widened(x)) / (len(others) + 1), x.dtype)


@lowers("Where")
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return ops.where(condition, x, y)


@lowers("Clip", since=11)
def clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Lower Clip. For floats, an omitted bound is the largest finite number of its sign.

    Values that are computed from shapes are finite already, so they need no such bound.
    """
    largest = float(np.finfo(x.dtype).max) if x.dtype.kind == "f" and x.elements is None else 0
    if low is not None or largest:
        x = ops.maximum(x, -largest if low is None else scalar(low))
    if high is not None or largest:
        x = ops.minimum(x, largest if high is None else scalar(high))
    return x


@lowers("Clip")
def clip_by_attributes(
    b: Builder, x: Value, *, min: float | None = None, max: float | None = None
) -> Value:
    return clip(b, x, *(None if bound is None else ops.like(bound, x) for bound in (min, max)))
