"""Avoids the forms that take tract's optimizer many seconds, or minutes, to load."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.dynamic_slices import stated_slice
from nnef_io.backends.tract.operations import barrier
from nnef_io.backends.tract.sizes import nests_quotients
from nnef_io.backends.tract.stages import BARRIERS, EXPAND, FINISH
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.backends.tract.workarounds.constants import varying
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Site

_MOST_PARTS = 16


@workaround(EXPAND, "symbolic-mean", ops.Reduce, seen_in="0.23.9")
def mean_as_sum(site: Site[ops.Reduce], x: Value) -> Outcome:
    """tract takes the symbolic count of a mean for a mask, and traces it back through the model.

    So the mean is written as a sum, divided by a count that is hidden behind a barrier.
    """
    count = dims.product(x.shape[axis] for axis in site.op.axes)
    if site.op.name != "mean" or isinstance(count, int):
        return None
    return ops.reduce("sum", x, site.op.axes) / count


@workaround(BARRIERS, "wide-concat", ops.Concat, seen_in="0.23.9")
def hide_wide_concat(site: Site[ops.Concat], *parts: Value) -> Outcome:
    """tract splits a matmul after a concat into one for each part, which takes minutes for many.

    A concat of constants is left alone, since tract folds it first.
    """
    if (
        len(parts) <= _MOST_PARTS
        or site.result.dtype.kind != "f"
        or isinstance(site.parent, FragmentCall)
    ):
        return None
    if not site.parent and site.original.outputs[0] not in site.analysis(varying):
        return None
    return barrier(site.copied(parts)[0], "broadcast")


@workaround(FINISH, "slow-clamp", ops.Slice, seen_in="0.23.9")
def slice_without_clamps(site: Site[ops.Slice], x: Value) -> Outcome:
    """tract clamps the bounds of a slice to the axis, which takes minutes for nested quotients."""
    op = site.op
    sizes = op.begin, op.end, x.shape[op.axis]
    if op.stride != 1 or not any(map(nests_quotients, sizes)):
        return None
    return stated_slice(x, op.axis, op.begin, op.end)
