"""Guards the indices and the integer divisors whose ranges do not prove them safe."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.backends.tract.guards.ranges import Ranges, body_inputs, whole_range
from nnef_io.backends.tract.operations import failing_where
from nnef_io.backends.tract.stages import GUARDS, rule
from nnef_io.errors import UnsupportedError
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Node, Value, with_bodies
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ops.elementwise import DIV
from nnef_io.ops.indexing import indexed_dims
from nnef_io.passes.patterns import operands_of

_WORTH_REDUCING = 16  # elements along an axis


class _RangesByDimension(dict[Dim, Ranges]):
    """Caches one range analysis for each dimension that is assumed to be nonempty."""


def _ranges(site: Site[Op], nonempty: Dim = 1) -> Ranges:
    """Return the stage's analysis of integer ranges, which assumes that `nonempty` is not 0."""
    known = site.state(_RangesByDimension, across_bodies=True)
    nonempty = 1 if isinstance(nonempty, int) else nonempty
    if nonempty not in known:
        known[nonempty] = Ranges(site.analysis(body_inputs, across_bodies=True), nonempty)
    return known[nonempty]


@rule(GUARDS, "index-guard", Trait.INDEXES)
def guard_indices(site: Site[Op], x: Value, indices: Value, *updates: Value) -> Outcome:
    """Raise an error for an index out of range, which would otherwise abort tract."""
    if not _has_doubtful_indices(site, site.node):
        return None
    sizes, b = indexed_dims(site.op, x.type, indices.type), site.b
    limit = b.extents(sizes if len(sizes) > 1 else sizes[0])
    axes = axes_to_reduce(site, indices, keeps_last=len(sizes) > 1)
    is_bad = (ops.reduce("max", indices, axes) >= limit) | (
        ops.reduce("min", indices, axes) < -limit
    )
    if is_bad.data is not None and is_bad.data.read().any():
        raise UnsupportedError(f"It has a constant index that is out of range for {x.type}.")
    checked = failing_where(indices, is_bad, "index_out_of_range")
    return None if checked is indices else site.copied((x, checked, *updates))


def _has_doubtful_indices(site: Site[Op], node: Node) -> bool:
    """Tell whether a gather or scatter may get an index out of range that no size guard catches."""
    x, indices = node.inputs[:2]
    sizes = indexed_dims(node.op, x.type, indices.type)
    if 0 in indices.shape:
        return False
    if indices.data is not None:  # against a symbolic dimension, a size guard checks these
        columns = indices.data.read().reshape(-1, len(sizes)).T
        fixed = ((c, n) for c, n in zip(columns, sizes, strict=True) if isinstance(n, int))
        return any(np.any((column >= n) | (column < -n)) for column, n in fixed)
    parts = operands_of(indices, ops.Concat(indices.rank - 1))
    is_joined_from_columns = len(parts) == len(sizes) > 1 and all(p.shape[-1] == 1 for p in parts)
    if not is_joined_from_columns:
        parts = (indices,) * len(sizes)
    return not all(_lies_within(site, *pair) for pair in zip(parts, sizes, strict=True))


def _lies_within(site: Site[Op], indices: Value, dim: Dim) -> bool:
    """Tell whether every index is provably valid for an axis of length `dim`."""
    ranges = _ranges(site, dim)
    low, high = ranges.of(indices)
    last = dims.maximum(dim - 1, 0) if dim != 0 else -1
    is_below = ranges.proves(dim - 1, high) or ranges.proves(last, high)
    return is_below and (ranges.proves(low, -dim) or ranges.proves(low, -last - 1))


