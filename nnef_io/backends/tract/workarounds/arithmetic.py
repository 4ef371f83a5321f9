"""Corrects the sums, integer divisions and FFTs for which tract gives wrong numbers or aborts."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.tract.stages import EXPAND, SELECT
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import BOOL, F32, F64, I64
from nnef_io.ops.elementwise import DIV
from nnef_io.passes.patterns import operands_of


@workaround(SELECT, "faint-bins", ops.WindowedFft, seen_in="0.23.9")
def fft_in_f64(site: Site[ops.WindowedFft], frames: Value, window: Value) -> Outcome:
    """Compute an STFT in f64. In f32, tract rounds faint bins to 0, and their phase is then 0/0."""
    if frames.dtype != F32:
        return None
    return ops.cast(site.op.decompose(ops.cast(frames, F64), ops.cast(window, F64)), F32)


@workaround(EXPAND, "long-sum", ops.Reduce, seen_in="0.23.9")
def sum_in_parts(site: Site[ops.Reduce], x: Value) -> Outcome:
    """Sum i64 values as three 22-bit parts in f64, because tract adds integers in 32 bits."""
    if site.op.name != "sum" or x.dtype != I64:
        return None
    source = x
    while source.producer and isinstance(source.producer.op, ops.Reshape | ops.Transpose):
        (source,) = source.producer.inputs
    if any(flags.dtype == BOOL for flags in operands_of(source, ops.Cast(I64))):
        return None  # a count of true elements fits in 32 bits
    parts = x & (2**22 - 1), ops.binary("shr", x, 22) & (2**22 - 1), ops.binary("shr", x, 44)
    low, middle, high = (ops.cast(site.b.apply(site.op, ops.cast(p, F64)), I64) for p in parts)
    return low + ops.binary("shl", middle, 22) + ops.binary("shl", high, 44)


@workaround(EXPAND, "empty-sum", ops.Reduce, seen_in="0.23.9")
def sum_with_a_zero(site: Site[ops.Reduce], x: Value) -> Outcome:
    """Append a zero before a float sum, as tract aborts on an empty axis that ends up last."""
    op = site.op
    if op.name not in ("sum", "mean") or x.dtype.kind != "f" or len(op.axes) != 1:
        return None
    if dims.at_least(length := x.shape[op.axes[0]], 1) or _is_padded(x, op.axes[0]):
        return None
    total = site.b.apply(ops.Reduce("sum", op.axes), ops.pad_axis(x, op.axes[0], 0, 1))
    return total if op.name == "sum" else total / ops.maximum(ops.like(length, total), 1)


def _is_padded(x: Value, axis: int) -> bool:
    op = x.producer and x.producer.op
    return isinstance(op, ops.Pad) and any(op.amounts[axis])


@workaround(EXPAND, "signed-division", DIV, seen_in="0.23.8", fixed_in="0.23.9")
def round_towards_zero(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Round a negative quotient towards 0. tract divides by 2^n with a shift, which rounds down."""
    divisor = y.scalar
    if x.dtype.kind != "i":
        return None
    if divisor is not None and (divisor < 2 or int(divisor).bit_count() > 1):
        return None  # it is known not to become a shift
    quotient = x / y
    return ops.where((x < 0) & (quotient * y < x), quotient + 1, quotient)
