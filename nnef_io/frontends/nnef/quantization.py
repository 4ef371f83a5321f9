"""Parses and converts tract's quantized dtypes, which tensors get from graph.quant or casts."""

from __future__ import annotations

import math
import re

import numpy as np

from nnef_io import ops
from nnef_io.errors import GraphError, UnsupportedError
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import Operation
from nnef_io.frontends.nnef.terms import Quantized, QuantizedType, Term
from nnef_io.ir.graph import Value
from nnef_io.ir.types import DTYPES, F32, I32, I64
from nnef_io.weights.tensors import DType

STANDARD = {
    f"{kind}_quantize" for kind in ("linear", "min_max_linear", "zero_point_linear", "logarithmic")
}
_NAME = re.compile(r"q(i8|u8|i32)\((?:z:(\S+) s:(\S+)|min:(\S+) max:(\S+))\)")


def parse_type(name: str) -> DType | QuantizedType:
    """Parse one of tract's names for a dtype, such as `f32`, `TDim` or `QU8(Z:3 S:0.5)`."""
    lower = name.lower()
    if lower in DTYPES:
        return DTYPES[lower]
    if lower == "tdim":
        return I64
    if lower in ("string", "blob") or lower.startswith("complex"):
        raise UnsupportedError(f"tensors of type {name} are not supported")
    if not (parts := _NAME.fullmatch(lower)):
        raise GraphError(f"{name!r} is not a dtype, such as 'f32', 'i64' or 'bool'")
    if parts[2]:
        return QuantizedType(DTYPES[parts[1]], int(parts[2]), float(parts[3]))
    return _type_for_range(DTYPES[parts[1]], float(parts[4]), float(parts[5]))


def storage(type: DType | QuantizedType) -> DType:
    """Return the dtype in which elements are stored, which for a quantized type is an integer."""
    return type.dtype if isinstance(type, QuantizedType) else type


def _type_for_range(dtype: DType, low: float, high: float) -> QuantizedType:
    scale = float(np.float32((high - low) / 255))
    return QuantizedType(dtype, math.trunc(-(low + high) / (2 * scale)), scale)


def _by_zero_point(
    zero_point: int, scale: float, bits: int, signed: bool, symmetric: bool = False
) -> Term:
    if (bits, signed) not in ((8, True), (8, False), (32, True)):
        raise GraphError("tract's quantized types must be int8, uint8 or int32")
    return f"q{'i' if signed else 'u'}{bits}(z:{zero_point} s:{scale})"


def _by_range(min: float, max: float, bits: int) -> Term:
    return f"qi{bits}(min:{min} max:{max})"


ENTRIES = {
    name: Operation(name, function, raw=False, positional=False)
    for name, function in (
        ("zero_point_linear_quantize", _by_zero_point),
        ("linear_quantize", _by_range),
    )
}
"""The kinds of entry in graph.quant that tract reads. Each returns tract's name for a dtype."""


def real(x: Quantized) -> Value:
    """Dequantize a tensor to f32."""
    b, quantized_type = x.raw.builder, x.type
    fits = (
        ops.lowest(quantized_type.dtype) <= quantized_type.zero <= ops.highest(quantized_type.dtype)
    )
    wide = x.raw if fits else ops.cast(x.raw, I32)
    scale, zero = b.constant(quantized_type.scale, F32), b.constant(quantized_type.zero, wide.dtype)
    return b.apply(ops.Dequantize(), wide, scale, zero)


def convert(r: Context, x: Term, to: DType | QuantizedType) -> Term:
    """Cast a term as tract does. Between integer and quantized dtypes, nothing is rescaled."""
    if isinstance(x, Quantized):
        if x.type == to:
            return x
        x = real(x) if isinstance(to, QuantizedType) or to.kind == "f" else x.raw
    value = r.tensor(x)
    if not isinstance(to, QuantizedType):
        return ops.cast(value, to)
    if value.dtype.kind == "f":
        value = ops.round_even(ops.cast(value, F32) / to.scale + to.zero)
    return r.quantized(ops.cast(value, to.dtype), to)


def typed(r: Context, raw: Value, type: DType | QuantizedType) -> Term:
    """Mark a tensor as quantized if `type` is a quantized dtype, without converting it."""
    return r.quantized(raw, type) if isinstance(type, QuantizedType) else raw