def axes_to_reduce(site: Site[Op], x: Value, keeps_last: bool = False) -> list[int]:
    """Return the axes of `x` to reduce before a run-time check, which is slow for each element.

    An axis that may be pulsed stays. An image, with two symbolic axes after the batch, has none.
    """
    shape = x.shape[:-1] if keeps_last else x.shape
    symbolic = [axis for axis, n in enumerate(shape) if not isinstance(n, int)]
    if stream := site.target.stream:
        kept = stream.axes(x)
    elif len([axis for axis in symbolic if axis]) > 1:
        kept = []
    else:
        kept = [axis for axis in symbolic if not dims.is_measured(shape[axis])]
    axes = [axis for axis in range(len(shape)) if axis not in kept]
    return [] if dims.at_least(_WORTH_REDUCING, dims.product(shape[a] for a in axes)) else axes


@rule(GUARDS, "divisor-guard", DIV)
def guard_divisor(site: Site[Op], x: Value, y: Value) -> Outcome:
    """Guard an integer division, since dividing by 0, or the lowest integer by -1, aborts tract.

    The first raises an error instead, and the second wraps around, as a negation does.
    """
    may_be_zero, may_overflow = _division_risks(site, site.node)
    if not (may_be_zero or may_overflow):
        return None
    divisor = y
    if may_be_zero:
        is_zero = ops.reduce("any", ops.equal(y, 0), axes_to_reduce(site, y))
        if y.is_constant:
            raise UnsupportedError("It divides integers by a constant that holds a zero.")
        divisor = failing_where(y, is_zero, "division_by_zero")
    if not may_overflow:
        return site.copied((x, divisor))
    negates = ops.equal(y, -1)
    (quotient,) = site.copied((x, ops.where(negates, 1, divisor)))
    return quotient * ops.where(negates, -1, ops.like(1, y))


def _division_risks(site: Site[Op], node: Node) -> tuple[bool, bool]:
    """Say whether a divisor may be zero, and whether a quotient may overflow."""
    x, y = node.inputs
    if x.dtype.kind == "f" or 0 in node.outputs[0].shape:
        return False, False
    ranges = _ranges(site)

    def may_be(number: int) -> bool:
        if y.data is not None:
            return bool((y.data.read().astype(np.int64) == number).any())
        low, high = ranges.of(y)
        return not (ranges.proves(low, number + 1) or ranges.proves(number - 1, high))

    may_overflow = x.dtype.kind == "i" and may_be(-1)
    return may_be(0), may_overflow and ranges.of(x).low == whole_range(x.dtype).low


@rule(GUARDS, "opened-for-guard", Composite)
def open_composite(site: Site[Composite], *operands: Value) -> Outcome:
    """Write an operation's steps inline, so that the indices or divisors in them can be guarded.

    One without integer operands makes its own indices, and must keep them in range itself.
    """
    if not any(x.dtype.kind in "iu" for x in operands):
        return None
    body = site.op.body(*(x.type for x in operands))
    if not _indexes_or_divides(body):
        return None
    with site.b.region() as nodes:
        site.b.inline(body, operands)
    return site.op.decompose(*operands) if any(_needs_guard(site, n) for n in nodes) else None


def _indexes_or_divides(graph: Graph) -> bool:
    """Tell whether a graph has a gather, a scatter or an integer division, at any depth."""
    for node in (node for inner in with_bodies(graph) for node in inner.nodes):
        divides_integers = node.op == DIV and node.outputs[0].dtype.kind != "f"
        if isinstance(node.op, Composite):
            if _indexes_or_divides(node.op.body(*(x.type for x in node.inputs))):
                return True
        elif Trait.INDEXES in node.op.traits or divides_integers:
            return True
    return False


def _needs_guard(site: Site[Op], node: Node) -> bool:
    """Tell whether a node, or one inside it, may get a bad index or a bad integer divisor."""
    op = node.op
    if isinstance(op, Composite):
        has_integers = any(x.dtype.kind in "iu" for x in node.inputs)
        return has_integers and _indexes_or_divides(op.body(*(x.type for x in node.inputs)))
    if isinstance(op, ops.Scan):
        return _indexes_or_divides(op.body)
    if Trait.INDEXES in op.traits:
        return _has_doubtful_indices(site, node)
    return op == DIV and any(_division_risks(site, node))
