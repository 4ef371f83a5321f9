"""Element-wise functions that are built from others: remainders, rounding and float formats."""

from __future__ import annotations

import math

import numpy as np

from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.symbolic_values import is_small
from nnef_io.ir.types import BOOL, F32, F64, I64
from nnef_io.ops.elementwise import (
    binary,
    cast,
    clamp,
    differ,
    equal,
    floor,
    is_nan,
    like,
    log,
    maximum,
    round_even,
    sign,
    where,
)
from nnef_io.ops.indexing import gather
from nnef_io.ops.layout import reshape
from nnef_io.ops.sizes import known_dims
from nnef_io.weights.tensors import DType


def remainder(x: Value, y: Value, truncated: bool) -> Value:
    """Return the remainder of `x / y`. It has the sign of `x` if `truncated`, else that of `y`."""
    if x.dtype.kind == "f":
        rest = _float_remainder(x, y)
    elif x.elements is not None and y.scalar and not truncated and is_small(x.type):
        known = [dim for dim in known_dims(x) if dim is not None]
        if len(known) == x.type.size:
            remainders: list[dims.Dim] = [dim % int(y.scalar) for dim in known]
            return reshape(x.builder.extents(remainders, x.dtype), (x + y).shape)
        rest = x - x / y * y
    else:
        rest = x - x / y * y
    if truncated or x.dtype.kind == "u":
        return rest
    return where(differ(rest, 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def _float_remainder(x: Value, y: Value) -> Value:
    """Compute `fmod(x, y)` in f64, which is exact for f32 operands with quotients up to 2^29."""
    size, step = abs(cast(x, F64)), abs(cast(y, F64))
    rest = size - floor(size / step) * step
    rest = where(rest < 0, rest + step, where(rest >= step, rest - step, rest))
    rest = where(size < step, size, rest)
    return cast(where(x < 0, -rest, rest), x.dtype)


def round_half_away(x: Value) -> Value:
    """Round each element to the nearest integer, with ties away from zero."""
    whole = floor(abs(x))
    return sign(x) * where(abs(x) - whole >= 0.5, whole + 1, whole)


def is_inf(x: Value, positive: bool = True, negative: bool = True) -> Value:
    """Return true where an element is an infinity of one of the chosen signs."""
    if positive and negative:
        return equal(abs(x), math.inf)
    return equal(x, math.inf if positive else -math.inf) if positive or negative else x < x


def shift(x: Value, amount: Value, left: bool) -> Value:
    """Shift the bits of `x`. A negative or too large amount shifts every bit out."""
    last = 8 * x.dtype.itemsize - 1
    inside = (amount >= 0) & (amount <= last)
    shifted = binary("shl" if left else "shr", x, where(inside, amount, last))
    return shifted if x.dtype.kind == "i" and not left else where(inside, shifted, 0)


def _powers_of_two(exponents: Value) -> Value:
    table = exponents.builder.constant(np.ldexp(1.0, np.arange(-1074, 1024)))
    return gather(table, clamp(exponents, -1074, 1023) + 1074)


def _exponent(size: Value, smallest: int) -> Value:
    """Return `max(floor(log2(size)), smallest)` for an f64 tensor, as exact integers."""
    size = clamp(where(is_nan(size), 1, size), 2.0**smallest, float(np.finfo(F64).max))
    guess = cast(floor(log(size) * (1 / math.log(2)) - 0.5), I64)
    return maximum(where(size * 0.5 >= _powers_of_two(guess), guess + 1, guess), smallest)


def round_to_format(x: Value, mantissa: int, smallest: int) -> Value:
    """Round to f32 values with `mantissa` bits, which are subnormal below `2 ** smallest`."""
    wide = cast(x, F64)
    exponent = _exponent(abs(wide), smallest) - mantissa
    return cast(round_even(wide * _powers_of_two(-exponent)) * _powers_of_two(exponent), F32)


def round_to_power_of_two(size: Value, mode: str) -> Value:
    """Round non-negative f64 elements `up`, `down` or to the `nearest` power of two."""
    below = _powers_of_two(_exponent(size, -1022))
    rises = {"up": size > below, "down": size < 0, "nearest": size >= below * 1.5}[mode]
    return where(is_nan(size), size, where(rises, below * 2, below))


def reinterpret(x: Value, to: DType) -> Value:
    """Read the bits of `x` as another dtype of the same width. A NaN loses its payload."""
    if x.data is not None:
        return x.builder.constant(x.data.read().view(to))
    if x.dtype == to:
        return x
    bits = _bits_of(x) if x.dtype.kind == "f" else cast(x, np.dtype(f"i{x.dtype.itemsize}"))
    return _from_bits(cast(bits, I64), to) if to.kind == "f" else cast(bits, to)


def _bits_of(x: Value) -> Value:
    """Return the IEEE 754 bit pattern of each float, as a signed integer in an i64 tensor."""
    format = np.finfo(x.dtype)
    wide = cast(x, F64)
    size, all_ones = abs(wide), 2**format.nexp - 1
    exponent = _exponent(size, format.minexp)
    digits = cast(size * _powers_of_two(-exponent) * 2.0**format.nmant, I64)
    bits = (exponent - format.minexp) * 2**format.nmant + digits
    bits = where(equal(size, math.inf), all_ones << format.nmant, bits)
    bits = where(is_nan(wide), (2 * all_ones + 1) << (format.nmant - 1), bits)
    negative = (wide < 0) | (like(1, wide) / wide < 0)  # the quotient tells the two zeros apart
    return where(negative, bits + -(2 ** (format.bits - 1)), bits)


def _from_bits(bits: Value, to: DType) -> Value:
    format = np.finfo(to)
    all_ones = 2**format.nexp - 1
    field = binary("shr", bits, format.nmant) & all_ones
    fraction = bits & (2**format.nmant - 1)
    digits = cast(where(field > 0, fraction + 2**format.nmant, fraction), F64)
    size = digits * 2.0**-format.nmant * _powers_of_two(maximum(field, 1) + (format.minexp - 1))
    special = where(cast(fraction, BOOL), math.nan, like(math.inf, size))
    size = where(equal(field, all_ones), special, size)
    return cast(where(bits < 0, -size, size), to)
