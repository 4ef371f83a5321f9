"""Cuts an axis into frames by operations that tract can pulse. A gather is not among them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from nnef_io import ops
from nnef_io.backends.tract.operations import Native
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value


def strided(x: Value, axis: int, stride: int, count: Dim, start: int = 0) -> Value:
    """`x[start::stride][:count]`, where the last may lie past the end, and is 0 then.

    The padding keeps tract from moving the stride. It adds one item to the result, since before
    0.23 tract proves only a crop by a number to lie within the axis. Where the quotient can be
    reduced, it keeps a remainder out instead: tract takes `(2 * T + 1) / 2` to be `T + 1`.
    """
    if stride > 1:
        terms = dict(dims.terms(x.shape[axis]))
        constant = terms.pop((), 0)
        extra = start if math.gcd(stride, *terms.values()) == 1 else (start + 1 - constant) % stride
        x = ops.pad_axis(x, axis, 0, stride + extra)
        type = x.type.with_extent(axis, dims.ceil_divide(x.shape[axis] - start, stride))
        attributes = ("axis", axis), ("stride", stride), ("modulo", start)
        x = x.builder.apply(Native("tract_core_downsample", attributes, (type,)), x)
    return ops.narrow(x, axis, 0, count)


def blocks(x: Value, axis: int, size: int) -> Value:
    """Replace an axis by two: blocks, and the positions in a block. Zeros fill the last block."""
    x = ops.unsqueeze(x, axis + 1)
    for factor in _prime_factors(size):
        count = dims.ceil_divide(x.shape[axis], factor)
        x = ops.concat([strided(x, axis, factor, count, i) for i in range(factor)], axis + 1)
    return x


def windows(x: Value, axis: int, count: int) -> Value:
    """Each block behind those before it, `count` in all, or behind zeros. A step doubles them."""
    size, joined = x.shape[axis + 1], 1
    while joined < count:
        more = min(joined, count - joined)
        earlier = ops.pad_axis(ops.narrow(x, axis + 1, 0, more * size), axis, more, 0)
        x, joined = (
            ops.concat([ops.narrow(earlier, axis, 0, x.shape[axis]), x], axis + 1),
            joined + more,
        )
    return x


def _prime_factors(number: int) -> Iterator[int]:
    for factor in range(2, number + 1):
        while number % factor == 0:
            number //= factor
            yield factor
