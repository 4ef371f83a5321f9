"""Integer operations, which the standard has only for f32.

Each result is proved exact from the ranges of its operands, or else checked when the model runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from nnef_io import ops
from nnef_io.advice import Option
from nnef_io.backends.khronos import formulas, guards, ranges
from nnef_io.backends.khronos.guards import LARGE_INTEGERS, RuntimeGuard
from nnef_io.backends.khronos.operations import (
    as_f32,
    as_typed,
    in_one_dtype,
    is_integer,
    physical,
    range_of,
)
from nnef_io.backends.khronos.ranges import EXACT, Range
from nnef_io.backends.shared import padded_by_concat
from nnef_io.errors import UnsupportedError
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site, rewrite
from nnef_io.ir.types import BOOL, F32, I32
from nnef_io.ops.elementwise import ADD, DIV, MUL, SUB

_ON_BITS = ("bitnot", "bitand", "bitor", "bitxor", "shl", "shr")
_COMPARED = "integers of 2^24 or more are too close to compare in f32"


def legalized(site: Site[Op], operands: Sequence[Value]) -> Value | Sequence[Value]:
    """Compute an operation whose first operand is an integer tensor."""
    op, y, x = site.op, site.result, operands[0]
    if isinstance(op, ops.ArgReduce | ops.TopK):
        return _ranked(site, op, x)
    if y.dtype == BOOL:
        return _compared(site, site.b.apply(op, *map(as_f32, operands)), *operands)
    if isinstance(op, ops.Pad) and _is_held_as_large_integer(x):
        return _padded(op, x)
    if op == SUB and x is operands[1]:  # how models make zeros
        return in_dtype(site, ops.full(0, y.shape, as_f32(x)), Range(0, 0))
    xs, known = [as_f32(x) for x in operands], [range_of(x) for x in operands]
    bounds = _bounds(site, known)
    if bounds is None and y.dtype.itemsize == 2 and op in (MUL, ops.Binary("shl")):
        factor = xs[1] if op == MUL else formulas.call(formulas.power_of_two, xs[1])
        return as_typed(y, formulas.call(formulas.wrapped_product, xs[0], factor, dtype=y.dtype))
    if bounds and not bounds.is_exact and (chosen := _chosen(site, operands)):
        return as_typed(y, chosen, bounds)
    result = _in_f32(site, xs, known)
    if bounds:
        return in_dtype(site, result, bounds)
    return checked(site, result, operands, _largest_step(site, result))


def _in_f32(site: Site[Op], xs: Sequence[Value], known: Sequence[Range]) -> Value:
    """Build the node's result from f32 operands, before it wraps around."""
    op, x = site.op, xs[0]
    is_on_bits = isinstance(op, ops.Unary | ops.Binary) and op.name in _ON_BITS
    if is_on_bits and ranges.of_result(site.node, known) is None:
        raise UnsupportedError(
            "Khronos NNEF computes integers in f32, which holds only 24 of their bits.",
            Option("target", "tract"),
        )
    if op == ops.Unary("bitnot"):
        return ranges.of_type(site.result.dtype).all_ones - x
    if not isinstance(op, ops.Binary):
        return site.b.apply(op, *xs)
    if op.name in ("bitand", "bitor", "bitxor"):
        width, signed = ranges.bit_width(known), any(part.low < 0 for part in known)
        return formulas.call(formulas.bitwise, *xs, name=op.name, width=width, signed=signed)
    if op.name in ("shl", "shr"):
        factor = formulas.call(formulas.power_of_two, xs[1])
        return x * factor if op.name == "shl" else ops.floor(x / factor)
    if op == DIV:
        return formulas.call(formulas.integer_div, x, _nonzero(xs[1], known[1]))
    return formulas.call(formulas.integer_pow, *xs) if op.name == "pow" else site.b.apply(op, *xs)


def _nonzero(divisor: Value, bounds: Range) -> Value:
    """Return the divisor with a guard against 0, and 1 in its place, unless it cannot be 0."""
    if not bounds.low <= 0 <= bounds.high:
        return divisor
    if divisor.data is not None and divisor.data.read().all():
        return divisor
    is_valid = ops.differ(divisor, 0)
    return guards.guarded(
        RuntimeGuard("an integer is divided by zero"), ops.where(is_valid, divisor, 1), is_valid
    )


