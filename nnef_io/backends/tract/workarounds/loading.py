"""Avoids the forms that take tract's optimizer many seconds, or minutes, to load."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.nnef.fragments import FragmentCall
from nnef_io.backends.tract.dynamic_slices import stated_slice
from nnef_io.backends.tract.operations import barrier
from nnef_io.backends.tract.releases import ALGEBRA, may_write
from nnef_io.backends.tract.stages import BARRIERS, EXPAND, FINISH
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.backends.tract.workarounds.constants import varying
from nnef_io.ir import dims
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Site

_MOST_PARTS = 16


@workaround(EXPAND, "symbolic-mean", ops.Reduce, seen_in="0.23.9")
def mean_as_sum(site: Site[ops.Reduce], x: Value) -> Outcome:
    """Write a mean as a sum divided by a count. tract mistakes a mean's symbolic count for a mask,
    and loads slowly while it traces that back through the model.

    A later stage hides the count behind a barrier.
    """
    count = dims.product(x.shape[axis] for axis in site.op.axes)
    if site.op.name != "mean" or isinstance(count, int):
        return None
    return ops.reduce("sum", x, site.op.axes) / count


@workaround(BARRIERS, "wide-concat", ops.Concat, seen_in="0.23.9")
def hide_wide_concat(site: Site[ops.Concat], *parts: Value) -> Outcome:
    """Put a barrier after a concat of many parts. tract splits a following matmul into one for each
    part, which takes minutes.

    A concat of constants is left alone, since tract folds it first.
    """
    is_wide = len(parts) > _MOST_PARTS
    if not is_wide or site.result.dtype.kind != "f" or isinstance(site.parent, FragmentCall):
        return None
    if not site.parent and site.original.outputs[0] not in site.analysis(varying):
        return None
    return barrier(site.copied(parts)[0], "broadcast")


@workaround(FINISH, "slow-clamp", ops.Slice, seen_in="0.23.9")
def slice_without_clamps(site: Site[ops.Slice], x: Value) -> Outcome:
    """Write a slice along a symbolic axis with a stated length. tract clamps an ordinary slice's
    bounds and compares them with every earlier size, which takes minutes if they nest divisions.

    Releases before 0.23 have a rule of their own.
    """
    op = site.op
    is_fixed = isinstance(x.shape[op.axis], int) and not op.symbols()
    if op.stride != 1 or is_fixed or not may_write(ALGEBRA, site.target.release):
        return None
    return stated_slice(x, op.axis, op.begin, op.end)
