"""Rules for the releases before 0.23, which prove less about symbolic sizes than later ones."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.advice import Option, either
from nnef_io.backends.shared import unit_axes
from nnef_io.backends.tract.dynamic_slices import stated_slice
from nnef_io.backends.tract.releases import ALGEBRA, SINCE
from nnef_io.backends.tract.stages import FINISH, substitute
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Value
from nnef_io.ir.remedies import fixed_sizes
from nnef_io.ir.rules import Outcome, Site


@substitute(FINISH, "older-slice", ops.Slice, of=ALGEBRA)
def slice_without_clamps(site: Site[ops.Slice], x: Value) -> Outcome:
    """Write a dynamic slice, whose length is stated, where tract would clamp a slice's bounds."""
    op = site.op
    if op.stride != 1 or not _stays_clamped(op, x):
        return None
    return stated_slice(x, op.axis, op.begin, op.end)


@substitute(FINISH, "older-reshape", ops.Reshape, of=ALGEBRA)
def refuse_regrouping(site: Site[ops.Reshape], x: Value) -> Outcome:
    """Refuse a reshape for which tract cannot prove that the number of elements stays the same."""
    op = site.op
    if unit_axes(x.shape, op.shape) is not None or unit_axes(op.shape, x.shape) is not None:
        return None
    if not _needs_algebra(x.shape, op.shape):
        return None
    raise UnsupportedError(
        f"tract {site.target.release} cannot prove this product of symbolic sizes.",
        either(fixed_sizes(x.shape), Option("tract_version", str(SINCE[ALGEBRA]))),
    )


def _needs_algebra(old: Sequence[Dim], new: Sequence[Dim]) -> bool:
    """Whether the volumes agree only once three symbolic factors, or a sum, are rearranged."""
    sides = [[n for n in shape if isinstance(n, Expr)] for shape in (old, new)]
    before, after = ([set(n.terms) for n in side] for side in sides)
    weights = (sum(len(n.terms) - 1 + max(map(len, n.terms)) for n in side) for side in sides)
    return before != after and max(map(len, sides)) > 1 and max(weights) > 2


def _stays_clamped(op: ops.Slice, x: Value) -> bool:
    """Whether an older tract fails to prove that the bounds lie within the axis."""
    extent = x.shape[op.axis]
    if not op.symbols():
        return not isinstance(extent, int) and op.begin != op.end
    is_padded = x.producer and isinstance(x.producer.op, ops.Pad)
    crops = isinstance(extent - op.end, int) and op.end - op.begin != extent and not is_padded
    return not (crops and op.begin == 0 and dims.is_linear(extent))
