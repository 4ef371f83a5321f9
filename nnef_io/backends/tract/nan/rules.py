"""Writes the checks and the exact forms that `plan.py` calls for."""

from __future__ import annotations

import math
from dataclasses import replace

from nnef_io import ops
from nnef_io.backends.shared import computed_in
from nnef_io.backends.tract.guards.values import axes_to_reduce
from nnef_io.backends.tract.nan.plan import LAYERS, cheapest_flow, depends_on_order, loses_nan
from nnef_io.backends.tract.nan.ranges import Cause, FloatRange
from nnef_io.backends.tract.operations import failing_where
from nnef_io.backends.tract.stages import NAN, rule
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.backends.tract.workarounds.functions import GELU_TAIL
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import F32, F64, I64
from nnef_io.ops.attention import Attention
from nnef_io.ops.elementwise import DIV, MUL, POW
from nnef_io.ops.recurrent import Recurrence

_SILU_TAIL = -20.0
"""Below this, SiLU is nearer to 0 than the error of tract's kernel."""


def _is_nan(x: Value) -> Value:
    """Test for NaN with `x != x`, which every release of tract has.

    f16 is tested in f32, so that f16 layers can stay in f32 from one to the next.
    """
    wide = ops.widened(x)
    return ops.differ(wide, wide)


def _ranges(site: Site[Op]) -> list[FloatRange]:
    """Return the range of each operand of the node that is being rewritten."""
    flow = site.analysis(cheapest_flow, across_bodies=True)
    return [flow.of(x) for x in site.original.inputs]


def _is_checked(site: Site[Op]) -> bool:
    """Tell whether the plan has this layer raise an error for operands that are not finite."""
    return site.original in site.analysis(cheapest_flow, across_bodies=True).checked


@rule(NAN, "finite-guard", *LAYERS)
def check_layer(site: Site[Op], x: Value, *others: Value) -> Outcome:
    """Raise an error for NaN or infinity in an input, as tract would lose NaN after this layer."""
    op, ranges = site.op, _ranges(site)
    if not _is_checked(site):
        return None
    if isinstance(op, Attention):  # its mask may be infinite, and its keys may be a long cache
        return _checked(site, site.b.apply(op, x, *others), finite=True)
    if isinstance(op, Recurrence) and ranges[0].not_finite:
        x = _within_lengths(x, others[-1])
    pairs = zip([x, *others], ranges, strict=True)
    return site.rebuilt(_checked(site, y, finite=True) if r.not_finite else y for y, r in pairs)


class _CheckedValues(dict[tuple[Value, bool], Value]):
    """The checked copy of each tensor, which the layers that read that tensor share."""


def _checked(site: Site[Op], x: Value, finite: bool) -> Value:
    """Return `x`, in a file that raises an error if it holds NaN.

    With `finite`, infinity raises too, and so do numbers whose squares overflow.
    """
    known = site.state(_CheckedValues)
    if (x, finite) not in known:
        wide = ops.widened(x)
        total = ops.reduce("sum", wide * wide, axes_to_reduce(site, x))
        if finite:
            known[x, finite] = failing_where(x, ~(total < math.inf), "nan_or_infinity_in_input")
        else:
            known[x, finite] = failing_where(x, _is_nan(total), "nan_in_input")
    return site.current(known[x, finite])


def _within_lengths(steps: Value, last_operand: Value) -> Value:
    """Put zeros in the steps after each row's end, if a recurrence's last operand is `lengths`."""
    if last_operand.dtype.kind == "f":
        return steps
    lengths = ops.coerce(ops.on_axis(ops.cast(last_operand, I64), 1, 3), 1, steps.shape[1])
    return ops.where(ops.iota(steps.builder, steps.shape[0], 0, 3) < lengths, steps, 0)


@workaround(NAN, "lost-nan", Op, seen_in="0.23.9")
def keep_nan(site: Site[Op], *operands: Value) -> Outcome:
    """Restore or report NaN where tract loses it, as in `relu(NaN) = 0` or `tanh(NaN) = -1`."""
    op = site.op
    if not loses_nan(op, operands) or _is_checked(site):
        return None
    ranges = _ranges(site)
    if isinstance(op, Composite):
        is_reached = any(r.not_finite for r in ranges)
        return _exact_composite(op, operands, ranges) if is_reached else None
    suspects = {x: r for x, r in zip(operands, ranges, strict=True) if r.nan}
    if not suspects:
        return None
    if depends_on_order(op) and max(r.nan for r in ranges) == Cause.INPUT:
        return site.rebuilt(_checked(site, x, False) if x in suspects else x for x in operands)
    if isinstance(op, ops.TopK):
        return _nan_first(op, *operands)
    (y,) = site.rebuilt(operands)
    if isinstance(op, ops.Unary | ops.Binary):
        for x, known in suspects.items():
            y = _with_nan_of(x, known, y)
        return y
    x = operands[0]
    if isinstance(op, ops.Cast):  # as onnxruntime on x86-64; as an index, this is out of range
        return ops.where(_is_nan(x), ops.lowest(op.to), y)
    if isinstance(op, ops.ArgReduce):  # onnxruntime starts at element 0, and nothing beats NaN
        return ops.where(_is_nan(ops.narrow(x, op.axis, 0, 1)), 0, y)
    return ops.where(_meets_nan(op, *operands), math.nan, y)


