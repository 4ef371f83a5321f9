"""Builds every gather and scatter from the standard's `gather`, or from slices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnef_io import ops
from nnef_io.advice import Option, either
from nnef_io.backends.khronos.guards import checked_indices
from nnef_io.backends.khronos.operations import Take, as_f32, convert, is_integer, take
from nnef_io.backends.khronos.ranges import Range
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Outcome, Rules, Site
from nnef_io.ir.types import F32, I32
from nnef_io.weights.tensors import Array

RULES = Rules()
LARGEST_TABLE = 2**26
"""The most elements in a tensor of pairwise comparisons, from which scatter and TopK are built."""
_MOST_SLICES = 16
_REDUCTIONS = {
    "add": ("sum", 0), "mul": ("product", 1), "min": ("min", math.inf), "max": ("max", -math.inf),
}  # fmt: skip


def expand(op: Op, indices: Value, bounds: Range, x: Value, *updates: Value) -> Value:
    """Return the result of a gather or scatter on physical operands, with checked indices."""
    shape = x.type.fixed_shape
    if isinstance(op, ops.GatherND | ops.ScatterND):
        first = op.batch if isinstance(op, ops.GatherND) else 0
        last = first + indices.type.fixed_shape[-1]
        _check_positions(math.prod(shape[:last]), bounds)
        positions = _flat_positions(
            checked_indices(indices, bounds, shape[first:last]), shape[:last]
        )
        rows = ops.flatten(x, 0, last)
        if isinstance(op, ops.GatherND):
            return take(rows, positions)
        rows, positions = (
            ops.reshape(rows, [1, rows.shape[0], math.prod(shape[last:])]),
            _row(positions),
        )
        news = ops.reshape(updates[0], [*positions.shape, rows.shape[2]])
        return ops.reshape(_scatter(rows, positions, news, op.reduction), shape)
    assert isinstance(op, ops.Gather | ops.GatherElements | ops.ScatterElements)
    is_proved = bounds.low >= 0 and bounds.high < shape[op.axis]
    if not (is_proved and is_integer(indices)):
        _check_positions(shape[op.axis], bounds)
    indices = checked_indices(indices, bounds, [shape[op.axis]])
    if isinstance(op, ops.Gather):
        return take(x, indices, op.axis)
    if isinstance(op, ops.GatherElements):
        return take_elements(x, as_f32(indices), op.axis)
    return _scatter_elements(op, x, as_f32(indices), updates[0])


def take_elements(x: Value, indices: Value, axis: int) -> Value:
    """Compute `GatherElements` for f32 indices that are known to lie inside the axis."""
    shape = x.type.fixed_shape
    _check_positions(math.prod(shape))
    positions = _scaled(indices, math.prod(shape[axis + 1 :]))
    for other, size in enumerate(indices.shape):
        if other != axis and size != 1:
            steps = ops.iota(x.builder, size, other, x.rank, F32)
            positions = positions + _scaled(steps, math.prod(shape[other + 1 :]))
    return take(ops.reshape(x, [x.type.size]), positions)


def check_table(elements: int, purpose: str) -> None:
    if elements > LARGEST_TABLE:
        raise UnsupportedError(
            f"Khronos NNEF cannot {purpose}, and building that from comparisons would take a "
            f"tensor of {elements:,} elements, where the limit is {LARGEST_TABLE:,}.",
            either(Option("target", "tract"), "smaller inputs"),
        )


def _check_positions(count: int, bounds: Range = Range(0, 0)) -> None:  # noqa: B008
    """Refuse to compute positions in f32 when there are too many to tell apart."""
    if count >= bounds.exact_below:
        raise UnsupportedError(
            f"Positions among {count:,} elements would be computed in f32, which cannot tell them "
            "apart.",
            Option("target", "tract"),
        )


def _row(x: Value) -> Value:
    return ops.reshape(x, [1, x.type.size])


def _scaled(x: Value, factor: int) -> Value:
    return x if factor == 1 else x * factor


def _flat_positions(indices: Value, sizes: Sequence[int]) -> Value:
    """Turn index tuples into row-major positions. `sizes` starts with the batch dimensions."""
    b, batch = indices.builder, len(sizes) - indices.type.fixed_shape[-1]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    if indices.data is not None and not batch:
        return b.constant(indices.data.read().astype(np.int64) @ strides, F32)
    weighed = as_f32(indices) * b.constant(strides[batch:], F32)
    positions = ops.squeeze(ops.reduce("sum", weighed, [-1]), -1)
    for axis in range(batch):
        positions = positions + ops.iota(b, sizes[axis], axis, positions.rank, F32) * strides[axis]
    return positions


def _scatter_elements(op: ops.ScatterElements, x: Value, indices: Value, updates: Value) -> Value:
    """Scatter into each line along the axis separately. Padding gets the index -1, a no-op."""
    amounts = [
        (0, 0 if axis == op.axis else full - part)
        for axis, (full, part) in enumerate(zip(x.shape, indices.shape, strict=True))
    ]
    moved = [
        ops.move_axis(part, op.axis, -1)
        for part in (x, ops.pad(indices, amounts, value=-1), ops.pad(updates, amounts))
    ]
    lines, places, news = (ops.flatten(part, 0, x.rank - 1) for part in moved)
    result = _scatter(ops.unsqueeze(lines, 2), places, ops.unsqueeze(news, 2), op.reduction)
    return ops.move_axis(ops.reshape(result, moved[0].shape), -1, op.axis)


def _scatter(x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    """Scatter rows by comparing every index with every position.

    `x` is `[batch, n, width]`, the indices `[batch, m]` and the updates `[batch, m, width]`.
    """
    b, (batch, n, width), m = x.builder, x.type.fixed_shape, indices.type.fixed_shape[1]
    _check_positions(batch * (n + m))
    if reduction == "none" and indices.data is not None and batch == 1:
        sources, places = np.arange(n + 1), indices.data.read()[0].astype(np.int64)
        sources[places] = n + np.arange(m)
        return take(ops.concat([x, updates], 1), b.constant(sources[:n]), 1)
    check_table(batch * n * m * (1 if reduction == "none" else width), "scatter")
    slots = ops.iota(b, n, 1, 3, F32)
    hits = ops.equal(ops.unsqueeze(indices, 1), slots)
    if reduction != "none":
        name, neutral = _REDUCTIONS[reduction]
        offered = ops.where(ops.unsqueeze(hits, 3), ops.unsqueeze(updates, 1), neutral)
        return ops.binary(reduction, x, ops.squeeze(ops.reduce(name, offered, [2]), 2))
    rows = ops.reduce("max", ops.where(hits, ops.iota(b, m, 2, 3, F32) + n, slots), [2])
    if batch > 1:
        rows = rows + ops.iota(b, batch, 0, 3, F32) * (n + m)
    return take(ops.flatten(ops.concat([x, updates], 1), 0, 2), ops.squeeze(rows, 2))


@RULES.add("gather", Take)
def take_by_slices(site: Site[Take], x: Value, indices: Value) -> Outcome:
    """Use slices for constant indices that form few runs, and `gather` for any others.

    Slices also run in tract, which has no `gather`.
    """
    op = site.op
    if indices.data is not None:
        elements, size = indices.data.read().astype(np.int64).reshape(-1), x.shape[op.axis]
        if elements.min() < 0 or elements.max() >= size:
            raise ShapeError(f"an index is outside axis {op.axis} of {x.type}")
        if runs := _runs(elements):
            joined = ops.concat([run.of(x, op.axis) for run in runs], op.axis)
            return ops.reshape(joined, op.infer(x.type, indices.type).shape)
    return None if is_integer(indices) else take(x, convert(indices, I32), op.axis)


class _IndexRun(NamedTuple):
    """The indices from `first` to `last` in steps of `step`, each repeated `times` times."""

    first: int
    last: int
    step: int
    times: int

    def of(self, x: Value, axis: int) -> Value:
        part = ops.narrow(x, axis, self.first, self.last + 1, self.step)
        if self.times == 1:
            return part
        spread = ops.unsqueeze(part, axis + 1)
        repeated = ops.broadcast_to(spread, spread.type.with_extent(axis + 1, self.times).shape)
        return ops.flatten(repeated, axis, axis + 2)


def _runs(indices: Array) -> list[_IndexRun]:
    """Split indices into evenly spaced runs. Return an empty list if there are too many runs."""
    starts = np.flatnonzero(np.diff(indices, prepend=-1))
    values, counts = indices[starts], np.diff(starts, append=len(indices))
    runs: list[_IndexRun] = []
    while len(values) and len(runs) < _MOST_SLICES:
        step = max(int(values[:2][-1] - values[0]), 1)
        ends = (np.diff(values) != step) | (counts[1:] != counts[0])
        length = int(np.append(ends, True).argmax()) + 1
        runs.append(_IndexRun(int(values[0]), int(values[length - 1]), step, int(counts[0])))
        values, counts = values[length:], counts[length:]
    return [] if len(values) else runs
