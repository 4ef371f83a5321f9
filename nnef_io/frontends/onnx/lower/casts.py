"""Lowers the casts, including those to dtypes that NNEF lacks."""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.frontends.onnx import elements
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.lower.operands import one_of
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, F64, I64
from nnef_io.ops.arithmetic import round_to_power_of_two


@lowers("Cast", since=6)
def cast(b: OnnxBuilder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if b.element(x) == to:
        return x
    dtype = elements.holder(to)
    if to not in elements.NARROW:
        y = ops.cast(x, dtype)
    elif dtype.kind != "f":
        low, high = elements.integer_range(to)
        whole = ops.cast(ops.round_even(x) if x.dtype.kind == "f" else x, I64)
        y = ops.cast(((whole - low) & (high - low)) + low, dtype)
    elif to == elements.E8M0:
        y = _to_exponent(x, bool(saturate), one_of(round_mode, ("up", "down", "nearest"), "mode"))
    else:
        y = to_narrow_float(x, to, bool(saturate))
    return b.as_element(y, to)


@lowers("CastLike")
def cast_like(
    b: OnnxBuilder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return cast(b, x, to=b.element(like), saturate=saturate, round_mode=round_mode)


def to_narrow_float(x: Value, element: int, saturate: bool) -> Value:
    """Round `x` to the nearest value of a small float type, such as float8. The result is f32."""
    import ml_dtypes

    narrow = elements.NARROW[element]
    format = ml_dtypes.finfo(narrow.dtype)  # type: ignore[no-untyped-call]
    rounded, largest = ops.round_to_format(x, format.nmant, format.minexp), float(format.max)
    if element == elements.BFLOAT16:  # it overflows where f32 does
        return rounded
    if saturate or narrow.bits < 8:
        return ops.where(ops.is_nan(rounded), rounded, ops.clamp(rounded, -largest, largest))
    beyond = ops.sign(rounded) * math.inf if narrow.name == "float8_e5m2" else math.nan
    return ops.where(abs(rounded) > largest, beyond, rounded)


def _to_exponent(x: Value, saturate: bool, mode: str) -> Value:
    """Round the magnitude of `x` to float8_e8m0, which has only powers of two and NaN."""
    power, least, most = round_to_power_of_two(abs(ops.cast(x, F64)), mode), 2.0**-127, 2.0**127
    invalid = ops.is_nan(power) if saturate else ~((power >= least) & (power <= most))
    return ops.cast(ops.where(invalid, math.nan, ops.clamp(power, least, most)), F32)


@lowers("BitCast")
def bit_cast(b: OnnxBuilder, x: Value, *, to: int) -> Value:
    dtype = elements.holder(to)
    if narrow := elements.NARROW.get(to) or elements.NARROW.get(b.element(x)):
        raise UnsupportedError(f"NNEF lacks {narrow.name}, so its bits cannot be reinterpreted.")
    if dtype.itemsize != x.dtype.itemsize:
        raise ShapeError(f"the elements of {x.type} differ in size from {dtype}")
    return ops.reinterpret(x, dtype)