def _with_nan_of(x: Value, known: FloatRange, y: Value) -> Value:
    """Return `y`, with NaN wherever `x` has it. `y + (x - x)` is faster, unless `x` may be inf."""
    return ops.where(_is_nan(x), x, y) if known.infinity else y + (x - x)


def _exact_composite(
    op: Composite, operands: tuple[Value, ...], ranges: list[FloatRange]
) -> Outcome:
    """Compute a composite so that it keeps NaN.

    It stays whole if possible, for tract to fuse. Otherwise `keep_nan` gets each of its steps.
    """
    x, known = operands[0], ranges[0]
    if isinstance(op, ops.HardSwish):  # tract's kernel keeps NaN, but overflows above 5e37
        return ops.where(x > 3, x, x.builder.apply(op, x)) if known.infinity else None
    if len(operands) == 1 and Trait.ELEMENTWISE in op.traits:
        y = x.builder.apply(op, x)
        if known.infinity and isinstance(op, ops.Silu | ops.Gelu):
            tail = _SILU_TAIL if isinstance(op, ops.Silu) else GELU_TAIL
            return ops.where(ops.widened(x) > tail, y, x - x)  # 0, but NaN for NaN and for -inf * 0
        return _with_nan_of(x, known, y)
    has_only_nan_in_x = not known.infinity and not any(r.not_finite for r in ranges[1:])
    if isinstance(op, ops.Rnn | ops.Gru | ops.Lstm) and has_only_nan_in_x:
        return _exact_recurrence(op, *operands)
    return op.decompose(*operands)


def _exact_recurrence(op: Recurrence, x: Value, *others: Value) -> list[Value]:
    """Run a recurrent layer, and make a row's state NaN from the first step that reads NaN."""
    totals = ops.reduce("sum", x, [2])
    spoils = _within_lengths(totals - totals, others[-1])  # NaN or 0
    so_far = _within_lengths(ops.cumsum(spoils, 0, reverse=op.reverse), others[-1])
    every, *last = x.builder.apply_all(op, x, *others)
    return [every + so_far, *(state + ops.reduce("sum", spoils, [0]) for state in last)]


def _nan_first(op: ops.TopK, x: Value) -> list[Value]:
    """Compute a top-k in which NaN ranks as the best possible element."""
    keys = ops.where(_is_nan(x), math.inf if op.largest else -math.inf, x)
    _, positions = x.builder.apply_all(op, keys)
    return [x.builder.apply(ops.GatherElements(op.axis), x, positions), positions]


def _meets_nan(op: Op, *operands: Value) -> Value:
    """Return a mask of the results of a reduction, a pool or a scatter that read a NaN."""
    if isinstance(op, ops.Reduce):
        return _is_nan(ops.reduce("sum", abs(operands[0]), op.axes))
    if isinstance(op, ops.ScatterElements | ops.ScatterND):
        op = replace(op, reduction="max")
    flags = (ops.cast(_is_nan(x), F32) if x.dtype.kind == "f" else x for x in operands)
    return operands[0].builder.apply(op, *flags) > 0


@workaround(NAN, "infinite-extreme", ops.Reduce, seen_in="0.23.9")
def keep_infinity(site: Site[ops.Reduce], x: Value) -> Outcome:
    """Reduce halved elements and double the result, as tract misses an infinite minimum or maximum.

    tract starts from the largest finite number. No finite element's half reaches that number, which
    overflows when it is doubled. Only the last bit of a subnormal extreme is lost.
    """
    if site.op.name not in ("min", "max") or not _ranges(site)[0].infinity:
        return None
    (half,) = site.rebuilt([x * 0.5])
    return half + half


@workaround(NAN, "absorbing-zero", MUL, DIV, seen_in="0.23.9")
def multiply_by_zero(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Keep the NaN of `inf * 0` and `0 / 0`, because tract simplifies `x * 0` and `0 / y` to 0."""
    if x.dtype.kind != "f":
        return None
    left, right = _ranges(site)
    if site.op == DIV and left.is_zero and (right.nan or right.has_zero):
        return ops.where(abs(y) > 0, x, math.nan)
    for zero, known, other in (left, right, y), (right, left, x):
        if site.op == MUL and zero.is_zero and known.not_finite:
            return ops.broadcast_to(other - other, site.result.shape)
    return None


@workaround(NAN, "infinite-root", POW, seen_in="0.23.9")
def root_of_infinity(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Make `(-inf) ** 0.5` infinite, because tract computes a square root, which gives NaN."""
    if y.scalar != 0.5 or not ((base := _ranges(site)[0]).infinity and base.low < 0):
        return None
    return ops.where(ops.equal(x, -math.inf), math.inf, site.b.apply(POW, x, y))


@workaround(NAN, "tiny-divisor", DIV, seen_in="0.23.9")
def divide_in_double(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Divide in f64, because tract multiplies by the reciprocal, which can overflow in f32."""
    return computed_in(F64, site) if x.dtype == F32 and _ranges(site)[1].has_zero else None
