"""Subsamples an axis, or cuts it into blocks and windows, without a gather, which cannot pulse."""

from __future__ import annotations

import math
from collections.abc import Iterator

from nnef_io import ops
from nnef_io.backends.tract.operations import Native
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value


def strided(x: Value, axis: int, stride: int, count: Dim, start: int = 0) -> Value:
    """Return `x[start::stride][:count]` along an axis. A last element past the end is 0.

    The axis is padded first, which keeps tract from moving the stride. The padding yields one extra
    element, because before 0.23 tract proves a slice to be in bounds only if it crops a fixed
    number. If the length shares a factor with the stride, the padding avoids a remainder instead,
    because tract simplifies `(2 * T + 1) / 2` to `T + 1`.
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
    """Split an axis into `[blocks, size]`, filling the last block with zeros."""
    x = ops.unsqueeze(x, axis + 1)
    for factor in _prime_factors(size):
        count = dims.ceil_divide(x.shape[axis], factor)
        x = ops.concat([strided(x, axis, factor, count, i) for i in range(factor)], axis + 1)
    return x


def windows(x: Value, axis: int, count: int) -> Value:
    """Prefix each block with the `count - 1` blocks before it, or with zeros at the start.

    `[..., blocks, size, ...] -> [..., blocks, count * size, ...]`, by repeated doubling.
    """
    size, joined = x.shape[axis + 1], 1
    while joined < count:
        more = min(joined, count - joined)
        earlier = ops.pad_axis(ops.narrow(x, axis + 1, 0, more * size), axis, more, 0)
        x = ops.concat([ops.narrow(earlier, axis, 0, x.shape[axis]), x], axis + 1)
        joined += more
    return x


def _prime_factors(number: int) -> Iterator[int]:
    for factor in range(2, number + 1):
        while number % factor == 0:
            number //= factor
            yield factor
