"""Operations whose result's size depends on the data."""

from __future__ import annotations

import math

from nnef_io.errors import ShapeError
from nnef_io.ir import dims
from nnef_io.ir.graph import Operand, Value
from nnef_io.ir.types import BOOL, I64, U64
from nnef_io.ops.control import scan
from nnef_io.ops.elementwise import (
    cast,
    differ,
    equal,
    full,
    like,
    maximum,
    minimum,
    relu,
    where,
)
from nnef_io.ops.indexing import gather, gather_elements, scatter_elements
from nnef_io.ops.layout import (
    agree,
    broadcast_to,
    flatten,
    move_axis,
    narrow,
    pick,
    reshape,
    squeeze,
    stack,
    transpose,
    unsqueeze,
)
from nnef_io.ops.padding import pad_axis
from nnef_io.ops.reduction import arg_reduce, cumsum, reduce, top_k
from nnef_io.ops.sizes import iota, measure


def true_positions(mask: Value) -> Value:
    """Return the ascending indices of the non-zero elements of the flattened mask."""
    b = mask.builder
    if mask.data is not None:
        return b.constant(mask.data.read().reshape(-1).nonzero()[0], I64)
    flags = cast(flatten(mask), BOOL)
    ones, size = cast(flags, I64), flags.shape[0]
    (count,) = measure(reduce("sum", ones))
    slots = where(flags, cumsum(ones, 0, exclusive=True), size)  # zeros share one extra slot
    packed = scatter_elements(full(0, [size + 1], ones), slots, iota(b, size), 0)
    return narrow(packed, 0, 0, count)


def non_zero(x: Value) -> Value:
    """Return the indices of the non-zero elements, as `[rank, count]`."""
    flat = true_positions(x)
    unsigned = cast(flat, U64)  # unsigned division needs no correction for signs
    strides = (like(math.prod(x.shape[axis:]), flat) for axis in range(1, x.rank))
    counts = [*(cast(unsigned / cast(maximum(n, 1), U64), I64) for n in strides), flat]
    rows = (counts[axis] - counts[axis - 1] * x.shape[axis] for axis in range(1, x.rank))
    return stack([counts[0], *rows], 0)


def unique(x: Value, axis: int, ascending: bool = True) -> tuple[Value, Value, Value, Value]:
    """Return the four results of ONNX's Unique for the slices of `x` along an axis."""
    b, rows = x.builder, flatten(unsqueeze(move_axis(x, axis, 0), -1), 1)
    rows = cast(rows, I64) if rows.dtype == BOOL else rows
    size = rows.shape[0]
    order = _sorted_order(rows)
    ordered = gather(rows, order)
    previous = gather(ordered, maximum(iota(b, size) - 1, 0))
    starts_run = squeeze(reduce("any", differ(ordered, previous), [1]), 1) | equal(iota(b, size), 0)
    starts = true_positions(starts_run)
    count = starts.shape[0]
    counts = gather(pad_axis(starts, 0, 0, 1, size), iota(b, count) + 1) - starts
    first = gather(order, starts)
    inverse = scatter_elements(order, order, cumsum(cast(starts_run, I64), 0) - 1, 0)
    if not ascending:
        first, by_arrival = top_k(first, 0, count, largest=False)
        counts = gather(counts, by_arrival)
        inverse = gather(scatter_elements(by_arrival, by_arrival, iota(b, count), 0), inverse)
    return gather(x, first, axis), first, inverse, counts


def _sorted_order(rows: Value) -> Value:
    """Return the indices that sort rows lexicographically, by stable sorts from the last column."""
    size = rows.shape[0]
    if rows.shape[1] == 1:
        return top_k(squeeze(rows, 1), 0, size, largest=False)[1]

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        keys = gather(squeeze(slices[0], 0), states[0])
        return [gather(states[0], top_k(keys, 0, size, largest=False)[1])], []

    return scan(step, [iota(rows.builder, size)], [transpose(rows, [1, 0])], reverse=True)[0][0]


def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Operand,
    threshold: Operand | None,
    centred: bool = False,
) -> Value:
    """Select boxes as ONNX's NonMaxSuppression does, and return rows of (batch, class, box).

    Each step of a scan keeps every class's best remaining box, and drops those that overlap it.
    """
    if boxes.rank != 3 or scores.rank != 3 or dims.never_equal(boxes.shape[2], 4):
        raise ShapeError(f"the boxes {boxes.type} and the scores {scores.type} do not fit")
    boxes, scores = agree((boxes, 0), (scores, 0))
    boxes, scores = agree((boxes, 1), (scores, 2))
    b = boxes.builder
    live = full(True, scores.shape, b.constant(True)) if threshold is None else scores > threshold
    # An extra box that is never selected keeps every axis and the scan from being empty.
    live, scores, boxes = (
        pad_axis(live, 2, 0, 1),
        pad_axis(scores, 2, 0, 1),
        pad_axis(boxes, 1, 0, 1),
    )
    edges = [broadcast_to(unsqueeze(edge, 1), scores.shape) for edge in _edges(boxes, centred)]
    top, left, bottom, right = edges
    area = (bottom - top) * (right - left)
    most = reshape(cast(most, I64), [])
    candidates = reshape(reduce("max", reduce("sum", cast(live, I64), [2])), [])
    (steps,) = measure(maximum(minimum(most, candidates), 1))

    def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        alive = states[0] & (slices[0] < most)
        best = reduce("max", where(alive, scores, float("-inf")), [2])
        winner = arg_reduce("max", cast(alive & ~(scores < best), I64), 2)
        t, le, bo, r, own = (gather_elements(x, winner, 2) for x in (*edges, area))
        shared = relu(minimum(bottom, bo) - maximum(top, t))
        shared = shared * relu(minimum(right, r) - maximum(left, le))
        covered = (shared > 0) & (shared / (area + own - shared) > overlap)
        remaining = alive & ~covered & differ(iota(b, scores.shape[2]), winner)
        return [remaining], [move_axis(where(reduce("any", alive, [2]), winner, -1), 2, 0)]

    _, (kept,) = scan(step, [live], [iota(b, steps)])
    kept = move_axis(kept, 0, 2)
    places = transpose(non_zero(kept >= 0), [1, 0])
    flat = (pick(places, 1, 0) * kept.shape[1] + pick(places, 1, 1)) * steps + pick(places, 1, 2)
    return stack([pick(places, 1, 0), pick(places, 1, 1), gather(flatten(kept), flat)], 1)


def _edges(boxes: Value, centred: bool) -> list[Value]:
    a, b, c, d = (pick(boxes, 2, i) for i in range(4))
    if centred:
        return [b - d * 0.5, a - c * 0.5, b + d * 0.5, a + c * 0.5]
    return [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]
