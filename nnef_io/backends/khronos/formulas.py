"""Formulas in f32 for the functions that the standard lacks.

Each becomes a fragment of the same name, with the first line of its docstring as the comment.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

import numpy as np

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Graph, Value, live_nodes
from nnef_io.ir.op import Op
from nnef_io.ir.types import TensorType
from nnef_io.weights.tensors import DType

# Polynomials in x * x, highest power first, whose ratio fits erf(x) / x from -4 to 4.
_ERF_ABOVE = (2.0500863e-06, 0.00028488343, 0.0037656394, 0.052748792, 0.19040696, 1.1283791)
_ERF_BELOW = (3.809174e-05, 0.0011625413, 0.014969261, 0.11410932, 0.5020765, 1.0)


def call(function: Callable[..., Value], *operands: Value, **settings: Hashable) -> Value:
    """Call a formula as a fragment. `settings` are the formula's keyword arguments."""
    return operands[0].builder.apply(
        _traced(function, tuple(x.type for x in operands), **settings), *operands
    )


@lru_cache(maxsize=256)
def _traced(
    function: Callable[..., Value], types: tuple[TensorType, ...], **settings: Hashable
) -> FragmentCall:
    b, names = Builder(), inspect.signature(function).parameters
    inputs = [b.input(type, name) for type, name in zip(types, names, strict=False)]
    outputs = [function(*inputs, **settings)]
    body = Graph(inputs, live_nodes(b.nodes, outputs), outputs)
    return FragmentCall(body, function.__name__, (function.__doc__ or "").partition("\n")[0])


def rounds(op: Op) -> bool:
    """Return whether the operation is a call of the `round_even` formula."""
    return isinstance(op, FragmentCall) and op.name == round_even.__name__


def erf(x: Value) -> Value:
    """Compute the error function, to a relative error of 4e-7."""
    x = ops.clamp(x, -4, 4)
    square = x * x
    ratio = x * _polynomial(square, _ERF_ABOVE) / _polynomial(square, _ERF_BELOW)
    return ops.clamp(ratio, -1, 1)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def round_even(x: Value) -> Value:
    """Round to the nearest whole number, with ties to the even one."""
    down = ops.floor(x)
    rest, is_odd = x - down, ops.floor(down * 0.5) * 2 < down
    return ops.where((rest > 0.5) | (ops.equal(rest, 0.5) & is_odd), down + 1, down)


def round_to_half(x: Value) -> Value:
    """Round to the nearest number that f16 can hold."""
    spread = x * (2**13 + 1)  # Veltkamp's splitting, which leaves the 11 leading bits
    size = abs(x)
    y = ops.where(size < 2**-14, round_even(x * 2**24) * 2**-24, spread - (spread - x))
    return ops.where(size >= 65520, x * 2.0**127, y)  # the product overflows to an infinity


def to_integer(x: Value, *, dtype: DType, is_whole: bool) -> Value:
    """Truncate towards zero and saturate to an integer dtype. NaN becomes 0."""
    x = ops.clamp(ops.where(ops.equal(x, x), x, 0), ops.lowest(dtype), ops.highest(dtype))
    return x if is_whole else ops.where(x < 0, ops.ceil(x), ops.floor(x))


def wrap(x: Value, *, dtype: DType) -> Value:
    """Wrap a whole number around into the range of an integer dtype."""
    period = math.ldexp(1, 8 * dtype.itemsize)
    shifted = x - ops.lowest(dtype) if dtype.kind == "i" else x
    return x - ops.floor(shifted * (1 / period)) * period


def wrapped_product(x: Value, y: Value, *, dtype: DType) -> Value:
    """Multiply 16-bit integers with wraparound, one byte of y at a time to stay exact."""
    high = ops.floor(y * (1 / 256))
    upper = wrap(wrap(x * high, dtype=dtype) * 256, dtype=dtype)
    return wrap(upper + wrap(x * (y - high * 256), dtype=dtype), dtype=dtype)


def power_of_two(exponent: Value) -> Value:
    """Raise 2 to a whole exponent from 0 to 63."""
    return ops.floor(2 ** ops.clamp(exponent, 0, 63) + 0.5)


def bitwise(x: Value, y: Value, *, name: str, width: int, signed: bool) -> Value:
    """Combine the bits of whole numbers, after spreading them into one column for each bit."""
    shape, powers = (x + y).type.fixed_shape, 2.0 ** np.arange(width + 1)

    def bits(numbers: Value) -> Value:
        column = ops.reshape(ops.broadcast_to(numbers, shape), [math.prod(shape), 1])
        shifted = ops.floor(column * x.builder.constant(1 / powers, x.dtype))
        return shifted - ops.floor(shifted * 0.5) * 2

    if name == "bitxor":
        combined = abs(bits(x) - bits(y))
    else:
        combined = ops.binary("min" if name == "bitand" else "max", bits(x), bits(y))
    weights = x.builder.constant([*powers[:-1], -powers[-1] if signed else 0], x.dtype)
    return ops.reshape(ops.reduce("sum", combined * weights, [1]), shape)


def integer_div(x: Value, y: Value) -> Value:
    """Divide whole numbers, rounding towards zero, even if the float division is inexact."""
    size, step = abs(x), abs(y)
    nearest = ops.floor(size / step + 0.5)
    quotient = ops.where(nearest * step > size, nearest - 1, nearest)
    return ops.where(x * y < 0, -quotient, quotient)


def integer_pow(x: Value, y: Value) -> Value:
    """Raise whole numbers to a power, rounding towards zero, even if `pow` is inexact."""
    power = x**y
    return ops.where(ops.equal(x, 0) & (y < 0), 0, ops.sign(power) * ops.floor(abs(power) + 0.25))
