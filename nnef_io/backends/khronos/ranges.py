"""Works out the range of each integer result, to prove that f32 computes it exactly."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nnef_io import ops
from nnef_io.ir.graph import Node
from nnef_io.weights.tensors import DType

EXACT = 2**24
"""f32 holds every integer of a smaller magnitude."""


class Range(NamedTuple):
    """Bounds on a tensor's integers, and on how far their f32 copies can be trusted.

    An element whose magnitude is below `exact_below` is exact. Any other has the correct sign and
    at least that magnitude, which is enough to compare it with a small number, or to clamp it.
    """

    low: int
    high: int
    exact_below: int = EXACT

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def is_exact(self) -> bool:
        return self.magnitude < self.exact_below

    @property
    def exact_part(self) -> Range:
        return Range(max(self.low, 1 - self.exact_below), min(self.high, self.exact_below - 1))

    @property
    def all_ones(self) -> int:
        """The value with every bit set, if this is the range of a dtype."""
        return self.low + self.high

    def fits(self, dtype: DType) -> bool:
        limits = of_type(dtype)
        return limits.low <= self.low and self.high <= limits.high


def of_type(dtype: DType) -> Range:
    return Range(int(ops.lowest(dtype)), int(ops.highest(dtype)))


def union(ranges: Sequence[Range]) -> Range:
    return _around([end for part in ranges for end in part[:2]], ranges)


def bit_width(ranges: Sequence[Range]) -> int:
    """Return the number of bits that the integers in these ranges need, apart from the sign."""
    return max(max(part.high, -1 - part.low).bit_length() for part in ranges)


def can_compare(x: Range, y: Range) -> bool:
    """Return whether comparing the f32 copies always gives the correct answer."""
    return min(x.magnitude, y.magnitude) < min(x.exact_below, y.exact_below)


def of_result(node: Node, operands: Sequence[Range]) -> Range | None:
    """Return the range of a result before it wraps around, or None if f32 may lose digits."""
    op, x = node.op, operands[0]
    if op == ops.Unary("bitnot"):
        ones = of_type(node.outputs[0].dtype).all_ones
        return _exact([ones - x.low, ones - x.high], x)
    if isinstance(op, ops.Unary):
        return _unary(op.name, x)
    if op == ops.Binary("shl"):  # the amount is less than the width
        factor = 2 ** max(min(operands[1].high, 8 * node.outputs[0].dtype.itemsize - 1), 0)
        return _exact([x.low, x.high, x.low * factor, x.high * factor], x)
    if isinstance(op, ops.Binary):
        return _binary(op.name, *operands)
    if isinstance(op, ops.Pad):
        return union([x, Range(int(op.value), int(op.value))])
    if isinstance(op, ops.Pool):
        return x
    shape = node.inputs[0].type.fixed_shape
    if isinstance(op, ops.Reduce):
        return _reduced(op.name, x, math.prod(shape[axis] for axis in op.axes))
    if isinstance(op, ops.CumSum):
        return _reduced("sum", x, shape[op.axis])
    if isinstance(op, ops.MatMul):
        return _reduced("sum", _binary("mul", *operands), shape[-1 - op.transpose_a])
    assert isinstance(op, ops.ScatterElements | ops.ScatterND)
    name = {"add": "sum", "mul": "product"}.get(op.reduction, op.reduction)
    return _reduced(name, union([x, operands[2]]), math.prod(node.inputs[1].type.fixed_shape) + 1)


def _around(ends: Iterable[int], sources: Sequence[Range], shift: int = 0) -> Range:
    """Return the range spanning `ends`, with its inexact sources' `exact_below` less `shift`."""
    low, *_, high = sorted([*ends] * 2)
    exact_below = min([EXACT, *(x.exact_below - shift for x in sources if not x.is_exact)])
    return Range(low, high) if max(-low, high) < exact_below else Range(low, high, exact_below)


def _exact(ends: Iterable[int], *sources: Range) -> Range | None:
    """Return the range spanning `ends` if it and all the sources are exact, or else None."""
    result = _around(ends, [])
    return result if all(x.is_exact for x in (result, *sources)) else None


def _unary(name: str, x: Range) -> Range:
    ends = {
        "neg": [-x.low, -x.high],
        "abs": [max(x.low, -x.high, 0), x.magnitude],
        "relu": [max(x.low, 0), max(x.high, 0)],
        "sign": [max(min(end, 1), -1) for end in x[:2]],
    }
    return _around(ends[name], [x])


def _binary(name: str, x: Range, y: Range) -> Range | None:
    if name in ("min", "max"):
        return _around(map(min if name == "min" else max, x[:2], y[:2]), [x, y])
    if name in ("add", "sub"):
        y = _unary("neg", y) if name == "sub" else y
        shift = min(x.magnitude, y.magnitude)
        result = _around([x.low + y.low, x.high + y.high], [x, y], shift)
        return result if can_compare(x, y) and result.exact_below > EXACT // 2 else None
    if name == "mul":
        return _exact((a * b for a in x[:2] for b in y[:2]), x, y)
    if name in ("bitand", "bitor", "bitxor"):
        top = 2 ** bit_width([x, y])
        if name == "bitand" and max(x.low, y.low) >= 0:
            return _exact([0, min(part.high for part in (x, y) if part.low >= 0)], x, y)
        return _exact([-top if min(x.low, y.low) < 0 else 0, top - 1], x, y)
    if name == "shr":
        return _exact([min(x.low, 0), max(x.high, 0)], x)
    if name == "div":
        if x.low >= 0 and y.low >= 0:
            return _exact([x.low // max(y.high, 1), x.high // max(y.low, 1)], x)
        largest = x.magnitude // max(y.low, 1)
        return _exact([-largest, largest], x)
    return _power(x, max(y.high, 0)) if y.is_exact else None


def _power(x: Range, exponent: int) -> Range | None:
    """Return a range for the powers of `x` with any exponent up to the given one."""
    largest = max(x.magnitude, 1) ** min(exponent, EXACT.bit_length())
    return _exact([-largest if x.low < 0 else 0, largest], x)


def _reduced(name: str, x: Range | None, count: int) -> Range | None:
    """Return the range of a reduction of up to `count` elements, and of its partial results."""
    if x is None or name in ("min", "max"):
        return x
    return _exact([0, x.low * count, x.high * count], x) if name == "sum" else _power(x, count)