def _bounds(site: Site[Op], known: Sequence[Range]) -> Range | None:
    """Return the range of the node's result, or None if f32 may lose digits of it.

    The steps of a remainder, `x - x / y * y`, are recognized, and get tighter ranges.
    """
    node = site.original
    if division := _division_undone(node):
        x = range_of(site.current(division.inputs[0]))
        return Range(min(x.low, 0), max(x.high, 0)) if x.is_exact else None
    division = _division_undone(node.inputs[1].producer) if node.op == SUB else None
    if division and division.inputs[0] is node.inputs[0] and known[0].is_exact:
        largest = max(range_of(site.current(division.inputs[1])).magnitude - 1, 0)
        return Range(max(min(known[0].low, 0), -largest), min(max(known[0].high, 0), largest))
    return ranges.of_result(site.node, known)


def _division_undone(node: Node | None) -> Node | None:
    """Return the division in `x / y * y`, given the multiplication."""
    division = node.inputs[0].producer if node and node.op == MUL else None
    if not (node and division and division.op == DIV):
        return None
    first, second = division.inputs[1], node.inputs[1]
    is_same = first is second or (first.scalar is not None and first.scalar == second.scalar)
    return division if is_same else None


def checked(site: Site[Op], result: Value, operands: Sequence[Value], largest: Value) -> Value:
    """Return the node's result from an f32 `result`, with guards that it and the operands are
    exact.

    `largest` bounds the magnitude of every intermediate result.
    """
    inexact = [x for x in operands if not range_of(x).is_exact]
    if site.target.allow_narrowing or any(physical(x).is_constant for x in inexact):
        guards.narrow(site, LARGE_INTEGERS)
        return _wrapped(site, result)
    for x in inexact:
        result = guards.guarded(guards.EXACT_INTEGERS, result, guards.is_exact(x, range_of(x)))
    result = guards.if_exact(site, result, abs(largest) < EXACT)
    return in_dtype(site, result, Range(1 - EXACT, EXACT - 1))


def _largest_step(site: Site[Op], result: Value) -> Value:
    """Return a bound on the intermediate results, which exceed the final one when terms cancel."""
    op, operands = site.op, site.node.inputs
    is_sum = isinstance(op, ops.MatMul | ops.CumSum) or (
        isinstance(op, ops.Reduce) and op.name == "sum"
    )
    if is_sum and any(range_of(x).low < 0 for x in operands):
        return site.b.apply(op, *(abs(as_f32(x)) for x in operands))
    return result


def _wrapped(site: Site[Op], result: Value) -> Value:
    y = site.result
    if y.dtype.itemsize <= 2:
        result = formulas.call(formulas.wrap, as_f32(result), dtype=y.dtype)
    return as_typed(y, result)


def in_dtype(site: Site[Op], result: Value, bounds: Range) -> Value:
    """Wrap a `result` that lies within `bounds` into the node's dtype, as integer overflow does."""
    y, limits = site.result, ranges.of_type(site.result.dtype)
    if bounds.fits(y.dtype):
        return as_typed(y, result, bounds)
    if y.dtype.itemsize <= 2:
        room = bounds.exact_below - limits.magnitude  # wrapping subtracts the dtype's lowest value
        if bounds.magnitude >= room:
            result = guards.if_exact(site, as_f32(result), abs(as_f32(result)) < room)
        return _wrapped(site, result)
    if bounds.low > limits.high or bounds.high < limits.low:
        guards.narrow(site, LARGE_INTEGERS)
        return as_typed(y, result)
    if y.dtype.itemsize == 4 and not is_integer(physical(result)):
        result = _without_overflow(site, result, limits)
    if bounds.low < 0 and y.dtype.kind == "u":
        wrapped = ops.where(as_f32(result) < 0, as_f32(result) + float(limits.high), as_f32(result))
        return as_typed(y, wrapped, limits._replace(exact_below=bounds.exact_below))
    low, high = max(bounds.low, limits.low), min(bounds.high, limits.high)
    return as_typed(y, result, Range(low, high, bounds.exact_below))


def _without_overflow(site: Site[Op], result: Value, limits: Range) -> Value:
    """Check that a 32-bit result is not so near its dtype's limits that it may wrap around.

    The margin covers the rounding of f32. Results of 64 bits need no check, since inputs fit in 32.
    """
    if site.target.allow_narrowing:
        site.lose_precision(LARGE_INTEGERS)
        return result
    return guards.guarded(guards.EXACT_INTEGERS, result, abs(as_f32(result)) < 0.999 * limits.high)


def _is_held_as_large_integer(x: Value) -> bool:
    """Return whether the file holds the tensor as integers, some of which f32 would round."""
    return is_integer(physical(x)) and not physical(x).is_constant and not range_of(x).is_exact


