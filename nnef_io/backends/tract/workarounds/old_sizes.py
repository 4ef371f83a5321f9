"""Rules for the releases before 0.23, which prove less about symbolic sizes than later ones."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.advice import Option, either
from nnef_io.backends.shared import unit_axes
from nnef_io.backends.tract.dynamic_slices import stated_slice
from nnef_io.backends.tract.releases import ALGEBRA, SINCE
from nnef_io.backends.tract.stages import ANALYZE, FINISH, substitute
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.remedies import fixed_sizes
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import I64


@substitute(ANALYZE, "older-late-slice", ops.Slice, of=ALGEBRA)
def gather_late_slice(site: Site[ops.Slice], x: Value) -> Outcome:
    """Write a slice as a gather, as tract before 0.23 cannot load several slices of one tensor
    unless one of them starts at 0.
    """
    op = site.op
    if site.original not in site.analysis(_late_slices):
        return None
    # tract would turn a gather with a vector of one index into a slice again.
    assert isinstance(op.begin, int) and isinstance(op.end, int)
    rows = site.b.constant([range(op.begin, op.end, op.stride)], I64)
    return ops.squeeze(ops.gather(x, rows, op.axis), op.axis)


def _late_slices(graph: Graph) -> set[Node]:
    """Return the fixed slices of each tensor and axis on which no slice starts at 0.

    tract moves slices towards the inputs, where any two of them can meet. A single one is harmless.
    """
    groups: dict[tuple[Value, int], list[Node]] = {}
    starting: set[tuple[Value, int]] = set()
    for node in graph.nodes:
        op = node.op
        if not isinstance(op, ops.Slice) or op.symbols() or op.begin == op.end:
            continue
        (x,) = node.inputs
        if isinstance(x.shape[op.axis], int) and not x.is_constant:
            groups.setdefault((x, op.axis), []).append(node)
            if op.begin == 0:
                starting.add((x, op.axis))
    late = {node for key, nodes in groups.items() if key not in starting for node in nodes}
    return late if len(late) > 1 else set()


@substitute(FINISH, "older-slice", ops.Slice, of=ALGEBRA)
def slice_without_clamps(site: Site[ops.Slice], x: Value) -> Outcome:
    """Write a dynamic slice with a stated length, as tract before 0.23 would clamp the bounds."""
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
        f"tract {site.target.release} cannot prove that this reshape keeps the "
        "number of elements, because its sizes are symbolic.",
        either(fixed_sizes(x.shape), Option("tract_version", str(SINCE[ALGEBRA]))),
    )


def _needs_algebra(old: Sequence[Dim], new: Sequence[Dim]) -> bool:
    """Tell whether proving two shapes' sizes equal means regrouping three symbols, or a sum."""
    sides = [[n for n in shape if isinstance(n, Expr)] for shape in (old, new)]
    before, after = ([set(n.terms) for n in side] for side in sides)
    weights = (sum(len(n.terms) - 1 + max(map(len, n.terms)) for n in side) for side in sides)
    return before != after and max(map(len, sides)) > 1 and max(weights) > 2


def _stays_clamped(op: ops.Slice, x: Value) -> bool:
    """Tell whether tract before 0.23 fails to prove that a slice's bounds lie within the axis."""
    length = x.shape[op.axis]
    if not op.symbols():
        return not isinstance(length, int) and op.begin != op.end
    is_padded = x.producer and isinstance(x.producer.op, ops.Pad)
    crops = isinstance(length - op.end, int) and op.end - op.begin != length and not is_padded
    return not (crops and op.begin == 0 and dims.is_linear(length))
