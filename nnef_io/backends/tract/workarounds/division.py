"""Divides exactly wherever the last bit of a quotient can change a rounding or a comparison.

tract computes `x / y` as `x * (1 / y)`, which rounds twice.
"""

from __future__ import annotations

import math

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.shared import computed_in
from nnef_io.backends.tract.operations import barrier
from nnef_io.backends.tract.sensitivity import COMPARED, sensitivity
from nnef_io.backends.tract.stages import ANALYZE
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.backends.tract.workarounds.constants import varying
from nnef_io.ir import dims
from nnef_io.ir.graph import Value, readers
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F32, F64
from nnef_io.ops.elementwise import DIV, MUL


@workaround(ANALYZE, "rounded-division", DIV, seen_in="0.23.9")
def divide_exactly(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Divide with extra precision. tract multiplies by the reciprocal, so `floor(49 / 49)` is 0."""
    if x.dtype.kind != "f" or _is_power_of_two(y.scalar) or not sensitivity(site):
        return None
    users = site.analysis(readers)[site.original.outputs[0]]
    if x.dtype == F64 and users and all(node.op == ops.Cast(F32) for node in users):
        return None  # the last bit is rounded away
    return _exact_quotient(x, y)


@workaround(ANALYZE, "rounded-mean", ops.Reduce, ops.Pool, seen_in="0.23.9")
def average_exactly(site: Site[ops.Reduce | ops.Pool], x: Value) -> Outcome:
    """Compute a mean with extra precision. tract multiplies the sum by the reciprocal of the count,
    so the mean of 41 ones is below 1.
    """
    op = site.op
    if not op.name.endswith("mean") or not sensitivity(site):
        return None
    if isinstance(op, ops.Pool):
        return None if x.dtype == F64 else computed_in(F64, site)
    count = dims.product(x.shape[axis] for axis in op.axes)
    if isinstance(count, int) and _is_power_of_two(count):
        return None
    total = ops.reduce("sum", x, op.axes)
    return _exact_quotient(total, ops.like(count, total))


@workaround(ANALYZE, "merged-factors", MUL, seen_in="0.23.9")
def keep_factors_apart(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Put a barrier between two constant factors. tract computes `(x * a) * b` as `x * (a * b)`,
    which rounds differently and can change a later comparison.
    """
    if x.dtype.kind != "f" or sensitivity(site) < COMPARED:
        return None
    varies = [operand in site.analysis(varying) for operand in site.original.inputs]
    x, factor = (x, y) if varies[0] else (y, x)
    if sum(varies) != 1 or _is_power_of_two(factor.scalar) or not _comes_from_mul_or_div(x):
        return None
    return site.copied((barrier(x, "broadcast"), factor))


def _comes_from_mul_or_div(x: Value) -> bool:
    """Tell whether `x` is the result of a multiplication or division, inside a fragment too."""
    node = x.producer
    if node and isinstance(node.op, FragmentCall):
        return _comes_from_mul_or_div(node.op.body.outputs[node.outputs.index(x)])
    return bool(node and node.op in (MUL, DIV))


def _is_power_of_two(number: float | None) -> bool:
    return number is not None and abs(math.frexp(number)[0]) == 0.5


def _exact_quotient(x: Value, y: Value) -> Value:
    """Return the correctly rounded `x / y`.

    An f64 product with the reciprocal is close enough to round to the correct f32. An f64 quotient
    is corrected by its remainder, unless computing that overflows.
    """
    if x.dtype != F64:
        return ops.cast(ops.cast(x, F64) / ops.cast(y, F64), x.dtype)
    estimate = x / y
    (a, b), (c, d) = _halves(estimate), _halves(y)
    product = estimate * y
    rounding_error = a * c - product + a * d + b * c + b * d
    corrected = estimate + (x - product - rounding_error) / y
    return ops.where(ops.equal(corrected, corrected), corrected, estimate)


def _halves(x: Value) -> tuple[Value, Value]:
    """Split an f64 into two terms of 26 bits, whose products are exact (Dekker, 1971)."""
    scaled = x * float(2**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high