def _compared(site: Site[Op], result: Value, x: Value, y: Value) -> Value:
    """Guard the `result` of comparing two integer tensors in f32.

    Rounding keeps their order, so the result is unknown only if both round to the same number.
    """
    first, second = range_of(x), range_of(y)
    if ranges.can_compare(first, second):
        return result
    if site.target.allow_narrowing:
        site.lose_precision(LARGE_INTEGERS)
        return result
    smaller = ops.minimum(abs(as_f32(x)), abs(as_f32(y)))
    is_known = smaller < min(first.exact_below, second.exact_below)
    if is_integer(physical(x)) and is_integer(physical(y)):
        is_known = is_known | ops.differ(as_f32(x), as_f32(y))
    are_inputs = _is_held_as_large_integer(x) and _is_held_as_large_integer(y)
    return guards.guarded(RuntimeGuard(_COMPARED, needs_nan=not are_inputs), result, is_known)


def _chosen(site: Site[Op], operands: Sequence[Value]) -> Value | None:
    """Compute `min` or `max` by selecting integers, which keeps all their digits."""
    op = site.op
    is_choice = isinstance(op, ops.Binary) and op.name in ("min", "max")
    if not is_choice or not any(map(_is_held_as_large_integer, operands)):
        return None
    held, _ = in_one_dtype(operands)
    if not is_integer(held[0]):
        return None
    x, y = map(as_f32, operands)
    keeps_first = _compared(site, x < y if op == ops.Binary("min") else x > y, *operands)
    return ops.where(keeps_first, *held)


def _ranked(site: Site[Op], op: ops.ArgReduce | ops.TopK, x: Value) -> list[Value]:
    """Compute `ArgReduce` or `TopK` of integers in f32, with a guard if f32 may round them."""
    bounds, key, length = range_of(x), as_f32(x), x.type.fixed_shape[op.axis]
    if not bounds.is_exact and site.target.allow_narrowing:
        site.lose_precision(LARGE_INTEGERS)
    elif not bounds.is_exact:
        guard = RuntimeGuard(_COMPARED, needs_nan=not _is_held_as_large_integer(x))
        key, bounds = guards.guarded(guard, key, guards.is_exact(x, bounds)), bounds.exact_part
    *values, positions = site.rebuilt([key])
    results = [as_typed(site.result, value, bounds) for value in values]
    return [*results, as_typed(site.node.outputs[-1], positions, Range(0, length - 1))]


def _padded(op: ops.Pad, x: Value) -> Value:
    """Pad by moving elements, since the standard's `pad` takes only floats."""
    for axis, amounts in enumerate(op.amounts):
        if any(amounts) and op.mode == "constant":
            x = padded_by_concat(x, axis, amounts, op.value)
        elif any(amounts):
            positions = np.pad(np.arange(x.type.fixed_shape[axis]), amounts, "reflect")
            x = ops.gather(x, x.builder.constant(positions), axis)
    return x


def largest_sum(node: Node) -> int:
    """Return a bound on the sums of a matmul or convolution of 8-bit tensors."""
    x, weights = (operand.type.fixed_shape for operand in node.inputs[:2])
    terms = math.prod(weights[1:]) if isinstance(node.op, ops.IntegerConv) else x[-1]
    return 255 * 255 * terms


@rewrite("float-accumulator", ops.Cast(F32), needs=(ops.IntegerMatMul, ops.IntegerConv))
def float_accumulator(site: Site[Op], total: Value) -> Outcome:
    """cast(integer_matmul(a, b) + bias, f32)  ->  matmul(cast(a), cast(b)) + cast(bias)

    A sum that is only converted to f32 need not be exact beyond 2^24, so it needs no guard.
    """
    addition = total.producer
    terms = addition.inputs if addition and addition.op == ADD else (total,)
    node = terms[0].producer
    if not (node and isinstance(op := node.op, ops.IntegerMatMul | ops.IntegerConv)):
        return None
    if not all(x.type.is_fixed for x in node.inputs) or total.dtype != I32:
        return None
    if len(terms) == 1 and largest_sum(node) < EXACT:
        return None
    x, weights, x_zero, weights_zero = (ops.cast(operand, F32) for operand in node.inputs)
    if isinstance(op, ops.IntegerConv):
        sums = op.sums_in_floats(x, weights, x_zero, weights_zero)
    else:
        rows = ops.unsqueeze(x_zero, 1) if x_zero.rank == 1 and x.rank > 1 else x_zero
        sums = ops.matmul(x - rows, weights - weights_zero)
    return reduce(Value.__add__, (ops.cast(bias, F32) for bias in terms[1:]), sums)
