"""Defects that only older releases have. A file for a later one does without these rules."""

from __future__ import annotations

from nnef_io import ops
from nnef_io.backends.shared import with_separate_padding
from nnef_io.backends.tract.workarounds import workaround
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import F64

RULES = Rules()


@workaround(RULES, "double-abs", ops.Unary("abs"), seen_in="0.23.3", fixed_in="0.23.5")
def abs_by_choice(site: Site[Op], x: Value) -> Outcome:
    """tract has no `abs` in f64."""
    return ops.where(x > 0, x, 0 - x) if x.dtype == F64 else None


@workaround(RULES, "integer-sign", ops.Unary("sign"), seen_in="0.23.3", fixed_in="0.23.5")
def sign_by_clamp(site: Site[Op], x: Value) -> Outcome:
    """tract has no `sign` of integers."""
    if x.dtype.kind == "f":
        return None
    return ops.clamp(x, -1, 1) if x.dtype.kind == "i" else ops.minimum(x, 1)


@workaround(RULES, "counted-padding", ops.Pool, seen_in="0.23.5", fixed_in="0.23.6")
def pad_first(site: Site[ops.Pool], x: Value) -> Outcome:
    """tract leaves the padding out of a mean, whatever the border."""
    op = site.op
    if op.name != "padded_mean" or op.window == op.window.unpadded():
        return None
    return with_separate_padding(op, x)
