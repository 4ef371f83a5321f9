"""Builds the operations that an older release of tract lacks from those that it has."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.tract.stages import SELECT, substitute
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Site


@substitute(SELECT, "older-is-nan", ops.Unary("is_nan"), of="tract_core_is_nan")
def is_nan(site: Site[Op], x: Value) -> Outcome:
    """Test for NaN with `x != x`, because older releases of tract have no operation for it."""
    return ops.differ(x, x)


@substitute(SELECT, "older-cumsum", ops.CumSum, of="tract_core_cumsum")
def running_sum(site: Site[ops.CumSum], x: Value) -> Outcome:
    """Build a cumulative sum from additions, because older releases of tract lack it."""
    sums = _cumsum_by_doubling if isinstance(x.shape[site.op.axis], int) else cumsum_by_scan
    return ops.cast(sums(site.op, ops.widened(x)), x.dtype)


def _cumsum_by_doubling(op: ops.CumSum, x: Value) -> Value:
    """Compute a cumulative sum along a fixed axis, by adding copies shifted by 1, 2, 4, ..."""
    length = x.shape[op.axis]
    assert isinstance(length, int)

    def delayed(y: Value, by: int) -> Value:
        if op.reverse:
            return ops.narrow(ops.pad_axis(y, op.axis, 0, by), op.axis, by, length + by)
        return ops.narrow(ops.pad_axis(y, op.axis, by, 0), op.axis, 0, length)

    x = delayed(x, 1) if op.exclusive else x
    for power in range(max(length - 1, 0).bit_length()):
        x = x + delayed(x, 2**power)
    return x


def cumsum_by_scan(op: ops.CumSum, x: Value) -> Value:
    """Compute a cumulative sum with a loop that adds one slice of the axis at each step."""

    def step(before: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        after = [before[0] + slices[0]]
        return after, before if op.exclusive else after

    rows = ops.move_axis(x, op.axis, 0)
    _, (sums,) = ops.scan(step, [ops.full(0, [1, *rows.shape[1:]], x)], [rows], op.reverse)
    return ops.move_axis(sums, 0, op.axis)
